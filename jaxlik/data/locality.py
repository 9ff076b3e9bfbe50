"""Finds expressions whose value in a row depends on other rows, as that of a lag or a mean does.

On other rows they are other functions, so a fit's coefficients would be wrong for them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxlik.arrays import Indices, Mask
from jaxlik.data.columns import Column, Factor
from jaxlik.data.design import Design
from jaxlik.data.expressions import columns_read, evaluate, is_column
from jaxlik.data.operations import is_closed
from jaxlik.data.syntax import parse_expression
from jaxlik.data.table import Table
from jaxlik.errors import Error, ModelError

NEW_ROWS = "and so would be another for new rows"
_MOST_ROWS = 1000  # of a trial
_FEWEST_ROWS = 8  # enough for a shuffled part to differ from the whole
_ROUNDING = 1e-9  # a matrix product may round otherwise for another number of rows


def refuse_reading_other_rows(
    expressions: Iterable[str], table: Table, doubt: str, state: Mapping[str, Any] | None = None
) -> None:
    """`state` has the constants that transforms keep. Without it, they learn them anew."""
    for expression in expressions:
        if _reads_other_rows(expression, table, state):
            raise ModelError(
                f"{expression!r} depends on a whole column: it reads other rows than its own, "
                f"{doubt}. Compute it beforehand. As fixed terms, center(x) and scale(x) keep "
                "their constants."
            )


def refuse_terms_reading_other_rows(design: Design, table: Table, doubt: str) -> None:
    factors = dict.fromkeys(factor for term in design.formula.terms for factor in term.factors)
    refuse_reading_other_rows(factors, table, doubt, design.state)


def differ(first: Column, second: Column, slack: float = 0.0) -> Mask:
    """The rows in which two columns differ by more than rounding, and more than `slack`."""
    if isinstance(first, Factor):
        labels = [np.array([*f.levels, None], object)[f.codes] for f in (first, second)]
        return labels[0] != labels[1]
    same: Any = np.isclose(first, second, rtol=_ROUNDING, atol=slack, equal_nan=True)
    return ~same.reshape(len(same), -1).all(axis=1)


def _reads_other_rows(expression: str, table: Table, state: Mapping[str, Any] | None) -> bool:
    if is_column(expression, table) or not len(table):
        return False
    parsed = parse_expression(expression)
    if is_closed(parsed) and (state is not None or not parsed.learners):
        return False  # each closed operation works row by row
    state = state or {}
    rows = np.arange(np.clip(len(table), _FEWEST_ROWS, _MOST_ROWS)) % len(table)
    given = table.take(rows)
    for trial in given, _spread_out(given, columns_read(expression, given)):
        try:
            whole = evaluate(expression, trial, dict(state)).values
        except Error:  # made-up rows may be out of range, and real ones raise where they are used
            continue
        if any(_changes(expression, trial, state, whole, part) for part in _parts(whole)):
            return True
    return False


def _spread_out(table: Table, names: list[str]) -> Table:
    """Rows that are all alike, as one new row is, would hide what one does to another."""
    for name in names:
        column = table[name]
        if not isinstance(column, Factor) and column.dtype.kind != "b":
            steps = np.arange(len(table)).reshape(-1, *[1] * (column.ndim - 1))
            table = table.assigned(name, np.asarray(column, float) + steps)
    return table


def _parts(whole: Column) -> list[Indices]:
    """A shuffle shows up a lag. The two extreme rows, each alone, show up a statistic."""
    count = len(whole)
    numbers = whole.codes if isinstance(whole, Factor) else whole.reshape(count, -1)[:, 0]
    order = np.argsort(np.nan_to_num(numbers), kind="stable")
    return [np.random.default_rng(0).permutation(count)[: count * 3 // 4], order[:1], order[-1:]]


def _changes(
    expression: str, table: Table, state: Mapping[str, Any], whole: Column, rows: Indices
) -> bool:
    part = table.take(rows)
    for name in columns_read(expression, part):
        column = part[name]
        if isinstance(column, Factor) and not column.declared:  # text has only its own levels
            part = part.assigned(name, column.used())
    try:
        values = evaluate(expression, part, dict(state)).values
    except Error:
        return True
    if isinstance(whole, Factor) or isinstance(values, Factor):
        return type(values) is not type(whole) or bool(differ(whole[rows], values).any())
    if values.shape[1:] != whole.shape[1:]:
        return True
    sizes = np.abs(whole[np.isfinite(whole)], dtype=float)
    slack = _ROUNDING * np.median(sizes) if sizes.size else 0.0
    return bool(differ(whole[rows], values, slack).any())
