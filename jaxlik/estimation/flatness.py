"""Tells why a maximum has weak directions, by moving along them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.estimation.estimate import Estimate, Spread, Status, verdict
from jaxlik.estimation.frame import Frame, frame_at, is_quadratic, without_drift
from jaxlik.estimation.regularity import is_settled, whitener
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective, Restricted
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

_NEGLIGIBLE = 1e-6  # a change in the log-likelihood


def negligible(value: Numbers) -> Numbers:
    return _NEGLIGIBLE + 1e-12 * abs(value)


def classify(
    objective: Objective, run: Run, frame: Frame, paths: list[Floats], constraints: Constraints
) -> Estimate | None:
    """A slope that rises without end falls only behind; a flat one falls on both sides or neither.

    `paths` are guesses at the direction of a rise. None means that the point is no maximum.
    """
    constrained = constraints.limited
    size, weak = len(run.theta), frame.weak.shape[1]
    spread, tolerance = Spread(frame.regular, frame.weak), negligible(run.expansion.value)

    def change(move: Floats) -> float:
        return objective.expand(run.theta + move, False).value - run.expansion.value

    basis = np.column_stack([frame.weak, frame.regular]) * frame.scale[:, None]
    lengths = np.linalg.norm(basis, axis=0)
    inverse = np.linalg.pinv(basis / lengths) / lengths[:, None]
    flagged = spread.of(np.eye(size))[1]

    def weak_part(path: Floats) -> Floats:
        return frame.weak @ (inverse[:weak] @ (path * frame.scale)) * flagged

    # No curvature is not the same as no slope.
    uphill = weak_part(np.sign(run.expansion.score) * 1e-3 * np.maximum(np.abs(run.theta), 1))
    if change(uphill) > 100 * tolerance:
        return None
    for move in map(weak_part, paths):
        # A parameter at a limit may leave others with no effect, and those wander at random.
        for trial in (move, move * constrained) if (move * constrained).any() else (move,):
            ahead, behind = change(trial), change(-trial)
            if ahead > 1000 * tolerance or behind > 1000 * tolerance:
                return None
            if not np.isfinite(ahead):  # the arithmetic gives out ahead, so look just behind
                ahead = change(-trial / 10)
            if ahead > -tolerance and not behind > -tolerance:
                return _runaway(objective, run, spread, trial, constraints)
    if _rises_along_a_curve(objective, run, move := weak_part(paths[0]), constrained & flagged):
        return verdict(run, Status.DIVERGED, spread, direction=move)
    return verdict(run, Status.UNIDENTIFIED, spread, rank=size - weak)


def _rises_along_a_curve(objective: Objective, run: Run, move: Floats, limited: Mask) -> bool:
    """As when a first cut point falls for ever, and the log of the next gap makes up for it."""
    index = int(np.abs(move).argmax())
    if not limited.any() or abs(move[index]) < 12 or len(move) < 2:
        return False
    others, falls = np.flatnonzero(np.arange(len(move)) != index), []
    for point in run.theta - 0.75 * move, run.theta + 0.05 * move:
        rest = loop.newton(Restricted(objective, point, others), point[others], 100, Settings())
        falls.append(
            not rest.expansion.value > run.expansion.value - 100 * negligible(run.expansion.value)
        )
    return falls == [True, False]


def limits_reached(
    change: Callable[[Floats, Mask], Floats],
    theta: Floats,
    move: Floats,
    tolerance: Numbers,
    constraints: Constraints,
) -> tuple[Mask, Floats, Mask]:
    """For some runaways: which are at a boundary, their moves there, and which parameters are.

    `change(points, which)` is that of the likelihood, for the runaways in the mask.
    """
    lengths = np.abs(move) * constraints.limited
    limits = (lengths > 1e-2 * lengths.max(axis=1, keepdims=True)) & (move * theta > 0)
    only, apart, reached = move * limits, limits & ~constraints.shares, limits.any(axis=1)
    # Two that can only run off together, as a Michaelis-Menten curve's do, reach no limit.
    for index in np.flatnonzero(apart.any(axis=0))[:20]:
        alone = change(
            theta + only * (np.arange(theta.shape[1]) == index), reached & apart[:, index]
        )
        reached &= ~apart[:, index] | (alone > -tolerance)
    reached &= change(theta + only, reached) > -tolerance
    reached &= ~(change(theta - only, reached) > -tolerance)
    # Towards a limit that makes sense, the likelihood closes in as a power of the parameter.
    # Under separation it does so exponentially, and a step back of a factor e^3 is a cliff.
    far = (np.abs(theta) * limits).max(axis=1) > 15
    back = theta - 3 * only / (np.abs(only).max(axis=1, keepdims=True) + 1e-300)
    return reached & (far | (change(back, reached & ~far) > -tolerance - 0.01)), only, apart


def _runaway(
    objective: Objective, run: Run, spread: Spread, move: Floats, constraints: Constraints
) -> Estimate:
    size, theta, top = len(move), run.theta, run.expansion.value

    def change(points: Floats, which: Mask) -> Floats:
        return np.array([objective.expand(points[0], False).value - top if which[0] else np.nan])

    reached, only, apart = limits_reached(
        change, theta[None], move[None], negligible(top), constraints
    )
    if reached[0]:
        spread = spread._replace(at_limit=np.flatnonzero(apart))
        return verdict(run, Status.BOUNDARY, spread, direction=only[0])
    # Directions that are weak even where the estimate has not yet run off are unidentified.
    behind = objective.expand(theta - move, True)
    rank = len(frame_at(objective, theta - move, behind).signs) if behind.finite else size
    return verdict(
        run, Status.DIVERGED, spread, rank=max(rank, spread.regular.shape[1] + 1), direction=move
    )


def saturated(
    objective: Objective, run: Run, frame: Frame, start: Floats, constraints: Constraints
) -> Estimate | None:
    """An estimate that has run so far that its curvature is rounding noise, of either sign."""
    earlier = objective.expand(start, True)
    if earlier.information is None or not earlier.finite or not frame.signs.size:
        return None
    ratios, vectors = np.linalg.eigh(
        np.nan_to_num(frame.regular.T @ earlier.information @ frame.regular)
    )
    faded = np.abs(ratios) > 1e9
    if not faded.any():
        return None
    kept, basis = vectors[:, ~faded], frame.regular @ vectors
    signs = np.diag(kept.T @ (frame.signs[:, None] * kept))
    weak = np.column_stack([frame.weak, basis[:, faded]])
    frame = replace(
        frame, slopes=frame.slopes @ kept, regular=basis[:, ~faded], signs=signs, weak=weak
    )
    if not is_settled(frame.decrement, frame.floor):
        return None
    frame, _ = without_drift(objective, frame)
    estimate = classify(objective, run, frame, [run.theta - start], constraints)
    runaway = estimate is not None and estimate.status is not Status.UNIDENTIFIED
    return estimate if runaway and is_quadratic(objective, frame) else None


def overflowed(objective: Objective, run: Run, start: Floats) -> Estimate | None:
    """An estimate that was running off when the density's arithmetic gave out.

    In the directions that have faded, the climb gained much, and yet the curvature here would
    put the start within a standard error or so.
    """
    (value, score, information), path = run.expansion, run.theta - start
    halfway = objective.expand(run.theta - path / 2, True).information
    assert information is not None
    if halfway is None or (basis := whitener(halfway)) is None:
        return None
    ratios, vectors = np.linalg.eigh(basis.T @ information @ basis)
    faded = basis @ vectors[:, np.abs(ratios) < 0.3]
    move = faded @ (faded.T @ halfway @ path)
    gain = value - objective.expand(run.theta - move, False).value
    if not (score @ move > 0 and score @ move + abs(move @ information @ move) < gain / 5):
        return None
    return verdict(run, Status.DIVERGED, direction=move, bounded=bool(score @ move < 1e-4))
