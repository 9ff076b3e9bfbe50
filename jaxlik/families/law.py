"""A distribution as plain functions, and all that follows from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Numbers, library_of
from jaxlik.errors import ModelError
from jaxlik.families.discreteness import is_discrete
from jaxlik.families.inversion import invert
from jaxlik.special import Pair, log_difference, log_sum

Density = Callable[[Any, Any], Any]
Tails = Callable[[Any, Any], Pair]
OfParameters = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Law:
    """`Family` describes most of these fields."""

    name: str
    links: Mapping[str, str]
    logpdf: Density
    both_tails: Tails | None = None  # the log-CDF and the log-survival function
    inverse: Callable[[Any, Any, Any], Any] | None = None  # from the chances below and above
    sample: Callable[[Any, Any], Any] | None = None
    mean: OfParameters | None = None
    variance: OfParameters | None = None
    deviance: Density | None = None
    nodes: Callable[[Any], tuple[Any, Any]] | None = None
    start: Callable[[Any], Mapping[str, Any]] | None = None
    support: Callable[[Any], Any] | None = None
    requirement: str = "inside the family's support"
    dispersion: tuple[str, float] | None = None
    trials: bool = False
    counts: bool | None = None  # None if the functions must show it
    atoms: Callable[[Any], list[Any]] = lambda p: []  # points that hold a lump of probability
    # What turns a coefficient of the main predictor into the log of a "hazard" or "odds" ratio
    ratios: Mapping[str, OfParameters] = field(default_factory=dict)
    integrable: bool = True  # if not, the tails cost too much, and expectations are simulated
    ceiling: float | None = None  # a count that is known never to be exceeded
    root: Any = None  # a built-in's name, or the user's density
    steps: tuple[tuple[Any, ...], ...] = ()  # each composition, with its arguments

    @property
    def recipe(self) -> tuple[Any, ...] | None:
        """Plain data from which a built-in can be composed again."""
        return (self.root, *self.steps) if isinstance(self.root, str) else None

    @cached_property
    def discrete(self) -> bool:
        if self.counts is not None or self.trials:
            return bool(self.counts or self.trials)
        return is_discrete(self.name, self.links, self.logpdf, self.both_tails)

    def require_tails(self, purpose: str) -> Tails:
        if self.both_tails is None:
            raise ModelError(f"For {purpose}, the {self.name} family needs logcdf=.")
        return self.both_tails

    def tails(self, y: Any, p: Any) -> Pair:
        """The logs of P(Y <= y) and P(Y > y), at any y."""
        endless = jnp.isinf(y)
        inside = jnp.where(endless, 0.5, y)
        below, above = self.require_tails("a tail area")(
            jnp.floor(inside) if self.discrete else inside, p
        )
        under = y == -jnp.inf
        if self.recipe is None:  # a user's is often NaN, or has no slope, up to zero
            under |= (y <= 0) & ~(below > -jnp.inf)
        return beyond(under, y == jnp.inf, below, above)

    def tails_before(self, y: Any, p: Any) -> Pair:
        """The logs of P(Y < y) and P(Y >= y)."""
        if self.discrete:
            return self.tails(jnp.ceil(y) - 1, p)
        below, above = self.tails(y, p)
        if not self.atoms(p):
            return below, above
        mass = self.log_mass(y, p)
        return log_difference(below, mass), log_sum(above, mass)

    def log_mass(self, y: Any, p: Any) -> Array:
        """The log of P(Y = y)."""
        if self.discrete:
            return self.logpdf(y, p)
        lump = reduce(jnp.logical_or, [y == atom for atom in self.atoms(p)], jnp.array(False))
        return jnp.where(lump, self.logpdf(jnp.where(lump, y, 0.5), p), -jnp.inf)

    def quantile(self, below: Any, above: Any, p: Any) -> Array:
        """The two chances add up to one. The smaller is the one that keeps its digits."""
        if self.inverse is not None:
            return self.inverse(below, above, p)
        self.require_tails("a quantile")
        if self.recipe is not None:
            return invert(self.tails, p, below, above, 0.5, self.discrete, self.logpdf)
        return invert(
            self.tails, p, below, above, self.mean(p) if self.mean else 0.5, self.discrete
        )

    @property
    def can_draw(self) -> bool:
        return bool(self.sample or self.inverse or self.both_tails)

    def draw(self, key: Array, p: Any) -> Array:
        if self.sample is not None:
            return self.sample(key, p)
        chance = jax.random.uniform(key, minval=1e-17)
        return self.quantile(chance, 1 - chance, p)

    def starts(self, y: Numbers) -> dict[str, Any]:
        """For one set of responses or, along leading axes, for many. A built-in takes them all."""
        if self.start is None or not y.size:
            return {}
        if self.recipe is not None:
            return dict(self.start(y))
        if (y := np.asarray(y)).ndim == 1:
            return dict(self.start(y))
        each = [self.start(row) for row in y.reshape(-1, y.shape[-1])]
        return {name: np.reshape([s[name] for s in each], y.shape[:-1]) for name in each[0]}

    def admits(self, y: Numbers) -> Numbers:
        """Which responses are in the support. A user's function is promised NumPy's arrays."""
        return True if self.support is None else self.support(y if self.recipe else np.asarray(y))

    @property
    def is_nonnegative(self) -> bool:
        return self.support is not None and not self.support(np.array([-1.0]))[0]

    def scale(self, p: Any) -> Any:
        """The factor that `variance` leaves out."""
        return p[self.dispersion[0]] ** self.dispersion[1] if self.dispersion else 1.0


def trials_of(p: Any) -> Any:
    return p.trials if "trials" in p else 1.0


def beyond(under: Any, over: Any, below: Any, above: Any) -> Pair:
    """Two log tails, but for points that lie under or over the support."""
    return (
        jnp.where(under, -jnp.inf, jnp.where(over, 0.0, below)),
        jnp.where(under, 0.0, jnp.where(over, -jnp.inf, above)),
    )


def log_between(low: Pair | None, high: Pair | None) -> Any:
    """The log-probability between two points, from their tails. None is an open end."""
    if low is None or high is None:
        return low[1] if low else high[0] if high else 0.0
    return jnp.where(
        high[0] < low[1], log_difference(high[0], low[0]), log_difference(low[1], high[1])
    )


def built_in(name: str, links: Mapping[str, str], logpdf: Density, **fields: Any) -> Law:
    return Law(name, links, logpdf, counts=fields.pop("counts", False), root=name, **fields)


def positive_or(values: Any, otherwise: Any) -> Any:
    return library_of(values).where(values > 0, values, otherwise)


def quartiles(y: Numbers) -> list[Numbers]:
    """Along the last axis. Sorting short rows is far faster than NumPy's quantiles of them."""
    ordered = library_of(y).sort(y, axis=-1)
    return [ordered[..., k * y.shape[-1] // 4] for k in (1, 2, 3)]
