"""Families for counts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxlik import special
from jaxlik.arrays import Floats, Mask
from jaxlik.families.continuous import beta_sample, beta_shapes
from jaxlik.families.law import beyond, built_in, trials_of
from jaxlik.parameters.views import logs
from jaxlik.special import Pair, log_rising_ratio, stirling_error
from jaxlik.special.gamma import log_factorial

_LARGE_MEAN = 1e4  # JAX's Poisson sampler works in float32, and drifts from about here


def _is_count(y: Floats) -> Mask:
    return (y >= 0) & (y == y.round())


def _times(count: Array, log: Array, p: Any) -> Array:
    """A mean that has no link may be exactly at its limit, where nothing happens."""
    return count * (log if "mu" in p.raw else jnp.where(count == 0, 0.0, log))


_EVENTS: dict[str, Any] = {
    "mean": lambda p: p.mu,
    "support": _is_count,
    "requirement": "a whole number from 0 up; for a rate, give the count and offset=",
    "counts": True,
}
_SUCCESSES = _EVENTS | {
    "requirement": "a whole number of successes; for a proportion, give the count and trials=",
    "trials": True,
}


def _binomial_kernel(y: Array, p: Any) -> Array:
    log_success, log_failure = logs(p, "mu")
    return _times(y, log_success, p) + _times(trials_of(p) - y, log_failure, p)


def _binomial_logpdf(y: Array, p: Any) -> Array:
    if "trials" not in p:
        return _binomial_kernel(y, p) + jnp.where((y < 0) | (y > 1), -jnp.inf, 0.0)
    return _binomial_kernel(y, p) + (
        log_factorial(p.trials) - log_factorial(y) - log_factorial(p.trials - y)
    )


def _binomial_tails(y: Array, p: Any) -> Pair:
    failures, (success, failure) = trials_of(p) - y, map(jnp.exp, logs(p, "mu"))
    tails = special.log_beta_tails(
        jnp.maximum(failures, 1), jnp.clip(y, 0, trials_of(p)) + 1, failure, success
    )
    return beyond(y < 0, failures <= 0, *tails)


def _binomial_deviance(y: Array, p: Any) -> Array:
    trials = trials_of(p)
    saturated = xlogy(y, y) + xlogy(trials - y, trials - y) - xlogy(trials, trials)
    return 2 * (saturated - _binomial_kernel(y, p))


def _binomial_variance(p: Any) -> Array:
    return jnp.exp(jnp.add(*logs(p, "mu"))) / trials_of(p)


def _share(y: Floats) -> Any:
    return (y.sum(axis=-1) + 0.5) / (y.shape[-1] + 1)


binomial = built_in(
    "binomial",
    {"mu": "logit"},
    _binomial_logpdf,
    both_tails=_binomial_tails,
    sample=lambda key, p: jax.random.binomial(key, trials_of(p), p.mu),
    variance=_binomial_variance,
    deviance=_binomial_deviance,
    nodes=lambda p: ([trials_of(p) * p.mu], [1.0]),  # its derivatives are linear in y
    start=lambda y: {"mu": _share(y)},
    **_SUCCESSES,
)


def _beta_binomial_logpdf(y: Array, p: Any) -> Array:
    """The binomial, and terms that fade as the precision grows."""
    (a, b), trials = beta_shapes(p), trials_of(p)
    successes = jnp.clip(y, 0, trials)
    extra = log_rising_ratio(a, successes) + log_rising_ratio(b, trials - successes)
    return _binomial_logpdf(y, p) + (extra - log_rising_ratio(p.precision, trials))


def _beta_binomial_tails(y: Array, p: Any) -> Pair:
    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, below, above = state
        mass = _beta_binomial_logpdf(jnp.minimum(count, trials_of(p)), p)
        mass = jnp.where(count <= trials_of(p), mass, -jnp.inf)
        return (
            count + 1,
            special.log_sum(below, jnp.where(count <= y, mass, -jnp.inf)),
            special.log_sum(above, jnp.where(count > y, mass, -jnp.inf)),
        )

    first = add((jnp.zeros(()), jnp.array(-jnp.inf), jnp.array(-jnp.inf)))
    _, below, above = lax.while_loop(lambda state: jnp.any(state[0] <= trials_of(p)), add, first)
    total = special.log_sum(below, above)
    return below - total, above - total


def _beta_binomial_sample(key: Array, p: Any) -> Array:
    first, second = jax.random.split(key)
    return jax.random.binomial(first, trials_of(p), beta_sample(second, p))


beta_binomial = built_in(
    "beta_binomial",
    {"mu": "logit", "precision": "log"},
    _beta_binomial_logpdf,
    both_tails=_beta_binomial_tails,
    sample=_beta_binomial_sample,
    variance=lambda p: _binomial_variance(p) * (p.precision + trials_of(p)) / (p.precision + 1),
    start=lambda y: {"mu": _share(y), "precision": 5.0},
    **_SUCCESSES,
)


def _poisson_kernel(y: Array, p: Any) -> Array:
    return _times(y, logs(p, "mu")[0], p) - p.mu


def poisson_sample(key: Array, mean: Array) -> Array:
    z, root = jax.random.normal(key), jnp.sqrt(mean)
    large = jnp.rint(
        mean + root * z + (z * z - 1) / 6 - (z**3 + 2 * z) / (72 * root)
    )  # Cornish-Fisher
    small = jax.random.poisson(key, jnp.minimum(mean, _LARGE_MEAN))
    return jnp.where((mean >= 0) & (mean <= _LARGE_MEAN), small, large)


def _mean_count(y: Floats) -> Any:
    return y.sum(axis=-1).clip(0.5) / y.shape[-1]


poisson = built_in(
    "poisson",
    {"mu": "log"},
    lambda y, p: _poisson_kernel(y, p) - log_factorial(y),
    both_tails=lambda y, p: beyond(
        y < 0, False, *special.log_gamma_tails(jnp.maximum(y, 0) + 1, p.mu)[::-1]
    ),
    sample=lambda key, p: poisson_sample(key, p.mu),
    variance=lambda p: p.mu,
    deviance=lambda y, p: 2 * (xlogy(y, y) - y - _poisson_kernel(y, p)),
    nodes=lambda p: ([p.mu], [1.0]),
    start=lambda y: {"mu": _mean_count(y)},
    **_EVENTS,
)


def _negbin_kernel(y: Array, mean: Array, theta: Array) -> Array:
    """(theta + y) log((theta + y) / (theta + mean)), which tends to y - mean."""
    gap = (y - mean) / (theta + mean)
    return (y - mean) * (1 + gap) * special.log1p_ratio(gap)


def _negbin_logpdf(y: Array, p: Any) -> Array:
    """It becomes the Poisson term by term as theta grows."""
    count, theta = jnp.maximum(y, 0), p.theta
    fading = (stirling_error(theta + count) - stirling_error(theta)) - jnp.log1p(count / theta) / 2
    return (
        _negbin_kernel(count, p.mu, theta)
        + _times(y, logs(p, "mu")[0], p)
        + fading
        - (y + log_factorial(y))
    )


def _negbin_tails(y: Array, p: Any) -> Pair:
    total = p.theta + p.mu
    tails = special.log_beta_tails(p.theta, jnp.maximum(y, 0) + 1, p.theta / total, p.mu / total)
    return beyond(y < 0, False, *tails)


def _negbin_deviance(y: Array, p: Any) -> Array:
    return 2 * (xlogy(y, y) - _times(y, logs(p, "mu")[0], p) - _negbin_kernel(y, p.mu, p.theta))


def _negbin_sample(key: Array, p: Any) -> Array:
    first, second = jax.random.split(key)
    return poisson_sample(first, p.mu * jax.random.gamma(second, p.theta) / p.theta)


def _negbin_start(y: Floats) -> dict[str, Any]:
    mean = _mean_count(y)
    return {"mu": mean, "theta": mean**2 / (y.var(axis=-1) - mean).clip(mean / 4)}


negbin = built_in(
    "negbin",
    {"mu": "log", "theta": "log"},
    _negbin_logpdf,
    both_tails=_negbin_tails,
    sample=_negbin_sample,
    variance=lambda p: p.mu * (1 + p.mu / p.theta),
    deviance=_negbin_deviance,
    start=_negbin_start,
    **_EVENTS,
)
