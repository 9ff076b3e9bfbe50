"""Quantiles and tail areas of the response, from nothing but its log-CDF."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.errors import ModelError
from jaxlik.estimation.definition import RowFunction
from jaxlik.estimation.problem import Problem
from jaxlik.parameters.views import frozen
from jaxlik.record import replaced

AT = "(at)"  # the column that holds the value, or the probability, at which to evaluate
_REACH = 60.0  # in asinh of the response over its spread
_HALVINGS = 64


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


def quantile_function(problem: Problem, purpose: str) -> RowFunction:
    """The quantile at the probability in the column `AT`, found by bisection."""
    logcdf, response, traits = (
        logcdf_of(problem, purpose),
        str(problem.definition.response),
        problem.response_traits,
    )
    if traits is None:
        raise ModelError("Quantiles need a response with one number in each row.")
    numbers = np.array(traits[1:])  # as an array, so that other data reuse the compiled code

    def quantile(p: Any, d: Any) -> Array:
        centre, spread = jnp.asarray(numbers)
        still, goal = frozen(p), jnp.log(d[AT])

        def at(parameters: object, y: Array) -> Array:
            return logcdf(parameters, replaced(d, response, y))

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            value = at(still, centre + spread * jnp.sinh(middle))
            # Outside the support, a log-CDF is often NaN.
            reached = jnp.where(jnp.isnan(value), middle > 0, value >= goal)
            return jnp.where(reached, ends[0], middle), jnp.where(reached, middle, ends[1])

        edge = jnp.full(goal.shape, _REACH)
        y = lax.stop_gradient(
            centre + spread * jnp.sinh(lax.fori_loop(0, _HALVINGS, halve, (-edge, edge))[1])
        )
        if problem.discrete:
            return jnp.floor(y + 1e-9)
        # A Newton step that changes nothing carries the implicit derivative.
        value, slope = at(p, y), jax.jvp(lambda v: at(still, v), (y,), (jnp.ones_like(y),))[1]
        return y - (value - lax.stop_gradient(value)) / lax.stop_gradient(slope)

    return quantile
