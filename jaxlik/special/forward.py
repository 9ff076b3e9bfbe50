"""Elementwise functions that are always differentiated in forward mode."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxlik.settings import entry_point
from jaxlik.special.elementary import Pair

Varied = tuple[int, ...]  # positions of the arguments that one differentiation moves


def _with_partials(function: Callable[..., Any], varied: Varied, *arguments: Array) -> Any:
    """The outputs, and their partial derivatives along a new first axis."""

    def of_varied(*values: Array) -> Any:
        moved = dict(zip(varied, values, strict=True))
        return function(*(moved.get(i, argument) for i, argument in enumerate(arguments)))

    def along(direction: Array) -> Any:
        values = [arguments[i] for i in varied]
        steps = [jnp.full_like(value, direction[k]) for k, value in enumerate(values)]
        return jax.jvp(of_varied, values, steps)

    return jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(varied)))


def _batched_by_broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, keep the rows on the last axis, where XLA vectorizes loops."""
    batched = custom_vmap(function)

    @batched.def_vmap
    def rule(size: int, is_batched: list[bool], *arguments: Array) -> Any:
        pairs = zip(arguments, is_batched, strict=True)
        outputs = batched(*jnp.broadcast_arrays(*(x if has else x[None] for x, has in pairs)))
        rank = arguments[0].ndim + (not is_batched[0])
        outputs = jax.tree.map(lambda output: jnp.moveaxis(output, -rank, 0), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return batched


def forward_mode(function: Callable[..., Pair]) -> Callable[..., Pair]:
    """Give an elementwise function derivatives of every order, from forward passes alone.

    Reverse mode sees only the partial derivatives. So the function may hold a `while_loop`, its
    loops store nothing, and a NaN in the unused branch of a `where` does no harm. Arguments that
    the caller does not vary cost nothing.
    """

    @cache
    def differentiated(history: tuple[Varied, ...]) -> Callable[..., Any]:
        plain: Callable[..., Any] = function
        for varied in history:
            plain = partial(_with_partials, plain, varied)

        def rule(arguments: tuple[Array, ...], tangents: tuple[Any, ...]) -> Any:
            varied = tuple(i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero))
            outputs, partials = differentiated((*history, varied))(*arguments)
            return outputs, jax.tree.map(
                lambda slopes: sum(slopes[k] * tangents[i] for k, i in enumerate(varied)), partials
            )

        # The inner jit traces once for each shape. The outer one gives equal calls equal jaxprs.
        ruled = jax.custom_jvp(jax.jit(_batched_by_broadcasting(jax.jit(plain))))
        ruled.defjvp(entry_point(rule), symbolic_zeros=True)
        return ruled

    def broadcasting(*arguments: ArrayLike) -> Pair:
        floats = (jnp.asarray(argument, float) for argument in arguments)
        return differentiated(())(*jnp.broadcast_arrays(*floats))

    return entry_point(broadcasting)
