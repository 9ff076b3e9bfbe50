"""Truncation and censoring of any law. A limit is None, a number, or a function of `p`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.errors import ModelError
from jaxlik.families import quadrature
from jaxlik.families.law import Law, beyond, log_between
from jaxlik.special import Pair, log1mexp

Limit = float | Callable[[Any], Any] | None
_MOST_REJECTIONS = 100_000


def _at(limit: Limit, p: Any, open_end: float) -> Any:
    return limit(p) if callable(limit) else open_end if limit is None else limit


def _limited(base: Law, low: Limit, high: Limit, how: str, **fields: Any) -> Law:
    """What truncation and censoring share. Moments come by quadrature, unless they are given."""
    least, most = (
        limit if isinstance(limit, float | int) else end
        for limit, end in ((low, -np.inf), (high, np.inf))
    )
    span = [f"{word} {end:g}" for word, end in (("from", least), ("to", most)) if np.isfinite(end)]

    def support(y: Any) -> Any:
        return (base.support(y) if base.support else True) & (least <= y) & (y <= most)

    def mean(p: Any) -> Array:
        value = quadrature.mean(law, p)
        if base.mean is None or high is not None:
            return value
        whole = base.mean(p)  # a tail that is too heavy for a mean is still there
        return jnp.where(jnp.isfinite(whole), value, whole)

    shared: dict[str, Any] = {
        "name": " ".join([base.name, how, *span]) if span else base.name,
        "mean": mean if base.both_tails else None,
        "variance": None,
        "deviance": None,
        "nodes": None,
        "support": support,
        "requirement": f"{base.requirement}, as the family is {how} {' '.join(span)}"
        if span
        else base.requirement,
        "counts": base.discrete,
        "steps": (*base.steps, (how, low, high)),
        "ceiling": most if base.discrete and base.recipe and most < np.inf else base.ceiling,
    }
    law = replace(base, **shared | fields)
    return law


def truncated(base: Law, low: Limit, high: Limit, strictly: bool = False) -> Law:
    """The law of a response given that it is from `low` (or `strictly` over it) to `high`."""
    # Without its zeros, a count needs no more than its density.
    without_zero = base.discrete and high is None and low == (0 if strictly else 1)
    without_zero &= base.recipe is not None or base.both_tails is None
    if not without_zero:
        base.require_tails("truncation")

    def ends(p: Any) -> tuple[Pair | None, Pair | None]:
        if without_zero:
            return (zero := base.logpdf(jnp.zeros(()), p), log1mexp(zero)), None
        lower = base.tails if strictly else base.tails_before
        return (
            None if low is None else lower(_at(low, p, 0), p),
            None if high is None else base.tails(_at(high, p, 0), p),
        )

    def holds(y: Array, p: Any) -> Array:
        least = _at(low, p, -np.inf)
        return (y > least if strictly else y >= least) & (y <= _at(high, p, np.inf))

    def logpdf(y: Array, p: Any) -> Array:
        return jnp.where(holds(y, p), base.logpdf(y, p) - log_between(*ends(p)), -jnp.inf)

    def tails(y: Array, p: Any) -> Pair:
        (first, last), here = ends(p), base.tails(y, p)
        mass, over = log_between(first, last), y >= _at(high, p, np.inf)
        below, above = log_between(first, here) - mass, log_between(here, last) - mass
        return beyond(~holds(y, p) & ~over, over, below, above)

    def inverse(below: Array, above: Array, p: Any) -> Array:
        first, last = ends(p)
        mass = jnp.exp(log_between(first, last))
        y = base.quantile(
            (jnp.exp(first[0]) if first else 0.0) + below * mass,
            (jnp.exp(last[1]) if last else 0.0) + above * mass,
            p,
        )
        least = _at(low, p, -np.inf)
        if base.discrete:
            least = jnp.floor(least) + 1 if strictly else jnp.ceil(least)
        return jnp.where(mass > 1e-290, jnp.clip(y, least, _at(high, p, np.inf)), jnp.nan)

    def by_rejection(key: Array, p: Any) -> Array:
        def draw(tries: Any) -> tuple[Any, Array]:
            return tries + 1, base.draw(jax.random.fold_in(key, tries), p) * 1.0

        y = lax.while_loop(
            lambda s: ~holds(s[1], p) & (s[0] < _MOST_REJECTIONS), lambda s: draw(s[0]), draw(0)
        )[1]
        return jnp.where(holds(y, p), y, jnp.nan)

    fields: dict[str, Any] = {"logpdf": logpdf, "sample": base.sample and by_rejection}
    if base.both_tails:
        # A search in the truncated tails costs no more than in the base's, and cannot underflow.
        fields |= {
            "both_tails": tails,
            "inverse": None if base.recipe and not base.inverse else inverse,
            "sample": None,
        }
    if without_zero and (mean := base.mean):
        fields["mean"] = lambda p: mean(p) * jnp.exp(-log_between(*ends(p)))
    # Left truncation leaves the hazard as it is.
    ratios = {kind: r for kind, r in base.ratios.items() if kind == "hazard" and high is None}
    return _limited(base, low, high, "truncated", ratios=ratios, **fields)


def censored(base: Law, left: Limit, right: Limit) -> Law:
    """The law of a response that is recorded at a limit whenever it is at or beyond it."""
    base.require_tails("censoring")
    if any(isinstance(end, float) and end % 1 for end in (left, right)) and base.discrete:
        raise ModelError("A count is censored at a whole number, which is then among the censored.")

    def limits(p: Any) -> tuple[Any, Any]:
        return _at(left, p, -np.inf), _at(right, p, np.inf)

    def logpdf(y: Array, p: Any) -> Array:
        (low, high), value = limits(p), base.logpdf(y, p)
        if left is not None:
            value = jnp.where(y == low, base.tails(y, p)[0], value)
        if right is not None:
            value = jnp.where(y == high, base.tails_before(y, p)[1], value)
        return jnp.where((y < low) | (y > high), -jnp.inf, value)

    def tails(y: Array, p: Any) -> Pair:
        low, high = limits(p)
        return beyond(y < low, y >= high, *base.tails(y, p))

    def recorded(function: Callable[..., Array], *arguments: Any) -> Array:
        y, (low, high) = function(*arguments), limits(arguments[-1])
        return jnp.where(y <= low, low, jnp.where(y >= high, high, y)) * 1.0

    def atoms(p: Any) -> list[Any]:
        return [*base.atoms(p), *(_at(end, p, 0) for end in (left, right) if end is not None)]

    return _limited(
        base,
        left,
        right,
        "censored",
        logpdf=logpdf,
        both_tails=tails,
        inverse=partial(recorded, base.quantile),
        sample=partial(recorded, base.draw),
        atoms=atoms,
    )
