"""The expected information, as the observed information of an expected log-density."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import UPPER
from jaxlik.estimation.problem import Problem
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.optimize.objective import Expansion, Objective
from jaxlik.parameters.views import frozen
from jaxlik.record import replaced

_DRAWS = 400_000  # over all rows; standard errors then have a Monte Carlo error near 0.2%
ROW = "(row)"


def has_expectation(problem: Problem) -> bool:
    definition = problem.definition
    refused = UPPER in problem.wiring.columns or definition.whole or definition.system
    return bool(definition.response and (definition.nodes or definition.sample)) and not refused


def expected_likelihood(problem: Problem, natural: bool = False) -> Likelihood:
    """Each row's density, averaged over responses from the model at the point itself.

    The responses are held still under differentiation, so the Hessian is the expected one.
    """
    if problem.definition.whole or problem.definition.system:
        raise ModelError(
            "This model has no expected information, row by row. Use the observed one."
        )
    problem = problem.repeatable()
    definition = problem.definition
    response = definition.require(
        "the expected information", "response", "nodes" if definition.nodes else "sample"
    )
    draws = 2 ** int(np.clip(np.log2(_DRAWS / problem.source.count), 2, 12))

    def expected(p: Any, d: Any) -> Any:
        def at(y: Any) -> Any:
            return definition.density(p, replaced(d, response, y))

        if definition.nodes:
            points, weights = definition.nodes(frozen(p), d)
            if isinstance(points, list | tuple):
                return sum(w * at(y) for y, w in zip(points, weights, strict=True))
            return jax.vmap(at)(points) @ weights
        keys = jax.random.split(row_key(jax.random.key(0), d), draws)
        sampled = jax.vmap(lambda key: definition.sample(key, frozen(p), d))(keys)  # type: ignore[misc]
        return jax.vmap(at)(sampled.astype(d[response].dtype)).mean(axis=0)

    return (problem if definition.nodes else _numbered(problem)).over_rows(
        "The density", expected, natural
    )


def _numbered(problem: Problem) -> Problem:
    """With each row's number among its columns, for `row_key`."""
    return problem.with_column(ROW, np.arange(float(len(problem.rows.table))))


def row_key(key: Array, d: Any) -> Array:
    """A key of this row's own, whichever block it is in. A joint density gets just one."""
    return jax.random.fold_in(key, d[ROW].reshape(-1)[0].astype(np.uint32))


@dataclass(frozen=True, eq=False)
class Scoring:
    """An objective that reports the expected information in place of its own."""

    actual: Objective
    expected: Objective

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        information = self.expected.expand(theta, True).information if curvature else None
        return self.actual.expand(theta, False)._replace(information=information)

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.expected.along(theta, basis)

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.actual.slopes(theta, basis)
