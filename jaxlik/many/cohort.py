"""A model bound to many members' data, coded the same way for all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from jaxlik.arrays import Indices
from jaxlik.data.columns import Factor
from jaxlik.data.design import columns_of
from jaxlik.data.expressions import columns_read, evaluate
from jaxlik.data.formula import Formula
from jaxlik.data.locality import (
    refuse_reading_other_rows,
    refuse_terms_reading_other_rows,
)
from jaxlik.data.rows import Rows, Weights
from jaxlik.data.table import Table
from jaxlik.errors import DataError, Error, ModelError, listing
from jaxlik.estimation.binding import bind, offsets_of, readings_of, rebind, select
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.problem import Problem, lasting_notes
from jaxlik.many.members import Groups, Members, Stacks

Result = TypeVar("Result")
_ROWS_SEARCHED = 2**16  # at a time, for a first member whose data can be used


def without_unusable(
    members: Members, ids: Indices, read: Callable[[Table, Indices], Result], in_order: bool = True
) -> tuple[Indices, Result | None, Error | None]:
    """Reads some members' rows, leaving out each member that has a row which cannot be used.

    Also returns the members that are left, and the first complaint.
    """
    complaint = None
    while len(ids):
        try:
            return ids, read(members.table(ids, in_order), ids), complaint
        except Error as error:
            if error.rows is None:
                raise
            ids, complaint = ids[~np.isin(ids, members.owners(ids, error.rows))], complaint or error
    return ids, None, complaint


@dataclass(frozen=True, eq=False)
class Cohort:
    members: Members
    weights: Weights | None
    missing: str
    template: Problem  # one member's

    @property
    def formulas(self) -> dict[str, Formula]:
        return {name: design.formula for name, design in self.template.designs.items()}

    @property
    def notes(self) -> list[str]:
        """Those of the template that hold for every member."""
        return lasting_notes(self.template.notes)

    def rows(self, table: Table) -> Rows:
        template = self.template
        return select(
            template.definition,
            self.formulas,
            readings_of(template),
            table,
            self.weights,
            self.missing,
        )

    def problem(self, index: int) -> Problem:
        return rebind(self.template, self.rows(self.members.table(np.array([index]))))

    def is_own(self, *expressions: str) -> bool:
        """Whether any of these reads a stacked array."""
        table = self.template.rows.table
        return any(name in self.members.own for e in expressions for name in columns_read(e, table))

    @property
    def own_designs(self) -> bool:
        return self.is_own(
            *(
                name
                for f in self.formulas.values()
                for name in columns_of(replace(f, offsets=()), self.template.rows.table)
            )
        )

    @property
    def expressions(self) -> list[str]:
        """All that the model reads, but for the terms of its formulas."""
        definition = self.template.definition
        offsets = [
            e
            for name, formula in self.formulas.items()
            for e in offsets_of(definition, name, formula)
        ]
        columns = (
            definition.regression.columns.values()
            if definition.regression
            else self.template.wiring.columns
        )
        return [*columns, *offsets, *([self.weights.expression] if self.weights else [])]


def cohort_of(
    definition: Definition, members: Members, weights: Weights | None, missing: str, most: int
) -> Cohort:
    def bound(table: Table) -> Problem:
        return bind(definition, table, weights, missing, most, reserved=members.reserved)

    everyone = np.arange(len(members.keys))
    cohort = (
        None if isinstance(members, Groups) else _coded_on_one(members, bound, weights, missing)
    )
    cohort = cohort or _coded_on(members, [everyone], bound, weights, missing)
    _refuse_what_members_cannot_share(cohort)
    return cohort


def _coded_on_one(
    members: Stacks, bound: Callable[[Table], Problem], weights: Weights | None, missing: str
) -> Cohort | None:
    """None unless one member's rows show all the levels and knots."""
    everyone = np.arange(len(members.keys))
    try:
        cohort = _coded_on(members, [everyone[:1]], bound, weights, missing)
    except Error:
        parts = np.array_split(everyone, 1 + members.sizes.sum() // _ROWS_SEARCHED)
        first = _first_usable(members, parts, bound)[0][:1]
        try:
            cohort = _coded_on(members, [first], bound, weights, missing)
        except Error:  # it is usable only among others, as with a constant column
            return None
    learned = [e for d in cohort.template.designs.values() for e in (*d.factors, *d.state)]
    if weights and any(design.state for design in cohort.template.designs.values()):
        learned.append(weights.expression)
    pooled = cohort.is_own(*learned) or members.texts or cohort.template.definition.levels
    return None if pooled else cohort


def _first_usable(
    members: Members, parts: list[Indices], bound: Callable[[Table], Problem]
) -> tuple[Indices, Problem]:
    first = None
    for part in parts:
        ids, problem, complaint = without_unusable(
            members, part, lambda table, _: bound(table), False
        )
        if problem is not None:
            return ids, problem
        first = first or complaint
    raise DataError(f"None of the {len(members.keys):,} fits has data that can be used. {first}")


def _coded_on(
    members: Members,
    parts: list[Indices],
    bound: Callable[[Table], Problem],
    weights: Weights | None,
    missing: str,
) -> Cohort:
    """Levels and knots come from all the usable members of a part."""
    ids, whole = _first_usable(members, parts, bound)
    if (response := whole.definition.response) and not whole.definition.levels:
        members = _with_declared_response(members, response, whole.rows.table)
    if len(ids) == 1:
        return Cohort(members, weights, missing, whole)
    first = members.owners(ids, whole.rows.table.position(np.zeros(1, np.intp)))
    return Cohort(
        members, weights, missing, Cohort(members, weights, missing, whole).problem(int(first[0]))
    )


def _with_declared_response(members: Members, response: str, table: Table) -> Members:
    """A member that has only one of a response's two levels must still know of the other."""
    if not isinstance(evaluate(response, table).values, Factor):
        return members
    if isinstance(members, Groups):
        factor = evaluate(response, members.whole).values
        factor = factor if len(factor.levels) == 2 else factor.used()
        return replace(
            members, whole=members.whole.assigned(response, replace(factor, declared=True))
        )
    return replace(
        members,
        texts={
            n: replace(f, declared=f.declared or n == response) for n, f in members.texts.items()
        },
    )


def _refuse_what_members_cannot_share(cohort: Cohort) -> None:
    grouped, table = isinstance(cohort.members, Groups), cohort.template.rows.table
    doubt = "which may be another fit's"
    for design in cohort.template.designs.values() if grouped or cohort.own_designs else ():
        refuse_terms_reading_other_rows(design, table, doubt)
    refuse_reading_other_rows(cohort.expressions, table, doubt)
    read = {n for e in cohort.expressions for n in columns_read(e, table)}
    read |= {name for formula in cohort.formulas.values() for name in columns_of(formula, table)}
    if unread := set(cohort.members.own) - read:
        raise ModelError(
            f"The model does not read {listing(sorted(unread))} of each=. It reads "
            f"{listing(sorted(read))}."
        )
