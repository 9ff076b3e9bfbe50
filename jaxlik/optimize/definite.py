"""Solves with a symmetric matrix: on the host, in compiled code, or under `vmap` for many."""

import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxlik.arrays import Numbers

MOST_ELIMINATED = 24  # parameters; for more, LAPACK's cost per call no longer matters


def _by_cholesky(matrix: Array, vector: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), vector)


def solve(matrix: Numbers, vector: Numbers) -> Numbers:
    """NaN if the matrix is not positive definite."""
    if not isinstance(matrix, np.ndarray):
        return _compiled(matrix, vector)
    _, solution, failed = scipy.linalg.lapack.dposv(matrix.T, vector)
    return vector * np.nan if failed else solution


def eigen(matrix: Numbers) -> tuple[Numbers, Numbers]:
    """NaN if the matrix is not finite."""
    if not isinstance(matrix, np.ndarray):
        return jnp.linalg.eigh(matrix, symmetrize_input=False)
    return (
        scipy.linalg.lapack.dsyevd(matrix, lower=True)[:2]
        if np.isfinite(matrix).all()
        else (matrix[0] * np.nan, matrix)
    )


_compiled = jax.custom_batching.custom_vmap(_by_cholesky)


@_compiled.def_vmap
def _(count: int, batched: list[bool], matrices: Array, vectors: Array) -> tuple[Array, bool]:
    """Gauss-Jordan elimination with the problems along the last axis, which vectorizes."""
    size = vectors.shape[-1]
    matrices, vectors = (
        jnp.broadcast_to(matrices, (count, size, size)),
        jnp.broadcast_to(vectors, (count, size)),
    )
    if size > MOST_ELIMINATED:
        return jax.vmap(_by_cholesky)(matrices, vectors), True

    def eliminate(k: Array, rows: Array) -> Array:
        pivot = rows[k, k]
        row = rows[k] * jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        return jnp.where((jnp.arange(size) == k)[:, None, None], row, rows - rows[:, k, None] * row)

    rows = jnp.moveaxis(jnp.concatenate([matrices, vectors[:, :, None]], axis=2), 0, -1)
    return lax.fori_loop(0, size, eliminate, rows)[:, -1].T, True
