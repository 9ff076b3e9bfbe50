"""A chunk of a design inside compiled code: X b, and the blocks of X'WX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import IN_BOUNDS

_WIDE = 32  # from here on a transposed copy pays for itself in the matrix product
_PANEL = 64  # columns in each panel of a symmetric product


@dataclass(frozen=True, eq=False)
class Single:
    """One parameter that every row reads as it is."""

    positions: Sequence[int]


@dataclass(frozen=True, eq=False)
class Dense:
    positions: Sequence[int]
    matrix: Array
    row_axis: int

    def times(self, theta: Array) -> Array:
        coefficients = take(theta, self.positions)
        return self.matrix @ coefficients if self.row_axis == 0 else coefficients @ self.matrix

    def weighted(self, weights: Array) -> Array:
        return self.matrix * jnp.expand_dims(weights, 1 - self.row_axis)


@dataclass(frozen=True, eq=False)
class Coded:
    """As `data.design.CodedPiece`. Codes and values are entries by rows."""

    positions: Sequence[int]
    codes: Array
    values: Array | None = None
    contrast: Array | None = None

    @property
    def slots(self) -> int:
        """The number of slots, with the last one, which stands for nothing."""
        return 1 + len(self.positions if self.contrast is None else self.contrast)

    def times(self, theta: Array) -> Array:
        effects = take(theta, self.positions)
        effects = jnp.append(effects if self.contrast is None else self.contrast @ effects, 0.0)
        return self.weighted(effects.at[self.codes].get(**IN_BOUNDS)).sum(axis=0)

    def weighted(self, weights: Array) -> Array:
        return (
            jnp.broadcast_to(weights, self.codes.shape)
            if self.values is None
            else self.values * weights
        )

    def by_coefficient(self, by_slot: Array) -> Array:
        return by_slot[:-1] if self.contrast is None else self.contrast.T @ by_slot[:-1]


Piece = Coded | Dense | Single
ORDER = (Coded, Dense, Single)  # of a pair of pieces, the first is never later in this order


def _index(positions: Sequence[int]) -> slice | np.ndarray:
    run = range(positions[0], positions[0] + len(positions))
    return slice(run.start, run.stop) if list(positions) == list(run) else np.array(positions)


def take(theta: Array, positions: Sequence[int]) -> Array:
    return theta[_index(positions)]


def _panels(piece: Dense) -> list[tuple[int, int]]:
    """Splits X'WX into panels that cover its upper triangle, which saves up to half the work."""
    width = len(piece.positions)
    edges = [*range(0, width - _PANEL + 1, _PANEL * (1 + width // 512))] or [0]
    return list(zip(edges, [*edges[1:], width], strict=True))


def zero_product(a: Piece, b: Piece, symmetric: bool) -> list[Array]:
    """Where `add_product` keeps its running sum."""
    rows, columns = (p.slots if isinstance(p, Coded) else len(p.positions) for p in (a, b))
    if symmetric and isinstance(a, Dense):
        return [jnp.zeros((stop - start, columns - start)) for start, stop in _panels(a)]
    return [jnp.zeros(rows if _is_diagonal(a, symmetric) else (rows, columns))]


def _is_diagonal(piece: Piece, symmetric: bool) -> bool:
    """A row is in one level of a factor, so the factor's own block has no other entries."""
    return (
        symmetric and isinstance(piece, Coded) and len(piece.codes) == 1 and piece.contrast is None
    )


def add_product(
    total: list[Array], a: Piece, b: Piece, weights: Array, symmetric: bool
) -> list[Array]:
    """Add one chunk's A'WB. `symmetric` says that the two pieces are one."""
    if isinstance(a, Single):
        return [total[0] + weights.sum()]
    if isinstance(a, Coded):
        scaled = a.weighted(weights)
        if _is_diagonal(a, symmetric):
            return [total[0].at[a.codes].add(a.weighted(scaled), **IN_BOUNDS)]
        if isinstance(b, Coded):
            cells = b.weighted(scaled[:, None]) if b.values is not None else scaled[:, None]
            return [total[0].at[a.codes[:, None], b.codes[None]].add(cells, **IN_BOUNDS)]
        rows = 1.0 if isinstance(b, Single) else b.matrix.T if b.row_axis else b.matrix
        return [total[0].at[a.codes].add(scaled[..., None] * rows, **IN_BOUNDS)]
    if not isinstance(b, Dense):
        return [total[0] + jnp.tensordot(a.matrix, weights, (a.row_axis, 0))[:, None]]
    spans = _panels(a) if symmetric else [(0, len(a.positions))]
    return [
        running + _dense_product(_columns(a, start, stop), _columns(b, start, None), weights)
        for running, (start, stop) in zip(total, spans, strict=True)
    ]


def _columns(piece: Dense, start: int, stop: int | None) -> Dense:
    matrix = lax.slice_in_dim(piece.matrix, start, stop, axis=1 - piece.row_axis)
    return Dense(piece.positions[start:stop], matrix, piece.row_axis)


def _dense_product(a: Dense, b: Dense, weights: Array) -> Array:
    if len(a.positions) > len(b.positions):  # weight the narrower one
        return _dense_product(b, a, weights).T
    if len(b.positions) < _WIDE:
        return _narrow_product(a.row_axis, b.row_axis)(a.matrix, b.matrix, weights)
    left, axis, right = a.weighted(weights), a.row_axis, b.matrix
    if axis == 0 and len(a.positions) >= _WIDE:
        # The barrier stops XLA from folding the transpose into a slower kind of product.
        (left, right), axis = lax.optimization_barrier((left.T, right)), 1
    return jnp.tensordot(left, right, (axis, b.row_axis))


@cache
def _narrow_product(axis_a: int, axis_b: int) -> Callable[[Array, Array, Array], Array]:
    """A'WB. In a batch that shares the design, rows' products are formed once for all weights."""

    def plain(a: Array, b: Array, weights: Array) -> Array:
        return jnp.tensordot(a * jnp.expand_dims(weights, 1 - axis_a), b, (axis_a, axis_b))

    product = jax.custom_batching.custom_vmap(plain)

    @product.def_vmap
    def _(size: int, batched: list[bool], a: Array, b: Array, weights: Array) -> tuple[Array, bool]:
        if list(batched) != [False, False, True]:
            return jax.vmap(plain, [0 if each else None for each in batched])(a, b, weights), True
        a, b = jnp.moveaxis(a, axis_a, 0), jnp.moveaxis(b, axis_b, 0)
        rows = (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)
        return (weights @ rows).reshape(size, a.shape[1], b.shape[1]), True

    return product


def place_product(half: Array, total: list[Array], a: Piece, b: Piece, symmetric: bool) -> Array:
    """Add a finished A'WB to a matrix whose sum with its own transpose is the Hessian."""
    if symmetric and isinstance(a, Dense):
        for panel, (start, stop) in zip(total, _panels(a), strict=True):
            panel = panel * np.where(np.arange(panel.shape[1]) < stop - start, 0.5, 1.0)
            half = _add_at(half, a.positions[start:stop], a.positions[start:], panel)
        return half
    if _is_diagonal(a, symmetric):
        diagonal = np.array(a.positions)
        return half.at[diagonal, diagonal].add(total[0][:-1] / 2, **IN_BOUNDS)
    block = a.by_coefficient(total[0]) if isinstance(a, Coded) else total[0]
    block = b.by_coefficient(block.T).T if isinstance(b, Coded) else block
    return _add_at(half, a.positions, b.positions, block / 2 if symmetric else block)


def _add_at(matrix: Array, rows: Sequence[int], columns: Sequence[int], block: Array) -> Array:
    row, column = _index(rows), _index(columns)
    if isinstance(row, slice) and isinstance(column, slice):
        return lax.dynamic_update_slice(
            matrix, matrix[row, column] + block, (row.start, column.start)
        )
    return matrix.at[np.ix_(rows, columns)].add(block, **IN_BOUNDS)
