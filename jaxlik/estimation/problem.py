"""A model bound to data: its parameters, its rows, and all that later questions need."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.design import Design
from jaxlik.data.formula import Formula
from jaxlik.data.rows import Rows
from jaxlik.data.source import Field, Source
from jaxlik.estimation.definition import Definition, Named, RowFunction
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import Wiring, over_rows
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear
from jaxlik.record import replaced


class Streamed(Protocol):
    """Rows that are read piece by piece. A problem that has them has no table or columns."""

    @property
    def sample(self) -> "Problem":
        """The same model on some of the rows, which have every level."""

    @property
    def marks(self) -> Mapping[str, Any]:
        """By column: what two fits to the same rows agree on."""

    def in_sample(self) -> AbstractContextManager[None]:
        """Gives an error in the sample the row's place in the stream."""

    def total(
        self,
        work: Callable[["Problem"], list[Any]],
        also: Sequence[str] = (),
        question: Hashable = None,
    ) -> list[Any]:
        """The sum of the work on each piece, which has these columns `also`. Lists are joined."""

    def with_terms(self, definition: Definition, parsed: Mapping[str, Formula]) -> "Problem": ...


def lasting_notes(notes: Sequence[str]) -> list[str]:
    """Those that do not count rows, and so hold for other rows that are coded alike."""
    return [note for note in notes if note.startswith(("The ", "Log-odds", "Sampling"))]


@dataclass(frozen=True, eq=False)
class Problem:
    definition: Definition
    layout: Layout
    designs: Mapping[str, Design]
    rows: Rows
    notes: tuple[str, ...]
    wiring: Wiring
    source: Source
    stream: Streamed | None = None

    @property
    def held(self) -> "Problem":
        """With the rows that are in memory: all of them, or a stream's sample."""
        return self.stream.sample if self.stream else self

    @property
    def mains(self) -> list[str]:
        """The predictors whose terms need no prefix: a built-in's main ones, or the only one."""
        linear = {n: s for n, s in self.definition.specs.items() if isinstance(s, Linear)}
        return [name for name, spec in linear.items() if spec.main or len(linear) == 1]

    @property
    def main(self) -> str | None:
        """The first of those. A multinomial model has one for each level, with the same terms."""
        return next(iter(self.mains), None)

    def alike(self, predictor: str) -> list[str]:
        """The predictors that gain and lose terms with this one."""
        return self.mains if predictor in self.mains else [predictor]

    def column(self, name: str) -> Numbers:
        len(self.rows.table)  # refused if the rows are not held
        return np.asarray(self.wiring.fields[self.wiring.columns[name]].values)

    @cached_property
    def response_traits(self) -> tuple[bool, float, float] | None:
        """Whether the response is discrete, and its centre and spread."""
        if self.stream:
            return self.held.response_traits
        definition, response = self.definition, self.definition.response
        if response is None or (y := self.column(response)).ndim > 1:
            return None
        y = y[~np.isnan(y)]
        discrete = bool((y == np.rint(y)).all())
        if (law := definition.regression and definition.regression.law) and (
            law.both_tails or law.counts is not None
        ):
            discrete = law.discrete
        elif discrete and (logcdf := definition.logcdf) and not definition.joint:
            # Rounded measurements are whole too. A count's density is the step in its CDF.
            def mismatch(p: Any, d: Any) -> Any:
                before, here, after = (
                    logcdf(p, replaced(d, response, d[response] + k)) for k in (-1, 0, 0.5)
                )
                step = jnp.exp(here) - jnp.nan_to_num(jnp.exp(before))
                error = jnp.abs(step / jnp.exp(definition.density(p, d)) - 1)
                return jnp.where((after == here) & (step > 0), 0.0, error)

            errors = self.over_rows("The function given as logcdf=", mismatch).values(
                self.layout.start()
            )
            discrete = bool(np.median(np.nan_to_num(errors, nan=1.0)) < 1e-9)
        return discrete, float(np.quantile(y * 1.0, 0.5, method="lower")), float(np.std(y)) or 1.0

    @property
    def discrete(self) -> bool:
        return bool(self.response_traits and self.response_traits[0])

    def with_field(self, number: int, values: Floats) -> "Problem":
        """With a vector in place of one field, or after the last."""
        fields = self.wiring.fields
        field = Field(values, fields[number].dtype if number < len(fields) else np.float64)
        wiring = replace(self.wiring, fields=[*fields[:number], field, *fields[number + 1 :]])
        rows = replace(self.rows, weights=values) if number == wiring.weights else self.rows
        return replace(self, rows=rows, wiring=wiring, source=self.source.with_field(number, field))

    def repeatable(self) -> "Problem":
        """The same likelihood, in a model whose draws are censored as the data were."""
        regression, problem = self.definition.regression, self
        if regression and regression.censored_by_row and self.definition.sample:
            definition, columns = regression.replica(self.column, self.rows.weights)
            problem = replace(self, definition=definition)
            for name, values in columns.items():
                problem = problem.with_field(self.wiring.columns[name], values)
        return problem

    def with_column(self, name: str, values: Floats) -> "Problem":
        number = len(self.wiring.fields)
        wiring = replace(self.wiring, columns=self.wiring.columns | {name: number})
        return replace(self, wiring=wiring).with_field(number, values)

    def node(self, likelihood: Likelihood, column: str) -> int:
        """The input through which a traced function reads a column."""
        return likelihood.plan.columns[list(self.wiring.columns).index(column)][0]

    @cached_property
    def _recipe(self) -> str | None:
        regression = self.definition.regression
        recipe = regression.recipe() if regression else None
        return (
            repr((recipe, regression.state, regression.precision))
            if regression and recipe
            else None
        )

    def name_of(self, function: RowFunction) -> Hashable:
        """Of a built-in's own function, which needs tracing only once. Otherwise None."""
        definition = self.definition
        # `check` swaps a built-in's density for its `logpdf`.
        if function is definition.density and function is not definition.logpdf:
            return self._recipe
        return (
            (self._recipe, function.key) if self._recipe and isinstance(function, Named) else None
        )

    @property
    def numbers(self) -> list[str]:
        """The names in `d` that are one number, and not a column."""
        if not self.definition.takes_numbers:
            return []
        return [name for name in self.wiring.columns if self.rows.table.is_number(name)]

    def over_rows(self, what: str, function: RowFunction, natural: bool = False) -> Likelihood:
        definition = self.definition
        return over_rows(
            what,
            function,
            definition.specs,
            self.layout,
            self.wiring,
            self.source,
            joint=definition.joint,
            natural=natural,
            name=self.name_of(function),
            numbers=self.numbers,
        )

    def over_all_rows(
        self,
        what: str,
        function: RowFunction,
        natural: bool = False,
        weighted: bool = False,
    ) -> Likelihood:
        """A function of whole columns. If it is `weighted`, it has a term for each row."""
        wiring = self.wiring if weighted else replace(self.wiring, weights=None)
        return over_rows(
            what,
            function,
            self.definition.specs,
            self.layout,
            wiring,
            self.source,
            joint=True,
            natural=natural,
            name=self.name_of(function),
            built_in=self._recipe is not None,
        )

    def likelihood(self, natural: bool = False) -> Likelihood:
        if (whole := self.definition.whole) is None:
            return self.over_rows("The density", self.definition.density, natural)
        return self.over_all_rows("The density", whole(self), natural)

    @property
    def sample_size(self) -> float:
        """BIC's n."""
        return self.definition.sample_size(self) if self.definition.sample_size else self.rows.nobs
