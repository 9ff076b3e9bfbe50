"""Quantiles and tail areas of the response, from its log-CDF if the model has nothing better."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.errors import ModelError
from jaxlik.estimation.definition import AT, Named, RowFunction
from jaxlik.estimation.problem import Problem
from jaxlik.families.inversion import invert
from jaxlik.record import replaced
from jaxlik.special import Pair, log1mexp


def at_value(problem: Problem, function: RowFunction) -> RowFunction:
    """`function(p, d)` with the response taken from the column `AT`."""
    response = problem.definition.require("a value of the response", "response")
    return lambda p, d: function(p, replaced(d, response, d[AT]))


def logcdf_of(problem: Problem, purpose: str) -> RowFunction:
    """For a count, it is made a step function, whatever it does between whole numbers."""
    logcdf, response = (
        problem.definition.require(purpose, "logcdf", "response"),
        problem.definition.response,
    )
    assert response is not None
    if not problem.discrete:
        return logcdf
    return lambda p, d: logcdf(p, replaced(d, response, jnp.floor(d[response])))


def _require_order(problem: Problem, purpose: str) -> None:
    regression = problem.definition.regression
    if regression and regression.law.recipe == ("multinomial",):
        raise ModelError(f"Levels with no order cannot give {purpose}.")


def logsf_of(problem: Problem) -> RowFunction:
    _require_order(problem, "survival")
    if problem.definition.logsf:
        return problem.definition.logsf
    logcdf = logcdf_of(problem, "survival")
    return lambda p, d: log1mexp(logcdf(p, d))


def density_of(problem: Problem) -> RowFunction:
    return at_value(problem, problem.definition.logpdf or problem.definition.density)


def chance_of(problem: Problem, code: int) -> RowFunction:
    """Of one level of a categorical response."""
    definition, codes = (
        problem.definition,
        np.array([1.0 * code]),
    )  # so that all levels share a compile

    def chance(p: Any, d: Any) -> Array:
        return jnp.exp(
            definition.density(p, replaced(d, str(definition.response), jnp.asarray(codes)[0]))
        )

    return Named(chance, ("chance", code))


def quantile_function(problem: Problem, purpose: str) -> RowFunction:
    """The quantile at the probability in the column `AT`."""
    _require_order(problem, purpose)
    if (own := problem.definition.quantile) is not None:
        return lambda p, d: own(d[AT], 1 - d[AT], p, d)
    logcdf, response = logcdf_of(problem, purpose), str(problem.definition.response)
    if problem.response_traits is None:
        raise ModelError("Quantiles need a response with one number in each row.")
    centre = np.array(
        [problem.response_traits[1]]
    )  # as an array, so that other data reuse the code

    def quantile(p: Any, d: Any) -> Array:
        def tails(y: Array, parameters: Any) -> Pair:
            below = logcdf(parameters, replaced(d, response, y))
            return below, log1mexp(below)

        return invert(tails, p, d[AT], 1 - d[AT], jnp.asarray(centre)[0], problem.discrete)

    return quantile
