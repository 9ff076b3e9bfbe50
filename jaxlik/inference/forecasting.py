"""Smoothed values and forecasts of a time series, at the estimate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlik import lapack
from jaxlik.arrays import Floats
from jaxlik.data.table import Origin, Table, read_table
from jaxlik.device import rounded_up
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Named
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.prediction import COLUMNS, evaluate
from jaxlik.inference.simulation import require_estimate, whole_count
from jaxlik.lazy import pd
from jaxlik.parameters.views import given_parameters
from jaxlik.settings import require_jax


@partial(jax.jit, static_argnums=(0, 1))
@partial(lapack.unbatched, static=(0, 1))
def _signal(
    system_of: Callable[[Any], Any], smoothed: bool, values: dict[str, Floats], centred: Floats
) -> Any:
    system = system_of(given_parameters(values))
    means, covs = system.smooth(centred) if smoothed else system.filter(centred)
    return means[:, 0], covs[:, 0, 0], system.noise_var


def _regression(solution: Solution, table: Table) -> Floats:
    if solution.problem.main is None:
        return np.zeros(len(table))
    kept, values = evaluate(solution, Named(lambda p, d: p.mu, "trend"), table, 0.0)
    if len(kept) < len(table):
        raise DataError("The regressors have a gap in some future row.")
    return values[:, 0]


def _path(solution: Solution, future: Table | None, level: float) -> Floats:
    require_jax()
    problem, theta = solution.problem, solution.estimate.theta
    if problem.definition.system is None:
        raise ModelError(
            "Only a time series has forecasts and smoothed values. For other models, use predict."
        )
    require_estimate(solution)
    trend, y = (
        _regression(solution, solution.table()),
        problem.column(str(problem.definition.response)),
    )
    ahead = np.zeros(0) if future is None else _regression(solution, future)
    values = {
        name: block.value(theta)
        for name, block in problem.layout.blocks.items()
        if name != problem.main
    }
    count = len(y) + len(ahead)
    centred = np.pad(y - trend, (0, rounded_up(count) - len(y)), constant_values=np.nan)
    mean, variance, noise = map(
        np.asarray, _signal(problem.definition.system, future is None, values, centred)
    )
    mean, variance = mean[:count], variance[:count]
    estimate, se = (
        mean + np.r_[trend, ahead],
        np.sqrt(np.maximum(variance, 0) + (future is not None) * noise),
    )
    reach = critical_value(level) * se
    return np.column_stack([estimate, se, estimate - reach, estimate + reach])[
        0 if future is None else len(y) :
    ]


def smooth(solution: Solution, level: float) -> pd.DataFrame:
    return solution.problem.rows.table.aligned(_path(solution, None, level), COLUMNS)


def forecast(solution: Solution, ahead: Any, level: float) -> pd.DataFrame:
    if not np.isscalar(ahead):
        return (future := read_table(ahead)).aligned(_path(solution, future, level), COLUMNS)
    steps = np.arange(1, whole_count(ahead, "The number of steps") + 1)
    try:
        path = _path(solution, Table(Origin(["(step)"], lambda _: steps)), level)
    except DataError as error:
        if "no column" not in str(error):
            raise
        raise ModelError(
            "The model has regressors, so pass a table of their future values, one row a step."
        ) from None
    return pd.DataFrame(path, pd.Index(steps, name="step"), COLUMNS)
