"""Sums of exponentials over a Cox model's event times, or *slots*, which never leave the floats.

Each sum is held as `value * exp(shift)`. The shifts have no derivatives, so the sums are linear in
their terms. While the exponents lie close together, one shift serves a whole stratum.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik import device
from jaxlik.arrays import Indices, Numbers

NOTHING = -1e300  # the log of an empty sum. It is finite, so that differences of it are too.
_SURE: dict[str, Any] = {"mode": "promise_in_bounds"}


def add(values: Numbers, places: Any, count: int) -> Array:
    return jax.ops.segment_sum(values, places, count, **_SURE)


def largest(values: Array, places: Any, count: int) -> Array:
    return jnp.maximum(jax.ops.segment_max(values, places, count, **_SURE), NOTHING)


def _accumulate(
    combine: Callable[[Array, Any, Array], Array], links: Any, values: Array, reverse: bool
) -> Array:
    """Each result is `combine(the one before, its link, its value)`. Links multiply."""
    if device.on_accelerator():  # a CPU takes far longer to compile this than to run a loop
        return lax.associative_scan(
            lambda a, b: (a[0] * b[0], combine(a[1], *b)), (links, values), reverse
        )[1]

    def step(before: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        result = combine(before, *pair)
        return result, result

    return lax.scan(step, jnp.zeros(()), (links, values), reverse=reverse)[1]


def _continues(strata: Indices, reverse: bool) -> Numbers:
    same = jnp.diff(strata) == 0
    return jnp.pad(same, (0, 1) if reverse else (1, 0))


def running_max(values: Array, strata: Indices, reverse: bool = False) -> Array:
    return _accumulate(
        lambda before, linked, value: jnp.where(linked, jnp.maximum(before, value), value),
        _continues(strata, reverse),
        values,
        reverse,
    )


def running_sum(values: Array, shifts: Array, strata: Indices, reverse: bool = False) -> Array:
    """It begins anew in each stratum, within which the shifts must not fall."""
    falls = jnp.roll(shifts, -1 if reverse else 1) - shifts
    decays = jnp.exp(jnp.where(_continues(strata, reverse), falls, -jnp.inf))
    return _accumulate(lambda before, decay, value: decay * before + value, decays, values, reverse)


def running_log_sum(logs: Array, strata: Indices, reverse: bool) -> Array:
    shifts = running_max(lax.stop_gradient(logs), strata, reverse)
    return shifts + jnp.log(running_sum(jnp.exp(logs - shifts), shifts, strata, reverse))


def covering_sum(values: Array, first: Indices, stop: Indices, count: int) -> Array:
    """By slot: the sum over the rows whose slots, from `first` up to `stop`, include it.

    Nothing is subtracted. A row's slots are the end of one aligned block and the start of the
    next. From the largest blocks down, a row in one half of its block covers all of the other
    half, or none of it.
    """
    last = stop - 1
    depth = (count - 1).bit_length()
    room = 2**depth
    differing = (first ^ jnp.maximum(last, first)).astype(np.int32)
    level = jnp.maximum(31 - lax.clz(differing), 0)  # the highest bit in which the ends differ
    ends = [
        add(values * kept, level * room + place, depth * room).reshape(depth, room)
        for place, kept in ((first, last >= first), (jnp.maximum(last, 0), last > first))
    ]
    starts, stops, covered = jnp.zeros(room), jnp.zeros(room), jnp.zeros(2)
    for size in reversed(range(depth)):
        starts, stops = starts + ends[0][size], stops + ends[1][size]
        if size:
            halves = [part.reshape(-1, 2, 2 ** (size - 1)).sum(axis=2) for part in (starts, stops)]
            covered = (covered[:, None] + jnp.stack([halves[1][:, 1], halves[0][:, 0]], 1)).ravel()
    return (covered + starts + stops)[:count]


def _blocks(first: Indices, stop: Indices, level: Array, count: int) -> Array:
    """A row's slots are aligned blocks, of which at most two have the length `2**level`.

    These are their numbers, or `count` for none.
    """
    low = (first + (1 << level) - 1) >> level
    high = stop >> level
    blocks = jnp.stack([low, high - 1])
    return jnp.where((low < high) & (jnp.stack([low, high]) & 1 == 1), blocks, count)


def covering_max(logs: Array, first: Indices, stop: Indices, count: int) -> Array:
    def include(level: Array, result: Array) -> Array:
        peaks = largest(jnp.tile(logs, 2), _blocks(first, stop, level, count).ravel(), count + 1)
        return jnp.maximum(result, peaks[jnp.arange(count) >> level])

    return lax.fori_loop(0, count.bit_length(), include, jnp.full(count, NOTHING))


def shifted_covering_sum(
    logs: Array, weights: Any, shifts: Array, first: Indices, stop: Indices
) -> Array:
    """As `covering_sum`, of `weights * exp(logs - shifts)`, where those are the `covering_max`."""
    count = len(shifts)
    logs, weights = jnp.tile(logs, 2), jnp.tile(weights, 2)

    @jax.checkpoint
    def include(level: Array, result: Array) -> Array:
        blocks, own = _blocks(first, stop, level, count).ravel(), jnp.arange(count) >> level
        peaks = largest(lax.stop_gradient(logs), blocks, count + 1)
        sums = add(weights * jnp.exp(logs - peaks[blocks]), blocks, count + 1)
        return result + sums[own] * jnp.exp(peaks[own] - shifts)

    return lax.fori_loop(0, count.bit_length(), include, jnp.zeros(count))
