"""Families in which a rising function of the response has a standard distribution."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, ndtri
from scipy.special import zeta

from jaxlik import special
from jaxlik.arrays import Floats, library_of
from jaxlik.families.law import Law, beyond, built_in, positive_or, quartiles
from jaxlik.parameters.views import logs
from jaxlik.special import Pair
from jaxlik.special.elementary import LOG_ROOT_TWO_PI, polynomial


class Standard(NamedTuple):
    logpdf: Callable[[Array], Array]
    tails: Callable[[Array], Pair]
    inverse: Callable[[Array, Array], Array]
    mean: float
    sd: float


def _hazard(below: Array, above: Array) -> Array:
    """Minus the log of the chance above."""
    return jnp.where(below < above, -jnp.log1p(-jnp.minimum(below, 0.5)), -jnp.log(above))


_NORMAL = Standard(
    lambda z: -0.5 * z**2 - LOG_ROOT_TWO_PI,
    special.log_normal_tails,
    lambda below, above: (
        jnp.where(below < above, 1, -1) * ndtri(jnp.where(below < above, below, above))
    ),
    0.0,
    1.0,
)
_LOGISTIC = Standard(
    lambda z: jnp.add(*special.log_logistic_tails(z)),
    special.log_logistic_tails,
    lambda below, above: jnp.log(below) - jnp.log(above),
    0.0,
    math.pi / math.sqrt(3),
)
_SMALLEST = Standard(
    lambda z: z - jnp.exp(z),
    special.log_gumbel_tails,
    lambda below, above: jnp.log(_hazard(below, above)),
    -np.euler_gamma,
    math.pi / math.sqrt(6),
)
_LARGEST = Standard(
    lambda z: _SMALLEST.logpdf(-z),
    lambda z: _SMALLEST.tails(-z)[::-1],
    lambda below, above: -_SMALLEST.inverse(above, below),
    -_SMALLEST.mean,
    _SMALLEST.sd,
)
_EXPONENTIAL = Standard(jnp.negative, lambda z: (special.log1mexp(-z), -z), _hazard, 1.0, 1.0)


class Warp(NamedTuple):
    forward: Callable[[Array, Any], Pair]  # z, infinite outside the support, and log dz/dy
    backward: Callable[[Array, Any], Array]


def _warped(name: str, links: dict[str, str], standard: Standard, warp: Warp, **fields: Any) -> Law:
    def logpdf(y: Array, p: Any) -> Array:
        z, log_slope = warp.forward(y, p)
        outside = jnp.isinf(z)
        return jnp.where(outside, -jnp.inf, standard.logpdf(jnp.where(outside, 1.0, z)) + log_slope)

    def tails(y: Array, p: Any) -> Pair:
        z = warp.forward(y, p)[0]
        return beyond(z == -jnp.inf, z == jnp.inf, *standard.tails(jnp.where(jnp.isinf(z), 1.0, z)))

    def inverse(below: Array, above: Array, p: Any) -> Array:
        return warp.backward(standard.inverse(below, above), p)

    return built_in(name, links, logpdf, both_tails=tails, inverse=inverse, **fields)


def _scaled(gap: Array, p: Any, scale: str) -> Pair:
    log_scale = logs(p, scale)[0]
    return gap * jnp.exp(-log_scale), -log_scale


def _shifted(scale: str) -> Warp:
    return Warp(lambda y, p: _scaled(y - p.mu, p, scale), lambda z, p: p.mu + p[scale] * z)


def _moments(y: Floats, standard: Standard) -> tuple[Any, Any]:
    """The location and scale that match the mean and standard deviation."""
    scale = positive_or(y.std(axis=-1) / standard.sd, 1.0)
    return y.mean(axis=-1) - scale * standard.mean, scale


normal = _warped(
    "normal",
    {"mu": "identity", "sigma": "log"},
    _NORMAL,
    _shifted("sigma"),
    sample=lambda key, p: p.mu + p.sigma * jax.random.normal(key),
    mean=lambda p: p.mu,
    variance=lambda p: 1.0,
    deviance=lambda y, p: (y - p.mu) ** 2,
    nodes=lambda p: ([p.mu - p.sigma, p.mu + p.sigma], [0.5, 0.5]),  # exact for a quadratic
    start=lambda y: dict(zip(("mu", "sigma"), _moments(y, _NORMAL), strict=True)),
    dispersion=("sigma", 2),
)
logistic = _warped(
    "logistic",
    {"mu": "identity", "scale": "log"},
    _LOGISTIC,
    _shifted("scale"),
    mean=lambda p: p.mu,
    variance=lambda p: _LOGISTIC.sd**2,
    start=lambda y: dict(zip(("mu", "scale"), _moments(y, _LOGISTIC), strict=True)),
    dispersion=("scale", 2),
)


def _log_time(y: Array, p: Any) -> Pair:
    log_y = jnp.log(jnp.where(y <= 0, 1.0, y))
    z, log_slope = _scaled(log_y - logs(p, "scale")[0], p, "sigma")
    return jnp.where(y <= 0, -jnp.inf, z), log_slope - log_y


def _accelerated(
    name: str, standard: Standard, growth: Callable[[Array], Array], **fields: Any
) -> Law:
    """log y = log scale + sigma z. `growth(sigma)` is the mean over the scale."""

    def start(y: Floats) -> dict[str, Any]:
        xp = library_of(y)
        location, sigma = _moments(xp.log(y), standard)
        return {"scale": xp.exp(location), "sigma": sigma}

    return _warped(
        name,
        {"scale": "log", "sigma": "log"},
        standard,
        Warp(_log_time, lambda z, p: p.scale * jnp.exp(p.sigma * z)),
        mean=lambda p: p.scale * growth(p.sigma),
        variance=lambda p: p.scale**2 * (growth(2 * p.sigma) - growth(p.sigma) ** 2),
        start=start,
        support=lambda y: y > 0,
        requirement="above zero",
        **fields,
    )


weibull = _accelerated(
    "weibull",
    _SMALLEST,
    lambda s: jnp.exp(gammaln(1 + s)),
    ratios={"hazard": lambda p: -1 / p.sigma},
)
lognormal = _accelerated("lognormal", _NORMAL, lambda s: jnp.exp(s**2 / 2))
loglogistic = _accelerated(
    "loglogistic",
    _LOGISTIC,
    lambda s: jnp.where(s < 1, 1 / jnp.sinc(s), jnp.inf),
    ratios={"odds": lambda p: -1 / p.sigma},
)


def _from_zero(y: Array, p: Any, scale: str) -> Pair:
    z, log_slope = _scaled(y, p, scale)
    return jnp.where(y < 0, -jnp.inf, z), log_slope


def _exponential_deviance(y: Array, p: Any) -> Array:
    return 2 * (y / p.mu - 1 - jnp.log(y / p.mu))


_FROM_ZERO: dict[str, Any] = {"support": lambda y: y >= 0, "requirement": "zero or more"}
exponential = _warped(
    "exponential",
    {"mu": "log"},
    _EXPONENTIAL,
    Warp(lambda y, p: _from_zero(y, p, "mu"), lambda z, p: p.mu * z),
    mean=lambda p: p.mu,
    variance=lambda p: p.mu**2,
    deviance=_exponential_deviance,
    nodes=lambda p: ([p.mu], [1.0]),
    start=lambda y: {"mu": y.mean(axis=-1)},
    ratios={"hazard": lambda p: -1.0},
    **_FROM_ZERO,
)


def _bent(straight: Warp) -> Warp:
    """z becomes log(1 + shape z) / shape, which is smooth through a shape of zero."""

    def forward(y: Array, p: Any) -> Pair:
        z, log_slope = straight.forward(y, p)
        outside = jnp.isinf(z) | (p.shape * z <= -1)
        inside = jnp.where(outside, 0.0, z)
        bent = inside * special.log1p_ratio(p.shape * inside)
        return jnp.where(
            outside, jnp.where(z > 0, jnp.inf, -jnp.inf), bent
        ), log_slope - p.shape * bent

    return Warp(forward, lambda z, p: straight.backward(z * special.expm1_ratio(p.shape * z), p))


def _gev_mean(p: Any) -> Array:
    near = jnp.abs(p.shape) < 0.02
    away = jnp.where(near | (p.shape >= 1), 0.5, p.shape)
    series = np.array([np.euler_gamma, *(zeta(k) / k for k in range(2, 12))])
    ratio = jnp.where(near, polynomial(series, p.shape), gammaln(1 - away) / away)
    shift = ratio * special.expm1_ratio(p.shape * ratio)  # (gamma(1 - shape) - 1) / shape
    return jnp.where(p.shape < 1, p.mu + p.scale * shift, jnp.inf)


def _gev_start(y: Floats) -> dict[str, Any]:
    """A Gumbel has room for every response. Quartiles are not swayed by a heavy tail."""
    low, middle, high = quartiles(y)
    scale = positive_or(
        ((high - low) / 1.573).clip((middle - y.min(axis=-1)) / 4), _moments(y, _LARGEST)[1]
    )
    return {"mu": middle - 0.367 * scale, "scale": scale, "shape": 0.0}


gev = _warped(
    "gev",
    {"mu": "identity", "scale": "log", "shape": "identity"},
    _LARGEST,
    _bent(_shifted("scale")),
    mean=_gev_mean,
    start=_gev_start,
)
generalized_pareto = _warped(
    "generalized_pareto",
    {"scale": "log", "shape": "identity"},
    _EXPONENTIAL,
    _bent(Warp(lambda y, p: _from_zero(y, p, "scale"), lambda z, p: p.scale * z)),
    mean=lambda p: jnp.where(p.shape < 1, p.scale / (1 - p.shape), jnp.inf),
    start=lambda y: {
        "scale": positive_or(quartiles(y)[1] / math.log(2), y.mean(axis=-1)),
        "shape": 0.1,
    },
    **_FROM_ZERO,
)
