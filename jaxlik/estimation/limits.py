"""Follows a parameter on a log scale towards its limit, to see what the likelihood does there.

Densities often drown in rounding on the way: at a size of 1e10, a difference of `gammaln` is
noise, with maxima of its own. So the verdict is read from the stretch where they are still sound.
A slope that dies away as a power of the parameter means a boundary. One that stays the same means
that the likelihood has no bound.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlik.arrays import EPSILON, Floats, Indices, Mask
from jaxlik.estimation.estimate import Cause, Estimate, Spread, Status, verdict
from jaxlik.estimation.regularity import regular_basis
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective, Restricted
from jaxlik.optimize.trust_region import Settings

FAR = 7.0  # on a log or logit scale
_LONGEST = 80

Values = Callable[[Floats, Indices], Floats]  # at points, of some among many fits


def holding(
    objective: Objective, run: Run, held: Mask, status: Status, cause: Cause, direction: Floats
) -> Estimate:
    """Flag some coordinates, and give the rest standard errors if they are regular."""
    spread = None
    if len(free := np.flatnonzero(~held)):
        rest = Restricted(objective, run.theta, free)
        inner = loop.polish(rest, loop.newton(rest, run.theta[free], 100, Settings()))
        if (basis := regular_basis(rest, inner.theta, inner.expansion)) is not None:
            run = replace(run, theta=rest.embed(inner.theta), expansion=inner.expansion)
            spread = Spread(basis, np.zeros((len(free), 0))).widened(free, len(held))
    bounded = status is Status.BOUNDARY and (spread is not None or not len(free))
    return verdict(run, status, spread, bounded=bounded, cause=cause, direction=direction * held)


def _one_by_one(objective: Objective) -> Values:
    return lambda points, _: np.array([objective.expand(point, False).value for point in points])


def _sides(theta: Floats, start: Floats) -> Floats:
    return np.sign(np.where(np.abs(theta - start) > FAR / 2, theta - start, theta))


def may_be_noise(
    objective: Objective, theta: Floats, start: Floats, basis: Floats, limited: Mask
) -> bool:
    """Whether a seemingly regular maximum could be one that rounding made on the way to a limit."""

    return bool(
        may_be_noise_in_bulk(
            _one_by_one(objective), theta[None], start[None], basis[None], limited
        )[0]
    )


def may_be_noise_in_bulk(
    values: Values,
    theta: Floats,
    start: Floats,
    basis: Floats,
    limited: Mask,
) -> Mask:
    # It is within a tenth of a standard error of the limit.
    noisy = (np.vecdot(basis[:, limited], basis[:, limited]) > 100).any(axis=1)
    # A true maximum does not stand on a plateau. Deep in the noise, the plateau is far behind.
    for distance in FAR * np.arange(1, 5):
        moved = limited & (np.abs(theta - start) > distance + FAR / 2) & ~noisy[:, None]
        for index in np.flatnonzero(moved.any(axis=0))[:10]:
            which = np.flatnonzero(moved[:, index])
            back = np.sign(theta - start)[which] * (np.arange(len(limited)) == index)
            near, far = (values(theta[which] - k * back, which) for k in (distance, distance + 2))
            noisy[which] |= np.abs(near - far) < 0.5
    return noisy


def steadily_rising(objective: Objective, run: Run, start: Floats, logged: Mask) -> Mask:
    """The coordinates in which each step outwards gained the same, right up to the end."""
    return rising_in_bulk(_one_by_one(objective), run.theta[None], start[None], logged)[0]


def rising_in_bulk(values: Values, theta: Floats, start: Floats, logged: Mask) -> Mask:
    found, sides = logged & (np.abs(theta - start) > FAR), _sides(theta, start)
    found[:, np.flatnonzero(found.any(axis=0))[20:]] = False
    for index in np.flatnonzero(found.any(axis=0)):
        which = np.flatnonzero(found[:, index])
        back = sides[which] * (np.arange(len(logged)) == index)
        near, far = -np.diff([values(theta[which] - k * back, which) for k in (3, 4.5, 6)], axis=0)
        found[which, index] = (near > 0.6) & (near / far > 0.8) & (near / far < 1.1)
    return found


def spiked(theta: Floats, information: Floats) -> Mask:
    """A standard error below the spacing of floats means that some rows are fitted exactly."""
    curvatures = np.abs(information.diagonal(0, -2, -1))
    return (curvatures * (EPSILON * theta) ** 2 > 0.5) | (curvatures > 1e250)


def fading_to_limit(
    objective: Objective, run: Run, start: Floats, limited: Mask
) -> Estimate | None:
    theta, sides = run.theta, _sides(run.theta, start)
    far = limited & ((np.abs(theta) > FAR) | (np.abs(theta - start) > FAR))
    for index in np.flatnonzero(far)[:10]:
        held, side = np.arange(len(far)) == index, sides[index]
        nearest, end = min(side * start[index], side * theta[index] - 2 * FAR), side * theta[index]
        # The others may have wandered in the noise, so they are set where it has not begun.
        rest = Restricted(
            objective, np.where(held, side * min(nearest + FAR, end), start), np.flatnonzero(~held)
        )
        centre = (
            rest.embed(loop.newton(rest, start[~held], 50, Settings()).theta)
            if len(far) > 1
            else theta
        )
        sound, before = None, np.nan
        for distance in np.arange(nearest, min(end + 3, nearest + _LONGEST)):
            here = objective.expand(point := np.where(held, side * distance, centre), False)
            slope = side * here.score[index]
            if slope > 0 and _fades(before, slope):
                sound = replace(run, theta=point, expansion=here)
                if slope < 1e-5:
                    break
            elif sound and _is_spent(sound, index):
                break
            before = slope
        if sound and _is_spent(sound, index):
            estimate = holding(objective, sound, held, Status.BOUNDARY, Cause.PLAIN, sides)
            if estimate.bounded:
                return estimate
    return None


def nearest_to_limit(
    objective: Objective, theta: Floats, index: int, side: int
) -> tuple[float, bool]:
    """How far a coordinate can go towards its limit, and whether rounding noise stopped it.

    Infinite if the likelihood does not level off there.
    """
    point, before, sound = theta.copy(), np.nan, side * np.inf
    with np.errstate(all="ignore"):
        for value in theta[index] + side * np.arange(-FAR, _LONGEST):
            point[index] = value
            slope = objective.expand(point, False).score[index]
            if abs(slope) < 1e-2 and _fades(before, slope):
                sound = value
                if abs(slope) < 1e-9:
                    return sound, False
            elif abs(before) < 1e-2 and np.isfinite(sound):
                return sound, True
            before = slope
    return side * np.inf, False


def _fades(before: float, slope: float) -> bool:
    """Near a limit, each step on a log scale divides the slope by e, or by e squared."""
    return bool(min(abs(np.log(before / slope) - power) for power in (1, 2)) < 0.05)


def _is_spent(run: Run, index: np.intp) -> bool:
    """A slope that fades so has about its own size left to gain."""
    return bool(abs(run.expansion.score[index]) < most_left(run.expansion.value))


def most_left(value: float) -> float:
    """How far below its supremum a climb to a limit may stop, where rounding noise begins."""
    return 1e-2 + 1e-6 * abs(value)
