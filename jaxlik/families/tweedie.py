"""The Tweedie family with a power between 1 and 2: a Poisson number of gamma amounts, added up."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp

from jaxlik import special
from jaxlik.arrays import Floats, library_of
from jaxlik.families.counts import poisson_sample
from jaxlik.families.law import beyond, built_in, positive_or
from jaxlik.parameters.views import logs
from jaxlik.special import Pair, stirling_error
from jaxlik.special.elementary import LOG_ROOT_TWO_PI

_DENSITY_TERMS = 56  # enough for 12 digits
_TAIL_TERMS = 128


def _log_rate(log_mean: Array, p: Any) -> Array:
    """The log of the expected number of amounts."""
    return (2 - p.power) * log_mean - logs(p, "dispersion")[0] - jnp.log(2 - p.power)


def _parts(p: Any) -> tuple[Array, Array, Array]:
    """That log, and the shape and scale of one amount."""
    log_mean = logs(p, "mu")[0]
    scale = p.dispersion * (p.power - 1) * jnp.exp((p.power - 1) * log_mean)
    return _log_rate(log_mean, p), (2 - p.power) / (p.power - 1), scale


def _log_series(
    term: Callable[[Array], Array], peak: Array, p: Any, count: int, reach: float
) -> Array:
    """The sum over 1, 2, ... of terms that make a bell, which spans `reach` roots of its peak.

    Of a wide bell, every few terms give the sum to full precision.
    """
    peak, power = lax.stop_gradient((peak, p.power))
    stride = jnp.maximum(jnp.floor(0.75 * jnp.sqrt(peak * (power - 1)) - 0.8), 1)
    stride = jnp.maximum(stride, jnp.ceil(reach * jnp.sqrt(peak) / count))
    first = jnp.maximum(jnp.rint(peak) - (count // 2 - 1) * stride, 1)
    terms = jax.vmap(lambda k: term(first + k * stride))(np.arange(float(count)))
    return logsumexp(terms, axis=0) + jnp.log(stride)


def _logpdf(y: Array, p: Any) -> Array:
    (log_rate, shape, scale), log_y = _parts(p), jnp.log(jnp.where(y <= 0, 1.0, y))
    log_peak = _log_rate(log_y, p)

    def term(j: Array) -> Array:
        return (
            (1 + shape) * j * (log_peak - jnp.log(j) + 1)
            - stirling_error(j)
            - stirling_error(j * shape)
        )

    series = _log_series(term, jnp.exp(log_peak), p, _DENSITY_TERMS, 0.0)
    positive = series + jnp.log(shape) / 2 - 2 * LOG_ROOT_TWO_PI - y / scale - log_y
    return jnp.where(y == 0, 0.0, jnp.where(y < 0, -jnp.inf, positive)) - jnp.exp(log_rate)


def _tails(y: Array, p: Any) -> Pair:
    """The tail that lies away from the mean is summed."""
    (log_rate, shape, scale), low = _parts(p), y < p.mu
    rate, amount = jnp.exp(log_rate), jnp.where(y <= 0, 1.0, y)

    def term(j: Array) -> Array:
        areas = special.log_gamma_tails(j * shape, amount / scale)
        return j * log_rate - rate - gammaln(j + 1) + jnp.where(low, *areas)

    series = _log_series(term, jnp.exp(_log_rate(jnp.log(amount), p)), p, _TAIL_TERMS, 16.0)
    near = jnp.where(low, special.log_sum(-rate, jnp.where(y > 0, series, -jnp.inf)), series)
    near = jnp.minimum(near, -1e-300)
    far = special.log1mexp(near)
    return beyond(y < 0, False, jnp.where(low, near, far), jnp.where(low, far, near))


def _sample(key: Array, p: Any) -> Array:
    (log_rate, shape, scale), (first, second) = _parts(p), jax.random.split(key)
    count = poisson_sample(first, jnp.exp(log_rate))
    return jnp.where(
        count > 0, scale * jax.random.gamma(second, jnp.maximum(count, 1) * shape), 0.0
    )


def _deviance(y: Array, p: Any) -> Array:
    one, two = 1 - p.power, 2 - p.power
    return 2 * (y**two / (one * two) - y * p.mu**one / one + p.mu**two / two)


def _start(y: Floats) -> dict[str, Any]:
    xp = library_of(y)
    mean, zeros = positive_or(y.mean(axis=-1), 1.0), (y == 0).mean(axis=-1, dtype=float)
    by_zeros, by_variance = 2 * mean**0.5 / -xp.log(zeros), y.var(axis=-1) / mean**1.5
    return {"mu": mean, "dispersion": xp.where(zeros > 0.02, by_zeros, by_variance), "power": 1.5}


tweedie = built_in(
    "tweedie",
    {"mu": "log", "dispersion": "log", "power": "logit_1_2"},
    _logpdf,
    both_tails=_tails,
    sample=_sample,
    mean=lambda p: p.mu,
    variance=lambda p: p.mu**p.power,
    deviance=_deviance,
    start=_start,
    support=lambda y: y >= 0,
    requirement="zero or more",
    dispersion=("dispersion", 1),
    atoms=lambda p: [0.0],
    integrable=False,
)
