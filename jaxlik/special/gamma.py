"""Differences of log-gamma functions, with Stirling's formula taken out so that none cancels."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlik.special.elementary import LOG_ROOT_TWO_PI, from_derivatives, log1p_ratio, polynomial

_SHIFT = 10  # from here on, the series below has full precision
# Stirling's series, in 1/x, 1/x^3 and so on
_SERIES = np.array(
    [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400]
)


def _series(order: int, x: Array) -> Array:
    powers = -1.0 - 2 * np.arange(len(_SERIES))
    coefficients = _SERIES * np.prod([powers - k for k in range(order)], axis=0)
    inverse = 1 / x
    return polynomial(coefficients, inverse * inverse) * inverse ** (order + 1)


def _leading(order: int, x: Array) -> Array:
    """A derivative of (x - 1/2) log x - x, from the second on."""
    return (
        (-1) ** order * math.factorial(order - 2) * (1 + (order - 1) / (2 * x)) / x ** (order - 1)
    )


def _stirling_error(order: int, x: Array) -> Array:
    """A small argument is moved up by gamma's recurrence."""
    small = x < _SHIFT
    low = jnp.where(small, x, 1.0)
    high = low + _SHIFT
    if order == 0:
        product = math.prod(low + k for k in range(1, _SHIFT))
        change = (
            (low + 0.5) * jnp.log(high / low) + jnp.log(high ** (_SHIFT - 1) / product) - _SHIFT
        )
    else:
        # Terms are added as fractions, which takes one division and not ten.
        above, below = 0.0, 1.0
        for power in ((low + k) ** order for k in range(1, _SHIFT)):
            above, below = above * power + below, below * power  # type: ignore[assignment]
        change = (-1) ** order * math.factorial(order - 1) * (above / below + 1 / low**order)
        if order == 1:
            change += jnp.log(high / low) + _SHIFT / (2 * low * high)
        else:
            change += _leading(order, high) - _leading(order, low)
    return _series(order, jnp.where(small, high, x)) + jnp.where(small, change, 0.0)


_stirling = from_derivatives(_stirling_error)


def stirling_error(x: ArrayLike) -> Array:
    """`gammaln(x)` less Stirling's `(x - 1/2) log x - x + log(2 pi) / 2`, for x > 0."""
    return _stirling(x)


def log_beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The log of the beta function."""
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    leading = (0.5 - a) * jnp.log1p(b / a) + (0.5 - b) * jnp.log1p(a / b) - jnp.log(a + b) / 2
    return leading + LOG_ROOT_TWO_PI + stirling_error(a) + stirling_error(b) - stirling_error(a + b)


def log_rising_ratio(x: ArrayLike, k: ArrayLike) -> Array:
    """`gammaln(x + k) - gammaln(x) - k log x`, which falls smoothly to 0 as x grows."""
    x, k = jnp.asarray(x, float), jnp.asarray(k, float)
    leading = k * (log1p_ratio(k / x) - 1) + (k - 0.5) * jnp.log1p(k / x)
    return leading + (stirling_error(x + k) - stirling_error(x))


def log_factorial(k: Array) -> Array:
    """Of a whole number, and infinite below zero. Faster than JAX's `gammaln`, and exact at 0.

    An error there would swamp a tiny chance of a count over zero.
    """
    large = jnp.maximum(k, _SHIFT)
    value = (large + 0.5) * jnp.log(large) - large + LOG_ROOT_TWO_PI + _series(0, large)
    for small in range(_SHIFT - 1, 0, -1):
        value = jnp.where(k <= small, math.log(math.factorial(small)), value)
    return jnp.where(k < 0, jnp.inf, value)
