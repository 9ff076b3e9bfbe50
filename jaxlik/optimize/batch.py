"""Newton's method for many problems at once. Each pass serves those that still climb."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik import device
from jaxlik.arrays import Floats, Indices, Mask, Numbers
from jaxlik.optimize import rules, trust_region
from jaxlik.optimize.trust_region import Settings, State
from jaxlik.settings import require_jax

# From the points of all the problems, and the numbers of some: value, score and information.
Expand = Callable[[Numbers, Indices], Sequence[Numbers]]


class Climb(NamedTuple):
    state: State
    steps: Numbers
    agrees: Numbers  # over the last step, the score changed as the information says


def held(
    score: Numbers, information: Numbers, free: Numbers | None, xp: Any = np
) -> tuple[Numbers, Numbers]:
    """A coordinate that is not free has no slope, and a curvature of its own."""
    if free is None:
        return score, information
    return xp.where(free, score, 0), xp.where(free[:, None] & free, information, xp.diag(~free))


def _advance(
    free: Array, settings: Array, climb: Climb, value: Array, *derivatives: Array
) -> Climb:
    state, (score, information) = climb.state, held(*derivatives, free, jnp)  # type: ignore[call-arg]
    step = state.trial - state.theta
    expected = jnp.sum(information * step * step[:, None])
    agrees = jnp.abs(jnp.sum(step * (state.score - score)) - expected) < 0.05 * expected
    # A loose tolerance is for regular maxima. A runaway has to go far to show what it is.
    settings = settings.at[0].set(
        jnp.where(agrees, settings[0], jnp.minimum(settings[0], rules.TOLERANCE))
    )
    new = trust_region.update(state, value, score, information, settings)
    return Climb(
        new, climb.steps + (new.accepted & (state.value > -jnp.inf)), agrees & new.accepted
    )


def _bend(_: Array, settings: Array, climb: Climb) -> Climb:
    return climb._replace(state=trust_region.bend(climb.state, settings.at[0].min(rules.TOLERANCE)))


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _for_some(
    function: Callable[..., Climb],
    tile: int,
    climbs: Climb,
    ids: Array,
    count: Array,
    shared: Any,
    arrays: Any,
) -> Climb:
    def step(index: Array, climbs: Climb) -> Climb:
        own = lax.dynamic_slice_in_dim(ids, index * tile, tile)
        old, given = jax.tree.map(lambda a: a.at[own].get(mode="clip"), (climbs, arrays))
        new = jax.vmap(partial(function, *shared))(old, *given)
        return jax.tree.map(lambda a, b: a.at[own].set(b, mode="drop"), climbs, new)

    return lax.fori_loop(0, (count + tile - 1) // tile, step, climbs)


@jax.jit
def _begin(starts: Array) -> Climb:
    count, size = starts.shape
    blank = trust_region.blank(jnp.zeros(size), np.zeros((size, size)))
    state = jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *np.shape(part))), blank)
    return Climb(
        state._replace(theta=starts, trial=starts + 0),
        jnp.zeros(count, int),
        jnp.zeros(count, bool),
    )


def newton_many(
    expand: Expand, starts: Floats, ids: Indices, free: Mask, passes: int, settings: Settings
) -> Climb:
    """Climbs from the rows `ids` of `starts`. One whose `stop` is still 0 ran out of passes.

    An accelerator keeps the result, since only a little of it may be needed on the host.
    """
    require_jax()
    capacity = len(starts)
    shared = jax.device_put((None if free.all() else free, np.array(settings)))
    climbs = _begin(starts)

    def apply(function: Callable[..., Climb], tile: int, some: Indices, *arrays: Numbers) -> Climb:
        padded = np.full(capacity, capacity, np.int32)
        padded[: len(some)] = some
        return _for_some(function, min(tile, capacity), climbs, padded, len(some), shared, arrays)

    for _ in range(passes):
        if not len(ids):
            break
        climbs = apply(_advance, device.sized(64, capacity), ids, *expand(climbs.state.trial, ids))
        stops = np.array(climbs.state.stop)
        if len(unbent := ids[stops[ids] == trust_region.UNBENT]):
            climbs = apply(_bend, device.sized(16, 4096), unbent)
            stops = np.array(climbs.state.stop)
        ids = ids[stops[ids] == 0]
    return climbs if device.on_accelerator() else jax.tree.map(np.asarray, climbs)
