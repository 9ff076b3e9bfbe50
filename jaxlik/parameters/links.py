"""Link functions: the map from a linear predictor to a parameter's own scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxlik import special
from jaxlik.arrays import Numbers
from jaxlik.errors import ModelError, unknown


@dataclass(frozen=True)
class Link:
    """`forward` runs on the host, for starting values; the rest run inside a density."""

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


def _probability(
    name: str, forward: Callable[[Numbers], Numbers], tails: Callable[[Array], special.Pair]
) -> Link:
    tails = jax.jit(tails)  # traced once, however many densities use it
    return Link(name, forward, lambda x: jnp.exp(tails(x)[0]), 0.0, 1.0, tails)


LINKS = {
    link.name: link
    for link in (
        Link("identity", np.asarray, lambda x: x),
        Link("log", np.log, jnp.exp, low=0.0, stable_logs=_logs_of_exp),
        replace(
            _probability("logit", scipy.special.logit, special.log_logistic_tails),
            inverse=jax.jit(special.logistic),
        ),
        _probability("probit", scipy.special.ndtri, special.log_normal_tails),
        _probability("cloglog", lambda p: np.log(-np.log1p(-p)), special.log_gumbel_tails),
        _probability(
            "loglog", lambda p: -np.log(-np.log(p)), lambda x: special.log_gumbel_tails(-x)[::-1]
        ),
        _probability("cauchit", lambda p: np.tan(np.pi * (p - 0.5)), special.log_cauchy_tails),
        Link(
            "logit_1_2",
            lambda p: scipy.special.logit(p - 1),
            lambda x: 1 + special.logistic(x),
            1.0,
            2.0,
        ),
        Link("inverse_squared", lambda m: m**-2.0, jax.lax.rsqrt, low=0.0),
        Link("inverse", np.reciprocal, jnp.reciprocal),
        Link("sqrt", np.sqrt, lambda x: jnp.where(x < 0, jnp.nan, x * x), low=0.0),
    )
}


def link_named(name: str) -> Link:
    if not isinstance(name, str) or name not in LINKS:
        raise ModelError(unknown("link", name, LINKS))
    return LINKS[name]
