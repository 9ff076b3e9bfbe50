"""A user's data, whatever holds it, as named columns that are read only when asked for."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxlik.arrays import Indices, Mask, Numbers
from jaxlik.data.columns import Column, Factor, missing_rows, read_column
from jaxlik.data.threads import all_finite
from jaxlik.errors import DataError, unknown


class Table:
    """Some or all rows of a mapping of arrays, or of a pandas, polars or Arrow table."""

    def __init__(self, names: Iterable[str], fetch: Callable[[str], Any]) -> None:
        self.names = dict.fromkeys(names)
        self.rows: Indices | None = None  # positions in the user's data; None for all of them
        self.index: pd.Index | None = None  # the row labels of a pandas frame
        self._fetch = fetch
        self._columns: dict[str, Column] = {}
        self._first: tuple[str, Any] | None = None  # the first column read, as the user gave it
        self._finite: dict[int, tuple[Numbers, bool]] = {}

    def __len__(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        for name in self.names:
            if self._first is None and not _is_scalar(self._fetch(name)):
                self._first = name, self._fetch(name)
        return 1 if self._first is None else len(self._first[1])

    def __getitem__(self, name: str) -> Column:
        """The column, with an (n, 1) matrix as a vector."""
        column = self.matrix(name)
        single = not isinstance(column, Factor) and column.shape[1:] == (1,)
        return column[:, 0] if single else column

    def matrix(self, name: str) -> Column:
        """The column in the shape in which it was given."""
        if name not in self.names:
            raise DataError(unknown("column", name, self.names))
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def _read(self, name: str) -> Column:
        values = self._fetch(name)
        if _is_scalar(values):
            return read_column(name, [values])[np.zeros(len(self), int)]
        column = read_column(name, values)
        first_name, first = self._first = self._first or (name, values)
        if len(column) != len(first):
            raise DataError(
                f"Columns must have equal lengths, but {first_name!r} has {len(first)} rows "
                f"and {name!r} has {len(column)}."
            )
        indexed = all(isinstance(v, pd.Series | pd.DataFrame) for v in (first, values))
        if indexed and not first.index.equals(values.index):
            raise DataError(
                f"Columns {first_name!r} and {name!r} have different pandas indexes, so their "
                "rows may not match. Put them in one data frame, or pass their .to_numpy()."
            )
        if self.rows is not None:
            return column[self.rows]
        if isinstance(column, np.ndarray) and column.size < _SNAPSHOT_CELLS:
            return column.copy()
        return column

    def with_column(self, name: str, values: Any) -> "Table":
        table = copy.copy(self)
        table.names = self.names | {name: None}
        table._fetch = lambda wanted: values if wanted == name else self._fetch(wanted)
        return table

    def subset(self, kept: Mask) -> "Table":
        table = Table(self.names, self._fetch)
        table.index, table._first = self.index, self._first
        table.rows = self.position(np.flatnonzero(kept))
        return table

    def position(self, row: Any) -> Any:
        """Where a row, or each of several, stands in the user's data."""
        return row if self.rows is None else self.rows[row]

    def is_finite(self, values: Numbers) -> bool:
        """Whether numbers are all finite. Each array is scanned once."""
        if id(values) not in self._finite:
            self._finite[id(values)] = values, values.dtype.kind != "f" or all_finite(values)
        return self._finite[id(values)][1]

    def require_finite(self, what: str, values: Numbers) -> None:
        if not self.is_finite(values):
            where = tuple(np.argwhere(~np.isfinite(values))[0])
            raise DataError(
                f"{what} is {values[where]} in row {self.position(where[0])}, but must be finite."
            )

    def missing(self, name: str) -> Mask | None:
        """The rows in which a column has no value, or None if it has one in every row."""
        column = self.matrix(name)
        complete = not isinstance(column, Factor) and self.is_finite(column)
        return None if complete else missing_rows(column)

    def empty(self, candidates: Mask) -> Mask:
        """Which of these rows have no value in any column, read by the model or not."""
        empty = candidates.copy()
        for name in self.names:
            values = self._fetch(name)
            if not empty.any() or _is_scalar(values) or len(values) != len(empty):
                continue
            cells = pd.DataFrame(np.asarray(values)[empty].reshape(empty.sum(), -1), dtype=object)
            blank = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
            empty[empty] = (cells.isna() | blank).all(axis=1)
        return empty


_SNAPSHOT_CELLS = 100_000  # a smaller column is copied at once, which costs next to nothing


def _is_scalar(values: Any) -> bool:
    return isinstance(values, str) or getattr(values, "ndim", None) == 0 or np.isscalar(values)


def read_table(data: Any) -> Table:
    if isinstance(data, pd.DataFrame):
        labels = {str(label): label for label in data.columns}

        def fetch(name: str) -> pd.Series:
            if isinstance(column := data[labels[name]], pd.DataFrame):
                raise DataError(f"{column.shape[1]} columns are named {name!r}. Rename them.")
            return column

        table = Table(labels, fetch)
        table.index = data.index
        return table
    if isinstance(data, Mapping):
        keys = {str(key): key for key in data}
        return Table(keys, lambda name: data[keys[name]])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Table(data.dtype.names, data.__getitem__)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return Table(frame.columns, lambda name: frame.get_column(name).to_native())
    if isinstance(frame, nw.LazyFrame):
        raise DataError("The data are a lazy frame. Call .collect() on it first.")
    raise DataError(
        "Data must be a dict of columns, such as {'y': y}, or a pandas, polars or Arrow table, "
        f"not {type(data).__name__}."
    )
