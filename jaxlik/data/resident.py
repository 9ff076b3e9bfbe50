"""Reads expressions for a fit's passes, leaving a bare column in an accelerator's memory."""

from collections.abc import MutableMapping
from typing import Any

import numpy as np

from jaxlik.arrays import Numbers
from jaxlik.data.expressions import Evaluated, evaluate, row_numbers
from jaxlik.data.table import Table


def evaluate_in_place(expression: str, table: Table, state: MutableMapping[str, Any]) -> Evaluated:
    if table.is_resident(expression):
        return Evaluated(table.in_place(expression))
    return evaluate(expression, table, state)


def numbers_in_place(what: str, expression: str, table: Table) -> Numbers:
    """As `row_numbers`."""
    if not table.is_resident(expression) or (column := table.in_place(expression)).ndim > 1:
        return row_numbers(what, expression, table)
    table.require_finite(f"{what} {expression!r}", column)
    return column.astype(np.float64)
