"""Log tail areas of the distributions that have no shape parameter."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import Polynomial

from jaxlik.special.elementary import LOG_ROOT_TWO_PI, Pair, polynomial

_FAR_TAIL = 12.0


def _mills_fraction(terms: int) -> tuple[Polynomial, Polynomial]:
    """z / (z + 2 / (z + 3 / ...)) as a ratio of polynomials in 1 / z^2, to divide only once."""
    top = bottom = Polynomial([1.0])
    for term in range(terms, 1, -1):
        top, bottom = bottom, bottom + Polynomial([0.0, term]) * top
    return top, bottom


_FRACTION = _mills_fraction(10)  # full precision beyond _FAR_TAIL


@jax.custom_jvp
def _sigmoids(x: Array) -> Pair:
    small = jnp.exp(-jnp.abs(x))
    large = 1 / (1 + small)
    return jnp.where(x > 0, large, small * large), jnp.where(x > 0, small * large, large)


@_sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    below, above = _sigmoids(*primals)
    slope = below * above * tangents[0]
    return (below, above), (slope, -slope)


def logistic(x: ArrayLike) -> Array:
    return _sigmoids(jnp.asarray(x, float))[0]


@jax.custom_jvp
def _log_logistic(x: Array) -> Pair:
    shared = jnp.log1p(jnp.exp(-jnp.abs(x)))
    return jnp.minimum(x, 0) - shared, -jnp.maximum(x, 0) - shared


@_log_logistic.defjvp
def _log_logistic_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    below, above = _sigmoids(*primals)
    return _log_logistic(*primals), (above * tangents[0], -below * tangents[0])


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """For z >= 0: the area beyond z, the density at z, and density / area - z."""
    area, density = 0.5 * jax.lax.erfc(z * math.sqrt(0.5)), jnp.exp(-z * z / 2 - LOG_ROOT_TWO_PI)
    # Laplace's continued fraction for the Mills ratio takes over before the area underflows.
    inverse = 1 / jnp.maximum(z, _FAR_TAIL)
    top, bottom = (polynomial(part.coef, inverse * inverse) for part in _FRACTION)
    fraction = inverse * top / bottom
    return area, density, jnp.where(z > _FAR_TAIL, fraction, density / area - z)


def _by_sign(x: Array, thin: Array, thick: Array) -> Pair:
    return jnp.where(x < 0, thin, thick), jnp.where(x < 0, thick, thin)


@jax.custom_jvp
def _normal_hazards(x: Array) -> Pair:
    """The normal density over the area below x, and over the area above."""
    z = jnp.abs(x)
    area, density, excess = _normal_tail(z)
    return _by_sign(x, z + excess, density / (1 - area))


@_normal_hazards.defjvp
def _normal_hazards_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (x,), (dx,) = primals, tangents
    below, above = _normal_hazards(x)
    # In the far tail, hazard - |x| would cancel.
    far = jnp.abs(x) > _FAR_TAIL
    excess = _normal_tail(jnp.where(far, jnp.abs(x), _FAR_TAIL))[2]
    below_excess = jnp.where(far & (x < 0), excess, below + x)
    above_excess = jnp.where(far & (x > 0), excess, above - x)
    return (below, above), (-below * below_excess * dx, above * above_excess * dx)


@jax.custom_jvp
def _log_normal(x: Array) -> Pair:
    z = jnp.abs(x)
    area, _, excess = _normal_tail(z)
    return _by_sign(x, -z * z / 2 - LOG_ROOT_TWO_PI - jnp.log(z + excess), jnp.log1p(-area))


@_log_normal.defjvp
def _log_normal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    below, above = _normal_hazards(*primals)
    return _log_normal(*primals), (below * tangents[0], -above * tangents[0])


def log_logistic_tails(x: ArrayLike) -> Pair:
    """Both log tail areas of the logistic distribution."""
    return _log_logistic(jnp.asarray(x, float))


def log_normal_tails(x: ArrayLike) -> Pair:
    """Both log tail areas of the standard normal distribution."""
    return _log_normal(jnp.asarray(x, float))


def log_gumbel_tails(x: ArrayLike) -> Pair:
    """Both log tail areas of the smallest-extreme-value distribution, 1 - exp(-exp(x))."""
    x = jnp.asarray(x, float)
    rate = jnp.exp(jnp.minimum(x, 700.0))  # finite, so that 0 times the unused tail is 0
    tiny = rate < 0.05
    low, high = jnp.where(tiny, rate, 0.0), jnp.where(tiny, 1.0, jnp.minimum(rate, 700.0))
    series = x - low / 2 + low**2 / 24 - low**4 / 2880 + low**6 / 181440
    return jnp.where(tiny, series, jnp.log1p(-jnp.exp(-high))), -rate


def log_cauchy_tails(x: ArrayLike) -> Pair:
    """Both log tail areas of the standard Cauchy distribution."""
    x = jnp.asarray(x, float)
    thin = jnp.arctan2(1.0, jnp.where(x < 0, -x, x)) / math.pi
    return _by_sign(x, jnp.log(thin), jnp.log1p(-thin))
