"""The careful road: finishes a fit that the quick test doubted, and says where it ended."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.estimation import kinks, limits
from jaxlik.estimation.estimate import Cause, Estimate, Spread, Status, verdict
from jaxlik.estimation.flatness import classify, negligible, overflowed, saturated
from jaxlik.estimation.frame import Frame, frame_at, is_quadratic, without_drift
from jaxlik.estimation.regularity import is_settled
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective
from jaxlik.optimize.rules import TOLERANCE, Stop
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

_ROUNDS = 12
_FEW_STEPS = 15  # a regular maximum can look as if it were running off for this long
_FARTHEST = 300.0  # on a log scale; beyond this, exp and its derivatives leave float64


@dataclass(frozen=True, eq=False)
class Diagnosis:
    objective: Objective
    start: Floats
    constraints: Constraints
    steps: int  # the most Newton steps in all; 0 if the method takes none

    def of(self, run: Run) -> Estimate:
        try:
            with np.errstate(all="ignore"):
                estimate = self._examine(run, may_climb=True)
                if (higher := self._passed_over(estimate)) is None:
                    return estimate
                again = loop.newton(self.objective, higher, 200, Settings(reach=0.01))
                again = replace(
                    loop.polish(self.objective, again), iterations=run.iterations + again.iterations
                )
                return self._examine(again, may_climb=True)
        except np.linalg.LinAlgError:  # the numbers there have overflowed
            return _gave_up(run)

    def _passed_over(self, estimate: Estimate) -> Floats | None:
        """A long step can jump over the maximum, onto the flat that lies beyond it."""
        if not estimate.bounded or estimate.direction is None:
            return None
        way_back = (self.start - estimate.theta) * (estimate.direction != 0)
        points = [estimate.theta + (1 - share) * way_back for share in np.geomspace(0.005, 0.9, 24)]
        values = np.nan_to_num(
            [self.objective.expand(at, False).value for at in points], nan=-np.inf
        )
        return (
            points[values.argmax()]
            if values.max() > estimate.value + 1000 * negligible(estimate.value)
            else None
        )

    def _examine(self, run: Run, may_climb: bool) -> Estimate:
        objective, start = self.objective, self.start
        if run.stop is Stop.UNBOUNDED or 1e100 < run.expansion.value < np.inf:
            return verdict(run, Status.DIVERGED, cause=Cause.UNBOUNDED)
        if not run.expansion.finite:
            return _gave_up(run)
        if unbounded := self._unbounded(run):
            return unbounded
        run = self._within_range(run)
        frame = frame_at(objective, run.theta, run.expansion)
        if not (estimate := saturated(objective, run, frame, start, self.constraints)):
            if not kinks.straight(run.theta, run.expansion).any():
                run, frame = self._refine(run, frame)
            if unbounded := self._unbounded(run):
                return unbounded
            estimate = self._smooth(run, frame)
        if (
            estimate
            and estimate.status is Status.CONVERGED
            and not limits.may_be_noise(
                objective, run.theta, start, frame.regular, self.constraints.limited
            )
        ):
            return estimate
        if limit := limits.fading_to_limit(objective, run, start, self.constraints.limited):
            agreed = (
                estimate
                and estimate.status is Status.BOUNDARY
                and abs(estimate.value - limit.value) < 1e-4
            )
            return (
                estimate
                if estimate
                and agreed
                and estimate.spread.regular.shape == limit.spread.regular.shape
                else limit
            )
        if estimate is None and (rising := self._steadily_rising(run)).any():
            return self._collapse(run, rising)
        if estimate is None and run.iterations > _FEW_STEPS:
            estimate = self._overflowed(run)
        if estimate and estimate.status is not Status.UNIDENTIFIED:
            return estimate
        return self._rough(run, may_climb, estimate) or estimate or _gave_up(run)

    def _steadily_rising(self, run: Run) -> Mask:
        """A scale also falls steadily from a start in the wrong units, until a kink stops it."""
        rising = limits.steadily_rising(self.objective, run, self.start, self.constraints.logged)
        if not rising.any() or len(rising) > kinks.MOST_PARAMETERS:
            return rising
        roughness = kinks.Roughness(self.objective, run.theta, run.expansion)
        ahead = self.objective.expand(
            run.theta + 3 * np.sign(run.theta - self.start) * rising, False
        )
        turned = (
            roughness.rough.any()
            and ahead.value < run.expansion.value - 1
            and not _spiked(run).any()
        )
        return rising & (not (turned or roughness.kinks.any() or (roughness.curvatures == 0).any()))

    def _overflowed(self, run: Run) -> Estimate | None:
        estimate = overflowed(self.objective, run, self.start)
        if estimate is None or estimate.direction is None:
            return None
        moving = np.abs(estimate.direction) > 0.01 * np.abs(estimate.direction).max()
        if (
            moving.sum() == 1
            and self.constraints.limited[moving].all()
            and abs(run.expansion.score @ moving) < 0.01
        ):
            limit = limits.holding(
                self.objective, run, moving, Status.BOUNDARY, Cause.PLAIN, estimate.direction
            )
            return limit if limit.bounded else estimate
        return estimate

    def _rough(self, run: Run, may_climb: bool, estimate: Estimate | None) -> Estimate | None:
        if len(run.theta) > kinks.MOST_PARAMETERS:
            return None
        roughness = kinks.Roughness(self.objective, run.theta, run.expansion)
        if may_climb and run.stop is Stop.STALLED and estimate is None:
            roughness.rough |= kinks.straight(run.theta, run.expansion)
        if not roughness.rough.any():
            return None
        if (poles := roughness.poles()).any():
            return verdict(run, Status.DIVERGED, cause=Cause.POLE, direction=1.0 * poles)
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
        theta, moved, limited = run.theta, np.abs(run.theta - self.start), self.constraints.limited
        if run.stop is Stop.UNBOUNDED:
            return verdict(run, Status.DIVERGED, cause=Cause.UNBOUNDED)
        far = (moved > limits.FAR) | (limited & (np.abs(theta) > limits.FAR))
        if (spiked := _spiked(run)).any() and (scales := self._sharpening(run, spiked, far)).any():
            return self._collapse(run, scales)
        rising = run.expansion.score * np.where(limited, np.sign(theta), theta) > 0.01
        gone = rising & np.where(
            limited, np.abs(theta) > _FARTHEST, moved > 1e50 * (1 + np.abs(self.start))
        )
        if (gone & limited & (theta < 0)).any():
            return self._collapse(run, gone)
        if gone.any():
            return limits.holding(
                self.objective, run, gone, Status.DIVERGED, Cause.UNBOUNDED, theta - self.start
            )
        return None

    def _collapse(self, run: Run, scales: Mask) -> Estimate:
        held = scales | _spiked(run)
        return limits.holding(
            self.objective, run, held, Status.DIVERGED, Cause.COLLAPSE, run.theta - self.start
        )

    def _sharpening(self, run: Run, spiked: Mask, candidates: Mask) -> Mask:
        """Which coordinates, taken a step back on a log scale, flatten the spike."""
        sharpness, found = _curvatures(run.expansion.information)[spiked], np.zeros_like(spiked)
        for index in np.flatnonzero(candidates & (np.abs(run.theta) < 1000))[:20]:
            theta = run.theta.copy()
            theta[index] -= np.sign(
                theta[index] - self.start[index] * (not self.constraints.limited[index])
            )
            found[index] = (
                _curvatures(self.objective.expand(theta, True).information)[spiked]
                < 0.7 * sharpness
            ).any()
        return found


def _curvatures(information: Floats | None) -> Floats:
    assert information is not None
    return np.abs(np.diag(information))


def _spiked(run: Run) -> Mask:
    assert run.expansion.information is not None
    return limits.spiked(run.theta, run.expansion.information)


def _gave_up(run: Run) -> Estimate:
    return verdict(run, Status.MAX_ITER if run.stop is Stop.EXHAUSTED else Status.STALLED)
