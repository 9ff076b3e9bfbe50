"""Evaluates the Python expressions in formulas, offsets and weights against a table."""

from __future__ import annotations

import builtins
from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.columns import Column, Factor, as_factor, read_column
from jaxlik.data.names import Code, Name, Number, in_backticks
from jaxlik.data.operations import MATHEMATICS, compute, exp10, is_closed
from jaxlik.data.syntax import CODERS, LEARNING, Expression, parse_expression
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, Error, ModelError, listing, unknown
from jaxlik.lazy import pd


@dataclass(frozen=True, eq=False)
class Evaluated:
    """An expression's value, with the names of its columns or the contrasts of its levels."""

    values: Column
    fields: tuple[Any, ...] | None = None
    contrasts: Any = None


def is_column(expression: str, table: Table) -> bool:
    """Whether the text names a column. If it could be computed too, its type says which it is."""
    if isinstance(expression, Name) or expression in table.computed:
        return True
    if isinstance(expression, Number) or not table.is_name(expression):
        return False
    if isinstance(expression, Code):
        with suppress(ModelError):
            parsed = parse_expression(expression)
            names = [name for spelled, name in parsed.variables.items() if spelled != "pi"]
            known = all(name in _functions() for name in parsed.functions.values())
            return not (names and known and all(map(table.is_name, names)))
    return True


def columns_read(expression: str, table: Table) -> list[str]:
    if is_column(expression, table):
        return [expression]
    return [name for name in parse_expression(expression).variables.values() if table.is_name(name)]


def evaluate(
    expression: str, table: Table, state: MutableMapping[str, Any] | None = None
) -> Evaluated:
    """`state` collects what transforms such as `scale` and `bs` learn from the data."""
    if is_column(expression, table):
        return Evaluated(table[expression])
    parsed = parse_expression(expression)
    if parsed.column is not None and table.is_name(parsed.column):
        return Evaluated(table[parsed.column])
    for variable, attribute in parsed.attributes:
        if table.is_name(name := f"{variable}.{attribute}"):
            raise ModelError(f"In {expression!r}, write the column {name} as {in_backticks(name)}.")
    state = {} if state is None else state
    try:
        try:
            result = _run(expression, table, state, booleans=False)
        except TypeError:  # booleans count as 0 and 1, unless logic such as `a & b` needs them
            result = _run(expression, table, state, booleans=True)
    except Error:
        raise
    except NameError as error:
        if error.name in parsed.functions:
            name = parsed.functions[str(error.name)]
            raise ModelError(f"Formulas have no function {name!r}; NumPy is there as np.") from None
        name = parsed.variables.get(error.name or "", str(error.name))
        raise DataError(unknown("column", name, table.names)) from None
    except Exception as error:
        text = [n for n in columns_read(expression, table) if isinstance(table[n], Factor)]
        if text and isinstance(error, TypeError):
            raise DataError(
                f"Cannot evaluate {expression!r}: {listing(text)} holds text or categories."
            ) from error
        hint = " For a power, write ** and not ^." if "^" in expression else ""
        raise ModelError(f"Cannot evaluate {expression!r}: {error}.{hint}") from error
    if len(result.values) != len(table):
        raise ModelError(f"{expression!r} gives {len(result.values)} values for {len(table)} rows.")
    return result


@cache
def _functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    # formulaic's Q needs formulaic's own evaluator.
    functions = {name: f for name, f in TRANSFORMS.items() if name != "Q"}
    functions |= {name: getattr(np, name) for name in MATHEMATICS}
    return functions | {"exp10": exp10, "offset": functions["I"], "factor": functions["C"]}


def _categorical(expression: str, values: Any, contrasts: Any = None, *, levels: Any = None) -> Any:
    factor = as_factor(read_column(expression, values))
    if levels is not None:
        factor = factor.with_levels(tuple(levels), f"The levels in {expression!r}")
    return Evaluated(factor, contrasts=contrasts)


def scope_of(
    parsed: Expression, table: Table, state: MutableMapping[str, Any], booleans: bool
) -> dict[str, Any]:
    """A name that means nothing is left out, and raises when it is reached."""
    functions = _functions() if is_closed(parsed) else vars(builtins) | _functions()
    scope: dict[str, Any] = {"pi": np.pi}
    for spelled, name in parsed.functions.items():
        if name in CODERS:
            scope[spelled] = partial(_categorical, parsed.text)
        elif name in LEARNING:
            own = state.setdefault(spelled.removesuffix("()"), {})
            scope[spelled] = partial(functions[name], _state=own)
        elif name in functions:
            scope[spelled] = functions[name]
    with_methods = {variable for variable, _ in parsed.attributes}
    for spelled, name in parsed.variables.items():
        if table.is_name(name):
            only_coded = spelled in parsed.only_coded
            column = table[name]
            # `status == 2` would be false in every row of text. A method may be converting it.
            if isinstance(column, Factor) and not only_coded and spelled not in with_methods:
                refuse_doubtful_text(name, column.used())
            scope[spelled] = _operand(column, only_coded, booleans)
        elif spelled in functions and spelled not in LEARNING and not is_closed(parsed):
            scope[spelled] = functions[spelled]  # as in x.map(log)
    return scope


def _run(
    expression: str, table: Table, state: MutableMapping[str, Any], booleans: bool
) -> Evaluated:
    parsed = parse_expression(expression)
    with np.errstate(all="ignore"):  # the caller names the row of any value that is not finite
        result = compute(parsed, scope_of(parsed, table, state, booleans))
    if isinstance(result, Evaluated):
        return result
    if np.ndim(result) == 0 and not isinstance(result, dict):
        return Evaluated(read_column(expression, np.full(len(table), result)))
    return read_result(expression, result)


def read_result(expression: str, result: Any) -> Evaluated:
    """What one of formulaic's transforms returns may be a dict of columns."""
    from formulaic.utils.cast import as_columns

    result = as_columns(result)
    if isinstance(result, dict):
        fields = tuple(field for field in result if not str(field).startswith("__"))
        matrix = np.array([np.asarray(result[field], float) for field in fields]).T
        return Evaluated(matrix, fields)
    return Evaluated(read_column(expression, getattr(result, "__wrapped__", result)))


def _operand(column: Column, as_it_is: bool, booleans: bool) -> Any:
    """Integers become floats, so that no arithmetic overflows."""
    if isinstance(column, Factor):
        return pd.Series(pd.Categorical.from_codes(column.codes, column.levels, column.ranked))
    if not as_it_is and not (booleans and column.dtype.kind == "b"):
        column = np.asarray(column, np.float64)
    return pd.Series(column, copy=False) if column.ndim == 1 else column


def row_numbers(what: str, expression: str, table: Table) -> Floats:
    return finite_numbers(what, expression, evaluate(expression, table).values, table)


def numbers_by_row(what: str, expression: str, table: Table, gaps: bool = False) -> Floats:
    """As `row_numbers`, but they may be infinite and, with `gaps`, missing."""
    values = _vector(what, expression, evaluate(expression, table).values)
    if not gaps:
        table.require_finite(f"{what} {expression!r}", np.where(np.isinf(values), 0.0, values))
    return values


def numbers_with_gaps(what: str, expression: str, table: Table) -> Floats:
    """As `row_numbers`, but they may be missing where a column that they read is."""
    values = _vector(what, expression, evaluate(expression, table).values)
    gaps = [
        gap for name in columns_read(expression, table) if (gap := table.missing(name)) is not None
    ]
    table.require_finite(f"{what} {expression!r}", np.where(np.any(gaps, axis=0), 0.0, values))
    return values


def finite_numbers(what: str, expression: str, values: Column, table: Table) -> Floats:
    """One finite number per row, in memory of its own."""
    vector = _vector(what, expression, values)
    table.require_finite(f"{what} {expression!r}", vector)
    return vector


def _vector(what: str, expression: str, values: Column) -> Floats:
    if isinstance(values, Factor):
        if not values.levels:  # a column that is empty throughout has no type
            return np.full(len(values), np.nan)
        raise DataError(f"{what} {expression!r} must be numbers, not {listing(values.levels, 3)}.")
    if values.size != len(values):
        raise DataError(f"{what} {expression!r} must be one number per row, not a matrix.")
    return np.array(values, np.float64).reshape(-1)
