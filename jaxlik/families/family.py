"""The record that describes a distribution to `jl.glm`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxlik.errors import ModelError
from jaxlik.parameters.links import link_named


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A distribution. In each function, `p` holds one row's parameters after their links.

    Args:
        logpdf: `logpdf(y, p)` is the log-density.
        links: Each parameter's default link, the main parameter first.
        logcdf: `logcdf(y, p)` is the log of the distribution function.
        sample: `sample(key, p)` draws one response.
        mean: `mean(p)` is the expected response, per trial if there are trials.
        start: `start(y)` gives natural-scale starts by name, from a NumPy array of responses
            (per trial, if there are trials).
        variance: `variance(p)` is the variance of that mean's observation, without dispersion.
        deviance: `deviance(y, p)` is one row's deviance.
        nodes: `nodes(p)` gives responses and weights such that the weighted sum of the density's
            second derivatives at them is their expectation. Without it, that is simulated.
        dispersion: A log-linked parameter, and the power of it to which the variance is
            proportional. Precision weights divide that power.
        support: `support(y)` is true for each possible response in a NumPy array.
        requirement: The support in words, for the error message.
        trials: Whether the response counts successes. If so, two-level text is accepted, and
            `p.trials` is the row's number of trials when `jl.glm` is given `trials=`.
        name: For the summary.
    """

    logpdf: Callable[[Any, Any], Any]
    links: Mapping[str, str]
    _: KW_ONLY
    logcdf: Callable[[Any, Any], Any] | None = None
    sample: Callable[[Any, Any], Any] | None = None
    mean: Callable[[Any], Any] | None = None
    start: Callable[[Any], Mapping[str, float]] | None = None
    variance: Callable[[Any], Any] | None = None
    deviance: Callable[[Any, Any], Any] | None = None
    nodes: Callable[[Any], tuple[Any, Any]] | None = None
    dispersion: tuple[str, float] | None = None
    support: Callable[[Any], Any] | None = None
    requirement: str = "inside the family's support"
    trials: bool = False
    name: str = "custom"

    def __post_init__(self) -> None:
        if not callable(self.logpdf) or not isinstance(self.links, Mapping) or not self.links:
            raise ModelError(
                "A family needs logpdf(y, p) and a dict of links, such as {'mu': 'log'}."
            )
        for link in self.links.values():
            link_named(link)
        if self.dispersion and self.links.get(self.dispersion[0]) != "log":
            raise ModelError("A family's dispersion must name a parameter that has the log link.")
        object.__setattr__(self, "links", dict(self.links))

    def __repr__(self) -> str:
        return f"Family {self.name}; links {self.links}"
