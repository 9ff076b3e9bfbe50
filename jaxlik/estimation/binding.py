"""Reads data for a model: from a definition and whatever the user passed, to a `Problem`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data import formula as formulas
from jaxlik.data import learning
from jaxlik.data.blocks import choose_geometry, load
from jaxlik.data.columns import Factor
from jaxlik.data.design import Design, Storage, build_design, columns_of, total_offset
from jaxlik.data.expressions import columns_read, is_column
from jaxlik.data.formula import Formula
from jaxlik.data.names import as_expression
from jaxlik.data.responses import event_indicator, require
from jaxlik.data.rows import Rows, Weights, select_rows
from jaxlik.data.source import Field
from jaxlik.data.table import Table, read_table
from jaxlik.device import is_resident, rounded_up
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.discovery import Reading, discover
from jaxlik.estimation.leakage import refuse_leakage
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import MOST_DENSE, MOST_PARAMETERS
from jaxlik.estimation.starts import lay_out
from jaxlik.likelihood.wiring import wire_fields
from jaxlik.parameters.specs import Linear
from jaxlik.settings import require_jax

Designs = Mapping[str, tuple[Design, Floats | None]]  # each predictor's, with its offset


def weighted(
    definition: Definition,
    data: Any,
    weights: Any = None,
    sampling_weights: Any = None,
    precision_weights: Any = None,
) -> tuple[Definition, Table, Weights | None]:
    """Turns the three kinds of weights, each an expression or an array, into columns."""
    table, expressions = read_table(data), []
    kinds = {
        "weights": weights,
        "sampling_weights": sampling_weights,
        "precision_weights": precision_weights,
    }
    for name, given in kinds.items():
        if given is not None and name == "sampling_weights" and definition.dependent:
            raise ModelError("Sampling weights on rows have no one meaning with random effects.")
        if given is not None and definition.joint:
            raise ModelError(
                "A joint density has no independent rows to weight. Read the weights inside it."
            )
        if isinstance(given, int | np.integer) and str(given) in table.names:
            raise ModelError(f"{name}={given} is a number. For that column, write '{given}'.")
        if not isinstance(given, str | None):
            column = table.unused_name(f"({name})")
            table = table.joined(column, given)
            given = column
        expressions.append(as_expression(given))
    frequencies, sampling, precision = expressions
    if precision is not None:
        if definition.regression is None:
            raise ModelError(
                "precision_weights divide a family's dispersion. Your own density must read them "
                "itself."
            )
        definition = definition.regression.with_precision(precision)
    if frequencies is not None and sampling is not None:
        raise ModelError("Pass weights or sampling_weights, not both.")
    chosen = frequencies if sampling is None else sampling
    return definition, table, None if chosen is None else Weights(chosen, sampling is not None)


def bind(
    definition: Definition,
    table: Table,
    weights: Weights | None = None,
    missing: str = "raise",
    most: int = MOST_PARAMETERS,
    like: Iterable[Design] = (),
    state: Any = (),
    reserved: Iterable[str] = (),
    devices: tuple[Any, ...] = (),
) -> Problem:
    """`most` bounds the number of parameters. `like` and `state` are an earlier fit's coding.

    A dot in a formula does not stand for the `reserved` columns.
    """
    require_jax()
    regression = definition.regression
    readings = {} if regression else discover(definition, table)
    parsed = parse_formulas(definition, table, weights, reserved)
    rows = select(definition, parsed, readings, table, weights, missing)
    if regression and (state := state or regression.state_in(rows.table)):
        definition = regression.with_state(state)
        parsed = parse_formulas(definition, table, weights, reserved)
    return assemble(definition, parsed, readings, rows, most, like, devices)


def _beside_formulas(definition: Definition, table: Table, weights: Weights | None) -> list[str]:
    """The columns that the weights, the offsets and the groups read."""
    offsets = [spec.offset for spec in definition.specs.values() if isinstance(spec, Linear)]
    keys = definition.latent.keys if definition.latent else ()
    return [
        n
        for e in (weights and weights.expression, *offsets, *keys)
        if e is not None
        for n in columns_read(e, table)
    ]


def needed(
    definition: Definition,
    parsed: Mapping[str, Formula],
    readings: Collection[str],
    table: Table,
    weights: Weights | None,
) -> tuple[Table, list[str]]:
    """The table, perhaps with a further column, and the columns that may have no gap."""
    table, names = (
        definition.regression.required(table) if definition.regression else (table, [*readings])
    )
    names += _beside_formulas(definition, table, weights)
    return table, names + [n for formula in parsed.values() for n in columns_of(formula, table)]


def select(
    definition: Definition,
    parsed: Mapping[str, Formula],
    readings: Collection[str],
    table: Table,
    weights: Weights | None,
    missing: str,
) -> Rows:
    """The rows that have all that the model reads."""
    table, names = needed(definition, parsed, readings, table, weights)
    if missing == "keep" and definition.joint and not definition.regression:
        names, missing = [name for name in names if name not in readings], "raise"
    rows = select_rows(table, list(dict.fromkeys(names)), weights, missing, not definition.joint)
    if definition.system and len(rows.table) < len(table):
        raise DataError(
            "Dropping a row would close up the series. Fill the regressors, and put NaN in the "
            "response.",
            table.position(np.arange(len(table))),
        )
    return rows


def parse_formulas(
    definition: Definition, table: Table, weights: Weights | None, reserved: Iterable[str] = ()
) -> dict[str, Formula]:
    special = definition.regression.roles if definition.regression else [definition.response]
    taken = {
        *reserved,
        *_beside_formulas(definition, table, weights),
        *(n for e in special if e is not None for n in columns_read(e, table)),
    }
    others = [name for name in table.origin.variables if name not in taken]
    parsed = {}
    for name, spec in definition.specs.items():
        if isinstance(spec, Linear):
            formula = formulas.parse(formulas.spell_out_dot(spec.formula, others))
            parsed[name] = formula.without_intercept() if spec.absorbed else formula
    refuse_leakage(definition, parsed, table)
    return parsed


def assemble(
    definition: Definition,
    parsed: Mapping[str, Formula],
    readings: Mapping[str, Reading],
    rows: Rows,
    most: int = MOST_PARAMETERS,
    like: Iterable[Design] = (),
    devices: tuple[Any, ...] = (),
) -> Problem:
    if definition.at_once and len(devices) > 1:
        raise ModelError("This model needs all its rows at once, so they go on one device.")
    table, learned = rows.table, {design.formula: design for design in like}
    columns, notes = read_fields(definition, readings, table)
    # Without a penalty, a large design with a column for every row can only be a mistake.
    room = most if definition.penalty or learned else min(most, max(len(table) - 1, MOST_DENSE))
    designs = build_designs(definition, parsed, table, room, learned)
    if rows.weights is not None and not rows.sampling:
        counted = {
            design.formula: _learned_from_counts(design, rows)
            for design, _ in designs.values()
            if design.state and design.formula not in learned
        }
        if counted:
            designs = build_designs(definition, parsed, table, room, learned | counted)
    layout = lay_out(definition, designs, {n: f.values for n, f in columns.items()}, rows.weights)
    if layout.size > most:
        raise ModelError(
            f"The model has {layout.size:,} parameters, and this method takes {most:,}. "
            f"method='lbfgs' takes {MOST_PARAMETERS:,}."
        )
    wiring = wire_fields(columns, designs, rows.weights)
    # A series is padded, so that those of like lengths share their compiled code.
    length = rounded_up(len(table)) if definition.system else len(table)
    geometry = choose_geometry(wiring.fields, length, layout.size, whole=definition.at_once)
    source = load(wiring.fields, geometry, len(table), devices)
    by_name = {name: design for name, (design, _) in designs.items()}
    return Problem(definition, layout, by_name, rows, (*notes, *rows.notes), wiring, source)


def _learned_from_counts(design: Design, rows: Rows) -> Design:
    """With the knots and centres of a table in which each row is repeated by its weight."""
    factors = [factor for term in design.formula.terms for factor in term.factors]
    computed = [factor for factor in factors if not is_column(factor, rows.table)]
    state = learning.settled(computed, design.state, rows.table, lambda work: work(rows), rows.nobs)
    return replace(design, state=state)


def rebind(problem: Problem, rows: Rows) -> Problem:
    """The same model, coded the same way, on these rows of its table."""
    parsed = {name: design.formula for name, design in problem.designs.items()}
    return assemble(
        problem.definition,
        parsed,
        readings_of(problem),
        rows,
        like=problem.designs.values(),
        devices=problem.source.devices,
    )


def readings_of(problem: Problem) -> dict[str, Reading]:
    fields = {
        name: problem.wiring.fields[number] for name, number in problem.wiring.columns.items()
    }
    return {name: Reading(field.shape, field.dtype) for name, field in fields.items()}


def offsets_of(definition: Definition, name: str, formula: Formula) -> list[str]:
    spec = definition.specs[name]
    offset = spec.offset if isinstance(spec, Linear) else None
    return [*formula.offsets, *([] if offset is None else [offset])]


def build_designs(
    definition: Definition,
    parsed: Mapping[str, Formula],
    table: Table,
    room: int,
    learned: Mapping[Formula, Design],
    storage: Storage = "fitting",
) -> Designs:
    built = {
        f: build_design(f, table, room, learned.get(f), storage)
        for f in dict.fromkeys(parsed.values())
    }
    return {
        name: (built[f], total_offset(offsets_of(definition, name, f), table))
        for name, f in parsed.items()
    }


def read_fields(
    definition: Definition, readings: Mapping[str, Reading], table: Table
) -> tuple[dict[str, Field], tuple[str, ...]]:
    """The density's `d`, and notes for the summary."""
    if definition.regression is None:
        return read_columns(readings, table, gaps=definition.joint)
    columns, notes = definition.regression.prepare(table)
    return {name: Field(values) for name, values in columns.items()}, notes


def read_columns(
    readings: Mapping[str, Reading], table: Table, gaps: bool = False
) -> tuple[dict[str, Field], tuple[str, ...]]:
    fields, notes = {}, []
    for name, reading in readings.items():
        column = table.matrix(name) if reading.shape else table.in_place(name)
        if isinstance(column, Factor):
            column, note = event_indicator(name, column)
            notes.append(note)
        else:
            values = table.matrix(name)
            kept = gaps and not table.is_finite(values)  # any NaN was chosen by missing="keep"
            table.require_finite(
                f"Column {name!r}", np.where(np.isnan(values), 0, values) if kept else values
            )
            if reading.dtype is not np.float64:
                rule = "a whole number" if reading.dtype is np.int64 else "0 or 1"
                cells = np.asarray(column).reshape(len(column), -1)
                fine = cells.astype(reading.dtype) == cells
                shown = cells[np.arange(len(cells)), fine.argmin(axis=1)]
                require(fine.all(axis=1), f"Column {name!r}", shown, rule, table)
        # A vector is cheap to keep, and comparing two fits needs it as it was.
        kept = column.ndim == 1 and not is_resident(column)
        fields[name] = Field(np.array(column, reading.dtype) if kept else column, reading.dtype)
    return fields, tuple(notes)
