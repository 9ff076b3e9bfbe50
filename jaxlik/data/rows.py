"""Decides which rows of a table a fit uses, and with what weights."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.data.expressions import row_numbers
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError, unknown

_POLICIES = ("raise", "drop")


class Weights(NamedTuple):
    expression: str
    sampling: bool  # otherwise they are frequencies


@dataclass(frozen=True, eq=False)
class Rows:
    table: Table  # the rows in use
    weights: Floats | None = None
    sampling: bool = False
    notes: tuple[str, ...] = ()  # an account of the other rows

    @property
    def nobs(self) -> int:
        return len(self.table) if self.weights is None or self.sampling else int(self.weights.sum())

    @property
    def names(self) -> Collection[str] | None:
        """Those of the user's columns, which settle what the model's expressions mean."""
        return self.table.origin.names

    @property
    def counts(self) -> Floats:
        """How often each row occurred."""
        return np.ones(len(self.table)) if self.weights is None or self.sampling else self.weights


class NoRows(DataError):
    """No row is left to fit."""


class Absent:
    """Stands where rows would be, and refuses every use."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(self._reason)

    __getattr__ = __len__ = refuse


@dataclass(frozen=True, eq=False)
class CountedRows(Rows):
    """Those whose table is `Absent`."""

    count: int = 0
    columns: Collection[str] | None = None  # that the model read, if they are known

    @property
    def names(self) -> Collection[str] | None:
        return self.columns

    @property
    def nobs(self) -> int:
        return self.count


def select_rows(
    table: Table, names: Sequence[str], weights: Weights | None, missing: str, ignore_empty: bool
) -> Rows:
    """`names` are all the columns that will be read."""
    if missing not in _POLICIES:
        raise ModelError(
            unknown("choice of missing=", missing, _POLICIES)
            + " A joint density also takes 'keep'."
        )
    notes, given = [], table
    if gaps := {name: gap for name in names if (gap := table.missing(name)) is not None}:
        incomplete = reduce(np.logical_or, gaps.values())
        empty = table.empty(incomplete) if ignore_empty else np.zeros_like(incomplete)
        gaps = {name: gap & ~empty for name, gap in gaps.items() if (gap & ~empty).any()}
        if gaps and missing == "raise":
            name, gap = next(iter(gaps.items()))
            raise DataError(
                f"Column {name!r} has no value in row {table.position(gap.argmax())} "
                f"({_rows(gap.sum())} in all). "
                "Fill the gaps, or pass missing='drop' to leave out incomplete rows.",
                table.position(np.flatnonzero(gap)),
            )
        if empty.any():
            notes.append(f"{_rows(empty.sum())} ignored: empty in every column")
        if gaps:
            notes.append(f"{_rows((incomplete & ~empty).sum())} dropped: missing {', '.join(gaps)}")
        table = table.subset(~incomplete)
    values = None if weights is None or not len(table) else _checked(weights, table)
    if values is not None and not values.all():
        notes.append(f"{_rows((values == 0).sum())} left out: weight zero")
        table, values = table.subset(values > 0), values[values > 0]
    if not len(table):
        raise NoRows(
            "; ".join(["The data have no rows to fit", *notes]) + ".",
            given.position(np.arange(len(given))),
        )
    if values is not None and weights and weights.sampling:
        notes.append(f"Sampling weights {weights.expression}, scaled to a mean of one")
        return Rows(table, values / values.mean(), True, tuple(notes))
    return Rows(table, values, False, tuple(notes))


def _rows(count: int) -> str:
    return f"{count:,} row" + "s" * int(count != 1)


def _checked(weights: Weights, table: Table) -> Floats:
    values = row_numbers("The weight", weights.expression, table)

    def refuse(wrong: Mask, reason: str) -> None:
        if wrong.any():
            row = wrong.argmax()
            raise DataError(
                f"The weight {weights.expression!r} is {values[row]} in row "
                f"{table.position(row)}. {reason}",
                table.position(np.flatnonzero(wrong)),
            )

    refuse(values < 0, "Weights cannot be negative.")
    if weights.sampling:
        return values
    whole = np.rint(values)
    refuse(
        np.abs(values - whole) > 1e-9 * whole,
        "weights= counts how often each row occurred, so it takes whole numbers. Pass survey "
        "weights as sampling_weights, and inverse variances as precision_weights.",
    )
    return whole
