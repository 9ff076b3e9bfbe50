"""Profile curves and two-parameter contours, as tables and as pictures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik import plotting
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.constrained import require_likelihood
from jaxlik.inference.paths import FunctionPath, LinePath, Path, label_paths
from jaxlik.inference.profiling import end_of, profile_limits, scale_ends
from jaxlik.inference.small_sample import ratio_law_of
from jaxlik.lazy import pd
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.progress import progress

_POINTS = 20  # on each side of a curve
_RAYS = 48


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The likelihood along one quantity, maximized over everything else."""

    name: str
    level: float
    estimate: float
    lower: float
    upper: float
    _cutoff: float
    _table: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """`value`, the `objective` there, and the likelihood-ratio `statistic`."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        return plotting.profile(
            ax,
            self._table,
            self.name,
            self.level,
            self._cutoff,
            (self.lower, self.upper),
        )

    def __repr__(self) -> str:
        return (
            f"Profile of {self.name}: estimate {self.estimate:.6g}, {100 * self.level:g}% "
            f"interval {self.lower:.6g} to {self.upper:.6g}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Contour:
    """Joint confidence regions for two labels, maximized over the others."""

    estimate: pd.Series
    _table: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """Points around each region, by `level`. Where a region is open, they are NaN."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        return plotting.contour(ax, self._table, self.estimate)

    def __repr__(self) -> str:
        return f"Profile contours of {listing(self.estimate.index)}"


def profile(solution: Solution, target: Any, level: float) -> Profile | Contour:
    require_likelihood(solution)
    layout = solution.problem.layout
    if callable(target):
        function = of_parameters(
            "The function", target, layout, lambda r: one_number("A profiled function", r)
        )
        return _curve(FunctionPath(solution, function, 0), "the function", level)
    labels = [
        layout.labels[i]
        for name in ([target] if isinstance(target, str) else target)
        for i in layout.positions(name)
    ]
    if len(labels) not in (1, 2) or len(set(labels)) < len(labels):
        raise ModelError(
            f"profile takes one label or function, or two labels, not {listing(labels)}."
        )
    if fixed := [label for label in labels if layout.block_of(label).spec.fixed]:
        raise ModelError(f"{listing(fixed)} is fixed, so it has no profile.")
    if len(labels) == 2:
        return _contour(solution, labels, sorted({0.5, 0.8, level}))
    (path,) = label_paths(solution, labels)
    assert path is not None
    return _curve(path, labels[0], level)


def _curve(path: Path, name: str, level: float) -> Profile:
    reach = ratio_law_of(path.solution).reach(level)
    top = path.solution.estimate.value
    with np.errstate(all="ignore"):
        ends = [end_of(path, side, reach) for side in (-1, 1)]
        if exact := scale_ends(path, level):
            ends = [min(ends[0], exact[0]), max(ends[1], exact[1])]
        steps = {0.0}
        for side, end in zip((-1, 1), ends, strict=True):
            # A little past each end; an open side is drawn as far as the other.
            other = max((abs(e) for e in ends if np.isfinite(e)), default=0.0)
            span = (
                1.4 * abs(end)
                if np.isfinite(end)
                else max(other, 2 * reach * path.unit * path.sound, path.unit)
            )
            for t in side * np.linspace(0, span, _POINTS + 1)[1:]:
                if np.isfinite(path.depth(t)):
                    steps.add(t)
    ((lower, upper),) = profile_limits(path.solution, [path], level)
    values = [(path.natural(t), path.visited[t].value) for t in sorted(steps)]  # type: ignore[union-attr]
    table = pd.DataFrame(values, columns=["value", "objective"])
    return Profile(
        name,
        level,
        path.natural(0.0),
        lower,
        upper,
        reach**2,
        table.assign(statistic=2 * (top - table.objective)),
    )


def _contour(solution: Solution, labels: Sequence[str], levels: Sequence[float]) -> Contour:
    layout, theta = solution.problem.layout, solution.estimate.theta
    if not all(layout.block_of(label).spec.transform.elementwise for label in labels):
        raise ModelError(
            "Contours are for labels outside a simplex, an ordered vector or a covariance."
        )
    indices, positions = (
        [layout.coordinate(label) for label in labels],
        [layout.position[label] for label in labels],
    )
    root, unsound = solution.estimate.spread.of(np.eye(len(theta))[indices])
    if unsound.any():
        raise ModelError("Contours need two labels that are not flagged.")
    # Rays that are evenly spaced for the Wald ellipse are nearly so for the contour.
    shape, points = np.linalg.cholesky(root @ root.T), []
    with progress(_RAYS, "Contours") as bar, np.errstate(all="ignore"):
        for angle in (np.arange(_RAYS) + 0.5) * 2 * np.pi / _RAYS:
            direction = shape @ [np.cos(angle), np.sin(angle)]
            path = LinePath(solution, listing(labels), dict(zip(indices, direction, strict=True)))
            path.unit = 1.0
            for level in levels:
                reach = ratio_law_of(solution).reach(level, 2)
                t = end_of(path, 1, reach)
                moved = theta.copy()
                moved[indices] += direction * (t if np.isfinite(t) else np.nan)
                points.append((level, *layout.entries(moved)[positions]))
            path.warn_of_trouble(reach)
            bar.update()
    table = pd.DataFrame(
        [p[1:] for p in points], pd.Index([p[0] for p in points], name="level"), list(labels)
    )
    return Contour(
        pd.Series(layout.entries(theta)[positions], list(labels)), table.sort_index(kind="stable")
    )
