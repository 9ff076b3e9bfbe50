"""What a model is, apart from any data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from jaxlik.arrays import Floats
from jaxlik.data.table import Table
from jaxlik.errors import ModelError
from jaxlik.parameters.specs import Spec

RowFunction = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Prepared:
    columns: dict[str, Floats]  # the `d` of the density
    typical: dict[str, float]  # a natural-scale start for some parameters
    notes: tuple[str, ...] = ()  # for the summary


class Regression(Protocol):
    """A built-in model: its way from a user's table to the columns that its density reads."""

    @property
    def columns(self) -> Mapping[str, str]:
        """The expression behind each name in `d`."""

    @property
    def precision(self) -> str | None: ...

    def prepare(self, table: Table) -> Prepared: ...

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

    def require(self, purpose: str, *options: str) -> Any:
        """The first of these options, if the model has them all."""
        if absent := [f"{name}=" for name in options if getattr(self, name) is None]:
            owner = "family" if self.regression else "model"
            raise ModelError(f"For {purpose}, the {owner} needs {' and '.join(absent)}.")
        return getattr(self, options[0])
