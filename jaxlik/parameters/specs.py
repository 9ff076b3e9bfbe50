"""How a user declares a parameter: its start, and its constraint or predictor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.parameters.links import Link, link_named
from jaxlik.parameters.transforms import Covariance, Interval, Ordered, Simplex, Transform


@dataclass(frozen=True, eq=False)
class Value:
    """A number or array that all rows share."""

    transform: Transform
    start: Floats
    fixed: bool = False
    labels: tuple[str, ...] = ()  # in place of the indexed ones


@dataclass(frozen=True, eq=False)
class Linear:
    """A parameter that varies by row, through a linear predictor."""

    formula: str
    link: Link
    offset: str | None = None
    start: Floats | Mapping[str, float] | None = None
    main: bool = (
        False  # a built-in's main predictor, whose labels have no prefix if it is the only one
    )
    absorbed: bool = False  # other parameters stand for its intercept


@dataclass(frozen=True, eq=False)
class Random:
    """A declaration that a model turns into parameters for the spread of the effects."""

    by: str
    sd: Floats


Spec = Value | Linear


def numbers(value: Any, what: str) -> Floats:
    """A private float64 copy of a number or array that the user gave."""
    try:
        if value is None or isinstance(value, str):
            raise TypeError
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be a number or an array, not {value!r}.") from None


def positive(start: ArrayLike = 1.0) -> Value:
    """A number or array above zero, estimated as its logarithm."""
    return bounded(start, 0.0, np.inf)


def bounded(start: ArrayLike, low: ArrayLike | None, high: ArrayLike | None) -> Value:
    """A number or array strictly between `low` and `high`. An open end is infinite or None."""
    value = numbers(start, "A start")
    floor = numbers(-np.inf if low is None else low, "A limit")
    cap = numbers(np.inf if high is None else high, "A limit")
    if any(end.shape not in ((), value.shape) for end in (floor, cap)):
        raise ModelError(f"Each limit must be one number, or have the start's shape {value.shape}.")
    if not (floor < cap).all():
        raise ModelError(f"The lower limit {floor} must be below the upper limit {cap}.")
    return Value(Interval(value.shape, floor, cap), value)


def simplex(start: ArrayLike) -> Value:
    """A vector of positive shares that sum to one."""
    value = numbers(start, "A start")
    if value.ndim != 1 or value.size < 2:
        raise ModelError(
            "A simplex starts from a vector of two or more shares, such as [0.5, 0.5]."
        )
    return Value(Simplex(value.shape), value)


def ordered(start: ArrayLike) -> Value:
    """A strictly increasing vector."""
    value = numbers(start, "A start")
    if value.ndim != 1:
        raise ModelError("An ordered parameter starts from a vector, such as [-1.0, 1.0].")
    return Value(Ordered(value.shape), value)


def covariance(start: ArrayLike) -> Value:
    """A symmetric, positive definite matrix."""
    value = numbers(start, "A start")
    if value.ndim != 2 or value.shape[0] != value.shape[1]:
        raise ModelError("A covariance starts from a square matrix, such as np.eye(2).")
    return Value(Covariance(value.shape), value)


def fixed(value: ArrayLike) -> Value:
    """A number or array that is held at this value and not estimated."""
    held = numbers(value, "A fixed value")
    return Value(Transform(held.shape), held, fixed=True)


def linear(
    formula: str,
    link: str = "identity",
    offset: str | None = None,
    start: ArrayLike | Mapping[str, float] | None = None,
) -> Linear:
    """A parameter whose value in each row is `inverse_link(X @ coefficients + offset)`.

    `formula` is a right-hand side such as `"x1 + C(g)"`, and `offset` a column name or an
    expression. `start` is on the coefficients' scale: a number for the intercept, a vector
    for all of them, or a mapping from some of the design's column names.
    """
    if not isinstance(formula, str):
        raise ModelError(f"A formula must be text such as 'x1 + C(g)', not {formula!r}.")
    if not isinstance(offset, str | None):
        raise ModelError("An offset must be a column name or an expression such as 'log(t)'.")
    if isinstance(start, Mapping):
        return Linear(formula, link_named(link), offset, dict(start))
    return Linear(
        formula, link_named(link), offset, None if start is None else numbers(start, "A start")
    )


def random(by: str, sd: ArrayLike = 1.0) -> Random:
    """A normal effect with mean zero for each group of the column `by`, which is integrated out.

    `sd` starts its standard deviation. A vector gives a vector of correlated effects.
    """
    start = numbers(sd, "A random effect's sd")
    if not isinstance(by, str) or start.ndim > 1 or not start.size or not (start > 0).all():
        raise ModelError("jl.random takes a column's name, and a positive number or vector as sd.")
    return Random(by, start)


def checked_specs(params: Mapping[str, Any]) -> dict[str, Spec]:
    """Turn a user's dict into specs, refusing names and starts that cannot work."""
    if not isinstance(params, Mapping) or not params:
        raise ModelError("The parameters must be a dict of starts, such as {'mu': 0.0}.")
    specs: dict[str, Spec] = {}
    for name, spec in params.items():
        if not isinstance(name, str) or name == "raw":
            raise ModelError(f"A parameter's name must be text other than 'raw', not {name!r}.")
        if isinstance(spec, Random):
            continue
        if not isinstance(spec, Value | Linear):
            start = numbers(spec, f"The start of {name!r}")
            spec = Value(Transform(start.shape), start)
        if isinstance(spec, Value):
            check_start(name, spec, spec.start)
        specs[name] = spec
    return specs


def check_start(name: str, spec: Value, start: Floats) -> None:
    if start.size == 0:
        raise ModelError(f"The start of {name!r} is empty.")
    if np.isnan(start).any() or not (spec.fixed or spec.transform.admits(start)):
        requirement = spec.transform.requirement
        if isinstance(spec.transform, Interval):
            requirement += f" {spec.transform.low} and {spec.transform.high}"
        raise ModelError(f"The start of {name!r} must be {requirement}, but it is {start}.")
