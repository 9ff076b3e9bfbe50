"""A model bound to data: the objective to maximize, and all that later questions need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.design import Design
from jaxlik.data.rows import Rows
from jaxlik.data.source import Source, subsample
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Definition, RowFunction
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import Wiring, of_parameters, over_rows
from jaxlik.optimize.objective import Objective, Sum
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear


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
        self.objective = self._penalized(self.likelihood, 1.0)
        self._witness: tuple[Floats, bool, float, Floats] | None = None

    def _prepared(self, likelihood: Likelihood) -> Likelihood:
        large = self.problem.source.count > 50_000 and not likelihood.plan.joint
        return likelihood.with_data_terms_stored() if large else likelihood

    def _penalized(self, likelihood: Likelihood, share: float) -> Objective:
        return Sum(likelihood, self.penalty, share) if self.penalty else likelihood

    def on_subsample(self, size: int) -> Objective:
        """An objective that is about `size / rows` times this one."""
        source = self.problem.source
        sample = subsample(self.problem.wiring.fields, source.geometry, source.count, size)
        likelihood = Likelihood(self.density.plan, self.density.constants, sample, cheap=False)
        return self._penalized(self._prepared(likelihood), size / source.count)

    def expand_many(self, thetas: Floats) -> list[Floats]:
        """The objective's value, score and information at each row of `thetas`."""
        terms = [term.expand_many(thetas) for term in (self.likelihood, self.penalty) if term]
        return [reduce(np.add, parts) for parts in zip(*terms, strict=True)]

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
