"""Learns which columns a user's functions read, and in which type they need each one."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product, takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Numbers
from jaxlik.data.columns import Factor
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.definition import Definition, RowFunction
from jaxlik.likelihood.calling import call
from jaxlik.likelihood.wiring import input_type
from jaxlik.parameters.views import Parameters
from jaxlik.record import Record, UnknownName


@dataclass(frozen=True)
class Reading:
    shape: tuple[int, ...]  # of one row's value
    dtype: type


def discover(definition: Definition, table: Table) -> dict[str, Reading]:
    """The columns that any of the model's functions read, the response first."""
    functions: dict[str, RowFunction] = {}
    if (response := definition.response) is not None:
        table.matrix(response)
        functions["The response"] = lambda p, d: d[response]
    return needs(definition, functions | _functions(definition), table)[0]


def needs(
    definition: Definition, functions: Mapping[str, RowFunction], table: Table
) -> tuple[dict[str, Reading], set[str]]:
    """The columns and the parameters that some functions read.

    Every column is float64, and an (n, 1) one is a vector, unless a function then fails.

    So no integer overflows, and no result depends on how the data happened to be stored, while
    `p.b[d.group]`, `~d.censored` and `d.X @ p.b` with one coefficient all work.
    """
    failures, parameters = [], set[str]()
    attempt = partial(_try, definition, functions, table, parameters)
    # Last, whatever must be an index is taken for one, so that reading it names the row at fault.
    for squeezed, preferred in (
        *product((True, False), (np.float64, np.int64, np.bool_)),
        (True, None),
    ):

        def reading(name: str, squeezed: bool = squeezed, preferred: Any = preferred) -> Reading:
            with jax.ensure_compile_time_eval():  # this runs in a trace, and it may be resident
                column = table.in_place(name) if squeezed else table.matrix(name)
            if isinstance(column, Factor):
                return _text(name, column, definition.response)
            if preferred is None:
                return Reading(column.shape[1:], np.int64)
            types = _types(column) if preferred is not np.float64 else [preferred]
            return Reading(column.shape[1:], preferred if preferred in types else types[-1])

        try:
            readings = attempt(reading)
        except UnknownName:
            raise
        except ModelError as error:
            failures.append(error)
        else:
            return _relaxed(attempt, table, readings), parameters
    raise failures[1]


def _types(column: Numbers) -> list[type]:
    """The types that hold a column's values exactly, the safest first."""
    column = np.asarray(column)
    known = column[~np.isnan(column)] if column.dtype.kind == "f" else column
    if ((known == 0) | (known == 1)).all():
        return [np.float64, np.bool_, np.int64]  # as an integer, ~1 would be -2
    whole = column.dtype.kind != "f" or (known == np.rint(known)).all()
    return [np.float64, np.int64] if whole else [np.float64]


def _relaxed(
    attempt: Callable[..., dict[str, Reading]], table: Table, readings: dict[str, Reading]
) -> dict[str, Reading]:
    """Give each column the safest shape and type with which the functions still run."""
    for name, reading in list(readings.items()):
        if reading.shape == (1,):
            with suppress(ModelError):
                readings = attempt((readings | {name: replace(reading, shape=())}).__getitem__)
        reading = readings[name]
        types: list[type] = _types(table[name]) if reading.dtype is not np.float64 else [np.float64]
        for dtype in takewhile(partial(operator.is_not, reading.dtype), types):
            with suppress(ModelError):
                relaxed = readings | {name: replace(reading, dtype=dtype)}
                readings = attempt(relaxed.__getitem__)
                break
    return readings


def _text(name: str, column: Factor, response: str | None) -> Reading:
    if name == response:
        return Reading((), np.float64)
    raise DataError(
        f"Column {name!r} holds text or categories ({listing(column.levels, 3)}), and a density "
        f"reads only numbers. Convert it to numbers or codes from 0, use it in a formula, as in "
        f"jl.linear('C({name})'), or, if it is a two-level response, pass response={name!r}."
    )


def _try(
    definition: Definition,
    functions: Mapping[str, RowFunction],
    table: Table,
    parameters: set[str],
    reading: Callable[[str], Reading],
) -> dict[str, Reading]:
    readings: dict[str, Reading] = {}
    rows = (len(table),) if definition.joint else ()

    def placeholder(name: str) -> Array:
        if name not in readings:
            readings[name] = reading(name)
        number = definition.takes_numbers and table.is_number(name)
        return jax.lax.full(() if number else rows + readings[name].shape, 0, readings[name].dtype)

    def run(inputs: dict[str, Array]) -> None:
        def noted(name: str) -> Array:
            parameters.add(name)
            return inputs[name]

        p = Parameters(definition.specs, Record("parameter", inputs, noted))
        for what, function in functions.items():
            call(
                what,
                function,
                p,
                Record("column", table.names, placeholder),
                by_row=not definition.joint,
            )

    jax.eval_shape(run, {name: input_type(spec, rows) for name, spec in definition.specs.items()})
    return readings


def _functions(definition: Definition) -> dict[str, RowFunction]:
    def sample(p: Any, d: Any) -> Any:
        assert definition.sample is not None
        return definition.sample(jax.random.key(jnp.zeros((), int)), p, d)

    functions = {
        "The density": definition.density,
        "The function given as mean=": definition.mean,
        "The function given as logcdf=": definition.logcdf,
        "The function given as sample=": definition.sample and sample,
    }
    return {what: function for what, function in functions.items() if function is not None}
