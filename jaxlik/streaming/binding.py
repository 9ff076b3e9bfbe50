"""Binds a model to a stream. A sample settles the coding, and each piece is then coded alike."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from jax import Array

from jaxlik.arrays import Numbers
from jaxlik.data import learning
from jaxlik.data.blocks import choose_geometry, piece
from jaxlik.data.columns import Factor
from jaxlik.data.design import Design
from jaxlik.data.expressions import (
    columns_read,
    evaluate,
    is_column,
    row_numbers,
)
from jaxlik.data.formula import Formula
from jaxlik.data.locality import (
    refuse_reading_other_rows,
)
from jaxlik.data.names import Name
from jaxlik.data.rows import Absent, CountedRows, Rows, Weights
from jaxlik.data.source import Block, Geometry, Source
from jaxlik.data.syntax import parse_expression
from jaxlik.data.table import Stream, owned_table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.binding import (
    assemble,
    bind,
    build_designs,
    needed,
    offsets_of,
    parse_formulas,
    read_fields,
    readings_of,
    select,
)
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.discovery import discover
from jaxlik.estimation.problem import Problem, lasting_notes
from jaxlik.estimation.search import MOST_PARAMETERS
from jaxlik.likelihood.wiring import wire_fields
from jaxlik.streaming.passes import Passes, added, renumbered
from jaxlik.streaming.processes import from_all
from jaxlik.streaming.survey import Survey, survey

_NOT_HELD = Absent(
    "This needs all the rows at once, and the fit's were streamed, or spread over processes. Fit "
    "some of them in memory for it or, to predict, pass new rows."
)


@dataclass(frozen=True, eq=False)
class _Rows:
    """All that is known of a stream's rows, whatever terms are fitted to them."""

    passes: Passes
    survey: Survey
    weights: Weights | None
    devices: tuple[Any, ...]
    resident: bool  # they are in memory, so their blocks may be kept
    state: Mapping[str, Any]  # of the transforms
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class StreamedSource:
    """Stands for a `Source`, and is a `Problem`'s `Streamed`."""

    sample: Problem
    _rows: _Rows
    _kept: list[list[Source]] = field(default_factory=list)
    borrowed = resident = False

    def __getattr__(self, name: str) -> Any:
        return getattr(_NOT_HELD, name)

    @property
    def geometry(self) -> Geometry:
        return self.sample.source.geometry

    @property
    def count(self) -> int:
        return self._rows.survey.count

    @property
    def marks(self) -> Mapping[str, Any]:
        return {**self._rows.survey.marks, "(weights)": self._rows.weights}

    def in_sample(self) -> AbstractContextManager[None]:
        return _in_sample(self._rows.survey, self._rows.passes.pooled)

    def _part(self, rows: Rows, number: int) -> Problem:
        own = self._rows
        if rows.sampling and own.weights:  # their mean is one over the stream, not over the piece
            weights = row_numbers("The weight", own.weights.expression, rows.table)
            rows = replace(rows, weights=weights * (own.survey.count / own.survey.weight))
        devices = own.devices and (own.devices[number % len(own.devices)],)
        return _coded(self.sample, rows, self.sample.designs, self.geometry, devices)

    def total(
        self,
        work: Callable[[Problem], list[Any]],
        also: Sequence[str] = (),
        question: Hashable = None,
    ) -> list[Any]:
        return self._rows.passes.total(
            lambda rows, number: work(self._part(rows, number)), also, question
        )

    def sum(self, kernel: Callable[[Block], Sequence[Array]]) -> list[Numbers]:
        passes, point = self._rows.passes, getattr(kernel, "args", ())
        # The point, to seven digits, shows whether all the processes are asking the same.
        question = zlib.crc32(b"".join((t.view(np.int64) >> 29).tobytes() for t in point[:1]))
        if not self._rows.resident:
            totals = self.total(lambda part: part.source.sum(kernel), (), question)
            passes.trusted = self.count == self._rows.survey.read
            return totals

        def local() -> Any:
            if not self._kept:
                self._kept.append(
                    list(passes.each(lambda rows, number, _: self._part(rows, number).source))
                )
            return added(source.sum(kernel) for source in self._kept[0])

        return added(passes.from_all(local, question))

    def with_terms(self, definition: Definition, parsed: Mapping[str, Formula]) -> Problem:
        return _streamed(
            assemble(definition, parsed, readings_of(self.sample), self.sample.rows), self._rows
        )


def _in_sample(found: Survey, pooled: int) -> AbstractContextManager[None]:
    places = found.sample.places
    return renumbered(
        lambda row: f"{places[row, 1]}" + f" of process {places[row, 0]}" * bool(pooled)
    )


def _coded(
    template: Problem,
    rows: Rows,
    designs: Mapping[str, Design],
    geometry: Geometry | None,
    devices: tuple[Any, ...],
) -> Problem:
    """The same model on other rows, in fields of the same form however few they are."""
    definition, table = template.definition, rows.table
    if (response := definition.response) and not definition.levels:
        # A piece that has only one of a response's two levels must still know of the other.
        whole = evaluate(response, template.rows.table).values
        if isinstance(whole, Factor) and isinstance(
            own := evaluate(response, table).values, Factor
        ):
            levels = (whole if whole.declared and len(whole.levels) == 2 else whole.used()).levels
            table = table.assigned(response, own.with_levels(levels, f"The levels of {response!r}"))
    columns, _ = read_fields(definition, readings_of(template), table)
    parsed, learned = (
        {name: d.formula for name, d in designs.items()},
        {d.formula: d for d in designs.values()},
    )
    built = build_designs(definition, parsed, table, MOST_PARAMETERS, learned, "uniform")
    wiring = wire_fields(columns, built, rows.weights)
    geometry = geometry or choose_geometry(wiring.fields, 2**20, template.layout.size, whole=False)
    source = piece(wiring.fields, geometry, len(table), devices)
    designs = {name: design for name, (design, _) in built.items()}
    return replace(
        template, designs=designs, rows=replace(rows, table=table), wiring=wiring, source=source
    )


def _streamed(sample: Problem, rows: _Rows) -> Problem:
    designs = {
        name: replace(
            design, state={key: rows.state.get(key, own) for key, own in design.state.items()}
        )
        for name, design in sample.designs.items()
    }
    sample = _coded(sample, sample.rows, designs, None, rows.devices[:1])
    found, source, sampling = rows.survey, StreamedSource(sample, rows), sample.rows.sampling
    counted = CountedRows(
        cast(Any, _NOT_HELD), None, sampling, (), found.count if sampling else int(found.weight)
    )
    notes = (*lasting_notes(sample.notes), *rows.notes)
    return replace(sample, rows=counted, notes=notes, source=cast(Any, source), stream=source)


def _other_expressions(
    definition: Definition, parsed: Mapping[str, Formula], weights: Weights | None
) -> list[str]:
    """All that are no term of a formula."""
    return [
        *(definition.regression.reads if definition.regression else ()),
        *([weights.expression] if weights else ()),
        *(e for name, formula in parsed.items() for e in offsets_of(definition, name, formula)),
    ]


def _may_have_levels(factor: str) -> bool:
    """A spline has none, and a piece may have too few rows to build one."""
    if isinstance(factor, Name):
        return True
    return factor not in parse_expression(factor).learners


def _outline(definition: Definition, stream: Stream, weights: Weights | None) -> Any:
    """From the first rows: the formulas, the density's own columns, and all that are read."""
    if (head := stream.head()) is None:
        return None
    regression = definition.regression
    readings = [] if regression else list(discover(definition, head))
    parsed = parse_formulas(definition, head, weights)
    expressions = _other_expressions(definition, parsed, weights)
    for expression in expressions:
        evaluate(expression, head)  # names a column that is absent
    names = needed(definition, parsed, readings, head, weights)[1]
    names += [name for e in expressions for name in columns_read(e, head)]
    if not (names := [name for name in head.names if name in set(names)]):
        raise ModelError("The density reads no column, so there is nothing to stream.")
    return parsed, readings, names


def bind_stream(
    definition: Definition,
    stream: Stream,
    weights: Weights | None,
    missing: str,
    most: int,
    devices: tuple[Any, ...],
    pooled: int,
    resident: bool,
    like: Sequence[Design] = (),
    state: Any = (),
) -> Problem:
    """`pooled` is as for `Passes`, and the last two as for `bind`."""
    if definition.at_once or (definition.regression and definition.regression.firth):
        raise ModelError(
            "This model needs all its rows at once, so they cannot be streamed or spread over "
            "processes."
            + " To fit on this process alone, pass devices=jax.local_devices()."
            * bool(pooled)
        )
    outline = partial(_outline, definition, stream, weights)
    outlines = [
        each for each in (from_all(outline, definition.title) if pooled else [outline()]) if each
    ]
    if not outlines:
        raise DataError("The data have no rows to fit.")
    if any((each[:2], set(each[2])) != (outlines[0][:2], set(outlines[0][2])) for each in outlines):
        raise DataError("The model reads different columns on different processes.")
    parsed, readings, names = outlines[0]
    passes = Passes(
        stream,
        names,
        partial(select, definition, parsed, readings, weights=weights, missing=missing),
        pooled,
    )
    expressions = dict.fromkeys(
        e for f in parsed.values() for term in f.terms for e in term.factors
    )
    # A response's numbers are levels too, in a categorical family.
    coded = dict.fromkeys(filter(_may_have_levels, expressions), False) | (
        {definition.response: bool(definition.levels)} if definition.response else {}
    )
    found = survey(passes, coded, weights, most)
    table = owned_table(found.sample.columns)
    with _in_sample(found, pooled):
        sample = bind(definition, table, weights, missing, most, like, state)
    learned = {key: own for design in sample.designs.values() for key, own in design.state.items()}
    doubt = "which a stream may have in another chunk"
    refuse_reading_other_rows(expressions, table, doubt, learned)
    refuse_reading_other_rows(_other_expressions(definition, parsed, weights), table, doubt)
    notes = [
        f"{found.read - found.count:,} rows left out: incomplete, empty, or of weight zero"
    ] * (found.read > found.count)
    if len(table) < found.count and not like:
        computed = [e for e in expressions if not is_column(e, table)]
        nobs = found.count if sample.rows.sampling else int(found.weight)
        learned = learning.settled(
            computed, learned, table, lambda work: passes.total(lambda rows, _: work(rows)), nobs
        )
    return _streamed(
        sample, _Rows(passes, found, weights, devices, resident, learned, tuple(notes))
    )
