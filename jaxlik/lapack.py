"""Rewrites functions so that, on a CPU, LAPACK is never handed a batch of matrices.

jaxlib spreads such a batch over XLA's threads, and waits for it on one of those same threads. XLA
runs independent operations at once, so two batches can leave no thread to do the work, and then
both wait for ever. That happens inside a single call, where no lock can prevent it.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.custom_batching
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun
from jax.lax import linalg

from jaxlik.rewriting import rewritten

MOST_ELIMINATED = 24  # rows of a matrix; for more, LAPACK's cost per call no longer matters
_MOST_WRITTEN_OUT = 4  # rows of a triangle; the code for more takes too long to compile

_FACTORIZATIONS = {
    linalg.cholesky_p,
    linalg.eig_p,
    linalg.eigh_p,
    linalg.hessenberg_p,
    linalg.householder_product_p,
    linalg.lu_p,
    linalg.qr_p,
    linalg.schur_p,
    linalg.svd_p,
    linalg.triangular_solve_p,
    linalg.tridiagonal_p,
}


def unbatched(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """The same function, for `jax.jit`. It must hold every `vmap` and derivative that is wanted."""

    @wraps(function)
    def looping(*arguments: Any) -> Any:
        # As one call, the function's steps need not be traced a second time.
        call = jax.jit(function, static_argnums=static)
        traced, shapes = jax.make_jaxpr(call, static, return_shape=True)(*arguments)
        given = [argument for index, argument in enumerate(arguments) if index not in static]
        results = jaxpr_as_fun(rewritten(traced, step=_step))(*jax.tree.leaves(given))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return looping


def _step(equation: Any) -> Any:
    if equation.primitive not in _FACTORIZATIONS or equation.invars[0].aval.ndim == 2:
        return equation
    looped = jax.jit(partial(_looped, equation.primitive, equation.params))
    (call,) = jax.make_jaxpr(looped)(*(var.aval for var in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _looped(primitive: Any, params: dict[str, Any], *operands: Array) -> Any:
    factorize = partial(primitive.bind, **params)
    *batch, size, _ = operands[0].shape
    flat = [lax.collapse(operand, 0, len(batch)) for operand in operands]
    real = jnp.issubdtype(operands[0].dtype, jnp.floating)
    if primitive is linalg.triangular_solve_p and real and 0 < size <= _MOST_WRITTEN_OUT:
        results = _substitute(*flat, **params)  # derivatives make many of these
    else:
        results = _for_each(factorize, jax.vmap(factorize), *flat)
    return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)


def _substitute(
    matrices: Array,
    sides: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    """`lax.linalg.triangular_solve` for a batch of real matrices, one unknown at a time."""
    if transpose_a == left_side:  # X A = B is A'X' = B'
        matrices, lower = matrices.mT, not lower
    order = range(matrices.shape[-1])
    known: dict[int, Array] = {}
    for row in order if lower else reversed(order):
        rest = sides[:, row] if left_side else sides[:, :, row]
        for column, values in known.items():
            rest -= matrices[:, row, column, None] * values
        known[row] = rest if unit_diagonal else rest / matrices[:, row, row, None]
    return jnp.stack([known[row] for row in order], axis=1 if left_side else 2)


def _for_each(one: Callable[..., Any], together: Callable[..., Any], *batches: Array) -> Any:
    def one_by_one(*batches: Array) -> Any:
        return lax.map(lambda own: one(*own), batches)

    return lax.platform_dependent(*batches, cpu=one_by_one, default=together)


def safe_under_vmap(
    function: Callable[..., Any], eliminate: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """For a function of a matrix that a user's `vmap` may reach. It has no reverse derivative.

    `eliminate` does the same without LAPACK, for small matrices along the last axis.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def _(count: int, batched: list[bool], *operands: Array) -> tuple[Any, Any]:
        batches = [
            operand if has_batch else lax.broadcast(operand, (count,))
            for operand, has_batch in zip(operands, batched, strict=True)
        ]
        if eliminate and batches[0].shape[-1] <= MOST_ELIMINATED:
            results = jnp.moveaxis(eliminate(*(jnp.moveaxis(b, 0, -1) for b in batches)), -1, 0)
        else:
            results = _for_each(wrapped, jax.vmap(function), *batches)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped
