"""Derivatives of a root, by the implicit function theorem.

This stands in for `lax.custom_root`, which JAX 0.11 cannot linearize under `vmap`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr


def opened(function: Callable[..., Any], *example: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The function with a first argument for all that it closes over, and that argument."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    form = jax.tree.structure(shapes)
    # From JAX 0.11 a traced jaxpr holds its constants, which `call` must not keep.
    parts = traced.jaxpr
    jaxpr = Jaxpr(
        parts.constvars, parts.invars, parts.outvars, parts.eqns, parts.effects, parts.debug_info
    )

    def call(enclosed: list[Any], *given: Any) -> Any:
        return jax.tree.unflatten(
            form, jax.core.eval_jaxpr(jaxpr, enclosed, *jax.tree.leaves(given))
        )

    return call, list(traced.consts)


def without_derivatives(search: Callable[[], Any]) -> Any:
    """The search's result as a constant, so that its loops are never differentiated."""
    call, enclosed = opened(search)
    # After `stop_gradient`, a loop would still carry a tangent of zeros for each direction.
    constant = jax.custom_jvp(call)

    @constant.defjvp
    def _(points: Any, _: Any) -> Any:
        result = constant(*points)
        return result, jax.tree.map(jnp.zeros_like, result)

    return constant(enclosed)


def as_root(gaps: Callable[[Any], Any], found: Any, undo: Callable[[Any, Any], Any]) -> Any:
    """`found`, where `gaps` is zero, with derivatives of every order in what `gaps` closes over.

    `undo(linear, y)` solves `linear(x) = y`, and must close over no traced value.
    """
    call, enclosed = opened(gaps, found)

    @jax.custom_jvp
    def root(_: list[Any], at: Any) -> Any:
        return at

    @root.defjvp
    def _(points: Any, moves: Any) -> Any:
        values, at = points[0], root(*points)  # through itself, or higher orders would be wrong
        shift = jax.jvp(lambda moved: call(moved, at), (values,), (moves[0],))[1]
        linear = jax.linearize(partial(call, values), at)[1]
        return at, jax.tree.map(jnp.negative, undo(linear, shift))

    return root(enclosed, found)
