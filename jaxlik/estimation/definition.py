"""What a model is, apart from any data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from jaxlik.arrays import Floats
from jaxlik.data.table import Table
from jaxlik.parameters.specs import Spec

RowFunction = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Prepared:
    columns: dict[str, Floats]  # the `d` of the density
    typical: dict[str, float]  # a natural-scale start for some parameters
    notes: tuple[str, ...] = ()  # for the summary


class Regression(Protocol):
    """A built-in model's way from a user's table to the columns that its density reads."""

    @property
    def expressions(self) -> tuple[str, ...]: ...

    def prepare(self, table: Table, weights: Floats | None) -> Prepared: ...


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
    residuals: Mapping[str, RowFunction] = field(default_factory=dict)
    regression: Regression | None = None
