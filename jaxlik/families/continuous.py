"""Families for measurements."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.families.family import Family
from jaxlik.parameters.views import logs
from jaxlik.special import log_normal_tails


def _normal_logpdf(y: Array, p: Any) -> Array:
    log_sigma, _ = logs(p, "sigma")
    return -0.5 * ((y - p.mu) * jnp.exp(-log_sigma)) ** 2 - log_sigma - 0.5 * math.log(2 * math.pi)


def _normal_start(y: Floats) -> dict[str, float]:
    return {"mu": float(np.mean(y)), "sigma": float(np.std(y)) or 1.0}


normal = Family(
    _normal_logpdf,
    {"mu": "identity", "sigma": "log"},
    logcdf=lambda y, p: log_normal_tails((y - p.mu) / p.sigma)[0],
    sample=lambda key, p: p.mu + p.sigma * jax.random.normal(key),
    mean=lambda p: p.mu,
    start=_normal_start,
    variance=lambda p: 1.0,
    deviance=lambda y, p: (y - p.mu) ** 2,
    nodes=lambda p: ([p.mu - p.sigma, p.mu + p.sigma], [0.5, 0.5]),  # exact for a quadratic
    dispersion=("sigma", 2),
    name="normal",
)
