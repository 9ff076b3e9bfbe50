"""The rules that every optimizer shares: when a step has gained, and when to stop."""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import EPSILON, Numbers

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


def gain_ratio(before: Array, after: Array, slopes: Array, predicted: Array, floor: Array) -> Array:
    """A step's gain over its predicted gain. `slopes` is the mean slope at its two ends.

    Near the maximum, the difference of two values is rounding noise while the slopes are not.
    """
    actual, by_slopes = (after - before) / predicted, slopes / predicted
    noise = 1e-4 + 1e-12 * jnp.abs(before) + 30 * jnp.sqrt(floor)
    max_loss = jnp.where(predicted < 1e-6, 100 * noise, noise)  # huge counts cancel that badly
    trusted = (predicted < noise) & (after - before > -max_loss) & (jnp.abs(by_slopes - 1) < 0.9)
    return jnp.where(trusted, by_slopes, actual)


def stop_reason(
    decrement: Numbers, tolerance: Array, stuck: Numbers, value: Array, first: Array
) -> Array:
    """`first` is the value at the start."""
    unbounded = value > 1e15 * (1 + jnp.abs(first))
    return jnp.select(
        [decrement <= tolerance, unbounded, stuck],
        [Stop.FLAT, Stop.UNBOUNDED, Stop.STALLED],
        Stop.RUNNING,
    ).astype(np.int64)
