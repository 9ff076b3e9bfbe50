"""Average marginal effects on the mean, by raw variable.

A level is changed in the table itself, so its effect passes through every term that reads it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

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
from jaxlik.inference.slopes import AverageSlope
from jaxlik.lazy import pd
from jaxlik.progress import progress


class _Averages:
    """Weighted sums of the mean over the rows, each with its gradient after it."""

    def __init__(self, solution: Solution, attachment: Attachment, table: Table) -> None:
        self.theta, self.attachment, self.table = solution.estimate.theta, attachment, table
        weights = solution.problem.rows.weights
        self.shares = (
            np.full(len(table), 1 / len(table)) if weights is None else weights / weights.sum()
        )

    @cached_property
    def slope(self) -> AverageSlope:
        return AverageSlope(self.attachment, self.table, self.theta, self.shares)

    def __call__(self, name: str, column: Column) -> Floats:
        likelihood = self.attachment.on(self.table.assigned(name, column), self.shares)
        if likelihood.plan.joint:
            values = np.column_stack([likelihood.values(self.theta), likelihood.scores(self.theta)])
            return self.shares @ values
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
    others = {problem.definition.response, *problem.numbers}
    variables = [name for name in attachment.covariates(table) if name not in others]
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
        yield name, _numeric(average, name, np.ones(()))
    else:
        for j, unit in enumerate(np.eye(column.shape[1])):
            if np.ptp(column[:, j]):
                yield f"{name}[{j}]", _numeric(average, name, unit)


def _only(expression: str, name: str, table: Table, factor: Factor) -> bool:
    """Whether a `C(...)` codes this variable's own values, and not a function of it."""
    column = table[name]
    return columns_read(expression, table) == [name] and set(
        as_factor(column).used().levels
    ) == set(factor.levels)


def _numeric(average: _Averages, name: str, direction: Floats) -> Floats:
    """`direction` is 1 for a vector, and picks one column of a matrix."""
    column = np.asarray(average.table[name], float)
    own = np.dot(column, direction)
    if np.isin(own, [0, 1]).all() and np.ptp(own):
        with_one, with_zero = (average(name, np.where(direction, k, column)) for k in (1, 0))
        return with_one - with_zero
    return average.slope(name, direction)
