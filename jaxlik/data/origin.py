"""Finds the named columns in whatever holds a user's data, and keeps them as they were."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from jaxlik import device
from jaxlik.arrays import Mask
from jaxlik.data.arrow import PandasSchema, unnamed_index
from jaxlik.data.columns import (
    Column,
    Factor,
    read_column,
)
from jaxlik.data.snapshots import MOST_COPIED, SMALL, guarded
from jaxlik.errors import DataError
from jaxlik.lazy import nw, pd


class _Namesakes:
    """Stands for several columns with one name, which is an error only if that name is read."""

    ndim = 0

    def __init__(self, count: int) -> None:
        self.count = count


def _fetch_kept(
    kept: Mapping[str, Callable[[], Any]], fetch: Callable[[str], Any], name: str
) -> Any:
    return kept[name]() if name in kept else fetch(name)


class Origin:
    """The user's columns, each converted at most once."""

    def __init__(
        self,
        names: Iterable[str],
        fetch: Callable[[str], Any],
        index: pd.Index | None = None,
        *,
        editable: bool = False,
        stored_index: frozenset[str] = frozenset(),
        numbers: Collection[str] | None = None,
    ) -> None:
        """If `editable`, the caller can still change what `fetch` returns.

        `numbers` are the names given as one number, if `fetch` repeats those for each row.
        """
        self._numbers = numbers
        self.names = dict.fromkeys(names)
        self.fetch = fetch
        self.index = index
        self.stored_index = stored_index  # columns that label the rows, and are not variables
        self._editable = editable
        self.lends = False  # whether a column that was read is still the caller's to change
        self._sealed = False
        self._columns: dict[str, Column] = {}
        self._first: tuple[str, Any] | None = None  # the first column read, as the user gave it

    def __len__(self) -> int:
        for name in self.names:
            if self._first is None and not is_scalar(self.fetch(name)):
                self._first = name, self.fetch(name)
        return 1 if self._first is None else len(self._first[1])

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.convert(name, self.fetch(name))
        return self._columns[name]

    def is_number(self, name: str) -> bool:
        return is_scalar(self.fetch(name)) if self._numbers is None else name in self._numbers

    def convert(self, name: str, values: Any) -> Column:
        """A column for these rows."""
        if isinstance(values, _Namesakes):
            raise DataError(f"{values.count} columns are named {name!r}. Rename them.")
        if is_scalar(values):
            return read_column(name, [values])[np.zeros(len(self), int)]
        column = read_column(name, values)
        first_name, first = self._first = self._first or (name, values)
        if len(column) != len(first):
            raise DataError(
                f"Columns must have equal lengths, but {first_name!r} has {len(first)} rows "
                f"and {name!r} has {len(column)}."
            )
        indexed = all(hasattr(v, "iloc") for v in (first, values))
        if indexed and not first.index.equals(values.index):
            raise DataError(
                f"Columns {first_name!r} and {name!r} have different pandas indexes, so their "
                "rows may not match. Put them in one data frame, or pass their .to_numpy()."
            )
        if isinstance(column, Factor) or device.is_resident(column):  # neither can change
            return column
        lent = column.size >= SMALL and not (self._sealed and column.ndim == 1)
        self.lends |= lent
        return column if lent else column.copy()

    def seal(self) -> None:
        """Guard the columns not yet read: a change in them would not show in the likelihood."""
        self._sealed = True
        if self._editable:
            self._editable = False
            unread = [name for name in self.names if name not in self._columns]
            kept = guarded({name: self.fetch(name) for name in unread})
            self.fetch = partial(_fetch_kept, kept, self.fetch)

    @property
    def variables(self) -> list[str]:
        """What a dot in a formula can stand for."""
        return [name for name in self.names if name not in self.stored_index]

    def empty(self, candidates: Mask) -> Mask:
        """Which of these rows have no value in any column, read by the model or not."""
        empty = candidates.copy()
        for name in self.variables:
            if not empty.any():
                break
            if is_scalar(values := self.fetch(name)) or len(values) != len(empty):
                continue
            if isinstance(values, Factor):
                empty &= values.codes < 0
                continue
            cells = pd.DataFrame(np.asarray(values)[empty].reshape(empty.sum(), -1), dtype=object)
            blank = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
            empty[empty] = (cells.isna() | blank).all(axis=1)
        return empty


def is_scalar(values: Any) -> bool:
    return isinstance(values, str) or getattr(values, "ndim", None) == 0 or np.isscalar(values)


def read_origin(data: Any) -> Origin:
    if isinstance(data, dict | UserDict | MappingProxyType):
        return _named(data, list(data.values()).__getitem__, editable=True)
    if isinstance(data, pd.DataFrame):
        return _from_data_frame(data)
    if isinstance(data, Mapping):  # it may read its columns from a disk, so none is touched unasked
        keys = list(data)
        return _named(keys, lambda position: data[keys[position]])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Origin(data.dtype.names, data.__getitem__, editable=True)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.Table | arrow.RecordBatch):
        return _from_arrow_table(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        frame = frame.clone()
        return Origin(
            frame.columns,
            lambda name: frame.get_column(name).to_native(),
            stored_index=unnamed_index(frame.columns),
        )
    if isinstance(frame, nw.LazyFrame):
        raise DataError(
            "The data are a lazy frame. Call .collect() on it first, or stream it with "
            "jl.stream(frame.collect_batches)."
        )
    raise DataError(
        "Data must be a dict of columns, such as {'y': y}, or a pandas, polars or Arrow table, "
        f"not {type(data).__name__}."
    )


def _named(labels: Iterable[Any], column_at: Callable[[int], Any], **options: Any) -> Origin:
    """A column's name is its label as text, so that one labelled 1 is named "1"."""
    positions: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        positions.setdefault(str(label), []).append(position)

    def fetch(name: str) -> Any:
        first, *others = positions[name]
        return _Namesakes(1 + len(others)) if others else column_at(first)

    return Origin(positions, fetch, **options)


def _from_data_frame(data: pd.DataFrame) -> Origin:
    # Before pandas 3, an edit of a frame in place reaches its shallow copies too.
    shares_edits = int(pd.__version__.partition(".")[0]) < 3
    copied = shares_edits and data.size < MOST_COPIED
    own = data.copy(deep=copied)
    labels = own.columns.tolist()
    own.columns = pd.RangeIndex(len(labels))
    return _named(labels, own.__getitem__, index=own.index, editable=shares_edits and not copied)


def _from_arrow_table(data: Any) -> Origin:
    names = data.schema.names
    schema = PandasSchema.of(data.schema)

    def column_at(position: int) -> Any:
        array = data.column(position)
        name = names[position]
        return schema.column(name, array) if name in schema.ordered else array

    return _named(names, column_at, stored_index=schema.index)
