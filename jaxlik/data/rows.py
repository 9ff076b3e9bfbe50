"""Decides which rows of a table a fit uses, and with what weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.expressions import row_numbers
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError, unknown

_POLICIES = ("raise", "drop")


@dataclass(frozen=True, eq=False)
class Rows:
    table: Table  # the rows in use
    given: int  # how many the user's data has
    weights: Floats | None
    notes: tuple[str, ...]  # an account of the others

    @property
    def nobs(self) -> int:
        return len(self.table) if self.weights is None else int(self.weights.sum())


def select_rows(
    table: Table, names: Sequence[str], weights: str | None, missing: str, ignore_empty: bool
) -> Rows:
    """`names` are all the columns that will be read."""
    if missing not in _POLICIES:
        raise ModelError(unknown("choice of missing=", missing, _POLICIES))
    gaps = {name: gap for name in names if (gap := table.missing(name)) is not None}
    given, notes = len(table), []
    if gaps:
        incomplete = reduce(np.logical_or, gaps.values())
        empty = table.empty(incomplete) if ignore_empty else np.zeros(given, bool)
        gaps = {name: gap & ~empty for name, gap in gaps.items() if (gap & ~empty).any()}
        if gaps and missing == "raise":
            name, gap = next(iter(gaps.items()))
            raise DataError(
                f"Column {name!r} has no value in row {gap.argmax()} ({_rows(gap.sum())} in all). "
                "Fill the gaps, or pass missing='drop' to leave out incomplete rows."
            )
        if empty.any():
            notes.append(f"{_rows(empty.sum())} ignored: empty in every column")
        if gaps:
            notes.append(f"{_rows((incomplete & ~empty).sum())} dropped: missing {', '.join(gaps)}")
        table = table.subset(~incomplete)
    frequencies = None if weights is None or not len(table) else _frequencies(weights, table)
    if frequencies is not None and not frequencies.all():
        notes.append(f"{_rows((frequencies == 0).sum())} left out: weight zero")
        table, frequencies = table.subset(frequencies > 0), frequencies[frequencies > 0]
    if not len(table):
        raise DataError("; ".join(["The data have no rows to fit", *notes]) + ".")
    return Rows(table, given, frequencies, tuple(notes))


def _rows(count: int) -> str:
    return f"{count:,} row" + "s" * int(count != 1)


def _frequencies(expression: str, table: Table) -> Floats:
    weights = row_numbers("The weight", expression, table)
    whole = np.rint(weights)

    def refuse(wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            row = wrong.argmax()
            raise DataError(
                f"The weight {expression!r} is {weights[row]} in row {table.position(row)}. "
                f"{reason}"
            )

    refuse(weights < 0, "Weights cannot be negative.")
    refuse(
        np.abs(weights - whole) > 1e-9 * whole,
        "weights= counts how often each row occurred, so it takes whole numbers. Survey weights "
        "(sampling_weights) and inverse variances (precision_weights) need other standard "
        "errors, which jaxlik does not give yet.",
    )
    return whole
