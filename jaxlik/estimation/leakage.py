"""Refuses a regression whose predictors read the outcome that they are to explain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlik.arrays import Mask
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import columns_read, evaluate, is_column
from jaxlik.data.formula import Formula
from jaxlik.data.locality import differ
from jaxlik.data.table import Table
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import Definition
from jaxlik.parameters.specs import Linear


def refuse_leakage(definition: Definition, parsed: Mapping[str, Formula], table: Table) -> None:
    factors = [e for formula in parsed.values() for term in formula.terms for e in term.factors]
    if definition.response in factors:
        raise ModelError(f"The response {definition.response!r} is among its own predictors.")
    if (regression := definition.regression) is None:
        return  # a user's density may be written in a spline of its response
    offsets = [spec.offset for spec in definition.specs.values() if isinstance(spec, Linear)]
    offsets += [offset for formula in parsed.values() for offset in formula.offsets]
    keys = definition.latent.keys if definition.latent else ()
    reads = {e: set(columns_read(e, table)) for e in (*factors, *offsets, *keys) if e is not None}
    for outcome in regression.outcomes if reads else ():
        if regression.firth and not is_column(outcome, table):
            continue  # a cut in a covariate separates the data, which that penalty is meant for
        # Some of its columns do not give it away: a change may be regressed on its baseline.
        names = set(columns_read(outcome, table))
        suspects = [e for e, own in reads.items() if own & names]
        if not names or not names <= set().union(*(reads[e] for e in suspects)):
            continue
        leaks = [e for e in suspects if not _is_harmless(definition, e, reads[e] & names, table)]
        if names <= set().union(*(reads[e] for e in leaks)):
            raise ModelError(
                f"The outcome {outcome!r} is among its own predictors, through {leaks[0]!r}."
                + regression.advice_on_leaks
            )


def _is_harmless(definition: Definition, expression: str, names: set[str], table: Table) -> bool:
    assert definition.regression is not None
    state: dict[str, Any] = {}
    values = evaluate(expression, table, state).values

    def changed(other: Table) -> Mask:
        return differ(values, evaluate(expression, other, state).values)

    def is_lag(name: str) -> bool:
        """An extreme row is given the opposite extreme. Only other rows may notice."""
        column = table[name]
        numbers = (
            column.codes if isinstance(column, Factor) else column.reshape(len(column), -1)[:, 0]
        )
        extremes = np.nanargmin(numbers), np.nanargmax(numbers)
        noticed = False
        for row, source in extremes, extremes[::-1]:
            rows = np.where(np.arange(len(table)) == row, source, np.arange(len(table)))
            moved = changed(table.assigned(name, column[rows]))
            if moved[row]:
                return False
            noticed |= bool(moved.any())
        return noticed

    if (earliest := definition.regression.at_earliest(table)) and not changed(earliest).any():
        return names == {definition.response}
    return all(map(is_lag, names))
