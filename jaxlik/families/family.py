"""A distribution as users hold it: to call, to compose, and to pass to `jl.glm`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.errors import ModelError, listing
from jaxlik.families import fixing, limiting, zeros
from jaxlik.families.law import Density, Law, OfParameters
from jaxlik.parameters.links import link_named
from jaxlik.parameters.specs import numbers
from jaxlik.parameters.views import Parameters, extended, given_parameters
from jaxlik.settings import entry_points
from jaxlik.special import Pair, log1mexp

CATEGORICAL = ("multinomial", "ordered")


@entry_points()
class Family:
    """A distribution. In each function, `p` holds one row's parameters after their links.

    Its methods take parameters as a `p`, as a dict, or by keyword, and work on arrays.

    Args:
        logpdf: `logpdf(y, p)` is the log-density.
        links: Each parameter's default link, the main parameter first.
        logcdf: `logcdf(y, p)` is the log of the distribution function. Censoring and
            truncation need it, and it gives quantiles and a sampler.
        logsf: `logsf(y, p)` is the log of one minus it, for the far upper tail.
        quantile: `quantile(q, p)` inverts it, faster than a search.
        sample: `sample(key, p)` draws one response.
        mean: `mean(p)` is the expected response, per trial if there are trials.
        start: `start(y)` gives natural-scale starts by name, from a NumPy array of responses
            (per trial, if there are trials).
        variance: `variance(p)` is the variance of that mean's observation, without dispersion.
        deviance: `deviance(y, p)` is one row's deviance.
        nodes: `nodes(p)` gives responses and weights such that the weighted sum of the density's
            second derivatives at them is their expectation.
        dispersion: A log-linked parameter, and the power of it to which the variance is
            proportional. Precision weights divide that power.
        support: `support(y)` is true for each possible response in a NumPy array.
        requirement: The support in words, for the error message.
        trials: Whether the response counts successes. If so, two-level text is accepted, and
            `p.trials` is the row's number of trials when `jl.glm` is given `trials=`.
        discrete: Whether the response is a count. By default the functions show it.
        name: For the summary.
    """

    def __init__(
        self,
        logpdf: Density,
        links: Mapping[str, str],
        *,
        logcdf: Density | None = None,
        logsf: Density | None = None,
        quantile: Density | None = None,
        sample: Callable[[Any, Any], Any] | None = None,
        mean: OfParameters | None = None,
        start: Callable[[Any], Mapping[str, float]] | None = None,
        variance: OfParameters | None = None,
        deviance: Density | None = None,
        nodes: Callable[[Any], tuple[Any, Any]] | None = None,
        dispersion: tuple[str, float] | None = None,
        support: Callable[[Any], Any] | None = None,
        requirement: str = "inside the family's support",
        trials: bool = False,
        discrete: bool | None = None,
        name: str = "custom",
    ) -> None:
        if not callable(logpdf) or not isinstance(links, Mapping) or not links:
            raise ModelError(
                "A family needs logpdf(y, p) and a dict of links, such as {'mu': 'log'}."
            )
        for link in links.values():
            link_named(link)
        if dispersion and links.get(dispersion[0]) != "log":
            raise ModelError("A family's dispersion must name a parameter that has the log link.")

        def tails(y: Array, p: Any) -> Pair:
            below: Any = logcdf and logcdf(y, p)
            above: Any = logsf and logsf(y, p)
            return below if logcdf else log1mexp(above), above if logsf else log1mexp(below)

        self.law = Law(
            name,
            dict(links),
            logpdf,
            tails if logcdf or logsf else None,
            quantile and (lambda below, above, p: quantile(below, p)),
            sample,
            mean,
            variance,
            deviance,
            nodes,
            start,
            support,
            requirement,
            dispersion,
            trials,
            discrete,
            root=logpdf,
        )

    @classmethod
    def _of(cls, law: Law) -> "Family":
        family = object.__new__(cls)
        family.law = law
        return family

    @property
    def name(self) -> str:
        return self.law.name

    @property
    def links(self) -> dict[str, str]:
        return dict(self.law.links)

    def __repr__(self) -> str:
        return f"Family {self.name}; links {self.links}"

    def _parameters(self, p: Any, values: Mapping[str, Any]) -> Parameters:
        if stray := values.keys() - {*self.law.links, *["trials"] * self.law.trials}:
            raise ModelError(
                f"The {self.name} family has no parameter {listing(stray)}. Its parameters are "
                f"{listing(self.law.links)}."
            )
        if p is not None and not hasattr(p, "keys"):
            raise ModelError(f"Give the parameters by name: {listing(self.law.links)}.")
        if not isinstance(p, Parameters):
            p = given_parameters(p or {})
        return extended(
            p, {name: lambda v=value: jnp.asarray(v, float) for name, value in values.items()}
        )

    def logpdf(self, y: Any, p: Any = None, /, **values: Any) -> Array:
        """The log-density. Where a value has a lump of probability, the log of that."""
        return self.law.logpdf(jnp.asarray(y, float), self._parameters(p, values))

    def logcdf(self, y: Any, p: Any = None, /, **values: Any) -> Array:
        """The log of P(Y <= y)."""
        return self.law.tails(jnp.asarray(y, float), self._parameters(p, values))[0]

    def logsf(self, y: Any, p: Any = None, /, **values: Any) -> Array:
        """The log of P(Y > y)."""
        return self.law.tails(jnp.asarray(y, float), self._parameters(p, values))[1]

    def quantile(self, q: Any, p: Any = None, /, **values: Any) -> Array:
        """The least y with P(Y <= y) of q or more, for q strictly between 0 and 1."""
        q = jnp.asarray(q, float)
        return jnp.where(
            (q > 0) & (q < 1), self.law.quantile(q, 1 - q, self._parameters(p, values)), jnp.nan
        )

    def mean(self, p: Any = None, /, **values: Any) -> Array:
        """The expected response, per trial if there are trials."""
        if self.law.mean is None:
            raise ModelError(f"The {self.name} family has no mean.")
        return self.law.mean(self._parameters(p, values))

    def sample(self, key: Array, p: Any = None, /, **values: Any) -> Array:
        """One draw, or an independent one for each entry of parameters that are arrays."""
        if not self.law.can_draw:
            raise ModelError(f"To draw from it, the {self.name} family needs sample= or logcdf=.")
        p = self._parameters(p, values)
        names = [*self.law.links, *["trials"] * ("trials" in p)]
        arrays = {name: jnp.asarray(p[name]) for name in names}
        # A categorical family's last parameter has its levels along the first axis.
        vectors = {names[-1]} if self.law.root in CATEGORICAL else set()
        shape = jnp.broadcast_shapes(*(a.shape[name in vectors :] for name, a in arrays.items()))
        if not shape:
            return self.law.draw(key, p)
        flat = {
            name: jnp.stack([jnp.broadcast_to(level, shape).ravel() for level in a], -1)
            if name in vectors
            else jnp.broadcast_to(a, shape).ravel()
            for name, a in arrays.items()
        }
        draw = jax.vmap(lambda own, row: self.law.draw(own, given_parameters(row)))
        return draw(jax.random.split(key, math.prod(shape)), flat).reshape(shape)

    def support(self, y: Any) -> Any:
        """Which of some responses are possible."""
        y = np.asarray(y, float)
        return self.law.support(y) if self.law.support else np.isfinite(y)

    def start(self, y: Any) -> dict[str, float]:
        """Starting values by name, from some responses."""
        with np.errstate(all="ignore"):
            return {
                name: float(value) for name, value in self.law.starts(np.ravel(y) * 1.0).items()
            }

    def _composed(self, compose: Callable[..., Law], *arguments: Any) -> "Family":
        if self.law.recipe and self.law.recipe[0] in CATEGORICAL:
            raise ModelError(f"The levels of the {self.name} family cannot be composed.")
        return Family._of(compose(self.law, *arguments))

    def zero_inflated(self) -> "Family":
        """With a further parameter `zero`, the chance of a zero whatever this family would give."""
        return self._composed(zeros.zero_inflated)

    def hurdle(self) -> "Family":
        """With `positive`, the chance of a response other than zero, which this family gives."""
        return self._composed(zeros.hurdle)

    def truncated(self, low: float | None = None, high: float | None = None) -> "Family":
        """Given that the response is from `low` to `high`, both included. None is an open end."""
        low, high = _limits(low, high)
        if high is None and low is not None and low <= 0 and self.law.discrete:
            raise ModelError(
                f"Truncation includes its ends, so from {low:g} up leaves a count as it is. To "
                "leave out the zeros, write truncated(1, None)."
            )
        return self._composed(limiting.truncated, low, high)

    def censored(self, left: float | None = None, right: float | None = None) -> "Family":
        """With a response at or beyond a limit recorded as that limit."""
        return self._composed(limiting.censored, *_limits(left, right))

    def fixed(self, **values: float) -> "Family":
        """With some parameters, other than the main one, held at known values."""
        return self._composed(fixing.fixed, values) if values else self


def _limits(*given: Any) -> tuple[float | None, float | None]:
    low, high = (
        numbers(end if limit is None else limit, "A limit")
        for limit, end in zip(given, (-np.inf, np.inf), strict=True)
    )
    if low.ndim or high.ndim or not low < high or np.isinf([low, high]).all():
        raise ModelError(f"Give one finite limit or two, the lower first, and not {given}.")
    return None if np.isinf(low) else float(low), None if np.isinf(high) else float(high)
