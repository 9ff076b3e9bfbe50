"""What a model is, apart from any data."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.data.design import Design
from jaxlik.data.names import Private
from jaxlik.data.table import Table
from jaxlik.errors import ModelError
from jaxlik.families.law import Law
from jaxlik.parameters.specs import Spec

RowFunction = Callable[[Any, Any], Any]
# In the `d` of a regression. `event=` becomes a stop: the response if censored, or else infinity.
TRIALS, ENTRY, LOWER, UPPER, STOP = "(trials)", "(entry)", "(lower)", "(upper)", "(event)"
# Their likelihood ratio is a function of an F statistic: exactly so, or nearly for the gamma.
_F_FAMILIES = (("normal",), ("gamma",), ("inverse_gaussian",))


AT = Private("(at)")  # the column that holds the value, or the probability, at which to predict


def latent_name(index: int) -> str:
    return Private(f"(latent {index})")


@dataclass(frozen=True)
class Named:
    """A function that holds no data, so that within one built-in model its key stands for it."""

    function: RowFunction
    key: Hashable

    def __call__(self, p: Any, d: Any) -> Any:
        return self.function(p, d)


def like(original: RowFunction, function: RowFunction, *key: Hashable) -> RowFunction:
    """A function that is made from the original, and is `Named` if that is."""
    return Named(function, (original.key, *key)) if isinstance(original, Named) else function


class LatentValues(NamedTuple):
    keys: Mapping[str, Any]  # plain data by which `Latent.locate` finds a row's
    values: Floats  # keys by values
    slopes: Floats  # in the parameters, along a last axis
    roots: Floats  # of their covariance, given the parameters


class Latent(Protocol):
    """Values that a fit settles beside its parameters: random effects, or a baseline hazard."""

    @property
    def kind(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def keys(self) -> tuple[str, ...]:
        """The expressions that say which of them a row has."""

    def solve(self, problem: Any, theta: Floats) -> LatentValues: ...

    def locate(self, keys: Mapping[str, Any], table: Table) -> Indices:
        """Each row's place among the values, or -1 if it has none."""


class Regression(Protocol):
    """A built-in model: its way from a user's table to the columns that its density reads."""

    @property
    def columns(self) -> Mapping[str, str]:
        """The expression behind each name in `d`."""

    @property
    def law(self) -> Law: ...

    @property
    def link(self) -> str: ...

    @property
    def precision(self) -> str | None: ...

    @property
    def levels(self) -> tuple[Any, ...]:
        """Those of a categorical response, which `d` holds as codes from 0."""

    @property
    def firth(self) -> bool: ...

    @property
    def takes_firth(self) -> bool: ...

    @property
    def concave(self) -> bool: ...

    @property
    def unimodal(self) -> bool: ...

    @property
    def smooth(self) -> bool:
        """As `Layout` takes it."""

    @property
    def censored_by_row(self) -> bool:
        """Whether the data say which rows are censored, so that the model does not."""

    @property
    def censoring(self) -> Mapping[str, Any]:
        """The arguments of `glm` that censor or truncate the response."""

    def exact(self, column: Callable[[str], Floats]) -> Mask:
        """The rows that are not censored."""

    def required(self, table: Table) -> tuple[Table, list[str]]:
        """The table, perhaps with a further column, and the columns that may have no gap."""

    @property
    def reads(self) -> list[str]:
        """The expressions that it evaluates, besides its predictors."""

    @property
    def roles(self) -> list[str]:
        """Those of them whose columns a dot in a formula does not stand for."""

    @property
    def outcomes(self) -> list[str]:
        """The expressions that it explains, which its predictors must not give away."""

    @property
    def advice_on_leaks(self) -> str: ...

    def at_earliest(self, table: Table) -> Table | None:
        """If a row's covariates hold over an interval of time: with its first event time."""

    @property
    def state(self) -> Any:
        """What its parameters depend on in the data, as plain values: a response's levels, say."""

    def state_in(self, table: Table) -> Any: ...

    def with_state(self, state: Any) -> "Definition": ...

    def replica(
        self, column: Callable[[str], Floats], weights: Floats | None
    ) -> tuple["Definition", Mapping[str, Floats]]:
        """If censored by row: a model that draws the censoring too, and the columns it needs."""

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        """The `d` of the density, and notes for the summary."""

    def unchecked(self, values: dict[str, Any]) -> dict[str, Any]:
        """The same `d` in JAX, from the value of each expression in `columns`."""

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        """Natural-scale starts for some parameters, from those columns, along their last axis."""

    def with_terms(self, right: str) -> "Definition": ...

    def with_precision(self, expression: str) -> "Definition": ...

    def recipe(self) -> dict[str, Any] | None:
        """Plain data from which it can be built again, unless it holds a user's code."""


@dataclass(frozen=True, eq=False)
class Definition:
    density: RowFunction
    specs: Mapping[str, Spec]
    title: str
    joint: bool = False
    response: str | None = None
    sample: Callable[[Any, Any, Any], Any] | None = None
    mean: RowFunction | None = None
    logcdf: RowFunction | None = None
    penalty: Callable[[Any], Any] | None = None
    nodes: RowFunction | None = None  # as `Family.nodes`
    residuals: Mapping[str, RowFunction] = field(default_factory=dict)
    regression: Regression | None = None
    # A family also has these. Like `logcdf`, they are of a new row, whatever censored the old ones.
    logpdf: RowFunction | None = None
    logsf: RowFunction | None = None
    quantile: Callable[[Any, Any, Any, Any], Any] | None = None  # of the two chances, p and d
    ratios: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # as `Law.ratios`
    bracket: RowFunction | None = None  # the log chances of less than was seen, and of no more
    # These take a `Problem`. `whole` gives a function of all rows that stands for the likelihood,
    # and `by_unit` then a `Likelihood` whose slopes are the scores of the rows.
    whole: Callable[[Any], RowFunction] | None = None
    by_unit: Callable[[Any], Any] | None = None
    complete: Callable[[Any], Any] | None = None  # the `Likelihood` that an EM step maximizes
    sample_size: Callable[[Any], float] | None = None  # BIC's n, if it is not the rows'
    arranged: Callable[[Any, Floats], Indices] | None = None  # the labels, with components in order
    dependent: bool = False  # its rows cannot be resampled, though `density` is of one
    latent: Latent | None = None
    view: RowFunction = field(
        default=lambda p, d: p
    )  # the `p` that includes a row's random effects
    memberships: tuple[RowFunction, ...] = ()
    system: Callable[[Any], Any] | None = None  # a time series' `StateSpace`, from `p`

    @property
    def at_once(self) -> bool:
        """Whether the likelihood needs all the rows together."""
        return self.joint or self.whole is not None

    @property
    def takes_numbers(self) -> bool:
        """A user's joint density gets a number as it is. Any other model gets it in each row."""
        return self.joint and self.regression is None

    @property
    def reml(self) -> bool:
        return getattr(self.latent, "reml", False)

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.regression.levels if self.regression else ()

    @property
    def unimodal(self) -> bool:
        return bool(self.regression and self.regression.unimodal)

    def single_scale(self, designs: Mapping[str, Design]) -> str | None:
        """The scale's name, in an uncensored regression whose errors take the factor n/(n-k)."""
        regression = self.regression
        if not regression or regression.law.recipe not in _F_FAMILIES:
            return None
        if regression.censoring or self.latent or not regression.law.dispersion:
            return None
        name = regression.law.dispersion[0]
        varies = name in designs and designs[name].names != ("Intercept",)
        return None if varies else name

    def require(self, purpose: str, *options: str) -> Any:
        """The first of these options, if the model has them all."""
        if absent := [f"{name}=" for name in options if getattr(self, name) is None]:
            if self.regression and (self.regression.recipe() or {}).get("call") not in (
                None,
                "mixture",
            ):
                raise ModelError(f"This kind of model has nothing that would serve for {purpose}.")
            owner = "family" if self.regression else "model"
            raise ModelError(f"For {purpose}, the {owner} needs {' and '.join(absent)}.")
        return getattr(self, options[0])
