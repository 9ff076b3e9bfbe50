"""Newton's method from many starts at once. Each pass over the data serves all of them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.optimize import trust_region
from jaxlik.optimize.trust_region import Settings, State


def _choose(chosen: Array, new: State, old: State) -> State:
    return jax.tree.map(lambda a, b: jnp.where(chosen, a, b), new, old)


@jax.jit
@jax.vmap
def _advance(state: State, value: Array, score: Array, information: Array) -> State:
    settings = jnp.array(Settings())
    new = trust_region.update(state, value, score, information, settings)
    new = _choose(new.stop == trust_region.UNBENT, trust_region.bend(new, settings), new)
    return _choose(state.stop == 0, new, state)


def newton_many(
    expand: Callable[[Floats], list[Floats]], starts: Floats, passes: int
) -> tuple[Floats, Floats]:
    """Where each start has got to, and the value there. `expand` works on rows of points."""
    size = starts.shape[1]
    state = jax.tree.map(lambda *parts: np.stack(parts), *map(trust_region.begin, starts))
    for _ in range(passes):
        values, *derivatives = expand(np.asarray(state.trial)[:, :size])
        padded = (np.stack([trust_region.padded(one) for one in part]) for part in derivatives)
        state = _advance(state, values, *padded)
        if np.all(state.stop):
            break
    return np.array(state.theta)[:, :size], np.array(state.value)
