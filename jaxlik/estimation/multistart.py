"""Climbs from many starts, and keeps the distinct points at which they end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.flatness import negligible
from jaxlik.estimation.limits import spiked
from jaxlik.estimation.regularity import scale_of
from jaxlik.estimation.solve import is_better
from jaxlik.estimation.target import Target
from jaxlik.likelihood.batch import capacity_for
from jaxlik.optimize import loop
from jaxlik.optimize.rules import Stop
from jaxlik.optimize.trust_region import Settings

_BATCH_PASSES = 200  # the few starts that need more are finished one by one
_AT_ONCE = 256
_SEARCH_STEPS = 50


@dataclass(frozen=True, eq=False)
class End:
    estimate: Estimate
    start: Floats  # the first that led here
    count: int = 1


def starting_points(
    target: Target, first: Estimate, start: Floats, starts: Any, seed: int
) -> Floats:
    """The points to try beside `start`, whose run ended at `first`."""
    layout = target.problem.layout
    if isinstance(starts, Iterable) and not isinstance(starts, str) and not hasattr(starts, "keys"):
        return np.array([layout.start(given) for given in starts]).reshape(-1, layout.size)
    if not isinstance(starts, int | np.integer) or starts < 1:
        raise ModelError(f"starts= takes a number of starts, or a list of dicts, not {starts!r}.")
    centre = first.theta if first.status is Status.CONVERGED else start
    information = target.objective.expand(centre, True).information
    assert information is not None
    # What one observation knows of a parameter sets its unit: for a mean, the data's spread.
    unit = np.where(
        layout.constrained, 0.5, np.sqrt(target.problem.rows.nobs) / scale_of(information, centre)
    )
    rng, shape = np.random.default_rng(seed), (int(starts) - 1, layout.size)
    reach = np.where(layout.constrained, 2, np.exp(rng.uniform(0, np.log(10), (shape[0], 1))))
    points = centre + unit * reach * rng.normal(size=shape)
    # A rate or a frequency has other maxima at multiples of itself, however sharp this one is.
    multiples = np.where(
        layout.constrained | (centre == 0), points, centre * np.exp(0.7 * rng.normal(size=shape))
    )
    points[::3] = multiples[::3]
    # A location or a change point may belong anywhere among the data.
    columns = [
        c for name in target.problem.wiring.columns if (c := target.problem.column(name)).ndim == 1
    ]
    for index in np.flatnonzero(~layout.constrained)[:100]:
        if around := [c for c in columns if c.min() <= centre[index] <= c.max()]:
            for row in range(1, len(points), 3):
                points[row, index] = rng.choice(around[rng.integers(len(around))])
    return points


def distinct_ends(
    target: Target, first: End, points: Floats, finish: Callable[[Floats, Floats], Estimate]
) -> tuple[End, ...]:
    """The best end comes first. `finish(start, reached)` ends a climb and gives its verdict."""
    ends = [first]
    capacity = min(capacity_for(points.shape[1], 0, _AT_ONCE), _AT_ONCE)
    free = np.ones(points.shape[1], bool)
    for first_row in range(0, len(points), capacity):
        ids = np.arange(len(batch := points[first_row : first_row + capacity]))
        state = target.many(capacity).climb(batch, ids, free, _BATCH_PASSES, Settings()).state
        thetas, values = np.asarray(state.theta)[ids], np.asarray(state.value)[ids]
        for start, theta, value in zip(batch, thetas, values, strict=True):
            known = _among(ends, theta, value, None)
            if known is None:
                estimate = finish(start, theta)
                known = _among(ends, estimate.theta, estimate.value, estimate.status)
            if known is None:
                ends.append(End(estimate, start))
            else:
                ends[known] = End(ends[known].estimate, ends[known].start, ends[known].count + 1)
    # An unbounded spike is higher than any maximum, and never the answer.
    ends.sort(
        key=lambda end: (not end.estimate.bounded, -np.nan_to_num(end.estimate.value, nan=-np.inf))
    )
    best = ends[0]
    for end in ends[1:]:
        best = end if end.estimate.bounded and is_better(end.estimate, best.estimate) else best
    return (best, *(end for end in ends if end is not best))


def _among(ends: list[End], theta: Floats, value: float, status: Status | None) -> int | None:
    for number, end in enumerate(ends):
        known = end.estimate
        level = abs(float(known.value) - float(value)) < 100 * negligible(value)
        if known.status is Status.CONVERGED:
            errors = np.linalg.norm(known.spread.regular, axis=1)
            if level and (np.abs(theta - known.theta) < 0.01 * errors).all():
                return number
        elif known.status is status and (level or not known.bounded):
            return number
    return None


def best_end(
    target: Target, first: End, points: Floats, finish: Callable[[Floats, Floats], Estimate]
) -> End:
    """As the first of `distinct_ends`, but only a climb that might win gets a verdict."""
    runs = [
        (loop.newton(target.objective, point, _SEARCH_STEPS, Settings(1e-6)), point)
        for point in points
    ]
    best = first
    for run, start in sorted(runs, key=lambda pair: -pair[0].expansion.value):
        information = run.expansion.information
        if (
            information is None
            or run.stop not in (Stop.FLAT, Stop.EXHAUSTED)
            or spiked(run.theta, information).any()
        ):
            continue
        known = best.estimate
        if known.bounded and run.expansion.value < known.value + 1e-3:
            break
        if (estimate := finish(start, run.theta)).bounded and (
            not known.bounded or is_better(estimate, known)
        ):
            best = End(estimate, start)
    return best
