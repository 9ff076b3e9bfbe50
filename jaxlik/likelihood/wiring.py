"""Connects a function of `p` and `d` to the parameter vector and to the fields of a source."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.blocks import load
from jaxlik.data.design import DensePiece, Design
from jaxlik.data.source import Field, Geometry, Source, Stack
from jaxlik.errors import ModelError
from jaxlik.likelihood.calling import call, one_number
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.plan import PiecePlan, Plan, Predictor, Slot
from jaxlik.likelihood.tracing import trace
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear, Spec
from jaxlik.parameters.views import Parameters, labelled_parameters
from jaxlik.record import Record


def input_type(spec: Spec, rows: tuple[int, ...], natural: bool = False) -> ShapeDtypeStruct:
    """What a traced function takes for a parameter. `rows` is the shape of a predictor."""
    if isinstance(spec, Linear):
        return ShapeDtypeStruct(rows, np.float64)
    transform = spec.transform
    by_label = natural and not transform.elementwise
    return ShapeDtypeStruct(
        (len(transform.indices()),) if by_label else transform.raw_shape, np.float64
    )


@dataclass(frozen=True, eq=False)
class Wiring:
    """Numbers the fields that hold a model's data. Predictors' positions count from zero."""

    fields: list[Field]
    columns: dict[str, int]
    predictors: dict[str, Predictor]
    contrasts: list[Array]
    weights: int | None


def wire_fields(
    columns: Mapping[str, Field],
    designs: Mapping[str, tuple[Design, Floats | None]],
    weights: Floats | None,
) -> Wiring:
    fields: list[Field] = []
    contrasts: list[Array] = []

    def number(values: Numbers | Stack, dtype: type = np.float64) -> int:
        """Predictors with the same design read the same field."""
        for index, field in enumerate(fields):
            if field.values is values and field.dtype is dtype:
                return index
        fields.append(Field(values, dtype))
        return len(fields) - 1

    def optional(values: Numbers | Stack | None) -> int | None:
        return None if values is None else number(values)

    def piece_plan(piece: Any) -> PiecePlan:
        if isinstance(piece, DensePiece):
            return PiecePlan(piece.positions, number(piece.columns))
        plan = PiecePlan(
            piece.positions, number(piece.codes, np.int32), True, optional(piece.values)
        )
        if piece.contrast is None:
            return plan
        contrasts.append(jax.device_put(piece.contrast))
        return replace(plan, contrast=len(contrasts) - 1)

    numbered = {name: number(*field) for name, field in columns.items()}
    predictors = {
        name: Predictor(tuple(map(piece_plan, design.pieces)), optional(offset))
        for name, (design, offset) in designs.items()
    }
    return Wiring(fields, numbered, predictors, contrasts, optional(weights))


def over_rows(
    what: str,
    function: Callable[[Any, Any], Any],
    specs: Mapping[str, Spec],
    layout: Layout,
    wiring: Wiring,
    source: Source,
    *,
    joint: bool,
    natural: bool = False,
    name: Hashable = None,
    built_in: bool = False,
    numbers: Collection[str] = (),
) -> Likelihood:
    """`function(p, d)` on a source. With `natural`, theta holds the estimated labels' values.

    `name` and `built_in` are as for `trace`. `numbers` are columns that only repeat one number,
    which is what a joint function is given.
    """
    rows = (source.geometry.chunk,) if joint else ()

    def traced(*values: Array) -> Array:
        p = Parameters(specs, dict(zip(specs, values, strict=False)), natural=natural)
        row = dict(zip(wiring.columns, values[len(specs) :], strict=True))
        row |= {name: jax.lax.index_in_dim(row[name], 0, keepdims=False) for name in numbers}
        result = call(what, function, p, Record("column", row, row.__getitem__), by_row=not joint)
        if not joint:
            return one_number(
                what, result, " Add up the terms of one observation, or pass joint=True."
            )
        if sum(length > 1 for length in result.shape) > 1:
            raise ModelError(
                f"{what} must return a total or a vector, not shape {result.shape}. Has a column "
                "been broadcast against another?"
            )
        return result.reshape(-1) if result.ndim else result

    fields = [wiring.fields[index] for index in wiring.columns.values()]
    types = [ShapeDtypeStruct(rows + field.shape, field.dtype) for field in fields]
    name = name and (name, natural, joint, *wiring.columns)
    return _wire(traced, specs, layout, wiring, source, types, joint, natural, name, built_in)


def of_parameters(
    what: str,
    function: Callable[[Any], Any],
    layout: Layout,
    finish: Callable[[Array], Array] = lambda result: result,
    natural: bool = False,
) -> Likelihood:
    """`finish(function(p))` as a function of theta."""

    def traced(*values: Array) -> Array:
        p = labelled_parameters(layout, dict(zip(layout.blocks, values, strict=True)), natural)
        return finish(call(what, function, p))

    specs = {name: block.spec for name, block in layout.blocks.items()}
    return _wire(traced, specs, layout, Wiring([], {}, {}, [], None), _no_data(), [], True, natural)


@cache
def _no_data() -> Source:
    return load([], Geometry(1, 1, (), 1), 1)


def _wire(
    function: Callable[..., Array],
    specs: Mapping[str, Spec],
    layout: Layout,
    wiring: Wiring,
    source: Source,
    column_types: Sequence[ShapeDtypeStruct],
    joint: bool,
    natural: bool,
    trace_name: Hashable = None,
    built_in: bool = False,
) -> Likelihood:
    rows = (source.geometry.chunk,) if joint else ()
    types = [input_type(spec, rows, natural) for spec in specs.values()]
    graph, closed_over = trace(function, [*types, *column_types], trace_name, built_in)
    nodes = iter(graph.inputs)
    constants = {next(nodes): value for value in closed_over}
    slots, predictors, size = [], [], 0
    for (name, spec), kind in zip(specs.items(), types, strict=True):
        if isinstance(spec, Linear):
            predictors.append((next(nodes), _shifted(wiring.predictors[name], size)))
            size += len(layout.blocks[name].labels)
        elif spec.fixed:
            constants[next(nodes)] = jax.device_put(spec.start)
        else:
            slots.append((next(nodes), Slot(size, kind.shape)))
            size += math.prod(kind.shape)
    plan = Plan(
        graph,
        source.geometry,
        size,
        tuple((node, len(wiring.contrasts) + i) for i, node in enumerate(constants)),
        tuple(slots),
        tuple(predictors),
        tuple(zip(nodes, wiring.columns.values(), strict=True)),
        wiring.weights,
        joint,
    )
    return Likelihood(plan, [*wiring.contrasts, *constants.values()], source)


def _shifted(predictor: Predictor, start: int) -> Predictor:
    pieces = (replace(p, positions=tuple(start + i for i in p.positions)) for p in predictor.pieces)
    return replace(predictor, pieces=tuple(pieces))
