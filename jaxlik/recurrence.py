"""A `scan` over a small state, whose derivatives are cheap.

XLA compiles a loop with a tiny body into one tight kernel, and runs any other operation by
operation, a hundred times slower. A differentiated body is never tiny. But the derivative of any
recurrence is a linear one, whose coefficients can be found for all the times at once.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlik.implicit import as_root, without_derivatives

_MOST_NUMBERS = 10  # in the state; each time stores their square
_FEWEST_TIMES = 500  # fewer do not repay the longer compile
_MOST_UNROLLED = 4


def times(first: Any, second: Any) -> Array:
    """A matrix product. A small one is written out, so that it fuses with its neighbours."""
    if len(second) > _MOST_UNROLLED:
        return first @ second
    spare = (None,) * (second.ndim - 1)
    return jnp.asarray(sum(first[(..., k, *spare)] * second[k] for k in range(len(second))))


def recur(step: Callable[[Array, Any], tuple[Array, Any]], first: Array, rows: Any) -> Any:
    """The outputs of `lax.scan(step, first, rows)`, where the state is a vector."""
    count, size = len(jax.tree.leaves(rows)[0]), len(first)
    if size > _MOST_NUMBERS or count < _FEWEST_TIMES:
        return lax.scan(step, first, rows)[1]

    def gaps(states: Array) -> Array:
        return states - jnp.vstack([first, jax.vmap(step)(states, rows)[0][:-1]])

    def walk() -> Array:
        return lax.scan(lambda state, row: (step(state, row)[0], state), first, rows)[1]

    def undo(linear: Callable[[Array], Array], changes: Array) -> Array:
        def slope(unit: Array) -> Array:
            return unit - linear(jnp.broadcast_to(unit, changes.shape))

        def carry(change: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            change = (row[0] * change).sum(axis=1) + row[1]
            return change, change

        slopes = jax.vmap(slope, out_axes=2)(jnp.eye(size))
        return lax.scan(carry, jnp.zeros(size), (slopes, changes))[1]

    states = as_root(gaps, without_derivatives(walk), undo)
    return jax.vmap(step)(states, rows)[1]
