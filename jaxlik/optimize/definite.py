"""Solves with a symmetric matrix: on the host, in compiled code, or under `vmap` for many."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxlik.arrays import Numbers
from jaxlik.lapack import safe_under_vmap


def solve(matrix: Numbers, vector: Numbers) -> Numbers:
    """NaN if the matrix is not positive definite."""
    if not isinstance(matrix, np.ndarray):
        return _solve(matrix, vector)
    _, solution, failed = scipy.linalg.lapack.dposv(matrix.T, vector)
    return vector * np.nan if failed else solution


def eigen(matrix: Numbers) -> tuple[Numbers, Numbers]:
    """NaN if the matrix is not finite."""
    if not isinstance(matrix, np.ndarray):
        return _eigen(matrix)
    return (
        scipy.linalg.lapack.dsyevd(matrix, lower=True)[:2]
        if np.isfinite(matrix).all()
        else (matrix[0] * np.nan, matrix)
    )


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """The upper triangular T for which T'MT is the identity. NaN if there is none."""
    return _inverse_root(matrix)


@inverse_root.defjvp
def _(matrices: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*matrices)
    change = root.T @ changes[0] @ root
    upper = np.triu(np.ones(root.shape)) - np.eye(len(root)) / 2
    return root, -root @ (upper * (change + change.T) / 2)


def _solve_by_cholesky(matrix: Array, vector: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), vector)


def _solve_by_elimination(matrices: Array, vectors: Array) -> Array:
    """Gauss-Jordan elimination with the problems along the last axis, which vectorizes."""
    size = len(vectors)

    def eliminate(k: Array, rows: Array) -> Array:
        pivot = rows[k, k]
        row = rows[k] * jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        return jnp.where((jnp.arange(size) == k)[:, None, None], row, rows - rows[:, k, None] * row)

    rows = jnp.concatenate([matrices, vectors[:, None]], axis=1)
    return lax.fori_loop(0, size, eliminate, rows)[:, -1]


def _root_by_cholesky(matrix: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), np.eye(len(matrix)), lower=True).T


def _root_by_elimination(matrices: Array) -> Array:
    """The column operations that make a matrix triangular make the identity its inverse root."""
    size = len(matrices)
    columns = jnp.arange(size)[:, None]

    def eliminate(k: Array, both: Array) -> Array:
        pivot = jnp.where(both[k, k] > 0, both[k, k], jnp.nan)
        factors = jnp.where(columns > k, both[k] / pivot, 0.0)
        scales = jnp.where(columns == k, lax.rsqrt(pivot), 1.0)
        return (both - both[:, k, None] * factors) * scales

    identities = jnp.broadcast_to(jnp.eye(size)[..., None], matrices.shape)
    return lax.fori_loop(0, size, eliminate, jnp.concatenate([matrices, identities]))[size:]


_solve = safe_under_vmap(_solve_by_cholesky, _solve_by_elimination)
_inverse_root = safe_under_vmap(_root_by_cholesky, _root_by_elimination)
_eigen = safe_under_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix, symmetrize_input=False)))
