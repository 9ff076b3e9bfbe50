"""Works out what the pictures of a fit show."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik import plotting
from jaxlik.data.columns import Factor, as_factor
from jaxlik.data.lifetimes import product_limit
from jaxlik.data.table import read_table
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.attaching import attach
from jaxlik.estimation.definition import AT, ENTRY, STOP, UPPER
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.delta import covariance_root, standard_errors
from jaxlik.inference.distribution import at_value, density_of, logsf_of
from jaxlik.inference.intervals import critical_value, wald_limits
from jaxlik.inference.latent import at_modes, under
from jaxlik.inference.prediction import evaluate
from jaxlik.inference.ranges import range_of_mean
from jaxlik.inference.residuals import residuals
from jaxlik.lazy import pd

_GRID = 150
_ROWS_AVERAGED = 100


def plot_curve(solution: Solution, x: str, level: float, ax: Any) -> Any:
    """The mean against one variable, the others being at their medians or commonest levels."""
    solution.target.verify_functions()
    problem, table = solution.problem, solution.table()
    mean = problem.definition.require("a fitted curve", "mean", "response")
    mean = under(problem, mean, "average") if problem.definition.dependent else mean
    attachment = attach(problem, mean, table)
    if x not in (names := attachment.columns(table)):
        raise ModelError(unknown("variable of the mean called", x, names))
    if not isinstance(table[x], Factor) and table[x].ndim > 1:
        raise ModelError(f"{x!r} is a matrix, so it cannot be an axis.")
    coded = {
        n
        for design in problem.designs.values()
        for e in design.factors
        for n in names
        if e == n or f"({n}" in e
    }
    codes = (
        as_factor(table[x]).used()
        if x in coded or isinstance(table[x], Factor) or np.isin(table[x], [0, 1]).all()
        else None
    )
    axis: Any
    if codes is None:
        axis = along = np.linspace(table[x].min(), table[x].max(), _GRID)
    else:
        along, axis = (
            table[x][np.unique(codes.codes, return_index=True)[1]],
            np.arange(len(codes.levels)),
        )
    numbers = {name: problem.column(name)[0] for name in problem.numbers if name != x}
    grid = read_table({"(row)": np.arange(len(axis))} | numbers)
    for name in (name for name in names if name not in numbers):
        column = table[name]
        if isinstance(column, Factor) or name in coded:
            values = as_factor(column).codes
            typical = column[np.full(len(axis), np.argmax(values == np.bincount(values).argmax()))]
        else:
            middle = np.quantile(np.asarray(column, float), 0.5, axis=0, method="lower")
            typical = np.repeat(middle[None], len(axis), axis=0)
        grid = grid.assigned(name, along if name == x else typical)
    reach = critical_value(level, solution.covariance.dof)
    curve = evaluate(solution, mean, grid, reach, range_of_mean(problem))[1]
    theta = solution.estimate.theta
    fitted = (
        at_modes(solution)
        .over_rows("The mean", problem.definition.require("a fitted curve", "mean"))
        .values(theta)
    )
    observed = residuals(solution, "response") + fitted  # per trial, if there are trials
    observed = (
        problem.column(str(problem.definition.response)) if problem.definition.system else observed
    )
    points = pd.DataFrame({"x": table[x] if codes is None else codes.codes, "y": observed})
    return plotting.curve(
        ax,
        points,
        axis,
        curve,
        None if codes is None else codes.levels,
        (x, str(problem.definition.response)),
    )


def plot_density(solution: Solution, level: float, ax: Any) -> Any:
    """The response's histogram, under its fitted density averaged over the rows.

    Censored times have no histogram, so they get their survival curve.
    """
    solution.target.verify_functions()
    problem, table, theta = solution.problem, solution.table(), solution.estimate.theta
    if problem.definition.at_once:
        raise ModelError("This model has no density for one row. Pass x= for its fitted curve.")
    columns = list(problem.wiring.columns)
    if problem.definition.response is None and len(columns) == 1:
        problem = replace(problem, definition=replace(problem.definition, response=columns[0]))
    if UPPER in problem.wiring.columns:
        raise ModelError("Intervals have no histogram. Judge the fit by plot_residuals().")
    censored = STOP in problem.wiring.columns
    density = at_value(problem, logsf_of(problem)) if censored else density_of(problem)
    y, weights = (
        problem.column(name := str(problem.definition.response)) * 1.0,
        problem.rows.weights,
    )
    grid = np.linspace(y.min(), y.max(), _GRID)
    grid = np.unique(np.rint(grid)) if problem.discrete else grid
    rows = np.unique(np.linspace(0, len(table) - 1, _ROWS_AVERAGED).astype(int))
    pairs = table.take(np.tile(rows, len(grid))).assigned(AT, np.repeat(grid, len(rows)))
    likelihood = attach(problem, density, pairs).on(pairs)
    heights = np.exp(likelihood.values(theta)).reshape(len(grid), len(rows))
    heights *= 1 / len(rows) if weights is None else weights[rows] / weights[rows].sum()
    slopes = np.einsum(
        "gr,grp->gp", heights, np.nan_to_num(likelihood.scores(theta)).reshape(*heights.shape, -1)
    )
    height, se = heights.sum(axis=1), standard_errors(covariance_root(solution, slopes))
    limits = wald_limits(
        height, se, critical_value(level, solution.covariance.dof), 0.0, 1.0 if censored else np.inf
    )
    curve = np.column_stack([height, se, *limits])
    if not censored:
        return plotting.density(ax, y, weights, grid, curve, problem.discrete, name)
    entry = problem.column(ENTRY) if ENTRY in problem.wiring.columns else None
    times, hazards = product_limit(y, np.isinf(problem.column(STOP)), entry, weights)
    # With late entry, the data show survival only from the first entry on.
    first = 1.0 if entry is None else height[0]
    return plotting.survival(ax, times, first * np.exp(-hazards), grid, curve, name)
