"""Log tail areas of the gamma, beta and t distributions.

One continued fraction gives the thin tail of all three, and the other tail is its complement.
Near the mean of a beta or gamma with large shapes, where the fraction is slow, a quadrature takes
over. Both have a fixed length, so run time is bounded and derivatives converge with the value.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial.legendre import leggauss
from numpy.polynomial.polynomial import polyder

from jaxlik.special.elementary import (
    LOG_ROOT_TWO_PI,
    Pair,
    from_derivatives,
    log1mexp,
    log1p_ratio,
    polynomial,
)
from jaxlik.special.forward import forward_mode
from jaxlik.special.gamma import log_rising_ratio, stirling_error

_FRACTION_TERMS = 48
# The tails change roles at the mean of shapes larger by this much. More would shorten the
# fraction, but a small shape's complement would lose digits.
_PADDING = 1.5
# The quadrature serves above this variance and within _CENTRE standard deviations of the mean.
_LARGE_VARIANCE = 250.0
_CENTRE = 3.0
_REACH = 10.0  # in standard deviations: no area is left beyond it
_NODES, _WEIGHTS = leggauss(26)

_LOG_SERIES = [1 / (k + 2) for k in range(24)]  # of (-log(1 - e) - e) / e^2
_LOG_RADIUS = 0.2
_log_excess = from_derivatives(lambda order, e: polynomial(polyder(_LOG_SERIES, order), e))


def _fraction(inverse: Array, x: Array, bx: Array, gap: Array) -> Array:
    """`(1 + 1/a) x^a (1 - x)^b / (B(a, b) I_x(a, b))`, by DiDonato and Morris's fraction.

    It takes `inverse = 1 / (a + 1)`, `bx = b x` and `gap = a (1 - x) - b x`, which stay finite
    and accurate as either shape goes to infinity.
    """

    def shifted(k: Array) -> Array:
        return 1 + (k - 1) * inverse  # (a + k) / (a + 1)

    # Summed from the last term back, and nothing stops early at a whole b: the terms that vanish
    # there still have slopes.
    def add_term(done: Array, later: Array) -> Array:
        n = (_FRACTION_TERMS - done).astype(float)
        odd, next_odd = shifted(2 * n - 1), shifted(2 * n + 1)
        pull = n * (bx - n * x)
        above = (shifted(n - 1) * x + inverse * bx) * pull * next_odd
        below = (n * odd + inverse * pull) * next_odd + odd * shifted(n) * (
            gap + 1 + n * (2 - x) + later * next_odd
        )
        return above / (odd * below)

    return gap + 1 + jax.lax.fori_loop(jnp.int32(0), _FRACTION_TERMS, add_term, jnp.zeros_like(gap))


class _Shape(NamedTuple):
    """A finite shape of the kernel `x^a (1 - x)^b`, with x standing for 1 - x if it is b.

    The kernel is measured against its value at `mean = (a + 1) / (a + b + 2)`. Adding one keeps
    the poles of the gamma function out of a small shape's derivatives.
    """

    value: Array
    sign: int  # 1 for a, -1 for b
    log_shortfall: Array  # log(mean / x)


def _deviance(shape: _Shape, gap: Array) -> Array:
    """`a log(mean / x) - gap`, where `gap = (a + 1) (1 - x / mean)`."""
    gap = shape.sign * gap
    e = gap * (1 / (shape.value + 1))
    series = e * ((gap - e) * _log_excess(e) - 1)
    return jnp.where(jnp.abs(e) < _LOG_RADIUS, series, shape.value * shape.log_shortfall - gap)


def _central_area(shapes: list[_Shape], gap: Array, end: Array, needed: Array) -> Array:
    """The integral between two gaps of `x^(a-1) (1 - x)^(b-1)` over its value at the mean."""
    half = (end - gap) / 2
    inverses = [1 / (shape.value + 1) for shape in shapes]

    def add_node(state: Pair) -> Pair:
        i, total = state
        at, exponent = gap + half * (1 + jnp.asarray(_NODES)[i]), jnp.zeros_like(gap)
        for shape, inverse in zip(shapes, inverses, strict=True):
            # The series loses accuracy beyond its radius more slowly than the integrand falls.
            e = shape.sign * at * inverse
            exponent += e * (2 - (shape.sign * at - 2 * e) * _log_excess(e))
        return i + 1, total + jnp.asarray(_WEIGHTS)[i] * jnp.exp(exponent)

    # Unlike a `cond`, a loop of no steps is skipped under `vmap` too, if no row needs it.
    steps = jnp.where(jnp.any(needed), len(_NODES), 0)
    start = jnp.int32(0), jnp.zeros_like(gap)
    return jnp.abs(half) * jax.lax.while_loop(lambda state: state[0] < steps, add_node, start)[1]


def _from_thin(thin: Array, is_lower: Array, valid: Array) -> Pair:
    """Both log tails, from the one that was computed."""
    thin = jnp.where(valid, jnp.where(thin > 0, 0.0, thin), jnp.nan)
    thick = log1mexp(thin)
    return jnp.where(is_lower, thin, thick), jnp.where(is_lower, thick, thin)


def _thin_tail(shapes: list[_Shape], x: ArrayLike, bx: Array, constant: ArrayLike) -> Pair:
    """The log of the beta's thin tail, and whether that is the lower one.

    Without a second shape, b is infinite. `constant` is the part of the log normalizing constant
    that holds `a + b`.
    """
    a, b = shapes[0].value, shapes[1].value if len(shapes) > 1 else math.inf
    inverse_a, inverse_b = 1 / (a + 1), 1 / (b + 1)
    share_a, share_b = 1 / (1 + 1 / a), 1 / (1 + 1 / b)  # 1 - inverse, without cancelling
    rest = 1 - x
    gap = a * rest - bx
    mean_gap = gap + (rest - x)
    is_lower = gap + _PADDING * (rest - x) > 0
    variance = 1 / (inverse_a + inverse_b)
    spread = jnp.sqrt(variance)
    central = (variance > _LARGE_VARIANCE) & (jnp.abs(gap) < _CENTRE * spread)

    area = _central_area(shapes, mean_gap, jnp.where(is_lower, _REACH, -_REACH) * spread, central)
    lower, upper = (inverse_a, x, bx, gap), (inverse_b, rest, a * rest, -gap)
    fraction = _fraction(*(jnp.where(is_lower, *pair) for pair in zip(lower, upper, strict=True)))
    # The kernel at the mean is share_a * share_b * spread, times the constants added below.
    scale = jnp.where(
        central,
        share_a * share_b * area / spread,
        jnp.where(is_lower, share_b, share_a) * spread / fraction,
    )
    deviance = jnp.where(central, 0.0, sum(_deviance(shape, mean_gap) for shape in shapes))
    stirling = sum(stirling_error(shape.value + 1) for shape in shapes)
    return jnp.log(scale) - LOG_ROOT_TWO_PI + (constant - stirling) - deviance, is_lower


def _is_shape(value: Array) -> Array:
    return (value > 0) & (value < jnp.inf)


@forward_mode
def _gamma_tails(a: Array, x: Array) -> Pair:
    # The gamma is the limit of b times a beta variable, as b grows.
    thin, is_lower = _thin_tail([_Shape(a, 1, jnp.log(a + 1) - jnp.log(x))], 0.0, x, 0.0)
    thin = jnp.where((x <= 0) | (x == jnp.inf), -jnp.inf, thin)
    return _from_thin(thin, is_lower, _is_shape(a))


@forward_mode
def _beta_tails(a: Array, b: Array, small: Array, is_rest: Array) -> Pair:
    """`small` is the lesser of x and 1 - x, and `is_rest` is 1 if it is 1 - x."""
    a, b = jnp.where(is_rest, b, a), jnp.where(is_rest, a, b)
    shapes = [
        _Shape(a, 1, -jnp.log1p((b + 1) / (a + 1)) - jnp.log(small)),
        _Shape(b, -1, -jnp.log1p((a + 1) / (b + 1)) - jnp.log1p(-small)),
    ]
    constant = stirling_error(a + b + 2) + jnp.log((1 + 2 / (a + b)) * (1 + 1 / (a + b + 1)))
    thin, is_lower = _thin_tail(shapes, small, b * small, constant)
    thin = jnp.where(small <= 0, -jnp.inf, thin)
    return _from_thin(thin, (is_lower | (small <= 0)) != (is_rest > 0), _is_shape(a) & _is_shape(b))


@forward_mode
def _t_tails(t: Array, df: Array) -> Pair:
    """The area beyond ±t is `I_x(df/2, 1/2)`, with `x = df / (df + t^2)`.

    Every quantity has a finite limit as df grows, so derivatives in df fade without cancelling.
    """
    df = jnp.minimum(df, 1e300)
    size = jnp.abs(t)
    wide = size > jnp.sqrt(df)  # there t^2 may overflow
    odds = jnp.where(wide, df / t / t, t * (t / df))  # the lesser of x and 1 - x over the greater
    greater, log_ratio = 1 / (1 + odds), log1p_ratio(odds)
    x, rest = jnp.where(wide, odds * greater, greater), jnp.where(wide, greater, odds * greater)
    weight = jnp.where(wide, df, t * t) * greater / 2  # df/2 * (1 - x)
    log_kernel = jnp.where(
        wide,
        -(df + 1) * (jnp.log(size / jnp.sqrt(df)) + odds * log_ratio / 2),
        -(t * t + odds) * log_ratio / 2,
    )
    log_density = log_kernel + log_rising_ratio(df / 2, 0.5) - LOG_ROOT_TWO_PI

    # The area between 0 and t is t times a smooth function of t^2, so t = 0 needs no care.
    inner = weight + _PADDING * rest < (0.5 + _PADDING) * x
    fraction = _fraction(
        jnp.where(inner, 2 / 3, 2 / (df + 2)),
        jnp.where(inner, rest, x),
        jnp.where(inner, weight, x / 2),
        jnp.where(inner, x / 2 - weight, weight - x / 2),
    )
    is_lower = t < 0
    distance = jnp.where(is_lower, -t, t)
    thin = jnp.where(
        inner,
        jnp.log(0.5 - 1.5 * distance * jnp.exp(log_density) / fraction),
        log_density + jnp.log(distance) + jnp.log((0.5 + 1 / df) / fraction),
    )
    return _from_thin(jnp.where(size == jnp.inf, -jnp.inf, thin), is_lower, df > 0)


def log_gamma_tails(a: ArrayLike, x: ArrayLike) -> Pair:
    """`log P(a, x)` and `log Q(a, x)`: both log tail areas of the gamma distribution."""
    return _gamma_tails(a, x)


def log_beta_tails(a: ArrayLike, b: ArrayLike, x: ArrayLike, rest: ArrayLike | None = None) -> Pair:
    """`log I_x(a, b)` and `log(1 - I_x(a, b))`: both log tail areas of the beta distribution.

    `rest` is `1 - x`, from a caller who knows it better than that subtraction would.
    """
    x = jnp.asarray(x, float)
    is_rest = x > 0.5
    return _beta_tails(a, b, jnp.where(is_rest, 1 - x if rest is None else rest, x), is_rest)


def log_t_tails(x: ArrayLike, df: ArrayLike) -> Pair:
    """Both log tail areas of Student's t distribution. An infinite df gives the normal's."""
    return _t_tails(x, df)
