"""A user's data, whatever holds it, as named columns that are read only when asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlik import device
from jaxlik.arrays import Indices, Mask, Numbers
from jaxlik.data.columns import Column, Factor, missing_rows, read_column
from jaxlik.data.snapshots import SMALL, guarded
from jaxlik.data.threads import all_finite
from jaxlik.errors import DataError, unknown
from jaxlik.lazy import nw, pd


class Origin:
    """The user's columns, each converted at most once."""

    def __init__(
        self, names: Iterable[str], fetch: Callable[[str], Any], index: pd.Index | None = None
    ) -> None:
        self.names, self.fetch, self.index = dict.fromkeys(names), fetch, index
        self.lends = False  # whether a column that was read is still the caller's to change
        self._sealed = False
        self._columns: dict[str, Column] = {}
        self._first: tuple[str, Any] | None = None  # the first column read, as the user gave it

    def __len__(self) -> int:
        for name in self.names:
            if self._first is None and not _is_scalar(self.fetch(name)):
                self._first = name, self.fetch(name)
        return 1 if self._first is None else len(self._first[1])

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.convert(name, self.fetch(name))
        return self._columns[name]

    def convert(self, name: str, values: Any) -> Column:
        """A column for these rows."""
        if _is_scalar(values):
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
        """Copy the vectors read from now on: a change in them would not show in the likelihood."""
        self._sealed = True

    def empty(self, candidates: Mask) -> Mask:
        """Which of these rows have no value in any column, read by the model or not."""
        empty = candidates.copy()
        for name in self.names:
            if not empty.any():
                break
            if _is_scalar(values := self.fetch(name)) or len(values) != len(empty):
                continue
            if isinstance(values, Factor):
                empty &= values.codes < 0
                continue
            cells = pd.DataFrame(np.asarray(values)[empty].reshape(empty.sum(), -1), dtype=object)
            blank = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
            empty[empty] = (cells.isna() | blank).all(axis=1)
        return empty


class Table:
    """Some or all rows of the user's data, perhaps with columns added or replaced."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.names = origin, origin.names
        self.rows: Indices | None = None  # positions in the user's data; None for all of them
        self._columns: dict[str, Column] = {}
        self._finite: dict[int, tuple[Numbers, bool]] = {}
        self.trusted = False  # the same numbers were found to be finite before

    def __len__(self) -> int:
        return len(self.origin if self.rows is None else self.rows)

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
            self._columns[name] = self._in_use(self.origin[name])
        return self._columns[name]

    def _in_use(self, column: Column) -> Column:
        return column if self.rows is None else column[self.rows]

    def assigned(self, name: str, column: Column) -> Table:
        """With a column that has one entry for each row in use."""
        table = copy.copy(self)
        table.names, table._columns = self.names | {name: None}, self._columns | {name: column}
        table._finite = dict(self._finite)
        return table

    def joined(self, name: str, values: Any) -> Table:
        """With a column that the user gave for all the rows of the data."""
        len(self.origin)  # the data set the length, and not the newcomer
        return self.assigned(name, self._in_use(self.origin.convert(name, values)))

    def take(self, rows: Indices) -> Table:
        table = Table(self.origin)
        table.names, table.rows = self.names, self.position(rows)
        table._columns = {name: column[rows] for name, column in self._columns.items()}
        return table

    def subset(self, kept: Mask) -> Table:
        return self.take(np.flatnonzero(kept))

    def complete(self, names: Iterable[str]) -> Table:
        """The rows that have a value in each of these columns."""
        gaps = [gap for name in names if (gap := self.missing(name)) is not None]
        return self.subset(~np.any(gaps, axis=0)) if gaps else self

    def position(self, row: Any) -> Any:
        """Where a row, or each of several, stands in the user's data."""
        return row if self.rows is None else self.rows[row]

    def aligned(self, values: Numbers, labels: Any = None) -> Any:
        """Values for the rows in use as a Series or DataFrame, with NaN in the other rows."""
        index = None
        if len(values) == len(self):  # a joint density may give any number of contributions
            index = self.origin.index
            if self.rows is not None:
                values, used = np.full((len(self.origin), *values.shape[1:]), np.nan), values
                values[self.rows] = used
        return (
            pd.Series(values, index)
            if labels is None
            else pd.DataFrame(values, index, labels, copy=False)
        )

    def empty(self, candidates: Mask) -> Mask:
        """As `Origin.empty`, for the rows in use."""
        if self.rows is None:
            return self.origin.empty(candidates)
        everywhere = np.zeros(len(self.origin), bool)
        everywhere[self.rows] = candidates
        return self.origin.empty(everywhere)[self.rows]

    def is_finite(self, values: Numbers) -> bool:
        """Whether numbers are all finite. Each array is scanned once."""
        if self.trusted:
            return True
        if id(values) not in self._finite:
            self._finite[id(values)] = values, values.dtype.kind != "f" or all_finite(values)
        return self._finite[id(values)][1]

    def require_finite(self, what: str, values: Numbers) -> None:
        if not self.is_finite(values):
            wrong = np.argwhere(~np.isfinite(values))
            raise DataError(
                f"{what} is {values[tuple(wrong[0])]} in row {self.position(wrong[0, 0])}, but "
                "must be finite.",
                self.position(wrong[:, 0]),
            )

    def missing(self, name: str) -> Mask | None:
        """The rows in which a column has no value, or None if it has one in every row."""
        column = self.matrix(name)
        complete = not isinstance(column, Factor) and self.is_finite(column)
        return None if complete else missing_rows(column)


class Stream:
    """Made by `jl.stream`."""

    def version(self) -> Hashable:
        """What changes whenever the rows do, or None if only reading them can tell."""
        return None

    def head(self) -> Table | None:
        """Some first rows, with all the columns. None if there are none."""
        raise NotImplementedError

    def pieces(self, names: Sequence[str]) -> Iterator[Table]:
        """All the rows, with at least these columns."""
        raise NotImplementedError


def piece_rows(width: int) -> int:
    return device.power_of_two(2**21 / max(width, 1), 256, 2**17)


def owned_table(
    columns: Mapping[str, Column], names: Iterable[str] = (), others: Callable[[str], Any] = str
) -> Table:
    """Of columns that are already read, and nobody else's. `others` fetches any further names."""
    origin = Origin([*columns, *names], lambda n: columns[n] if n in columns else others(n))
    origin._columns.update(columns)
    return Table(origin)


def _is_scalar(values: Any) -> bool:
    return isinstance(values, str) or getattr(values, "ndim", None) == 0 or np.isscalar(values)


def read_table(data: Any) -> Table:
    return data if isinstance(data, Table) else Table(_origin(data))


def _origin(data: Any) -> Origin:
    if isinstance(data, Stream):
        raise DataError(
            "This takes data in memory. Streams are for fit, loglik, score and information."
        )
    if isinstance(data, dict):
        columns = guarded(data)
        return Origin(columns, lambda name: columns[name]())
    if isinstance(data, pd.DataFrame):
        data, labels = data.copy(deep=False), {str(label): label for label in data.columns}

        def fetch(name: str) -> pd.Series:
            if isinstance(column := data[labels[name]], pd.DataFrame):
                raise DataError(f"{column.shape[1]} columns are named {name!r}. Rename them.")
            return column

        return Origin(labels, fetch, data.index)
    if isinstance(data, Mapping):
        keys = {str(key): key for key in data}
        return Origin(keys, lambda name: data[keys[name]])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Origin(data.dtype.names, data.__getitem__)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        frame = frame.clone()
        return Origin(frame.columns, lambda name: frame.get_column(name).to_native())
    if isinstance(frame, nw.LazyFrame):
        raise DataError(
            "The data are a lazy frame. Call .collect() on it first, or stream it with "
            "jl.stream(frame.collect_batches)."
        )
    raise DataError(
        "Data must be a dict of columns, such as {'y': y}, or a pandas, polars or Arrow table, "
        f"not {type(data).__name__}."
    )
