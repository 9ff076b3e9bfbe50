"""The rules that every optimizer shares: when a step has gained, and when to stop."""

from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import EPSILON, Numbers, library_of

TOLERANCE = 1e-12  # on the decrement: the squared distance to the maximum, in standard errors
SHORTEST_STEP = 1e-13  # in scaled coordinates, where one unit is about a standard error
SUFFICIENT = 1e-4  # the share of its predicted gain that a step must deliver


class Stop(IntEnum):
    RUNNING = 0
    FLAT = 1  # the decrement is within the tolerance
    STALLED = 2
    UNBOUNDED = 3
    EXHAUSTED = 4


def resolution(theta: Numbers, curvatures: Numbers) -> Numbers:
    """The squared distance, in standard errors, that rounding the parameters amounts to."""
    return (abs(curvatures) * (EPSILON * theta) ** 2).sum(axis=-1)


def pick(condition: Numbers, chosen: Any, other: Any) -> Any:
    """By a single truth value, between two arrays or two tuples of them."""
    if isinstance(condition, np.bool_ | bool):
        return chosen if condition else other
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


def gain_ratio(
    before: Numbers, after: Numbers, slopes: Numbers, predicted: Numbers, floor: Numbers
) -> Numbers:
    """A step's gain over its predicted gain. `slopes` is the mean slope at its two ends.

    Near the maximum, the difference of two values is rounding noise while the slopes are not.
    """
    actual, by_slopes = (after - before) / predicted, slopes / predicted
    noise = 1e-4 + 1e-12 * abs(before) + 30 * library_of(floor).sqrt(floor)
    max_loss = pick(predicted < 1e-6, 100 * noise, noise)  # huge counts cancel that badly
    trusted = (predicted < noise) & (after - before > -max_loss) & (abs(by_slopes - 1) < 0.9)
    return pick(trusted, by_slopes, actual)


def stop_reason(
    decrement: Numbers, tolerance: Numbers, stuck: Numbers, value: Numbers, first: Numbers
) -> Numbers:
    """`first` is the value at the start."""
    reason = pick(stuck, np.int64(Stop.STALLED), np.int64(Stop.RUNNING))
    reason = pick(value > 1e15 * (1 + abs(first)), np.int64(Stop.UNBOUNDED), reason)
    return pick(decrement <= tolerance, np.int64(Stop.FLAT), reason)
