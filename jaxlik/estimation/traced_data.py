"""A model's `d` and designs as JAX arrays, where some columns may be traced values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Numbers
from jaxlik.data.design import Design
from jaxlik.data.expressions import columns_read, is_column, row_numbers
from jaxlik.data.names import Name
from jaxlik.data.operations import MATHEMATICS, compute, exp10
from jaxlik.data.syntax import parse_expression
from jaxlik.data.table import Table, read_table
from jaxlik.device import is_resident
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.binding import (
    build_designs,
    offsets_of,
    parse_formulas,
    read_columns,
    read_fields,
)
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.discovery import discover
from jaxlik.estimation.search import MOST_FOR_A_MATRIX
from jaxlik.parameters.specs import Linear


@dataclass(frozen=True, eq=False)
class TracedData:
    definition: Definition
    columns: dict[str, Numbers]
    designs: dict[str, Design]  # their names and terms; a traced factor is all ones in them
    matrices: dict[str, Numbers]
    offsets: dict[str, Numbers | None]
    weights: Numbers | None
    rows: int


class _Mixed:
    """A table in which each traced column has a stand-in of its shape and type."""

    def __init__(self, data: Any) -> None:
        given = data.items() if isinstance(data, Mapping) else ()
        self.traced = {str(n): v for n, v in given if isinstance(v, jax.core.Tracer)}
        stand_ins = {
            name: np.full(v.shape, 0.5 if v.dtype.kind == "f" else 0, v.dtype)
            for name, v in self.traced.items()
        }
        # Under a trace, JAX would check no value of a resident column either.
        stand_ins |= {name: np.asarray(v) for name, v in given if is_resident(v)}
        self.table: Table = read_table({**data, **stand_ins} if stand_ins else data)

    def is_traced(self, expression: str) -> bool:
        return any(name in self.traced for name in columns_read(expression, self.table))

    def column(self, name: str) -> Array:
        values = jnp.asarray(
            self.traced[name]
            if name in self.traced
            else row_numbers("The column", Name(name), self.table)
        )
        values = jnp.broadcast_to(values, (len(self.table), *values.shape[1:]))
        return values[:, 0] if values.shape[1:] == (1,) else values

    def value(self, expression: str) -> Numbers:
        if not self.is_traced(expression):
            return row_numbers("The column", expression, self.table)
        if is_column(expression, self.table):
            return self.column(expression).astype(float)
        parsed = parse_expression(expression)
        functions = {name: getattr(jnp, name) for name in MATHEMATICS}
        functions |= {"np": jnp, "exp10": exp10, "I": jnp.asarray, "offset": jnp.asarray}
        scope = {key: functions[n] for key, n in parsed.functions.items() if n in functions}
        scope["pi"] = np.pi
        for key, name in parsed.variables.items():
            if name in self.table.names:
                scope[key] = self.column(name).astype(float)
        try:
            return jnp.asarray(compute(parsed, scope), float)
        except (NameError, TypeError, AttributeError) as error:
            raise ModelError(
                f"Cannot evaluate {expression!r} on a traced column, which takes arithmetic and "
                "np. functions "
                "only. Close over that column, or pass its design as a matrix."
            ) from error


def traced_data(definition: Definition, data: Any, weights: Any) -> TracedData:
    mixed = _Mixed(data)
    table, regression = mixed.table, definition.regression
    if regression and regression.levels:
        if mixed.is_traced(str(definition.response)):
            raise ModelError("The levels of a traced response cannot be known. Close over it.")
        definition = regression.with_state(regression.state_in(table))
    parsed = parse_formulas(definition, table, None, [weights] if isinstance(weights, str) else [])
    columns = _columns(definition, mixed)
    values = {
        e: mixed.value(e)
        for f in parsed.values()
        for t in f.terms
        for e in t.factors
        if mixed.is_traced(e)
    }
    for expression, value in values.items():
        table = table.assigned(expression, np.ones(value.shape))
    plain = replace(
        definition,
        specs={
            n: replace(s, offset=None) if isinstance(s, Linear) else s
            for n, s in definition.specs.items()
        },
    )
    built = build_designs(
        plain, {n: replace(f, offsets=()) for n, f in parsed.items()}, table, MOST_FOR_A_MATRIX, {}
    )
    designs = {name: design for name, (design, _) in built.items()}
    shifts = {
        name: [mixed.value(e) for e in offsets_of(definition, name, f)]
        for name, f in parsed.items()
    }
    if weights is not None and definition.joint:
        raise ModelError(
            "A joint density has no independent rows to weight. Read the weights inside it."
        )
    weights = mixed.value(weights) if isinstance(weights, str) else weights
    if weights is not None and jnp.shape(weights) != (len(table),):
        raise DataError(
            f"The weights have shape {jnp.shape(weights)}, and the data {len(table)} rows."
        )
    return TracedData(
        definition,
        columns,
        designs,
        {name: _matrix(design, values, len(table)) for name, design in designs.items()},
        {name: sum(parts) if parts else None for name, parts in shifts.items()},
        None if weights is None else jnp.asarray(weights, float),
        len(table),
    )


def _columns(definition: Definition, mixed: _Mixed) -> dict[str, Numbers]:
    """Columns whose values are known get every check."""
    if regression := definition.regression:
        if not any(map(mixed.is_traced, regression.columns.values())):
            return {
                name: field.values
                for name, field in read_fields(definition, {}, mixed.table)[0].items()
            }
        return regression.unchecked(
            {name: mixed.value(e) for name, e in regression.columns.items()}
        )
    readings, columns = discover(definition, mixed.table), {}
    for name, reading in readings.items():
        if name in mixed.traced:
            columns[name] = mixed.column(name).astype(reading.dtype).reshape(-1, *reading.shape)
        else:
            columns[name] = jnp.asarray(
                read_columns({name: reading}, mixed.table)[0][name].values, reading.dtype
            )
        if definition.takes_numbers and mixed.table.is_number(name):
            columns[name] = columns[name][0]
    return columns


def _matrix(design: Design, values: Mapping[str, Array], rows: int) -> Numbers:
    """A term is linear in each of its numeric factors, so their values multiply its columns."""
    matrix, parts = design.rows(np.arange(rows)), []
    if not values or not design.names:
        return matrix
    for term in design.formula.terms:
        part = matrix[:, design.terms[term.name]]
        for value in (values[factor] for factor in term.factors if factor in values):
            if value.ndim > 1 and part.shape != value.shape:
                raise ModelError(
                    f"A traced matrix cannot be part of the interaction {term.name!r}."
                )
            part = part * value.reshape(rows, -1)
        parts.append(part)
    return jnp.concatenate(parts, axis=1)
