"""Gives each predictor its coefficients, their labels, and a start."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.design import Design
from jaxlik.data.rows import Rows
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.estimation.definition import Definition
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear, Value
from jaxlik.parameters.transforms import Transform

_MOST_SOLVED = 60  # coefficients; more start from zero if there is no intercept


def lay_out(
    definition: Definition,
    designs: Mapping[str, tuple[Design, Floats | None]],
    typical: Mapping[str, Any],
    rows: Rows,
) -> Layout:
    """`typical` are natural-scale values, from the data, that replace the declared starts."""
    specs, labels = {}, {}
    for name, spec in definition.specs.items():
        if isinstance(spec, Value):
            start = np.array(typical.get(name, np.nan), float)
            usable = name in typical and spec.transform.admits(start)
            specs[name] = replace(spec, start=start) if usable else spec
            continue
        design, offset = designs[name]
        start = _coefficients(name, spec, design)
        if name in typical:
            with np.errstate(all="ignore"):
                level = spec.link.forward(np.float64(typical[name])) - _level(
                    offset, spec, rows.weights
                )
            start += (
                _constant(design, len(rows.table)) * (level - start.sum())
                if np.isfinite(level)
                else 0.0
            )
        specs[name] = Value(Transform(start.shape), start)
        labels[name] = [f"{name}.{column}" for column in design.names]
        if spec.main and not (definition.levels and not spec.absorbed):  # not one for each level
            labels[name] = [f"Q({c!r})" if c in definition.specs else c for c in design.names]
    log_links = [
        n for n, s in definition.specs.items() if isinstance(s, Linear) and s.link.name == "log"
    ]
    return Layout(specs, labels, log_links)


def _constant(design: Design, rows: int) -> Floats:
    """The coefficients that come nearest to making the predictor one in every row."""
    if "Intercept" in design.terms or len(design.names) > _MOST_SOLVED:
        return np.array([name == "Intercept" for name in design.names], float)
    sample = design.rows(np.linspace(0, rows - 1, min(rows, 20 * len(design.names)), dtype=int))
    lengths = np.linalg.norm(sample, axis=0) + 1e-300
    return np.linalg.lstsq(sample / lengths, np.ones(len(sample)), rcond=1e-8)[0] / lengths


def _level(offset: Floats | None, spec: Linear, weights: Floats | None) -> float:
    """The constant that an offset amounts to."""
    if offset is None:
        return 0.0
    if spec.link.name != "log":
        return float(np.average(offset, weights=weights))
    return float(offset.max() + np.log(np.average(np.exp(offset - offset.max()), weights=weights)))


def _coefficients(name: str, spec: Linear, design: Design) -> Floats:
    start, given, intercept = np.zeros(len(design.names)), spec.start, "Intercept" in design.names
    if given is None:
        # At zero these links have no value, or no slope.
        given = (
            {"Intercept": 1.0}
            if spec.link.name in ("inverse", "inverse_squared", "sqrt") and intercept
            else {}
        )
    if not isinstance(given, Mapping) and given.ndim == 0:
        given = dict.fromkeys(["Intercept"] if intercept else design.names, float(given))
    if isinstance(given, Mapping):
        for column, value in given.items():
            if column not in design.names:
                raise ModelError(unknown(f"coefficient of {name!r} called", column, design.names))
            start[design.names.index(column)] = value
    elif given.shape != start.shape:
        raise ModelError(
            f"The start of {name!r} needs a number for each of {listing(design.names)}."
        )
    else:
        start[:] = given
    return start
