"""Keeps a dict's columns as they were, for a fit that asks for one later, such as a cluster."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxlik.data.columns import Column, Factor
from jaxlik.errors import DataError
from jaxlik.lazy import pd

SMALL = 100_000  # cells; copying fewer costs next to nothing
_MOST_COPIED = 20 * SMALL
_ODD = np.uint64(0x9E3779B97F4A7C15)


def guarded(data: dict[Any, Any]) -> dict[str, Callable[[], Any]]:
    """For each column, a function that returns it unchanged or raises."""
    columns: dict[str, Callable[[], Any]] = {}
    copied = 0
    for key, values in data.items():
        mark = None
        if isinstance(values, list) or getattr(values, "ndim", None) == 1:
            if len(values) < SMALL and (copied := copied + len(values)) < _MOST_COPIED:
                values = copy.copy(values)
            elif isinstance(values, np.ndarray):
                mark = _fingerprint(values)
        columns[str(key)] = partial(_unchanged, key, values, mark)
    return columns


def _fingerprint(values: np.ndarray) -> tuple[Any, ...]:
    """A sample shows a reordering, and a sum of the bits shows a changed entry."""
    sample = values[:: len(values) // 1000 + 1].tobytes()
    plain = values.dtype.kind in "biuf" and values.itemsize in (1, 2, 4, 8)
    return sample, plain and int(np.asarray(values).view(f"u{values.itemsize}").sum())


def _unchanged(name: Any, values: Any, mark: tuple[Any, ...] | None) -> Any:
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
