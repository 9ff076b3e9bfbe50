"""A user's data, whatever holds it, as named columns that are read only when asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlik import device
from jaxlik.arrays import Indices, Mask, Numbers
from jaxlik.data.columns import (
    Column,
    Factor,
    are_dates,
    dates_as_labels,
    missing_rows,
)
from jaxlik.data.names import Code
from jaxlik.data.origin import Origin, read_origin
from jaxlik.data.threads import all_finite
from jaxlik.errors import DataError, unknown
from jaxlik.lazy import pd


class Table:
    """Some or all rows of the user's data, perhaps with columns added or replaced."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.names = origin, origin.names
        self.rows: Indices | None = None  # positions in the user's data; None for all of them
        self._columns: dict[str, Column] = {}
        self._finite: dict[int, tuple[Numbers, bool]] = {}
        self.trusted = False  # the same numbers were found to be finite before
        self.computed: frozenset[str] = frozenset()  # expressions whose values were assigned
        self._fitted: Collection[str] | None = None
        self._assigned: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.origin if self.rows is None else self.rows)

    def __getitem__(self, name: str) -> Column:
        """The column, with an (n, 1) matrix as a vector. A vector is always on the host."""
        column = self.matrix(name)
        if isinstance(column, Factor) or column.shape[1:] not in ((), (1,)):
            return column
        return np.asarray(column) if column.ndim == 1 else np.asarray(column)[:, 0]

    def labels(self, name: str) -> Column:
        """A column that only tells rows apart, as a cluster does, and so may hold dates."""
        if name in self.origin.names and are_dates(given := self.origin.fetch(name)):
            return self._in_use(dates_as_labels(given))
        return self[name]

    def is_resident(self, name: str) -> bool:
        """Whether this names a column in an accelerator's memory."""
        return name in self.names and device.is_resident(self.matrix(name))

    def in_place(self, name: str) -> Column:
        """As `table[name]`, but a vector that is in an accelerator's memory stays there."""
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

    def is_number(self, name: str) -> bool:
        """Whether one number was given for this name, which its column only repeats."""
        given = name in self.origin.names and name not in self._assigned
        return given and self.origin.is_number(name)

    def is_name(self, text: str) -> bool:
        """Whether this text, in a model, means a column rather than a number or an expression."""
        if self._fitted is None or (text in self.names and text not in self.origin.names):
            return text in self.names
        can_only_be_a_name = text.isidentifier() and text != "pi"
        return text in self._fitted or (can_only_be_a_name and text in self.names)

    def read_as(self, names: Collection[str] | None) -> Table:
        """New rows, on which expressions mean what they meant in a fit to columns so named."""
        table = copy.copy(self)
        table._fitted = names
        return table

    def unused_name(self, name: str) -> str:
        while name in self.names:
            name += "'"
        return name

    def _in_use(self, column: Column) -> Column:
        return column if self.rows is None else column[self.rows]

    def assigned(self, name: str, column: Column) -> Table:
        """With a column that has one entry for each row in use."""
        table = copy.copy(self)
        table.names, table._columns = self.names | {name: None}, self._columns | {name: column}
        table._finite = dict(self._finite)
        table._assigned = self._assigned | {name}
        if isinstance(name, Code):
            table.computed = self.computed | {name}
        return table

    def joined(self, name: str, values: Any) -> Table:
        """With a column that the user gave for all the rows of the data."""
        len(self.origin)  # the data set the length, and not the newcomer
        return self.assigned(name, self._in_use(self.origin.convert(name, values)))

    def take(self, rows: Indices) -> Table:
        table = Table(self.origin)
        table.names = self.names
        table.rows = self.position(rows)
        table.computed = self.computed
        table._assigned = self._assigned
        table._fitted = self._fitted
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

    def pieces(self, names: Sequence[str], labels: Sequence[str] = ()) -> Iterator[Table]:
        """All the rows, with at least these columns. The `labels` are read as by `Table.labels`."""
        raise NotImplementedError


def piece_rows(width: int) -> int:
    return device.power_of_two(2**21 / max(width, 1), 256, 2**17)


def owned_table(
    columns: Mapping[str, Column],
    names: Iterable[str] = (),
    others: Callable[[str], Any] = str,
    stored_index: frozenset[str] = frozenset(),
) -> Table:
    """Of columns that are already read, and nobody else's. `others` fetches any further names."""
    origin = Origin(
        [*columns, *names],
        lambda n: columns[n] if n in columns else others(n),
        stored_index=stored_index,
    )
    origin._columns.update(columns)
    return Table(origin)


def read_table(data: Any) -> Table:
    if isinstance(data, Stream):
        raise DataError(
            "This takes data in memory. Streams are for fit, loglik, score and information."
        )
    return data if isinstance(data, Table) else Table(read_origin(data))
