"""Profile paths: each holds a quantity at a value and maximizes over all else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import listing, warn
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.flatness import negligible
from jaxlik.estimation.limits import nearest_to_limit
from jaxlik.inference.constrained import by_multipliers, holding, inside
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import of_parameters

_MOST_STEPS = 150
_FARTHEST = 75.0  # on a log or logit scale


class Path(ABC):
    """The profile along one quantity. `t` is its distance from the estimate."""

    def __init__(self, solution: Solution, name: str, slope: Floats, size: float) -> None:
        """`slope` is the quantity's gradient, and `size` a step if it has no standard error."""
        self.solution, self.name = solution, name
        root, unsound = solution.estimate.spread.of(slope[None])
        self.sound = bool(not unsound[0] and root.any())
        self.unit = float(np.linalg.norm(root)) if self.sound else size
        # How the parameters follow the quantity, where the likelihood is quadratic.
        self.tangent = solution.estimate.spread.regular @ root[0] / self.unit**2 * self.sound
        self.room = {-1: np.inf, 1: np.inf}  # how far `t` can go, where that is known
        self.ends: dict[tuple[int, float], float | None] = {}  # None if it must be walked to
        self.visited: dict[float, Estimate | None] = {0.0: solution.estimate}

    @abstractmethod
    def natural(self, t: float) -> float:
        """The quantity's own value."""

    @abstractmethod
    def maximize(self, t: float, near: list[Floats]) -> Estimate | None: ...

    def expand(self, theta: Floats) -> tuple[float, Floats, Floats | float]:
        """`t` and its derivatives at a point, if it is a function of the point."""
        return np.nan, self.tangent, 0.0

    def is_past_limit(self, t: float) -> bool:
        return False

    def depth(self, t: float) -> float:
        """The root of twice the fall from the maximum. Infinite where `t` cannot be reached."""
        if t not in self.visited:
            known = sorted(
                (s for s, e in self.visited.items() if e and np.isfinite(e.value)),
                key=lambda s: abs(s - t),
            )
            points = [self.visited[s].theta for s in known[:2]]  # type: ignore[union-attr]
            slope = (
                self.tangent
                if len(points) == 1
                else (points[0] - points[1]) / (known[0] - known[1])
            )
            self.visited[t] = self.maximize(t, [points[0] + slope * (t - known[0]), points[0]])
        estimate = self.visited[t]
        if estimate is None or not np.isfinite(estimate.value):
            return np.inf
        return float(np.sqrt(2 * max(self.solution.estimate.value - estimate.value, 0)))

    def walk(self, side: int, reach: float) -> float:
        """The `t` at which the depth is `reach`, found by bracketing it."""
        import scipy.optimize

        if (room := self.room[side]) < 1e-6 * self.unit:
            return side * room
        step = self._first_step(side, reach)
        within, t, depths, slope = 0.0, side * step, [0.0], 1 / self.unit
        while (depth := self.depth(t)) < reach:
            depths.append(depth)
            level = (
                abs(t) > 1000 * self.unit
                and abs(depth**2 - depths[max(len(depths) - 4, 0)] ** 2) < 1e-3
            )
            if level or len(depths) > _MOST_STEPS or self.is_past_limit(t):
                return side * np.inf
            # Where the profile steepens, a peak may be near, and a long step could pass over it.
            slope, before = (depth - depths[-2]) / step, slope
            step *= (
                2 / np.clip(slope / before, 1, 2) ** 2
                if self.sound and before > 0 and depth > 1e-3
                else 2
            )
            if room - abs(t) < 1e-6 * min(room, self.unit):
                return side * room
            step = min(step, 0.9 * (room - abs(t)))
            within, t = t, t + side * step
        return float(
            scipy.optimize.brentq(
                lambda s: min(self.depth(s), 3 * reach) - reach,
                within,
                t,
                xtol=1e-9 * self.unit,
                rtol=1e-12,
            )
        )

    def _first_step(self, side: int, reach: float) -> float:
        """One that stays where the quantity is about linear, and its profile quadratic."""
        step = min(self.unit * reach / 2 if self.sound else self.unit, self.room[side] / 2)
        for _ in range(10 * self.sound):
            linear = (
                self.expand(self.solution.estimate.theta + side * step * self.tangent)[0]
                * side
                / step
            )
            if (
                not abs(linear - 1) > 0.2
                and 0.8 < self.depth(side * step) * self.unit / step < 1.25
            ):
                break
            step /= 3
        return step

    def _has_gap(self) -> bool:
        """Whether an end is only where the search failed. At the end of a range the slope is 0."""
        for (side, level), end in self.ends.items():
            within = [t for t in self.visited if side * t >= 0 and self.depth(t) < level]
            lost = [t for t, estimate in self.visited.items() if estimate is None and side * t > 0]
            last = self.visited[t := max(within, key=abs)]
            if (
                last
                and lost
                and end is not None
                and abs(end - t) < 1e-3 * self.unit
                and self.depth(t) < level - 1e-3
            ):
                slope = self.expand(last.theta)[1] @ self.solution.estimate.spread.regular
                if last.status is Status.CONVERGED and np.linalg.norm(slope) > 1e-2 * self.unit:
                    return True
        return False

    def warn_of_trouble(self, reach: float) -> None:
        top = self.solution.estimate.value
        found = {t: e for t, e in self.visited.items() if e is not None and np.isfinite(e.value)}
        t, best = max(found.items(), key=lambda item: item[1].value)
        if best.value > top + 1000 * negligible(top):
            message = (
                f"Profiling {self.name} found a higher likelihood ({best.value:.8g} against "
                f"{top:.8g}) "
                f"where it is {self.natural(t):.6g}. The fit is a local maximum, and these limits "
                "are "
                "relative to it. Fit again from there, or with starts=."
            )
        elif failed := [
            t
            for t, e in found.items()
            if e.status in (Status.STALLED, Status.MAX_ITER) and self.depth(t) < 1.1 * reach
        ]:
            places = listing((f"{self.natural(t):.6g}" for t in failed), 3, quote=False)
            message = (
                f"Profiling {self.name}, the optimizer gave up at {places}, so the interval may "
                "be too narrow."
            )
        elif self._has_gap():
            message = (
                f"Profiling {self.name}, a value could not be reached, so the interval may be too "
                "narrow."
            )
        else:
            return
        warn(message)


class LinePath(Path):
    """Holds some coordinates on a straight line from the estimate."""

    def __init__(self, solution: Solution, name: str, direction: dict[int, float]) -> None:
        self.direction, theta = direction, solution.estimate.theta
        self.normal = np.zeros(len(theta))
        self.normal[list(direction)] = 1 / np.array(list(direction.values())) / len(direction)
        size = min(max(abs(theta[j]), 1) / abs(d) for j, d in direction.items()) / 10
        super().__init__(solution, name, self.normal, size)

    def natural(self, t: float) -> float:
        return t

    def maximize(self, t: float, near: list[Floats]) -> Estimate:
        theta = self.solution.estimate.theta
        return holding(
            self.solution, {j: theta[j] + t * d for j, d in self.direction.items()}, near
        )

    def is_past_limit(self, t: float) -> bool:
        theta, limited = self.solution.estimate.theta, self.solution.problem.layout.constrained
        return any(
            limited[j] and np.sign(t * d) * (theta[j] + t * d) > _FARTHEST + abs(theta[j])
            for j, d in self.direction.items()
        )


class CoordinatePath(LinePath):
    """A label that has an unconstrained coordinate of its own."""

    def __init__(self, solution: Solution, label: str) -> None:
        layout = solution.problem.layout
        self.block = layout.block_of(label)
        self.position, self.index = layout.position[label], layout.coordinate(label)
        super().__init__(solution, repr(label), {self.index: 1.0})

    def natural(self, t: float) -> float:
        layout, theta = self.solution.problem.layout, self.solution.estimate.theta.copy()
        if np.isinf(t):
            return float(layout.limits[int(t > 0)][self.position])
        theta[self.index] += t
        return float(self.block.value(theta).flat[self.position - self.block.labelled.start])

    def walk(self, side: int, reach: float) -> float:
        solution = self.solution
        if solution.problem.layout.constrained[self.index]:
            edge, _ = nearest_to_limit(
                solution.target.objective, inside(solution, self.index), self.index, side
            )
            self.room[side] = side * (edge - solution.estimate.theta[self.index])
            # Beyond the edge there is nothing left to lose, and maybe only noise.
            if self.room[side] <= 0 or (
                np.isfinite(edge) and self.depth(side * self.room[side]) < reach
            ):
                return side * np.inf
        return super().walk(side, reach)

    def expand(self, theta: Floats) -> tuple[float, Floats, float]:
        return theta[self.index] - self.solution.estimate.theta[self.index], self.normal, 0.0


class FunctionPath(Path):
    """One entry of any function of the parameters."""

    def __init__(
        self,
        solution: Solution,
        function: Likelihood,
        entry: int,
        name: str = "the function",
        limits: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        values, jacobian = function.linearize(solution.estimate.theta)
        self.function, self.entry, self.centre = function, entry, float(values.flat[entry])
        self.pick = 1.0 * (np.arange(values.size) == entry)
        size = abs(self.centre) if abs(self.centre) > 1e-3 else 1.0
        super().__init__(solution, name, jacobian.reshape(values.size, -1)[entry], size / 10)
        self.room = {-1: self.centre - limits[0], 1: limits[1] - self.centre}

    def natural(self, t: float) -> float:
        return self.centre + t

    def maximize(self, t: float, near: list[Floats]) -> Estimate | None:
        # The constraint is weighed by the function's standard error where the path has got to,
        # unless that dwarfs the distance, as it does near a pole.
        slope = self.expand(near[-1])[1]
        local = np.linalg.norm(slope @ self.solution.estimate.spread.regular) if self.sound else 0
        unit = np.clip(local, abs(t) * 1e-4, abs(t) / 10) if local else max(self.unit, abs(t)) / 100
        whitening = self.pick[None] / unit
        near = (
            [near[-1]]
            if self.solution.estimate.status is Status.CONVERGED
            else [near[-1], self.solution.start]
        )
        found = (
            by_multipliers(
                self.solution, self.function, whitening, self.pick * self.natural(t), start
            )
            for start in near
        )
        return max(filter(None, found), key=lambda estimate: estimate.value, default=None)

    def expand(self, theta: Floats) -> tuple[float, Floats, Floats]:
        values, jacobian = self.function.linearize(theta)
        slope = jacobian.reshape(values.size, -1)[self.entry]
        return values.flat[self.entry] - self.centre, slope, self.function.hessian(theta, self.pick)


def label_paths(solution: Solution, labels: Sequence[str]) -> list[Path | None]:
    """None for a fixed label."""
    layout = solution.problem.layout

    def path(label: str) -> Path | None:
        block = layout.block_of(label)
        if block.spec.fixed or block.spec.transform.elementwise:
            return None if block.spec.fixed else CoordinatePath(solution, label)
        (low, high), position = layout.limits, layout.position[label]
        entries = of_parameters(
            "The label", lambda p: block.spec.transform.entries(p[block.name]), layout
        )
        return FunctionPath(
            solution,
            entries,
            block.labels.index(label),
            repr(label),
            (low[position], high[position]),
        )

    return [path(label) for label in labels]
