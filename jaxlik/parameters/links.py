"""Link functions: the map from a linear predictor to a parameter's own scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import Array

from jaxlik import special
from jaxlik.arrays import Numbers, library_of
from jaxlik.errors import ModelError, unknown


@dataclass(frozen=True)
class Link:
    """`forward` gives starting values, on the host or traced. The rest run inside a density."""

    name: str
    forward: Callable[[Numbers], Numbers]
    inverse: Callable[[Array], Array]
    low: float = -np.inf
    high: float = np.inf
    stable_logs: Callable[[Array], special.Pair] | None = None

    def logs(self, predictor: Array) -> special.Pair:
        """The logs of the parameter and of one minus it."""
        if self.stable_logs is not None:
            return self.stable_logs(predictor)
        value = self.inverse(predictor)
        return jnp.log(value), jnp.log1p(-value)


def _logs_of_exp(x: Array) -> special.Pair:
    return x, jnp.log(-jnp.expm1(x))


def _log(x: Numbers) -> Numbers:
    return library_of(x).log(x)


def _log_rest(p: Numbers) -> Numbers:
    return library_of(p).log1p(-p)


def _logit(p: Numbers) -> Numbers:
    return _log(p) - _log_rest(p)


def _probit(p: Numbers) -> Numbers:
    return (jax.scipy if isinstance(p, Array) else scipy).special.ndtri(p)


def _cauchit(p: Numbers) -> Numbers:
    return library_of(p).tan(np.pi * (p - 0.5))


def _probability(
    name: str, forward: Callable[[Numbers], Numbers], tails: Callable[[Array], special.Pair]
) -> Link:
    tails = jax.jit(tails)  # traced once, however many densities use it
    return Link(name, forward, lambda x: jnp.exp(tails(x)[0]), 0.0, 1.0, tails)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda x: x, lambda x: x),
        Link("log", _log, jnp.exp, low=0.0, stable_logs=_logs_of_exp),
        replace(
            _probability("logit", _logit, special.log_logistic_tails),
            inverse=jax.jit(special.logistic),
        ),
        _probability("probit", _probit, special.log_normal_tails),
        _probability("cloglog", lambda p: _log(-_log_rest(p)), special.log_gumbel_tails),
        _probability(
            "loglog", lambda p: -_log(-_log(p)), lambda x: special.log_gumbel_tails(-x)[::-1]
        ),
        _probability("cauchit", _cauchit, special.log_cauchy_tails),
        Link(
            "logit_1_2",
            lambda p: _logit(p - 1),
            lambda x: 1 + special.logistic(x),
            1.0,
            2.0,
        ),
        Link("inverse_squared", lambda m: m**-2.0, jax.lax.rsqrt, low=0.0),
        Link("inverse", lambda m: m**-1.0, jnp.reciprocal),
        Link("sqrt", lambda m: m**0.5, lambda x: jnp.where(x < 0, jnp.nan, x * x), low=0.0),
    )
}


def link_named(name: str) -> Link:
    if not isinstance(name, str) or name not in LINKS:
        raise ModelError(unknown("link", name, LINKS))
    return LINKS[name]
