"""A mixture of several copies of any law."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats
from jaxlik.families.law import Law
from jaxlik.parameters.views import renamed
from jaxlik.special import Pair, log_sum


def names_in(base: Law, component: int) -> dict[str, str]:
    """Each of the base's parameters, and what a component calls it."""
    main, *others = base.links
    return {main: f"c{component}", **{name: f"c{component}.{name}" for name in others}}


def parts(base: Law, count: int, p: Any) -> list[tuple[Array, Any]]:
    """Each component's log share, and its parameters."""
    shares = (
        jax.nn.log_softmax(jnp.append(p.raw["weight"], 0.0))
        if "weight" in p.raw
        else jnp.log(p.weight)
    )
    return [(shares[k], renamed(p, names_in(base, k))) for k in range(count)]


def joint_logs(base: Law, count: int, y: Array, p: Any) -> list[Array]:
    """Of the response together with each component."""
    return [share + base.logpdf(y, own) for share, own in parts(base, count, p)]


def log_total(logs: list[Array]) -> Array:
    top = lax.stop_gradient(reduce(jnp.maximum, logs))
    top = jnp.where(jnp.isfinite(top), top, 0.0)
    return top + jnp.log(sum(jnp.exp(each - top) for each in logs))


def mixed(base: Law, count: int) -> Law:
    def tails(y: Array, p: Any) -> Pair:
        each = [(share, base.tails(y, own)) for share, own in parts(base, count, p)]
        below, above = (
            reduce(log_sum, [share + pair[side] for share, pair in each]) for side in (0, 1)
        )
        return below, above

    def sample(key: Array, p: Any) -> Array:
        (first, second), (shares, owns) = (
            jax.random.split(key),
            zip(*parts(base, count, p), strict=True),
        )
        return jnp.stack([base.draw(second, own) for own in owns])[
            jax.random.categorical(first, jnp.stack(shares))
        ]

    def mean(p: Any) -> Array:
        return sum(jnp.exp(share) * base.mean(own) for share, own in parts(base, count, p))  # type: ignore[misc, return-value]

    def start(y: Floats) -> dict[str, Any]:
        """Each component takes an equal stretch of the sorted responses."""
        starts: dict[str, Any] = {}
        for k, stretch in enumerate(
            np.array_split(np.sort(y[..., :: 1 + y.shape[-1] // 50_000]), count, axis=-1)
        ):
            starts |= {
                names_in(base, k)[name]: value for name, value in base.starts(stretch).items()
            }
        return starts

    links = {own: base.links[name] for k in range(count) for name, own in names_in(base, k).items()}
    return Law(
        f"{count}-component {base.name} mixture",
        links,
        lambda y, p: log_total(joint_logs(base, count, y, p)),
        both_tails=base.both_tails and tails,
        sample=sample if base.can_draw else None,
        mean=base.mean and mean,
        start=start,
        support=base.support,
        requirement=base.requirement,
        trials=base.trials,
        counts=base.discrete if base.both_tails else base.counts,
        atoms=lambda p: base.atoms(p and renamed(p, names_in(base, 0))),
        integrable=False,
        root=base.root,
        steps=(*base.steps, ("mixed", count)),
    )
