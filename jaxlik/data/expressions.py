"""Evaluates the Python expressions in formulas, offsets and weights against a table."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.columns import Column, Factor, as_factor, read_column
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, Error, ModelError, listing, unknown
from jaxlik.lazy import pd

_NUMPY_FUNCTIONS = ("sqrt", "abs", "log1p", "expm1", "sin", "cos", "tan", "floor", "ceil", "pi")


@dataclass(frozen=True, eq=False)
class Evaluated:
    """An expression's value, with the names of its columns or the contrasts of its levels."""

    values: Column
    fields: tuple[Any, ...] | None = None
    contrasts: Any = None


@lru_cache(maxsize=1024)
def parse_expression(expression: str) -> tuple[str, dict[str, str]]:
    """Plain Python source, and the name that each of its variables stands for."""
    from formulaic.utils.code import sanitize_variable_names

    quoted: dict[str, str] = {}
    try:
        source = sanitize_variable_names(expression, {}, quoted, template="_quoted_{}")
        tree = ast.parse(source, mode="eval")
    except SyntaxError:
        raise ModelError(
            f"{expression!r} is neither a column nor a Python expression. Inside an "
            "expression, put `backticks` around a name that has spaces or dots."
        ) from None

    class Unquote(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            match node:
                case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                    quoted[alias := f"_quoted_{len(quoted)}_"] = name
                    return ast.Name(alias)
            return self.generic_visit(node)

    tree = Unquote().visit(tree)
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    functions = {node.id for node in called if isinstance(node, ast.Name)}
    variables = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in called:
            name = quoted.get(node.id, node.id)
            if node.id in functions:  # a column called C, in C(C)
                node.id = f"_column_{name}"
            variables[node.id] = name
    return ast.unparse(tree), variables


def columns_read(expression: str, table: Table) -> list[str]:
    if expression in table.names:
        return [expression]
    return [name for name in parse_expression(expression)[1].values() if name in table.names]


def evaluate(
    expression: str, table: Table, state: MutableMapping[str, Any] | None = None
) -> Evaluated:
    """`state` collects what transforms such as `scale` and `bs` learn from the data."""
    if expression in table.names:
        return Evaluated(table[expression])
    try:
        try:
            result = _run(expression, table, state, booleans=False)
        except TypeError:  # booleans count as 0 and 1, unless logic such as `a & b` needs them
            result = _run(expression, table, state, booleans=True)
    except Error:
        raise
    except NameError as error:
        name = parse_expression(expression)[1].get(error.name or "", error.name)
        if name not in parse_expression(expression)[1].values():
            raise ModelError(f"Formulas have no function {name!r}; NumPy is there as np.") from None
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


def _run(
    expression: str, table: Table, state: MutableMapping[str, Any] | None, booleans: bool
) -> Evaluated:
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.cast import as_columns
    from formulaic.utils.stateful_transforms import stateful_eval

    def categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Evaluated:
        factor = as_factor(read_column(expression, values))
        if levels is not None:
            factor = factor.with_levels(tuple(levels), f"The levels in {expression!r}")
        return Evaluated(factor, contrasts=contrasts)

    source, variables = parse_expression(expression)
    scope = TRANSFORMS | {name: getattr(np, name) for name in _NUMPY_FUNCTIONS}
    scope |= {"C": categorical, "factor": categorical, "offset": TRANSFORMS["I"]}
    for variable, name in variables.items():
        if name in table.names:
            only_coded = re.match(rf"C\({variable}[,)]", source) is not None
            column = table[name]
            # `status == 2` would be false in every row of text. A method may be converting it.
            if isinstance(column, Factor) and not only_coded and f"{variable}." not in source:
                refuse_doubtful_text(name, column.used())
            scope[variable] = _operand(column, only_coded, booleans)
    with np.errstate(all="ignore"):  # the caller names the row of any value that is not finite
        result = stateful_eval(source, scope, None, state, None)
    if isinstance(result, Evaluated):
        return result
    if np.ndim(result) == 0 and not isinstance(result, dict):
        return Evaluated(read_column(expression, np.full(len(table), result)))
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


def refuse_reading_other_rows(
    expression: str, table: Table, state: Mapping[str, Any], doubt: str
) -> None:
    """A lag or a rank shows itself when some of the rows, in another order, give other values."""
    if expression in table.names or len(table) < 4:
        return
    table = table.take(np.arange(min(len(table), 1000)))
    picks = np.random.default_rng(0).permutation(len(table))[: len(table) * 3 // 4]
    whole, part = (evaluate(expression, t, dict(state)).values for t in (table, table.take(picks)))
    if isinstance(whole, Factor):
        same = pd.Index(whole.levels)[whole.codes[picks]].equals(pd.Index(part.levels)[part.codes])
    else:
        same = np.allclose(whole[picks], part, 1e-9, 1e-300, equal_nan=True)
    if not same:
        raise ModelError(
            f"{expression!r} reads other rows than its own, {doubt}. Compute it beforehand."
        )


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
