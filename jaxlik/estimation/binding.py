"""Reads data for a model: from a definition and whatever the user passed, to a `Problem`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, require_float64
from jaxlik.data import formula as formulas
from jaxlik.data.columns import Factor
from jaxlik.data.design import Design, build_design, columns_of, total_offset
from jaxlik.data.expressions import columns_read
from jaxlik.data.responses import event_indicator
from jaxlik.data.rows import Rows, select_rows
from jaxlik.data.source import Field, choose_geometry, load
from jaxlik.data.table import Table, read_table
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.discovery import Reading, discover
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import MOST_DENSE, MOST_PARAMETERS
from jaxlik.likelihood.wiring import wire_fields
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear, Value
from jaxlik.parameters.transforms import Transform

_WEIGHTS = "(weights)"  # the name under which an array of weights joins the table


def bind(
    definition: Definition,
    data: Any,
    weights: Any = None,
    missing: str = "raise",
    most: int = MOST_PARAMETERS,
    like: Iterable[Design] = (),
) -> Problem:
    """`most` bounds the number of parameters. Formulas are coded `like` any of these designs."""
    require_float64()
    if weights is not None and definition.joint:
        raise ModelError(
            "A joint density has no independent rows to weight. Read the weights inside it."
        )
    table, regression = read_table(data), definition.regression
    readings = {} if regression else discover(definition, table)
    if not isinstance(weights, str | None):
        table, weights = table.with_column(_WEIGHTS, weights), _WEIGHTS
    linear = {name: spec for name, spec in definition.specs.items() if isinstance(spec, Linear)}
    expressions = [weights, definition.response, *(spec.offset for spec in linear.values())]
    expressions += regression.expressions if regression else ()
    names = [name for e in expressions if e is not None for name in columns_read(e, table)]
    others = [name for name in table.names if name not in names]
    parsed = {
        name: formulas.parse(formulas.spell_out_dot(spec.formula, others))
        for name, spec in linear.items()
    }
    for formula in parsed.values():
        if any(definition.response in term.factors for term in formula.terms):
            raise ModelError(f"The response {definition.response!r} is among its own predictors.")
    names += [*readings, *(name for f in parsed.values() for name in columns_of(f, table))]
    rows = select_rows(table, list(dict.fromkeys(names)), weights, missing, not definition.joint)
    table = rows.table

    if regression:
        prepared = regression.prepare(table, rows.weights)
        columns = {name: Field(values) for name, values in prepared.columns.items()}
        typical, notes = prepared.typical, prepared.notes
    else:
        (columns, notes), typical = _read_columns(readings, table), {}
    # Without a penalty, a large design with a column for every row can only be a mistake.
    learned = {design.formula: design for design in like}
    room = most if definition.penalty or learned else min(most, max(len(table) - 1, MOST_DENSE))
    built = {
        formula: build_design(formula, table, room, learned.get(formula))
        for formula in dict.fromkeys(parsed.values())
    }
    designs = {
        name: (built[f], total_offset([*f.offsets, *filter(None, [linear[name].offset])], table))
        for name, f in parsed.items()
    }
    layout = _layout(definition, designs, typical, rows)
    if layout.size > most:
        raise ModelError(
            f"The model has {layout.size:,} parameters, and this method takes {most:,}. "
            f"method='lbfgs' takes {MOST_PARAMETERS:,}."
        )
    wiring = wire_fields(columns, designs, rows.weights)
    geometry = choose_geometry(wiring.fields, len(table), layout.size, whole=definition.joint)
    source = load(wiring.fields, geometry, len(table))
    by_name = {name: design for name, (design, _) in designs.items()}
    return Problem(definition, layout, by_name, rows, (*notes, *rows.notes), wiring, source)


def _read_columns(
    readings: Mapping[str, Reading], table: Table
) -> tuple[dict[str, Field], tuple[str, ...]]:
    fields, notes = {}, []
    for name, reading in readings.items():
        column = table.matrix(name) if reading.shape else table[name]
        if isinstance(column, Factor):
            column, note = event_indicator(name, column)
            notes.append(note)
        else:
            table.require_finite(f"Column {name!r}", table.matrix(name))
        # A vector is cheap to keep, and comparing two fits needs it as it was.
        fields[name] = Field(
            np.array(column, reading.dtype) if column.ndim == 1 else column, reading.dtype
        )
    return fields, tuple(notes)


def _layout(
    definition: Definition,
    designs: Mapping[str, tuple[Design, Floats | None]],
    typical: Mapping[str, float],
    rows: Rows,
) -> Layout:
    specs, labels = {}, {}
    for name, spec in definition.specs.items():
        if isinstance(spec, Value):
            start = np.array(typical.get(name, np.nan), float)
            usable = name in typical and spec.transform.admits(start)
            specs[name] = Value(spec.transform, start) if usable else spec
            continue
        design, offset = designs[name]
        start = _coefficients(name, spec, design)
        if name in typical and "Intercept" in design.terms:
            with np.errstate(all="ignore"):
                level = spec.link.forward(np.float64(typical[name])) - _level(offset, spec, rows)
            start[design.terms["Intercept"].start] = level if np.isfinite(level) else 0.0
        specs[name] = Value(Transform(start.shape), start)
        labels[name] = [
            f"{name}.{column}"
            if not spec.main
            else f"Q({column!r})"
            if column in definition.specs
            else column
            for column in design.names
        ]
    return Layout(specs, labels)


def _level(offset: Floats | None, spec: Linear, rows: Rows) -> float:
    """The constant that an offset amounts to."""
    if offset is None:
        return 0.0
    if spec.link.name != "log":
        return float(np.average(offset, weights=rows.weights))
    return float(
        offset.max() + np.log(np.average(np.exp(offset - offset.max()), weights=rows.weights))
    )


def _coefficients(name: str, spec: Linear, design: Design) -> Floats:
    start, given = np.zeros(len(design.names)), spec.start
    if given is None:
        # At zero these links have no value, or no slope.
        given = (
            {"Intercept": 1.0}
            if spec.link.name in ("inverse", "sqrt") and "Intercept" in design.names
            else {}
        )
    if not isinstance(given, Mapping) and given.ndim == 0:
        given = dict.fromkeys(
            ["Intercept"] if "Intercept" in design.names else design.names, float(given)
        )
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
