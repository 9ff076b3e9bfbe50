"""The average slope of the mean in one variable, by the chain rule through every term."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.design import DensePiece, Design, build_design
from jaxlik.data.expressions import columns_read
from jaxlik.data.formula import Term
from jaxlik.data.names import Name
from jaxlik.data.slopes import slopes_of
from jaxlik.data.table import Table
from jaxlik.estimation.attaching import Attachment
from jaxlik.estimation.binding import offsets_of
from jaxlik.estimation.definition import RowFunction, like
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import MOST_PARAMETERS
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.parameters.views import shifted
from jaxlik.record import replaced

_NUDGE = 1e-13  # of a value: enough to be on one side of a kink or a threshold
_JUMP = 1e-7  # of the largest mean: more than rounding, or than a root, makes of a nudge


@dataclass(frozen=True, eq=False)
class _TermSlopes:
    """The derivative of a design through one of its factors. Only `columns` are not zero."""

    design: Design
    columns: Floats  # 1 or 0 for each

    def times(self, coefficients: Floats) -> Floats:
        own = coefficients * self.columns
        return reduce(np.add, (_times(piece, own) for piece in self.design.pieces))

    def transposed_times(self, by_row: Floats) -> Floats:
        result = np.zeros(len(self.columns))
        for piece in self.design.pieces:
            result[list(piece.positions)] += _transposed_times(piece, by_row)
        return result * self.columns


def _times(piece: Any, coefficients: Floats) -> Any:
    own = coefficients[list(piece.positions)]
    if isinstance(piece, DensePiece):
        return np.asarray(piece.columns[:]) @ own
    slots = np.append(own if piece.contrast is None else piece.contrast @ own, 0.0)
    return np.sum(slots[piece.codes[:]] * (1.0 if piece.values is None else piece.values[:]), 1)


def _transposed_times(piece: Any, by_row: Floats) -> Any:
    if isinstance(piece, DensePiece):
        return by_row @ np.asarray(piece.columns[:])
    codes = piece.codes[:]
    terms = by_row[:, None] * (np.ones(codes.shape) if piece.values is None else piece.values[:])
    count = len(piece.positions if piece.contrast is None else piece.contrast)
    sums = np.bincount(codes.ravel(), terms.ravel(), count + 1)[:count]
    return sums if piece.contrast is None else sums @ piece.contrast


def _rate(name: str) -> str:
    """The column that says how fast a predictor, or something in `d`, moves."""
    return f"(rate of {name})"


class AverageSlope:
    def __init__(self, attachment: Attachment, table: Table, theta: Floats, shares: Floats) -> None:
        self.attachment = attachment
        self.table = table
        self.theta = theta
        self.shares = shares
        self.problem = attachment.loaded(table, shares)

    def __call__(self, name: str, direction: Floats) -> Floats:
        """The slope, then its gradient. They are NaN where a threshold leaves no derivative.

        `direction` is 1 for a vector, and picks one column of a matrix.
        """
        sides = self._nudged(name, direction)
        designs = self.problem.designs
        terms = {
            n: list(self._terms(designs[n], sides, name, direction))
            for n in self.attachment.predictors
        }
        predictors = self._predictor_rates(terms, sides, name, direction)
        columns = self._column_rates(sides, name, direction)
        rates = [*predictors.values(), *columns.values()]
        if not rates or not all(np.isfinite(rate).all() for rate in rates):
            return np.full(1 + len(self.theta), np.nan)
        slope = self._slope(predictors, columns)
        by_row = slope.values(self.theta)
        if slope.plan.joint:
            gradient = self.shares @ slope.scores(self.theta)
        else:
            gradient = slope.expand(self.theta, False).score.copy()
        # The predictors' rates, which were held fixed there, are linear in the coefficients.
        for predictor in predictors:
            weights = self._sensitivity(predictor, predictors, columns)
            where = self.problem.layout.blocks[predictor].raw
            gradient[where] += sum(term.transposed_times(weights) for term in terms[predictor])
        result = np.append(self.shares @ by_row, gradient)
        return result if result.any() and not self._jumps(sides, name, by_row) else result * np.nan

    def _nudged(self, name: str, direction: Floats) -> list[Table]:
        """Just below and above each value, but within the data, past which a spline may end."""
        column = np.asarray(self.table[name], float)
        sizes = np.abs(column)
        steps = _NUDGE * np.maximum(sizes, sizes[sizes > 0].min(initial=1.0)) * direction
        ends = column.min(axis=0), column.max(axis=0)
        return [self.table.assigned(name, np.clip(column + s * steps, *ends)) for s in (-1, 1)]

    def _jumps(self, sides: list[Table], name: str, slopes: Floats) -> bool:
        below, above = (self.attachment.on(t, self.shares).values(self.theta) for t in sides)
        widths = (sides[1][name] - sides[0][name]).reshape(len(self.table), -1).sum(axis=1)
        return bool((np.abs(above - below - slopes * widths) > _JUMP * np.abs(above).max()).any())

    def _slopes_of(
        self, expression: str, state: Any, sides: list[Table], name: str, direction: Floats
    ) -> Floats:
        """At a kink, the mean of the slopes on its two sides."""
        below, above = (slopes_of(expression, side, state, name, direction) for side in sides)
        return (below + above) / 2

    def _terms(
        self, design: Design, sides: list[Table], name: str, direction: Floats
    ) -> Iterator[_TermSlopes]:
        """A term is linear in each numeric factor, so that factor's slopes can take its place."""
        formula = design.formula
        for factor in dict.fromkeys(e for term in formula.terms for e in term.factors):
            if factor in design.factors or name not in columns_read(factor, self.table):
                continue
            slopes = self._slopes_of(factor, design.state, sides, name, direction)
            stand_in = Name(self.table.unused_name("(slopes)"))
            terms = [
                Term(tuple(stand_in if e == factor else e for e in term.factors))
                for term in formula.terms
            ]
            columns = np.zeros(len(design.names))
            for term in (term for term in formula.terms if factor in term.factors):
                columns[design.terms[term.name]] = 1.0 if np.isfinite(slopes).all() else np.nan
            table = self.table.assigned(stand_in, np.where(np.isfinite(slopes), slopes, 0.0))
            derived = build_design(
                replace(formula, terms=tuple(terms)), table, MOST_PARAMETERS, design
            )
            yield _TermSlopes(derived, columns)

    def _predictor_rates(
        self,
        terms: Mapping[str, list[_TermSlopes]],
        sides: list[Table],
        name: str,
        direction: Floats,
    ) -> dict[str, Floats]:
        problem, rates = self.problem, {}
        for predictor, own in terms.items():
            coefficients = self.theta[problem.layout.blocks[predictor].raw]
            parts = [term.times(coefficients) for term in own]
            for offset in offsets_of(
                problem.definition, predictor, problem.designs[predictor].formula
            ):
                if name in columns_read(offset, self.table):
                    parts.append(self._slopes_of(offset, {}, sides, name, direction))
            if parts:
                rates[predictor] = reduce(np.add, parts)
        return rates

    def _column_rates(self, sides: list[Table], name: str, direction: Floats) -> dict[str, Floats]:
        expressions = {**{n: Name(n) for n in self.attachment.readings}, **self.attachment.derived}
        return {
            column: self._slopes_of(expression, {}, sides, name, direction)
            for column, expression in expressions.items()
            if name in columns_read(expression, self.table)
        }

    def _slope(self, predictors: Mapping[str, Floats], columns: Mapping[str, Floats]) -> Likelihood:
        """By row, the rate of the mean when these move at these rates."""
        problem, mean = self.problem, self.attachment.function
        for name, rate in predictors.items():
            problem = problem.with_column(_rate(f"p.{name}"), rate)
        picks = {}
        for name, rate in columns.items():
            # A matrix moves in one column, and at the same rate in every row.
            picks[name] = rate[0].reshape(problem.column(name).shape[1:]) if rate.ndim > 1 else None
            if rate.ndim == 1:
                problem = problem.with_column(_rate(f"d.{name}"), rate)
        slope = partial(_directional, mean, tuple(predictors), picks)
        shared = all(pick is None for pick in picks.values())
        function = like(mean, slope, "slope", *predictors, *picks) if shared else slope
        likelihood = problem.over_rows("The mean", function)
        likelihood.cheap = False
        return likelihood

    def _sensitivity(
        self, predictor: str, predictors: Mapping[str, Floats], columns: Mapping[str, Floats]
    ) -> Floats:
        """The derivative of the average mean in each row's predictor."""
        if self.problem.definition.joint:  # a row's predictor may move the mean of any other
            return _through_all_rows(self.problem, self.attachment.function, predictor).values(
                self.theta
            )
        ones = {name: np.full(len(self.table), float(name == predictor)) for name in predictors}
        zeros = {name: np.zeros_like(rate) for name, rate in columns.items()}
        return self.shares * self._slope(ones, zeros).values(self.theta)


def _directional(
    mean: RowFunction, predictors: tuple[str, ...], picks: Mapping[str, Any], p: Any, d: Any
) -> Any:
    def moved(distance: Any) -> Any:
        q, row = p, d
        for name in predictors:
            q = shifted(q, name, partial(jnp.multiply, distance, d[_rate(f"p.{name}")]))
        for name, pick in picks.items():
            rate = d[_rate(f"d.{name}")] if pick is None else pick
            row = replaced(row, name, d[name] + distance * rate)
        return 1.0 * mean(q, row)

    return jax.jvp(moved, (0.0,), (1.0,))[1]


def _through_all_rows(problem: Problem, mean: RowFunction, predictor: str) -> Likelihood:
    def slopes(p: Any, d: Any) -> Any:
        def average(shifts: Any) -> Any:
            return jnp.mean(mean(shifted(p, predictor, lambda: shifts), d))

        return jax.grad(average)(jnp.zeros_like(p.raw[predictor]))

    return problem.over_rows("The mean", slopes)
