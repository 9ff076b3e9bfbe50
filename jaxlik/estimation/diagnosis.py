"""The careful road: finishes a fit that the quick test doubted, and says where it ended."""

from dataclasses import replace

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.estimation.estimate import Estimate, Spread, Status, no_spread
from jaxlik.estimation.frame import Frame, frame_at, is_quadratic, without_drift
from jaxlik.estimation.regularity import is_settled
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective, Rebased
from jaxlik.optimize.rules import TOLERANCE, Stop
from jaxlik.optimize.trust_region import Settings

_ROUNDS = 5
_NEGLIGIBLE = 1e-6  # a change in the log-likelihood


def diagnose(
    objective: Objective, run: Run, start: Floats, constrained: Mask, steps: int
) -> Estimate:
    """`steps` is the number of Newton steps that may still be taken."""
    with np.errstate(all="ignore"):
        if not run.expansion.finite or run.stop is Stop.UNBOUNDED:
            return _failure(run)
        run, frame = _refine(objective, run, steps)
        if not is_settled(frame.decrement, frame.floor):
            return _failure(run)
        frame, drift = without_drift(objective, frame)
        if not is_quadratic(objective, frame):
            return _failure(run)
        status, rank = _classify(
            objective, frame, [drift * 10, run.theta - start, run.theta], constrained
        )
    if status is None:
        return _failure(run)
    spread = Spread(frame.regular, frame.weak)
    return Estimate(run.theta, run.expansion.value, status, run.iterations, lambda: spread, rank)


def _failure(run: Run) -> Estimate:
    status = {Stop.UNBOUNDED: Status.DIVERGED, Stop.EXHAUSTED: Status.MAX_ITER}.get(
        run.stop, Status.STALLED
    )
    size = len(run.theta)
    return Estimate(
        run.theta, run.expansion.value, status, run.iterations, lambda: no_spread(size), size, False
    )


def _refine(objective: Objective, run: Run, steps: int) -> tuple[Run, Frame]:
    """Go on in whitened coordinates, with the weak directions held, until nothing is gained."""
    frame, limit = frame_at(objective, run.theta, run.expansion), run.iterations + steps
    for _ in range(_ROUNDS):
        if frame.decrement <= max(TOLERANCE**2, frame.floor / 100) or run.iterations >= limit:
            break
        whitened = Rebased(objective, run.theta, frame.regular)
        settings = Settings(floor=frame.floor)
        leg = loop.newton(whitened, np.zeros(len(frame.signs)), limit - run.iterations, settings)
        leg = loop.polish(whitened, leg)
        theta = whitened.embed(leg.theta)
        if not (expansion := objective.expand(theta, True)).finite:
            break
        run = replace(
            run,
            theta=theta,
            expansion=expansion,
            stop=leg.stop,
            iterations=run.iterations + leg.iterations,
        )
        frame = frame_at(objective, theta, expansion)
        if not leg.iterations or leg.stop is Stop.UNBOUNDED:
            break
    return run, frame


def _classify(
    objective: Objective, frame: Frame, paths: list[Floats], constrained: Mask
) -> tuple[Status | None, int]:
    """Tell a slope that rises without end from a flat one, by moving along the weak directions."""
    size, rank = len(frame.theta), len(frame.signs)
    if rank == size:
        return Status.CONVERGED, size

    def change(move: Floats) -> float:
        return objective.expand(frame.theta + move, False).value - frame.expansion.value

    tolerance = _NEGLIGIBLE + 1e-12 * abs(frame.expansion.value)
    basis = np.column_stack([frame.weak, frame.regular]) * frame.scale[:, None]
    for path in paths:
        move = frame.weak @ np.linalg.solve(basis, path * frame.scale)[: size - rank]
        ahead = change(move)
        if ahead > 1000 * tolerance:
            return None, rank
        if ahead > -tolerance and not all(change(-move * k) > -tolerance for k in (1, 4)):
            moving = np.abs(move) > 1e-3 * np.abs(move[constrained]).max(initial=0)
            _, flagged = Spread(frame.regular, frame.weak).of(np.eye(size))
            at_limit = constrained[moving & flagged].all()
            return Status.BOUNDARY if at_limit else Status.DIVERGED, size
    return Status.UNIDENTIFIED, rank
