"""Average marginal effects on the mean, by raw variable.

A variable is changed in the table itself, so its effect passes through every term that reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.columns import Column, Factor, as_factor
from jaxlik.data.expressions import columns_read
from jaxlik.data.table import Table
from jaxlik.errors import ModelError
from jaxlik.estimation.attaching import Attachment, attach
from jaxlik.estimation.definition import Named, RowFunction
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.delta import covariance_root, standard_errors
from jaxlik.inference.distribution import chance_of
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.latent import under
from jaxlik.inference.prediction import COLUMNS
from jaxlik.lazy import pd
from jaxlik.progress import progress

_STEP = 1e-5  # of a variable's spread


class _Averages:
    """Weighted sums of the mean over the rows, each with its gradient after it."""

    def __init__(self, solution: Solution, attachment: Attachment, table: Table) -> None:
        self.theta, self.attachment, self.table = solution.estimate.theta, attachment, table
        weights = solution.problem.rows.weights
        self.shares = (
            np.full(len(table), 1 / len(table)) if weights is None else weights / weights.sum()
        )

    def __call__(self, name: str, column: Column, factors: Floats | float = 1.0) -> Floats:
        likelihood = self.attachment.on(self.table.assigned(name, column), self.shares * factors)
        if likelihood.plan.joint:
            values = np.column_stack([likelihood.values(self.theta), likelihood.scores(self.theta)])
            return (self.shares * factors) @ values
        likelihood.cheap = False
        value, score, _ = likelihood.expand(self.theta, False)
        return np.append(value, score)


def marginal_effects(solution: Solution, level: float) -> pd.DataFrame:
    solution.target.verify_functions()
    problem = solution.problem
    if not (levels := problem.definition.levels):
        mean = problem.definition.require("marginal effects", "mean")
        return _table(solution, Named(mean, "mean"), level)

    tables = (_table(solution, chance_of(problem, code), level) for code in range(len(levels)))
    return pd.concat(
        table.add_prefix(f"{name}.", axis=0) for name, table in zip(levels, tables, strict=True)
    )


def _table(solution: Solution, mean: RowFunction, level: float) -> pd.DataFrame:
    problem, table = solution.problem, solution.table()
    mean = under(problem, mean, "average") if problem.definition.dependent else mean
    attachment = attach(problem, mean, table)
    variables = [
        name for name in attachment.covariates(table) if name != problem.definition.response
    ]
    if not variables:
        raise ModelError("The mean reads no covariate, so it has no marginal effects.")
    average = _Averages(solution, attachment, table)
    effects: dict[str, Floats] = {}
    with progress(len(variables), "Marginal effects") as bar:
        for name in variables:
            effects.update(_effects(average, name))
            bar.update()
    values = np.array(list(effects.values()))
    estimate, se = values[:, 0], standard_errors(covariance_root(solution, values[:, 1:]))
    reach = critical_value(level, solution.covariance.dof) * se
    return pd.DataFrame(
        np.column_stack([estimate, se, estimate - reach, estimate + reach]), list(effects), COLUMNS
    )


def _effects(average: _Averages, name: str) -> Iterator[tuple[str, Floats]]:
    column, attachment = average.table[name], average.attachment
    coded = [
        f
        for n in attachment.predictors
        for e, f in attachment.problem.designs[n].factors.items()
        if e == name or (e.startswith("C(") and _only(e, name, average.table, f))
    ]
    index = name in attachment.readings and attachment.readings[name].dtype is np.int64
    if isinstance(column, Factor) or coded or index:
        factor = as_factor(column).used()
        levels = coded[0].levels if coded else factor.levels
        rows = [int(np.argmax(factor.codes == factor.levels.index(level))) for level in levels]
        base, *others = (average(name, column[np.full(len(column), row)]) for row in rows)
        yield from (
            (f"{name}[{level}]", other - base)
            for level, other in zip(levels[1:], others, strict=True)
        )
    elif column.ndim == 1:
        yield name, _numeric(partial(average, name), column)
    else:
        matrix = np.array(column, float)
        for j in range(matrix.shape[1]):

            def with_column(values: Floats, factors: Floats | float, j: int = j) -> Floats:
                matrix[:, j] = values
                return average(name, matrix.view(), factors)

            if np.ptp(column[:, j]):
                yield f"{name}[{j}]", _numeric(with_column, column[:, j])
            matrix[:, j] = column[:, j]


def _only(expression: str, name: str, table: Table, factor: Factor) -> bool:
    """Whether a `C(...)` codes this variable's own values, and not a function of it."""
    column = table[name]
    return columns_read(expression, table) == [name] and set(
        as_factor(column).used().levels
    ) == set(factor.levels)


def _numeric(average: Callable[[Floats, Any], Floats], column: Floats) -> Floats:
    low, high = float(column.min()), float(column.max())
    if ((column == 0) | (column == 1)).all() and low < high:
        return average(np.ones_like(column), 1.0) - average(np.zeros_like(column), 1.0)
    values = np.asarray(column, float)
    step = _STEP * np.minimum(values.std() or 1.0, values if low > 0 else np.inf)

    def slope(step: Floats) -> Floats:
        above, below = values + step, values - step
        if low < high:  # a spline is not defined past the data
            above, below = np.minimum(above, high), np.maximum(below, low)
        return average(above, 1 / (above - below)) - average(below, 1 / (above - below))

    near, far = slope(step), slope(2 * step)
    # A threshold such as I(x > 5) has no derivative that means anything.
    smooth = near.any() and abs(near[0] - far[0]) <= 0.01 * np.abs(near).max()
    return 2 * near - far if smooth else near * np.nan
