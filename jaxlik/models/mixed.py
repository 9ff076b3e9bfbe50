"""Regression with `(1 + x | g)` in its formula."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import evaluate, is_column, row_numbers
from jaxlik.data.formula import Term, parse, split, split_random
from jaxlik.data.locality import (
    NEW_ROWS,
    refuse_reading_other_rows,
)
from jaxlik.data.names import Code, in_backticks, masked, name_or_code
from jaxlik.data.syntax import coded_column
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.random_effects import Block, Effects, with_effects
from jaxlik.models.categorical import CategoricalRegression
from jaxlik.models.regression import Regression
from jaxlik.parameters import specs
from jaxlik.parameters.views import shifted


@dataclass(frozen=True)
class MixedRegression(Regression):
    quadrature: int | None = None
    reml: bool = False
    slopes: tuple[
        tuple[str, str], ...
    ] = ()  # each effect's name and expression, once there are data

    @cached_property
    def _parts(self) -> tuple[str, list[Term], bool]:
        """The group, the terms that vary by it, and whether their effects are correlated."""
        found = split_random(split(self.formula)[1])[1]
        groups = dict.fromkeys(name_or_code(by) for _, by, _ in found)
        syntax = masked(found[0][1])
        if len(groups) > 1 or "/" in syntax:
            kind = "crossed or nested" if len(groups) > 1 else "nested"
            raise ModelError(
                f"Effects by {listing(groups)} are {kind}, and jaxlik takes one grouping factor."
            )
        if ":" in syntax:
            raise ModelError(f"Make {found[0][1]!r} one column of labels, and group by that.")
        each = [parse(terms).terms for terms, _, _ in found]
        terms = [term for part in each for term in part]
        if not terms or len(set(terms)) < len(terms) or (len(each) > 1 and len(terms) > len(each)):
            raise ModelError(
                "Write the effects as one correlated term, (1 + x | g), or as independent ones, "
                "(1 + x || g)."
            )
        return next(iter(groups)), terms, len(each) == 1 and not found[0][2]

    @property
    def _slopes(self) -> dict[str, str]:
        return dict(self.slopes) or {term.name: "1" for term in self._parts[1]}

    @property
    def effects(self) -> Effects:
        by, plain = (
            self._parts[0],
            self.law.recipe == ("normal",)
            and self.link == "identity"
            and not self.observation.given,
        )
        if self.reml and not plain:
            raise ModelError(
                "REML is for the normal family with the identity link, and no censoring."
            )
        return Effects(
            by,
            (Block(by, tuple(self._slopes)),),
            self.quadrature or (1 if plain else None),
            self.reml,
            plain,
        )

    @property
    def columns(self) -> dict[str, str]:
        return super().columns | {
            f"(by {name})": Code(e) for name, e in self._slopes.items() if e != "1"
        }

    @property
    def reads(self) -> list[str]:
        return [*super().reads, *(factor for term in self._parts[1] for factor in term.factors)]

    @property
    def roles(self) -> list[str]:
        """A slope that varies by group is still a covariate, whose mean need not be zero."""
        return list(super().columns.values())

    unimodal = smooth = takes_firth = False

    @property
    def state(self) -> Any:
        return self.slopes

    def with_state(self, state: Any) -> Definition:
        return replace(self, slopes=state).definition()

    def state_in(self, table: Table) -> Any:
        terms, slopes = self._parts[1], []
        for term in terms:
            full = term is terms[0] and Term(()) not in terms
            for parts in product(*(_columns(factor, table, full) for factor in term.factors)):
                slopes.append(
                    (
                        ":".join(n for n, _ in parts) or "Intercept",
                        " * ".join(e for _, e in parts) or "1",
                    )
                )
        return tuple(slopes)

    def recipe(self) -> dict[str, Any] | None:
        recipe = super().recipe()
        return recipe and recipe | {"quadrature": self.quadrature, "reml": self.reml}

    def with_terms(self, right: str) -> Definition:
        found = split_random(split(self.formula)[1])[1]
        return super().with_terms(
            " + ".join([right, *(f"({t} {'|' * (1 + apart)} {by})" for t, by, apart in found)])
        )

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        columns, notes = super().prepare(table)
        columns |= {
            f"(by {n})": row_numbers("The random term", Code(e), table)
            for n, e in self._slopes.items()
            if e != "1"
        }
        groups = self.effects.factor(table)
        columns[self.effects.column] = 1.0 * groups.codes
        return columns, (
            *notes,
            f"{len(groups.levels):,} groups of {self._parts[0]}",
        )

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        spread = (
            np.std(columns[self.response]) if self.link == "identity" and not self.levels else 1.0
        )
        sizes = [
            np.sqrt(np.mean(np.square(columns.get(f"(by {name})", 1.0)))) for name in self._slopes
        ]
        return {
            **super().typical(columns),
            f"{self._parts[0]}.sd": spread / 2 / np.maximum(sizes, 1e-300),
        }

    @property
    def _fixed_terms(self) -> str:
        return split_random(split(self.formula)[1])[0]

    def _specs(self) -> dict[str, specs.Spec]:
        (main, spec), *others = super()._specs().items()
        return {
            main: spec,
            **self.effects.blocks[0].specs(np.ones(len(self._slopes)), self._parts[2]),
            **dict(others),
        }

    def _title(self) -> str:
        method = "REML" if self.reml else "Laplace approximation" if self.quadrature == 1 else ""
        return super()._title() + (method and f"; {method}")

    def _view(self, p: Any, d: Any) -> Any:
        def shift() -> Any:
            values = self.effects.values(p, d)[self._parts[0]]
            return sum(
                u * (1.0 if e == "1" else d[f"(by {n})"])
                for u, (n, e) in zip(values, self._slopes.items(), strict=True)
            )

        return shifted(p, next(iter(self.law.links)), shift)

    def _known(self, p: Any, d: Any) -> Any:
        return super()._known(self._view(p, d), d)

    def definition(self) -> Definition:
        return with_effects(replace(super().definition(), view=self._view), self.effects)


@dataclass(frozen=True)
class MixedOrderedRegression(MixedRegression, CategoricalRegression):
    levels: tuple[Any, ...] = CategoricalRegression.levels

    @property
    def state(self) -> Any:
        return self.levels, self.slopes

    def with_state(self, state: Any) -> Definition:
        return replace(self, levels=state[0], slopes=state[1]).definition()

    def state_in(self, table: Table) -> Any:
        return CategoricalRegression.state_in(self, table), super().state_in(table)


def _columns(expression: str, table: Table, full: bool) -> list[tuple[str, str]]:
    """The names and expressions that code one factor of a random term."""
    if is_column(expression, table):
        operand = in_backticks(expression)
    else:
        refuse_reading_other_rows([expression], table, NEW_ROWS)
        operand = f"({expression})"
    values = evaluate(expression, table).values
    if not isinstance(values, Factor):
        if values.ndim > 1:
            raise DataError(f"The random term {expression!r} must be one column.")
        return [(expression, operand)]
    refuse_doubtful_text(expression, values)
    column = expression if is_column(expression, table) else coded_column(expression, bare=True)
    if column is None:
        raise ModelError(
            f"In a random term, write a factor as its column or as C(column), not {expression!r}."
        )
    return [
        (
            f"{expression}[{'' if full else 'T.'}{level}]",
            f"1.0 * ({in_backticks(column)} == {level!r})",
        )
        for level in values.used().levels[not full :]
    ]
