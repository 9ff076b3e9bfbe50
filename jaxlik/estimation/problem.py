"""A model bound to data: the objective to maximize, and all that later questions need."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.design import Design
from jaxlik.data.rows import Rows
from jaxlik.data.source import Field, Source, subsample
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Definition, RowFunction
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import Wiring, of_parameters, over_rows
from jaxlik.optimize.objective import Objective, Sum
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear
from jaxlik.record import replaced


@dataclass(frozen=True, eq=False)
class Problem:
    definition: Definition
    layout: Layout
    designs: Mapping[str, Design]
    rows: Rows
    notes: tuple[str, ...]
    wiring: Wiring
    source: Source

    @property
    def main(self) -> str | None:
        """The predictor whose terms need no prefix: a built-in's main one, or the only one."""
        linear = {n: s for n, s in self.definition.specs.items() if isinstance(s, Linear)}
        main = [name for name, spec in linear.items() if spec.main or len(linear) == 1]
        return main[0] if main else None

    def column(self, name: str) -> Numbers:
        return self.wiring.fields[self.wiring.columns[name]].values

    @cached_property
    def response_traits(self) -> tuple[bool, float, float] | None:
        """Whether the response is discrete, and its centre and spread."""
        definition, response = self.definition, self.definition.response
        if response is None or (y := self.column(response)).ndim > 1:
            return None
        discrete = bool((y == np.rint(y)).all())
        if discrete and (logcdf := definition.logcdf) and not definition.joint:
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

    def with_column(self, name: str, values: Floats) -> "Problem":
        number = len(self.wiring.fields)
        wiring = replace(self.wiring, columns=self.wiring.columns | {name: number})
        return replace(self, wiring=wiring).with_field(number, values)

    def node(self, likelihood: Likelihood, column: str) -> int:
        """The input through which a traced function reads a column."""
        return likelihood.plan.columns[list(self.wiring.columns).index(column)][0]

    def over_rows(self, what: str, function: RowFunction, natural: bool = False) -> Likelihood:
        definition = self.definition
        return over_rows(
            what, function, definition.specs, self.layout, self.wiring, self.source,
            joint=definition.joint, natural=natural,
        )  # fmt: skip


class Target:
    """The objective of a fit, with the user's functions frozen as they were at its start."""

    def __init__(self, problem: Problem) -> None:
        self.problem, penalty = problem, problem.definition.penalty
        self.density = problem.over_rows("The density", problem.definition.density)
        self.likelihood = self._prepared(self.density)
        self.penalty = penalty and of_parameters(
            "The penalty", penalty, problem.layout, partial(one_number, "The penalty")
        )
        self.objective = self.penalized(self.likelihood, 1.0)
        self._witness: tuple[Floats, bool, float, Floats] | None = None

    def _prepared(self, likelihood: Likelihood) -> Likelihood:
        large = self.problem.source.count > 50_000 and not likelihood.plan.joint
        return likelihood.with_data_terms_stored() if large else likelihood

    def penalized(self, likelihood: Likelihood, share: float) -> Objective:
        return Sum(likelihood, self.penalty, share) if self.penalty else likelihood

    def on_subsample(self, size: int) -> Objective:
        """An objective that is about `size / rows` times this one."""
        source = self.problem.source
        sample = subsample(self.problem.wiring.fields, source.geometry, source.count, size)
        likelihood = Likelihood(self.density.plan, self.density.constants, sample, cheap=False)
        return self.penalized(self._prepared(likelihood), size / source.count)

    def expand_many(self, thetas: Floats) -> list[Floats]:
        """The objective's value, score and information at each row of `thetas`."""
        return self._many_penalized(self.likelihood.expand_many, thetas)

    def _many_penalized(
        self, expand: Callable[[Floats], list[Floats]], thetas: Floats
    ) -> list[Floats]:
        if not self.penalty:
            return expand(thetas)
        return list(map(np.add, expand(thetas), self.penalty.expand_many(np.atleast_2d(thetas))))

    def over_variants(self, field: int, values: Floats) -> Callable[[Floats], list[Floats]]:
        return partial(self._many_penalized, self.density.over_variants(field, values))

    def on(self, problem: Problem) -> "Target":
        """The same frozen functions on other values of the same fields."""
        target = copy.copy(self)
        target.problem, target._witness = problem, None
        target.density = target.likelihood = self.density.on(problem.source, problem.wiring.weights)
        target.objective = target.penalized(target.likelihood, 1.0)
        return target

    def varied(self, field: int, values: Floats) -> "Target":
        return self.on(self.problem.with_field(field, values))

    def weighted(self) -> "Target":
        """The same objective, with a field of weights even if they are all one."""
        problem = self.problem
        if problem.wiring.weights is not None:
            return self
        wiring = replace(problem.wiring, weights=(number := len(problem.wiring.fields)))
        return self.on(
            replace(problem, wiring=wiring).with_field(number, np.ones(problem.source.count))
        )

    def loglik(self, theta: Floats, objective: float) -> float:
        return objective - self.penalty.expand(theta, False).value if self.penalty else objective

    def seal(self) -> None:
        """Keep the latest pass as a fingerprint of the data. It costs nothing more."""
        self._witness = self.likelihood.latest

    def verify(self) -> None:
        """Refuse to go on if the caller has changed an array that was too large to copy."""
        if self.problem.source.borrowed and self._witness is not None:
            theta, curvature, value, score = self._witness
            now = self.likelihood.expand(theta, curvature)
            if not np.array_equal([now.value, *now.score], [value, *score], equal_nan=True):
                raise DataError(
                    "A matrix in the data has been changed since this fit was made, and a fit "
                    "keeps no copy of one so large. Fit again, or restore the matrix."
                )

    def verify_density(self) -> None:
        """Check both, before the model's functions are traced anew on the fitted rows."""
        self.verify()
        self.verify_functions()

    def verify_functions(self) -> None:
        """Refuse to trace the user's functions anew if what they read has changed."""
        now = self.problem.over_rows("The density", self.problem.definition.density)
        same = self.density.plan.graph.guarded == now.plan.graph.guarded
        if not (
            same
            and all(
                map(partial(np.array_equal, equal_nan=True), now.constants, self.density.constants)
            )
        ):
            raise ModelError(
                "The density has changed since this fit was made, through a global or an array "
                "that it reads. Fit again, or restore the value."
            )
