"""Keeps the user's columns as they were, for a fit that asks for one later, such as a cluster."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlik.data.columns import Column, Factor
from jaxlik.errors import DataError
from jaxlik.lazy import pd

SMALL = 100_000  # cells; copying fewer costs next to nothing
MOST_COPIED = 20 * SMALL
_ODD = np.uint64(0x9E3779B97F4A7C15)
_STRIDE = 1009  # a prime, so that no period of the data is likely to match it


def guarded(data: Mapping[str, Any]) -> dict[str, Callable[[], Any]]:
    """For each column, a function that returns it as it is now, or raises."""
    columns: dict[str, Callable[[], Any]] = {}
    copied = 0
    for name, values in data.items():
        mark = None
        if isinstance(values, list) or _is_vector(values):
            copied += len(values)
            if _has_fixed_cells(values) and (len(values) >= SMALL or copied >= MOST_COPIED):
                mark = _fingerprint(values)
            else:
                values = copy.copy(values)
        columns[name] = partial(_unchanged, name, values, mark)
    return columns


def _is_vector(values: Any) -> bool:
    """And one that can be changed in place, which JAX's cannot."""
    shape = () if isinstance(values, jax.Array) else getattr(values, "shape", ())
    return len(shape) == 1 or shape[1:] == (1,)


def _has_fixed_cells(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _fingerprint(values: Any) -> bytes:
    """A sample shows a reordering, and interleaved sums of the bits show a change or a swap."""
    cells = np.asarray(values).reshape(-1, 1)
    bits = cells.view(f"u{math.gcd(cells.itemsize, 8)}")
    whole = len(bits) - len(bits) % _STRIDE
    sums = bits[:whole].reshape(-1, _STRIDE, bits.shape[1]).sum(axis=0)
    sample = bits[:: len(bits) // 1000 + 1]
    return sums.tobytes() + bits[whole:].tobytes() + sample.tobytes()


def _unchanged(name: str, values: Any, mark: bytes | None) -> Any:
    if mark is not None and _fingerprint(values) != mark:
        raise DataError(f"Column {name!r} has been changed since this fit was made. Fit again.")
    return values


def row_checksums(values: np.ndarray) -> np.ndarray:
    """For each row, a number other than zero that changes with its entries and their order."""
    bits = values.view(f"u{values.itemsize}").reshape(len(values), -1)
    odd = np.random.default_rng(0).integers(0, 2**63, bits.shape[1], np.uint64) | np.uint64(1)
    return np.einsum("ij,j->i", bits, odd) | np.uint64(1)


def _bits(column: Column) -> np.ndarray:
    """A number for each row, however the column is stored."""
    if isinstance(column, Factor):
        names = np.array([*map(str, column.levels), ""], object)
        return pd.util.hash_array(names, categorize=False)[column.codes]
    values = np.ascontiguousarray(column, np.float64)
    return values.view(np.uint64) if values.ndim == 1 else row_checksums(values)


def column_checksum(column: Column) -> int:
    """Those of a column's parts add up to it, modulo 2**64."""
    return int(_bits(column).sum())


def unordered_checksum(columns: Sequence[Column]) -> int:
    """A sum over the rows, which changes with any cell and not with the order of the rows."""
    rows = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        rows += _bits(column)
        rows *= _ODD
    rows ^= rows >> np.uint64(31)
    rows *= _ODD
    return int((rows ^ (rows >> np.uint64(29))).sum())
