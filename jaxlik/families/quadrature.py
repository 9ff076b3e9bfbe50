"""Expectations under any law that has tail areas."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.families.law import Law, log_between, trials_of
from jaxlik.parameters.views import frozen
from jaxlik.special import Pair

# The tanh-sinh rule on the chances from 0 to 1, which the poles of a quantile do not harm
_STEPS = np.linspace(-6, 6, 61)
_CHANCES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.cosh(_STEPS) * _CHANCES * _CHANCES[::-1]
_LEAST = 1e-140  # a quantile's second derivative divides by the square of its chance

_COUNTS = 256  # a wider range of counts is thinned towards its top
_EVERY_COUNT = 96
_LEFT_OUT = 1e-11


def rule(law: Law, p: Any, least: float = 1e-30) -> Pair:
    """Responses and their weights, along a first axis. Weights below `least` become zero."""
    if law.ceiling is not None and law.ceiling < _COUNTS:
        counts = np.arange(law.ceiling // 1 + 1)
        masses = jnp.exp(jax.vmap(lambda y: law.logpdf(y, p))(counts))
        return jax.vmap(jnp.full_like)(masses, counts), masses
    atoms = law.atoms(p)
    atoms = list(jnp.sort(jnp.stack(jnp.broadcast_arrays(*atoms)) * 1.0, axis=0)) if atoms else []
    parts = [_between(law, low, high, p) for low, high in pairwise([None, *atoms, None])]
    shape = parts[0][1].shape[1:]
    for before, atom in pairwise([-jnp.inf, *atoms]):
        mass = jnp.where(atom > before, jnp.exp(law.logpdf(atom, p)), 0.0)
        parts.append((jnp.broadcast_to(atom, (1, *shape)), jnp.broadcast_to(mass, (1, *shape))))
    points, weights = (jnp.concatenate(each) for each in zip(*parts, strict=True))
    # Far out, a quantile can round to the edge of the support.
    heights = jax.vmap(lambda y: law.logpdf(y, frozen(p)))(lax.stop_gradient(points))
    usable = jnp.isfinite(points) & jnp.isfinite(heights) & ~(weights <= least)
    likeliest = jnp.take_along_axis(points, jnp.where(usable, weights, -1).argmax(0)[None], 0)
    lost = jnp.where(usable | (weights < 1e-6), 0.0, jnp.nan)
    return jnp.where(usable, points, likeliest), jnp.where(usable, weights, lost)


def _between(law: Law, low: Array | None, high: Array | None, p: Any) -> Pair:
    """The rule for the responses strictly between two atoms."""
    first = None if low is None else law.tails(low, p)
    last = None if high is None else law.tails_before(high, p)
    mass = jnp.exp(log_between(first, last))

    def quantile(share: Any, rest: Any) -> Array:
        below = (jnp.exp(first[0]) if first else 0.0) + share * mass
        above = (jnp.exp(last[1]) if last else 0.0) + rest * mass
        return law.quantile(jnp.maximum(below, _LEAST), jnp.maximum(above, _LEAST), p)

    if not law.discrete:
        points = jax.vmap(quantile)(_CHANCES, _CHANCES[::-1])
        weights = jax.vmap(lambda w, y: w * mass * jnp.ones_like(y))(
            _WEIGHTS / _WEIGHTS.sum(), points
        )
        return points, weights
    ends = np.array([_LEFT_OUT, 1 - _LEFT_OUT])
    least, most = lax.stop_gradient(jax.vmap(quantile)(ends, ends[::-1]))
    least = least if low is None else jnp.maximum(least, low + 1)
    most = jnp.maximum(most if high is None else jnp.minimum(most, high - 1), least)

    # Past the first counts, the gaps grow by a steady factor.
    extra, thinned = jnp.maximum(most - least - (_COUNTS - 1), 0), _COUNTS - 1 - _EVERY_COUNT
    growth = jnp.log(extra / 4 + 2) / thinned

    def count(k: Array) -> Array:
        stretch = jnp.expm1(growth * (jnp.clip(k, _EVERY_COUNT, _COUNTS - 1) - _EVERY_COUNT))
        return jnp.rint(extra * stretch / jnp.expm1(growth * thinned))

    def node(k: Any) -> Pair:
        y, gap = least + k + count(k), (count(k + 1) - count(k - 1)) / 2
        weight = jnp.exp(law.logpdf(jnp.minimum(y, most), p)) * (
            1 + gap * growth / jnp.sinh(growth)
        )
        return jnp.minimum(y, most), jnp.where(y <= most, weight, 0.0)

    points, weights = jax.vmap(node)(np.arange(float(_COUNTS)))
    total = weights.sum(axis=0)
    return points, weights * mass / jnp.where(total > 0, total, 1.0)


def mean(law: Law, p: Any) -> Array:
    """NaN where a tail is so heavy that even chances of 1e-120 still count."""
    points, weights = rule(law, p, 1e-290)
    terms = jnp.abs(points * weights)
    settled = jnp.where(weights < 1e-120, terms, 0).sum(axis=0) <= 1e-5 * terms.sum(axis=0)
    return jnp.where(settled, jnp.sum(points * weights, axis=0) / trials_of(p), jnp.nan)


def variance(law: Law, p: Any) -> Array:
    """As `Law.variance`: per trial, and without the dispersion."""
    points, weights = rule(law, p)
    gaps = (points - jnp.sum(points * weights, axis=0)) / trials_of(p)
    return jnp.sum(gaps**2 * weights, axis=0) / law.scale(p)
