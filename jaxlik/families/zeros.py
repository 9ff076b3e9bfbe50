"""Extra zeros for any law: zero inflation and hurdles."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlik.arrays import Floats, library_of
from jaxlik.errors import ModelError
from jaxlik.families.law import Law
from jaxlik.families.limiting import truncated
from jaxlik.parameters.views import logs
from jaxlik.special import Pair, log_sum


def zero_inflated(base: Law) -> Law:
    """A zero with the chance `zero`, and otherwise a draw from the base."""
    return _with_zeros(base, base, "zero_inflated", "zero")


def hurdle(base: Law) -> Law:
    """With the chance `positive`, a draw from the base that is not zero, and otherwise a zero."""
    if _has_zeros(base) and not base.discrete and not base.is_nonnegative:
        raise ModelError(
            f"The {base.name} family has zeros and values below them. Apply .hurdle() first."
        )
    rest = truncated(base, 0, None, strictly=True) if _has_zeros(base) else base
    return _with_zeros(base, rest, "hurdle", "positive")


def _has_zeros(law: Law) -> bool:
    return law.discrete or 0 in law.atoms(None)


def _with_zeros(base: Law, rest: Law, how: str, name: str) -> Law:
    if not {"zero", "positive"}.isdisjoint(base.links):
        raise ModelError(f"The {base.name} family already has a parameter 'zero' or 'positive'.")
    inflated = how == "zero_inflated"
    overlap = inflated and _has_zeros(base)  # a zero can come either way

    def shares(p: Any) -> Pair:
        """The log chances of a sure zero, and of the rest."""
        return logs(p, name) if inflated else logs(p, name)[::-1]

    def logpdf(y: Array, p: Any) -> Array:
        zero, other = shares(p)
        if overlap and base.discrete:  # one density serves every row
            value = other + rest.logpdf(y, p)
            return jnp.where(y == 0, log_sum(zero, value), value)
        zero = log_sum(zero, other + rest.log_mass(jnp.zeros(()), p)) if overlap else zero
        stand_in = 1.0 if base.discrete else 0.5
        return jnp.where(y == 0, zero, other + rest.logpdf(jnp.where(y == 0, stand_in, y), p))

    def tails(y: Array, p: Any) -> Pair:
        (zero, other), (below, above) = shares(p), rest.tails(y, p)
        return (
            log_sum(other + below, jnp.where(y >= 0, zero, -jnp.inf)),
            log_sum(other + above, jnp.where(y < 0, zero, -jnp.inf)),
        )

    def inverse(below: Array, above: Array, p: Any) -> Array:
        zero, other = map(jnp.exp, shares(p))
        negative = below < other * jnp.exp(rest.tails_before(jnp.zeros(()), p)[0])
        below, above = below - zero * ~negative, above - zero * negative
        y = rest.quantile(jnp.maximum(below / other, 1e-300), above / other, p)
        return jnp.where(negative | (below > 0) & (y > 0), y, 0.0)

    def sample(key: Array, p: Any) -> Array:
        first, second = jax.random.split(key)
        return jnp.where(
            jax.random.bernoulli(first, jnp.exp(shares(p)[0])), 0, rest.draw(second, p)
        )

    def mean(p: Any) -> Array:
        assert rest.mean is not None
        return jnp.exp(shares(p)[1]) * rest.mean(p)

    def variance(p: Any) -> Array:
        assert rest.mean is not None
        assert rest.variance is not None
        zero, other = map(jnp.exp, shares(p))
        return other * (rest.variance(p) + zero * rest.mean(p) ** 2 / rest.scale(p))

    def start(y: Floats) -> dict[str, Any]:
        """Sure zeros, which may be half of all, give way to a typical one of the other values."""
        zeros = y == 0
        sure = zeros & (zeros.cumsum(axis=-1) % 2 == 1) if overlap else zeros
        share, others = (sure.sum(axis=-1) + 0.5) / (y.shape[-1] + 1), (~sure).sum(axis=-1)
        typical = y.sum(axis=-1) / others.clip(1)
        own = base.starts(library_of(y).where(sure, typical[..., None], y))
        return {**own, name: share if inflated else 1 - share}

    (main, link), *others = base.links.items()
    return replace(
        base,
        name=f"{how.replace('_', '-')} {base.name}",
        links={main: link, name: "logit", **dict(others)},
        logpdf=logpdf,
        both_tails=rest.both_tails and tails,
        inverse=rest.both_tails and inverse,
        sample=sample if rest.can_draw else None,
        mean=rest.mean and mean,
        variance=variance if rest.mean and rest.variance else None,
        deviance=None,
        nodes=None,
        start=start,
        support=base.support and (lambda y: (y == 0) | base.support(y)),  # type: ignore[misc]
        requirement=base.requirement if _has_zeros(base) else f"zero or {base.requirement}",
        counts=base.discrete,
        atoms=lambda p: [0.0, *rest.atoms(p)],
        ratios={},
        steps=(*base.steps, (how,)),
    )
