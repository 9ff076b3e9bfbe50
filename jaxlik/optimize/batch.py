"""Newton's method for many problems at once. Each pass over the data serves all of them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.threads import alone
from jaxlik.optimize import trust_region
from jaxlik.optimize.trust_region import Settings, State


def _choose(chosen: Array, new: State, old: State) -> State:
    return jax.tree.map(lambda a, b: jnp.where(chosen, a, b), new, old)


def _update(state: State, value: Array, score: Array, information: Array, settings: Array) -> State:
    return _choose(
        state.stop == 0, trust_region.update(state, value, score, information, settings), state
    )


def _bend(state: State, settings: Array) -> State:
    return _choose(state.stop == trust_region.UNBENT, trust_region.bend(state, settings), state)


_update_all = jax.jit(jax.vmap(_update, (0, 0, 0, 0, None)))
_bend_all = jax.jit(jax.vmap(_bend, (0, None)))


def newton_many(
    expand: Callable[[Floats], Sequence[Numbers]], starts: Floats, passes: int, settings: Settings
) -> State:
    """The states, stacked, once all have stopped. `expand` works on rows of points."""
    count, size = starts.shape
    blank = trust_region.begin(np.zeros(size))._replace(
        theta=starts,
        trial=starts,
        score=0 * starts,
        scale=0 * starts,
        information=np.zeros((count, size, size)),
    )
    state = jax.tree.map(lambda part: part if np.ndim(part) else np.full(count, part), blank)
    numbers = np.array(settings)
    for _ in range(passes):
        state = alone(_update_all, state, *expand(np.asarray(state.trial)), numbers)
        if (np.asarray(state.stop) == trust_region.UNBENT).any():
            state = alone(_bend_all, state, numbers)
        if np.asarray(state.stop).all():
            break
    return jax.tree.map(np.asarray, state)
