"""Families for counts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc, gammaincc, gammaln, xlogy

from jaxlik.arrays import Floats, Mask
from jaxlik.families.family import Family
from jaxlik.parameters.views import logs


def _is_count(y: Floats) -> Mask:
    return (y >= 0) & (y == np.rint(y))


def _trials(p: Any) -> Any:
    return p.trials if "trials" in p else 1.0


def _binomial_kernel(y: Array, p: Any) -> Array:
    log_success, log_failure = logs(p, "mu")
    return y * log_success + (_trials(p) - y) * log_failure


def _binomial_logpdf(y: Array, p: Any) -> Array:
    if "trials" not in p:
        return _binomial_kernel(y, p)
    return _binomial_kernel(y, p) + (
        gammaln(p.trials + 1) - gammaln(y + 1) - gammaln(p.trials - y + 1)
    )


def _binomial_logcdf(y: Array, p: Any) -> Array:
    failures = _trials(p) - y
    inside = jnp.log(betainc(jnp.maximum(failures, 1), jnp.maximum(y, 0) + 1, 1 - p.mu))
    return jnp.where(y < 0, -jnp.inf, jnp.where(failures > 0, inside, 0.0))


def _binomial_deviance(y: Array, p: Any) -> Array:
    trials = _trials(p)
    saturated = xlogy(y, y) + xlogy(trials - y, trials - y) - xlogy(trials, trials)
    return 2 * (saturated - _binomial_kernel(y, p))


binomial = Family(
    _binomial_logpdf,
    {"mu": "logit"},
    logcdf=_binomial_logcdf,
    sample=lambda key, p: jax.random.binomial(key, _trials(p), p.mu),
    mean=lambda p: p.mu,
    start=lambda y: {"mu": (y.sum() + 0.5) / (len(y) + 1)},
    variance=lambda p: jnp.exp(sum(logs(p, "mu"))) / _trials(p),
    deviance=_binomial_deviance,
    nodes=lambda p: ([_trials(p) * p.mu], [1.0]),  # its derivatives are linear in y
    support=_is_count,
    requirement="a whole number of successes; for a proportion, give the count and trials=",
    trials=True,
    name="binomial",
)


def _poisson_kernel(y: Array, p: Any) -> Array:
    return y * logs(p, "mu")[0] - p.mu


poisson = Family(
    lambda y, p: _poisson_kernel(y, p) - gammaln(y + 1),
    {"mu": "log"},
    logcdf=lambda y, p: jnp.where(y < 0, -jnp.inf, jnp.log(gammaincc(jnp.maximum(y, 0) + 1, p.mu))),
    sample=lambda key, p: jax.random.poisson(key, p.mu),
    mean=lambda p: p.mu,
    start=lambda y: {"mu": max(y.sum(), 0.5) / len(y)},
    variance=lambda p: p.mu,
    deviance=lambda y, p: 2 * (xlogy(y, y) - y - _poisson_kernel(y, p)),
    nodes=lambda p: ([p.mu], [1.0]),
    support=_is_count,
    requirement="a whole number from 0 up; for a rate, give the count and offset=",
    name="poisson",
)
