"""The careful road: finishes a fit that the quick test doubted, and says where it ended."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlik.arrays import EPSILON, Floats, Mask
from jaxlik.estimation import kinks
from jaxlik.estimation.estimate import Cause, Estimate, Spread, Status, verdict
from jaxlik.estimation.flatness import classify, overflowed, saturated
from jaxlik.estimation.frame import Frame, frame_at, is_quadratic, without_drift
from jaxlik.estimation.regularity import is_settled, regular_basis
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective, Restricted
from jaxlik.optimize.rules import TOLERANCE, Stop
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

_ROUNDS = 12
_FEW_STEPS = 15  # a regular maximum can look as if it were running off for this long
_FAR = 7.0  # on a log or logit scale
_FARTHEST = 300.0  # beyond this, exp and its derivatives leave float64


@dataclass(frozen=True, eq=False)
class Diagnosis:
    objective: Objective
    start: Floats
    constraints: Constraints
    steps: int  # the most Newton steps in all; 0 if the method takes none

    def of(self, run: Run) -> Estimate:
        try:
            with np.errstate(all="ignore"):
                return self._examine(run, may_climb=True)
        except np.linalg.LinAlgError:  # the numbers there have overflowed
            return _gave_up(run)

    def _examine(self, run: Run, may_climb: bool) -> Estimate:
        if run.stop is Stop.UNBOUNDED or 1e100 < run.expansion.value < np.inf:
            return verdict(run, Status.DIVERGED, cause=Cause.UNBOUNDED)
        if not run.expansion.finite:
            return _gave_up(run)
        if unbounded := self._unbounded(run):
            return unbounded
        run = self._within_range(run)
        frame = frame_at(self.objective, run.theta, run.expansion)
        if runaway := saturated(self.objective, run, frame, self.start, self.constraints):
            return runaway
        if not kinks.straight(run.expansion).any():
            run, frame = self._refine(run, frame)
        if unbounded := self._unbounded(run):
            return unbounded
        estimate = self._smooth(run, frame)
        if estimate is not None and estimate.status in (Status.CONVERGED, Status.BOUNDARY):
            return estimate
        estimate = self._near_limit(run) or estimate
        if estimate is None and run.iterations > _FEW_STEPS:
            estimate = overflowed(self.objective, run, self.start)
        if estimate is not None and estimate.status is not Status.UNIDENTIFIED:
            return estimate
        if len(run.theta) > kinks.MOST_PARAMETERS:
            return estimate or _gave_up(run)
        roughness = kinks.Roughness(self.objective, run.theta, run.expansion)
        if may_climb and run.stop is Stop.STALLED:
            roughness.rough |= kinks.straight(run.expansion)
        if not roughness.rough.any():
            return estimate or _gave_up(run)
        if may_climb:
            return self._examine(kinks.climb(self.objective, run, roughness), may_climb=False)
        return (
            kinks.nonsmooth(self.objective, run, roughness)
            if roughness.is_summit()
            else _gave_up(run)
        )

    def _within_range(self, run: Run) -> Run:
        """A long step towards a limit can land where every derivative has underflowed."""
        theta = np.where(
            self.constraints.limited, np.clip(run.theta, -_FARTHEST, _FARTHEST), run.theta
        )
        if np.array_equal(theta, run.theta):
            return run
        expansion = self.objective.expand(theta, True)
        same = expansion.finite and expansion.value > run.expansion.value - 1e-9
        return replace(run, theta=theta, expansion=expansion) if same else run

    def _refine(self, run: Run, frame: Frame) -> tuple[Run, Frame]:
        """Go on in whitened coordinates, with the weak directions held, until nothing is gained."""
        for _ in range(_ROUNDS):
            if (
                frame.decrement <= max(TOLERANCE**2, frame.floor / 100)
                or run.iterations >= self.steps
            ):
                break
            whitened, steps = frame.whitened(self.objective), self.steps - run.iterations
            leg = loop.newton(
                whitened, np.zeros(len(frame.signs)), steps, Settings(floor=frame.floor)
            )
            leg = loop.polish(whitened, leg)
            theta = whitened.embed(leg.theta)
            if not (expansion := self.objective.expand(theta, True)).finite:
                break
            gain = expansion.value - run.expansion.value
            run = Run(theta, expansion, leg.stop, run.iterations + leg.iterations)
            frame = frame_at(self.objective, theta, expansion)
            if (
                not leg.iterations
                or leg.stop is Stop.UNBOUNDED
                or (leg.stop is Stop.STALLED and gain < 1e-6)
            ):
                break
        return run, frame

    def _smooth(self, run: Run, frame: Frame) -> Estimate | None:
        if not is_settled(frame.decrement, frame.floor):
            return None
        frame, drift = without_drift(self.objective, frame)
        if not is_quadratic(self.objective, frame):
            return None
        if not frame.weak.size:
            return verdict(run, Status.CONVERGED, Spread(frame.regular, frame.weak))
        paths = [run.theta - self.start, drift * 25, run.theta]
        return classify(self.objective, run, frame, paths, self.constraints)

    def _unbounded(self, run: Run) -> Estimate | None:
        assert run.expansion.information is not None
        theta, moved = run.theta, np.abs(run.theta - self.start)
        curvatures = np.abs(np.diag(run.expansion.information))
        if run.stop is Stop.UNBOUNDED:
            return verdict(
                run, Status.DIVERGED, cause=Cause.UNBOUNDED, direction=theta - self.start
            )
        # A standard error below the spacing of floats means that some rows are fitted exactly.
        spiked = (curvatures * (EPSILON * theta) ** 2 > 0.5) | (curvatures > 1e250)
        far = (moved > _FAR) | (self.constraints.limited & (np.abs(theta) > _FAR))
        if spiked.any() and (scales := self._sharpening(run, spiked, far)).any():
            return self._holding(run, spiked | scales, Status.DIVERGED, Cause.COLLAPSE)
        rising = (
            run.expansion.score * np.where(self.constraints.limited, np.sign(theta), theta) > 0.01
        )
        gone = np.where(
            self.constraints.limited,
            np.abs(theta) > _FARTHEST,
            moved > 1e50 * (1 + np.abs(self.start)),
        )
        if (gone & rising).any():
            return self._holding(run, gone & rising, Status.DIVERGED, Cause.UNBOUNDED)
        return None

    def _sharpening(self, run: Run, spiked: Mask, candidates: Mask) -> Mask:
        """Which coordinates, taken a step back on a log scale, flatten the spike."""
        assert run.expansion.information is not None
        sharpness, found = np.abs(np.diag(run.expansion.information))[spiked], np.zeros_like(spiked)
        for index in np.flatnonzero(candidates & (np.abs(run.theta) < 1000))[:20]:
            theta = run.theta.copy()
            theta[index] -= np.sign(
                theta[index] - self.start[index] * (not self.constraints.limited[index])
            )
            information = self.objective.expand(theta, True).information
            found[index] = (np.abs(np.diag(information))[spiked] < 0.7 * sharpness).any()  # type: ignore[arg-type]
        return found

    def _holding(self, run: Run, held: Mask, status: Status, cause: Cause) -> Estimate:
        """Flag some coordinates, and give the rest standard errors if they are regular."""
        direction, spread = (run.theta - self.start) * held, None
        if len(free := np.flatnonzero(~held)):
            rest = Restricted(self.objective, run.theta, free)
            inner = loop.polish(rest, loop.newton(rest, run.theta[free], 100, Settings()))
            if (basis := regular_basis(rest, inner.theta, inner.expansion)) is not None:
                run = replace(run, theta=rest.embed(inner.theta), expansion=inner.expansion)
                spread = Spread(basis, np.zeros((len(free), 0))).widened(free, len(held))
        bounded = spread is not None and status is Status.BOUNDARY
        return verdict(run, status, spread, bounded=bounded, cause=cause, direction=direction)

    def _near_limit(self, run: Run) -> Estimate | None:
        """A density often drowns in rounding on its way to a limit, such as an infinite size.

        Step back to where it is still sound, and see if its slope dies away as it does there.
        """
        far = self.constraints.limited & (np.abs(run.theta) > _FAR)
        for index in np.flatnonzero(far):
            held, side = np.arange(len(far)) == index, np.sign(run.theta[index])
            sound, before = None, np.nan
            for distance in np.arange(_FAR - 3, 40):
                theta = np.where(held, side * distance, run.theta)
                here = self.objective.expand(theta, False)
                slope = side * here.score[index]
                # Each step on a log scale divides the slope by e, or by e squared.
                if (
                    slope > 0
                    and min(abs(np.log(before / slope) - power) for power in (1, 2)) < 0.05
                ):
                    sound = replace(run, theta=theta, expansion=here)
                elif sound is not None:
                    break
                if sound is not None and slope < 1e-5:
                    break
                before = slope
            if sound and abs(sound.expansion.score[index]) < 1e-2 + 1e-6 * abs(run.expansion.value):
                estimate = self._holding(sound, held, Status.BOUNDARY, Cause.PLAIN)
                if estimate.bounded or len(far) == 1:
                    return replace(estimate, bounded=True)
        return None


def _gave_up(run: Run) -> Estimate:
    return verdict(run, Status.MAX_ITER if run.stop is Stop.EXHAUSTED else Status.STALLED)
