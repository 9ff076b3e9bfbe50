"""Families for a response that is one of several levels, coded from 0."""

from functools import cache, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlik.errors import ModelError, unknown
from jaxlik.families.law import Density, Law, beyond, built_in, log_between
from jaxlik.parameters.links import LINKS
from jaxlik.special import Pair


def _categorical(
    name: str, links: dict[str, str], logpdf: Density, levels: Any, **fields: Any
) -> Law:
    """`levels(p)` is their number."""

    def inverse(below: Array, above: Array, p: Any) -> Array:
        return sum(jnp.exp(law.tails(float(k), p)[0]) < below for k in range(levels(p) - 1)) * 1.0  # type: ignore[return-value]

    def nodes(p: Any) -> tuple[list[float], list[Array]]:
        codes = [float(code) for code in range(levels(p))]
        return codes, [jnp.exp(logpdf(jnp.asarray(code), p)) for code in codes]

    law = built_in(
        name,
        links,
        logpdf,
        inverse=inverse,
        deviance=lambda y, p: -2 * logpdf(y, p),
        nodes=nodes,
        counts=True,
        **fields,
    )
    return law


def _relative(p: Any) -> tuple[list[Array], Array]:
    """Each level's log-odds against the likeliest, and the log of the sum of those odds."""
    odds = [jnp.zeros(()), *p.mu]
    top = lax.stop_gradient(reduce(jnp.maximum, odds))
    relative = [each - top for each in odds]
    return relative, jnp.log(sum(map(jnp.exp, relative)))


def _multinomial_logpdf(y: Array, p: Any) -> Array:
    relative, total = _relative(p)
    chosen = reduce(
        lambda rest, k: jnp.where(y == k, relative[k], rest),
        range(len(relative)),
        jnp.array(-jnp.inf),
    )
    return chosen - total


def _multinomial_tails(y: Array, p: Any) -> Pair:
    relative, total = _relative(p)
    below, above = (
        jnp.log(
            sum(jnp.where((k <= y) == side, jnp.exp(each), 0.0) for k, each in enumerate(relative))
        )
        for side in (True, False)
    )
    return below - total, above - total


# `mu` holds the log-odds of each level but the first, against the first.
multinomial = _categorical(
    "multinomial",
    {"mu": "identity"},
    _multinomial_logpdf,
    lambda p: len(p.mu) + 1,
    both_tails=_multinomial_tails,
    ratios={"odds": lambda p: 1.0},
)

_ORDERED_RATIOS = {"logit": {"odds": lambda p: 1.0}, "cloglog": {"hazard": lambda p: -1.0}}


@cache
def ordered(link: str) -> Law:
    """The link of the chance of level k or a lower one is `cut[k] - mu`."""
    choices = {name: each for name, each in LINKS.items() if (each.low, each.high) == (0, 1)}
    if link not in choices:
        raise ModelError(unknown("link for an ordered response called", link, choices))

    def tails(y: Array, p: Any) -> Pair:
        count, cuts = len(p.cut), jnp.moveaxis(jnp.asarray(p.cut, float), 0, -1)
        cut = jnp.where(jnp.arange(count) == jnp.expand_dims(y, -1), cuts, 0.0).sum(axis=-1)
        return beyond(y < 0, y >= count, *choices[link].logs(cut - p.mu))

    return _categorical(
        "ordered",
        {"mu": "identity", "cut": "identity"},
        lambda y, p: log_between(tails(y - 1, p), tails(y, p)),
        lambda p: len(p.cut) + 1,
        both_tails=tails,
        ratios=_ORDERED_RATIOS.get(link, {}),
    )
