"""Differentiates a formula's expression in one of its columns, row by row."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.polynomial import chebyshev, polyutils

from jaxlik.arrays import Floats
from jaxlik.data.expressions import evaluate, is_column, read_result, scope_of
from jaxlik.data.operations import compute
from jaxlik.data.syntax import LEARNING, parse_expression
from jaxlik.data.table import Table

_STEP = 1e-6  # of a value, for a function that cannot be differentiated


class _Dual(NDArrayOperatorsMixin):
    """Values with their slopes, which NumPy's functions carry along."""

    __pandas_priority__ = 10_000  # so that a Series leaves arithmetic to this class

    def __init__(self, values: Any, slopes: Any) -> None:
        self.values = np.asarray(values)
        self.slopes = np.broadcast_to(slopes, self.values.shape)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "_Dual":
        return _Dual(self.values[index], self.slopes[index])

    def __array__(self, *_: Any, **__: Any) -> Floats:
        raise TypeError("The slopes would be lost.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return _apply(ufunc, operands) if method == "__call__" and not options else NotImplemented

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        known = function in (np.where, np.clip, np.interp) and not options
        return _apply(function, operands) if known else NotImplemented


def _apply(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """NumPy gives the values, and JAX's function of the same name the slopes."""
    varied = {at: each for at, each in enumerate(operands) if isinstance(each, _Dual)}
    plain = [getattr(each, "values", each) for each in operands]
    values = function(*plain)
    if values.dtype.kind != "f":
        return values

    def twin(*moved: Any) -> Any:
        given = dict(zip(varied, moved, strict=True))
        fixed = [x if x is None else np.asarray(x) for x in plain]
        return getattr(jnp, function.__name__)(*(given.get(at, x) for at, x in enumerate(fixed)))

    points = [each.values for each in varied.values()]
    moves = [each.slopes for each in varied.values()]
    return _Dual(values, jax.jvp(twin, points, moves)[1])


def _basis(
    function: Callable[..., Any], state: Mapping[str, Any], x: Any, *others: Any, **options: Any
) -> Any:
    """A spline, polynomial or scaling. Between its knots, a few points settle it exactly."""
    if not isinstance(x, _Dual):
        return function(x, *others, **options)

    def at(points: Floats) -> Floats:
        return np.asarray(
            read_result("a basis", function(points, *others, **options)).values, float
        )

    values = at(x.values)
    knots = np.asarray(state.get("knots", []), float)
    # A B-spline's first knot is repeated once for each coefficient of a piece.
    degree = max(3, np.sum(knots == knots[0]) - 1) if knots.size else values[0].size
    low, high = x.values.min(), x.values.max()
    edges = np.unique(np.r_[low, knots[(knots > low) & (knots < high)], high])
    pieces = np.searchsorted(edges[1:-1], x.values)
    nodes = chebyshev.chebpts1(degree + 1)
    slopes = np.zeros_like(values)
    for piece in range(len(edges) - 1):
        ends, rows = edges[piece : piece + 2], pieces == piece
        series = chebyshev.chebfit(nodes, at(polyutils.mapdomain(nodes, [-1, 1], ends)), degree)
        derivative = chebyshev.chebder(series, scl=2 / np.ptp(ends))
        places = polyutils.mapdomain(x.values[rows], ends, [-1, 1])
        slopes[rows] = chebyshev.chebval(places, derivative).T
    return _Dual(values, (slopes.T * x.slopes).T)


def slopes_of(
    expression: str, table: Table, state: Mapping[str, Any], name: str, direction: Floats
) -> Floats:
    """The rate at which a numeric expression moves as the column `name` moves in a direction."""
    column = np.asarray(table[name], float)
    if is_column(expression, table) or parse_expression(expression).column is not None:
        return np.broadcast_to(direction, column.shape)
    parsed, state = parse_expression(expression), dict(state)
    scope = scope_of(parsed, table, state, booleans=False)
    scope |= {key: _Dual(column, direction) for key, n in parsed.variables.items() if n == name}
    for key, function in parsed.functions.items():
        if function in LEARNING:
            scope[key] = partial(_basis, scope[key], scope[key].keywords["_state"])
    with np.errstate(all="ignore"):
        try:
            result = compute(parsed, scope)
        except (TypeError, AttributeError):  # it is Python of the user's own, such as `x.map(f)`
            return _by_differences(expression, table, state, name, direction)
    slopes = result.slopes if isinstance(result, _Dual) else np.zeros(np.shape(result))
    return np.asarray(slopes, float)


def _by_differences(
    expression: str, table: Table, state: dict[str, Any], name: str, direction: Floats
) -> Floats:
    column = np.asarray(table[name], float)
    sizes = np.abs(column)
    steps = _STEP * np.maximum(sizes, sizes[sizes > 0].min(initial=1.0))
    ends = [
        np.clip(column + side * steps * direction, column.min(), column.max()) for side in (-1, 1)
    ]
    below, above = (1.0 * evaluate(expression, table.assigned(name, x), state).values for x in ends)
    widths = (ends[1] - ends[0]).reshape(len(column), -1).sum(axis=1)
    return ((above - below).T / widths).T
