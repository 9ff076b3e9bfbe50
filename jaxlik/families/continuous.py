"""The gamma, inverse Gaussian, beta and t families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma

from jaxlik import special
from jaxlik.arrays import Floats
from jaxlik.families.law import Density, Tails, beyond, built_in, positive_or, quartiles
from jaxlik.parameters.views import logs
from jaxlik.special import Pair, stirling_error
from jaxlik.special.elementary import LOG_ROOT_TWO_PI

_POSITIVE: dict[str, Any] = {"support": lambda y: y > 0, "requirement": "above zero"}
_HALVES = [0.5, 0.5]


def _within(high: float, logpdf: Density, tails: Tails) -> dict[str, Any]:
    """The two functions for every y, from their forms between zero and `high`."""

    def inside(y: Array) -> Array:
        return jnp.where((y <= 0) | (y >= high), 0.5, y)

    return {
        "logpdf": lambda y, p: jnp.where((y <= 0) | (y >= high), -jnp.inf, logpdf(inside(y), p)),
        "both_tails": lambda y, p: beyond(y <= 0, y >= high, *tails(inside(y), p)),
    }


def _gamma_half_deviance(y: Array, p: Any) -> Array:
    log_ratio = jnp.log(y) - logs(p, "mu")[0]
    return jnp.expm1(log_ratio) - log_ratio


def _gamma_logpdf(y: Array, p: Any) -> Array:
    constant = logs(p, "shape")[0] / 2 - LOG_ROOT_TWO_PI - stirling_error(p.shape)
    return constant - p.shape * _gamma_half_deviance(y, p) - jnp.log(y)


def _gamma_nodes(p: Any) -> tuple[list[Array], list[float]]:
    """Two points with the means of y and log y, in which the density is linear."""
    log_product = 2 * (digamma(p.shape) - jnp.log(p.shape))
    high = 1 + jnp.sqrt(-jnp.expm1(log_product))
    return [p.mu * jnp.exp(log_product) / high, p.mu * high], _HALVES


gamma = built_in(
    "gamma",
    {"mu": "log", "shape": "log"},
    **_within(
        np.inf, _gamma_logpdf, lambda y, p: special.log_gamma_tails(p.shape, p.shape * y / p.mu)
    ),
    sample=lambda key, p: jnp.maximum(p.mu * jax.random.gamma(key, p.shape) / p.shape, 1e-300),
    mean=lambda p: p.mu,
    variance=lambda p: p.mu**2,
    deviance=lambda y, p: 2 * _gamma_half_deviance(y, p),
    nodes=_gamma_nodes,
    start=lambda y: {"mu": y.mean(axis=-1), "shape": y.mean(axis=-1) ** 2 / y.var(axis=-1)},
    dispersion=("shape", -1),
    **_POSITIVE,
)


def _inverse_gaussian_deviance(y: Array, p: Any) -> Array:
    return (y * jnp.exp(-logs(p, "mu")[0]) - 1) ** 2 / y


def _inverse_gaussian_logpdf(y: Array, p: Any) -> Array:
    log_dispersion = logs(p, "dispersion")[0]
    squares = _inverse_gaussian_deviance(y, p) * jnp.exp(-log_dispersion)
    return -(squares + log_dispersion) / 2 - (1.5 * jnp.log(y) + LOG_ROOT_TWO_PI)


def _inverse_gaussian_tails(y: Array, p: Any) -> Pair:
    root = jnp.sqrt(p.dispersion * y)
    below, above = special.log_normal_tails((y / p.mu - 1) / root)
    reflected = 2 / (p.dispersion * p.mu) + special.log_normal_tails((y / p.mu + 1) / root)[1]
    return special.log_sum(below, reflected), special.log_difference(above, reflected)


def _inverse_gaussian_nodes(p: Any) -> tuple[list[Array], list[float]]:
    """Two points with the means of y and 1/y, in which the density's derivatives are linear."""
    product = 1 / (1 + p.mu * p.dispersion)
    high = 1 + jnp.sqrt(p.mu * p.dispersion * product)
    return [p.mu * product / high, p.mu * high], _HALVES


def _inverse_gaussian_sample(key: Array, p: Any) -> Array:
    """The method of Michael, Schucany and Haas, from the root that does not cancel."""
    first, second = jax.random.split(key)
    half = p.mu * p.dispersion * jax.random.normal(first) ** 2 / 2
    root = 1 + half + jnp.sqrt(half * (half + 2))
    return p.mu * jnp.where(jax.random.uniform(second) * (1 + root) < 1, root, 1 / root)


inverse_gaussian = built_in(
    "inverse_gaussian",
    {"mu": "log", "dispersion": "log"},
    **_within(np.inf, _inverse_gaussian_logpdf, _inverse_gaussian_tails),
    sample=_inverse_gaussian_sample,
    mean=lambda p: p.mu,
    variance=lambda p: p.mu**3,
    deviance=_inverse_gaussian_deviance,
    nodes=_inverse_gaussian_nodes,
    start=lambda y: {
        "mu": y.mean(axis=-1),
        "dispersion": (1 / y).mean(axis=-1) - 1 / y.mean(axis=-1),
    },
    dispersion=("dispersion", 1),
    **_POSITIVE,
)


def beta_shapes(p: Any) -> Pair:
    log_mu, log_rest = logs(p, "mu")
    return p.precision * jnp.exp(log_mu), p.precision * jnp.exp(log_rest)


def _beta_logpdf(y: Array, p: Any) -> Array:
    (a, b), (log_mu, log_rest), log_y, log_other = (
        beta_shapes(p),
        logs(p, "mu"),
        jnp.log(y),
        jnp.log1p(-y),
    )
    kernel = a * (log_y - log_mu) + b * (log_other - log_rest) - (log_y + log_other)
    errors = stirling_error(p.precision) - stirling_error(a) - stirling_error(b)
    return kernel + (logs(p, "precision")[0] + log_mu + log_rest) / 2 - LOG_ROOT_TWO_PI + errors


def _beta_nodes(p: Any) -> tuple[list[Array], list[float]]:
    """Two points with the means of log y and log(1 - y), in which the density is linear."""
    product, other = (jnp.exp(2 * (digamma(s) - digamma(p.precision))) for s in beta_shapes(p))
    half = (1 + product - other) / 2
    high = half + jnp.sqrt(jnp.maximum(half**2 - product, 0))
    return [product / high, jnp.minimum(high, 1 - 1e-16)], _HALVES


def beta_sample(key: Array, p: Any) -> Array:
    return jnp.clip(jax.random.beta(key, *beta_shapes(p)), 1e-300, 1 - 1e-16)


def _beta_start(y: Floats) -> dict[str, Any]:
    mean = y.mean(axis=-1)
    return {"mu": mean, "precision": (mean * (1 - mean) / y.var(axis=-1) - 1).clip(0.1)}


beta = built_in(
    "beta",
    {"mu": "logit", "precision": "log"},
    **_within(1.0, _beta_logpdf, lambda y, p: special.log_beta_tails(*beta_shapes(p), y)),
    sample=beta_sample,
    mean=lambda p: p.mu,
    variance=lambda p: jnp.exp(jnp.add(*logs(p, "mu"))) / (1 + p.precision),
    nodes=_beta_nodes,
    start=_beta_start,
    support=lambda y: (y > 0) & (y < 1),
    requirement="strictly between 0 and 1; jl.families.beta.zero_inflated() takes zeros",
)


def _t_logpdf(y: Array, p: Any) -> Array:
    log_sigma = logs(p, "sigma")[0]
    square = ((y - p.mu) * jnp.exp(-log_sigma)) ** 2
    constant = special.log_rising_ratio(p.df / 2, 0.5) - LOG_ROOT_TWO_PI - log_sigma
    return constant - square * (1 + 1 / p.df) / 2 * special.log1p_ratio(square / p.df)


def _t_nodes(p: Any) -> Pair:
    steps = np.linspace(-16, 16, 129)
    points = p.mu + p.sigma * np.sinh(steps)
    weights = jnp.exp(_t_logpdf(points, p)) * np.cosh(steps)
    return points, weights / weights.sum()


def _t_start(y: Floats) -> dict[str, Any]:
    low, middle, high = quartiles(y)
    return {"mu": middle, "sigma": positive_or((high - low) / 1.48, y.std(axis=-1)), "df": 4.0}


student_t = built_in(
    "student_t",
    {"mu": "identity", "sigma": "log", "df": "log"},
    _t_logpdf,
    both_tails=lambda y, p: special.log_t_tails((y - p.mu) / p.sigma, p.df),
    sample=lambda key, p: p.mu + p.sigma * jax.random.t(key, p.df),
    mean=lambda p: jnp.where(p.df > 1, p.mu, jnp.nan),
    variance=lambda p: jnp.where(p.df > 2, p.df / (p.df - 2), jnp.inf),
    nodes=_t_nodes,
    start=_t_start,
    dispersion=("sigma", 2),
)
