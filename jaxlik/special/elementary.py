"""Elementary functions in the forms whose derivatives survive a 0/0 point or a tail."""

import math
from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial.polynomial import polyder

Pair = tuple[Array, Array]

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def from_derivatives(nth: Callable[[int, Array], Array]) -> Callable[[ArrayLike], Array]:
    """The function whose derivative of each order is `nth(order, x)`.

    JAX then never differentiates a series or a branch, which would be slow or wrong.
    """

    @cache
    def derivative(order: int) -> Callable[[Array], Array]:
        function = jax.custom_jvp(jax.jit(lambda x: nth(order, x)))
        function.defjvp(lambda x, dx: (function(*x), derivative(order + 1)(*x) * dx[0]))
        return function

    return lambda x: derivative(0)(jnp.asarray(x, float))


def polynomial(coefficients: ArrayLike, x: Array) -> Array:
    """The lowest power comes first."""
    *lower, total = np.asarray(coefficients).tolist()
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def _over_x(
    numerator: Callable[[int, Array], Array], series: list[float], radius: float
) -> Callable[[ArrayLike], Array]:
    """`numerator(0, x) / x`, which has this Taylor series within the radius."""

    def nth(order: int, x: Array) -> Array:
        near = jnp.abs(x) < radius
        away, value = jnp.where(near, radius, x), 0.0
        for k in range(order + 1):  # Leibniz's rule on x * f = numerator
            value = (numerator(k, away) - k * value) / away  # type: ignore[assignment]
        return jnp.where(near, polynomial(polyder(series, order), x), value)

    return from_derivatives(nth)


def _log1p_derivative(order: int, x: Array) -> Array:
    return -math.factorial(order - 1) * (-1 / (1 + x)) ** order if order else jnp.log1p(x)


_log1p_ratio = _over_x(_log1p_derivative, [(-1) ** k / (k + 1) for k in range(16)], 0.06)
_expm1_ratio = _over_x(
    lambda order, x: jnp.exp(x) if order else jnp.exp(x) - 1,
    [1 / math.factorial(k + 1) for k in range(16)],
    0.5,
)


def log1p_ratio(x: ArrayLike) -> Array:
    """`log(1 + x) / x`, smooth through x = 0."""
    return _log1p_ratio(x)


def expm1_ratio(x: ArrayLike) -> Array:
    """`(exp(x) - 1) / x`, smooth through x = 0."""
    return _expm1_ratio(x)


@jax.custom_jvp
def _odds(x: Array) -> Array:
    """The odds of the probability whose log is x."""
    return jnp.exp(x) / -jnp.expm1(x)


@_odds.defjvp
def _odds_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    odds = _odds(*primals)
    return odds, odds * (1 + odds) * tangents[0]


@jax.custom_jvp
def _log1mexp(x: Array) -> Array:
    return jnp.where(x > -math.log(2), jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


@_log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    (x,) = primals
    return _log1mexp(x), -_odds(jnp.where(x == 0, -jnp.inf, x)) * tangents[0]


def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(x))` for x <= 0. At 0 it is -inf, with no slope."""
    return _log1mexp(jnp.asarray(x, float))


def log_difference(larger: ArrayLike, smaller: ArrayLike) -> Array:
    """`log(exp(larger) - exp(smaller))`. Either may be -inf."""
    larger, smaller = jnp.asarray(larger, float), jnp.asarray(smaller, float)
    gap = jnp.where(smaller == -jnp.inf, -jnp.inf, smaller - larger)
    return larger + log1mexp(jnp.minimum(gap, 0.0))


def log_sum(a: ArrayLike, b: ArrayLike) -> Array:
    """`log(exp(a) + exp(b))`. Unlike JAX's, it has derivatives where both are -inf."""
    nothing = (jnp.asarray(a) == -jnp.inf) & (jnp.asarray(b) == -jnp.inf)
    return jnp.where(nothing, -jnp.inf, jnp.logaddexp(jnp.where(nothing, 0.0, a), b))
