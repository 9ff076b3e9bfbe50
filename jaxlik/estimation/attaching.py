"""Puts a fitted model's functions on other rows: new data, or the fitted data with a change."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.blocks import choose_geometry, load
from jaxlik.data.design import columns_of
from jaxlik.data.expressions import columns_read, is_column, row_numbers
from jaxlik.data.locality import (
    NEW_ROWS,
    refuse_reading_other_rows,
    refuse_terms_reading_other_rows,
)
from jaxlik.data.rows import Absent, Rows
from jaxlik.data.source import Field
from jaxlik.data.table import Table
from jaxlik.errors import DataError
from jaxlik.estimation.binding import build_designs, offsets_of, read_columns
from jaxlik.estimation.definition import RowFunction
from jaxlik.estimation.discovery import Reading, needs
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import MOST_PARAMETERS
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.plan import Predictor
from jaxlik.likelihood.tracing import remembered
from jaxlik.likelihood.wiring import wire_fields
from jaxlik.record import UnknownName

_needs: OrderedDict[Hashable, Any] = OrderedDict()


@dataclass(frozen=True, eq=False)
class Attachment:
    """A function of `p` and `d`, and just those predictors and columns that it reads."""

    problem: Problem
    function: RowFunction
    predictors: list[str]
    readings: Mapping[str, Reading]

    @property
    def derived(self) -> Mapping[str, str]:
        """The names in `d` that a built-in computes, with their expressions."""
        regression = self.problem.definition.regression
        columns = regression.columns.items() if regression else ()
        return {name: expression for name, expression in columns if name in self.readings}

    def _as_fitted(self, table: Table) -> Table:
        return table.read_as(self.problem.held.rows.names)

    def covariates(self, table: Table) -> list[str]:
        """The table's columns that enter through a term, or that the function reads itself."""
        table = self._as_fitted(table)
        formulas = [
            replace(self.problem.designs[name].formula, offsets=()) for name in self.predictors
        ]
        direct = [name for name in self.readings if name not in self.derived]
        direct += [
            n
            for name, e in self.derived.items()
            if name.startswith("(by ")
            for n in columns_read(e, table)
        ]
        return list(
            dict.fromkeys([*(name for f in formulas for name in columns_of(f, table)), *direct])
        )

    def columns(self, table: Table) -> list[str]:
        table = self._as_fitted(table)
        expressions = [*self.derived.values()]
        for name in self.predictors:
            expressions += offsets_of(
                self.problem.definition, name, self.problem.designs[name].formula
            )
        return list(
            dict.fromkeys(
                [*self.covariates(table), *(n for e in expressions for n in columns_read(e, table))]
            )
        )

    def complete(self, table: Table) -> Table:
        """The rows that have all that the function needs."""
        return table.complete(self.columns(table))

    def on(self, table: Table, weights: Floats | None = None) -> Likelihood:
        return self.loaded(table, weights).over_rows("The function", self.function)

    def loaded(self, table: Table, weights: Floats | None = None) -> Problem:
        """The problem with this table's rows, as far as the function reads them."""
        problem, derived = self.problem, self.derived
        definition, learned = problem.definition, problem.designs
        table = self._as_fitted(table)
        columns, _ = read_columns(
            {n: r for n, r in self.readings.items() if n not in derived}, table
        )
        columns |= {name: Field(row_numbers("The column", e, table)) for name, e in derived.items()}
        parsed = {name: learned[name].formula for name in self.predictors}
        if are_new_rows(problem, table, self.columns(table)):
            require_own_rows(problem, table, self.predictors, derived.values())
        designs = build_designs(
            definition, parsed, table, MOST_PARAMETERS, {d.formula: d for d in learned.values()}
        )
        for name, (design, _) in designs.items():
            if design.names != learned[name].names:
                raise DataError(
                    f"The predictor of {name!r} has {len(design.names)} columns here, and had "
                    f"{len(learned[name].names)} in the fit."
                )
        wiring = wire_fields(columns, designs, weights)
        wiring.predictors.update(
            {name: Predictor((), None) for name in learned if name not in designs}
        )
        geometry = choose_geometry(wiring.fields, len(table), 0, whole=definition.joint)
        source = load(wiring.fields, geometry, len(table))
        return replace(problem, rows=Rows(table, weights), wiring=wiring, source=source)


def are_new_rows(problem: Problem, table: Table, names: Iterable[str]) -> bool:
    """Unless the named columns are the fitted ones themselves."""
    fitted = problem.rows.table
    if isinstance(fitted, Absent) or table.origin is not fitted.origin:
        return True
    given = (name for name in names if name in table.origin.names)
    return any(table.matrix(name) is not fitted.matrix(name) for name in given)


def require_own_rows(
    problem: Problem, new: Table, predictors: Iterable[str], expressions: Iterable[str]
) -> None:
    """What reads other rows than its own would mean on the new rows what it did not in the fit."""
    fitted = problem.held.rows.table
    table = new if isinstance(fitted, Absent) else fitted  # a loaded fit has no rows to try
    computed = [expression for expression in expressions if not is_column(expression, new)]
    for name in predictors:
        design = problem.designs[name]
        refuse_terms_reading_other_rows(design, table, NEW_ROWS)
        computed += offsets_of(problem.definition, name, design.formula)
    refuse_reading_other_rows(computed, table, NEW_ROWS)


def attach(problem: Problem, function: RowFunction, table: Table) -> Attachment:
    def discover() -> tuple[dict[str, Reading], set[str]]:
        regression, stand_ins = problem.definition.regression, table
        for name in regression.columns if regression else ():
            stand_ins = stand_ins.assigned(name, np.broadcast_to(0.5, len(table)))
        try:
            return needs(problem.definition, {"The function": function}, stand_ins)
        except UnknownName as error:
            raise (DataError(str(error)) if "no column" in str(error) else error) from None

    key = problem.name_of(function)
    readings, parameters = remembered(_needs, key, discover) if key else discover()
    return Attachment(
        problem, function, [name for name in problem.designs if name in parameters], readings
    )
