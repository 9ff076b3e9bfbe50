"""Reads expressions for a fit's passes, leaving a bare column in an accelerator's memory."""

from collections.abc import MutableMapping
from typing import Any

import numpy as np

from jaxlik.arrays import Numbers
from jaxlik.data.expressions import Evaluated, evaluate, is_column, row_numbers
from jaxlik.data.table import Table


def _is_resident(expression: str, table: Table) -> bool:
    return is_column(expression, table) and table.is_resident(expression)


def evaluate_in_place(expression: str, table: Table, state: MutableMapping[str, Any]) -> Evaluated:
    if _is_resident(expression, table):
        return Evaluated(table.in_place(expression))
    return evaluate(expression, table, state)


def numbers_in_place(what: str, expression: str, table: Table) -> Numbers:
    """As `row_numbers`."""
    if not _is_resident(expression, table) or (column := table.in_place(expression)).ndim > 1:
        return row_numbers(what, expression, table)
    table.require_finite(f"{what} {expression!r}", column)
    return column.astype(np.float64)
