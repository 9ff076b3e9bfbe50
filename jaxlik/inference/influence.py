"""How far each observation moves the estimates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.random_effects import Effects
from jaxlik.estimation.replicates import tiles
from jaxlik.inference.covariances import require_contributions
from jaxlik.lazy import pd

_ROWS_REFITTED = 4_000_000  # refits times rows: every row, up to 2,000 of them
_FEWEST_REFITS = 16


def influence(solution: Solution) -> pd.DataFrame:
    """First-order values miss a row of high leverage, so the largest are replaced by refits."""
    solution.target.verify()
    problem, estimate, likelihood = solution.problem, solution.estimate, solution.target.by_unit
    require_contributions(likelihood)
    root, unsound = estimate.spread.of(problem.layout.jacobian(estimate.theta))
    if not root.size:
        raise ModelError(f"A fit with status '{estimate.status}' has no measure of influence.")
    scores = likelihood.row_slopes(estimate.theta, estimate.spread.regular)
    if problem.rows.sampling and problem.rows.weights is not None:
        scores = scores * problem.rows.weights[:, None]
    shifts, distance = np.where(unsound, np.nan, scores @ root.T), np.mean(scores**2, axis=1)
    if estimate.status is Status.CONVERGED and not problem.definition.at_once and len(scores) > 1:
        rows = np.argsort(-distance)[: max(_ROWS_REFITTED // len(scores), _FEWEST_REFITS)]
        thetas = _without_each(solution, rows)
        shifts[rows] = problem.layout.entries(estimate.theta) - problem.layout.entries_of_many(
            thetas
        )
        distance[rows] = np.mean(
            np.linalg.solve(estimate.spread.regular, (thetas - estimate.theta).T) ** 2, axis=0
        )
    columns = [*problem.layout.labels, "cooks_distance"]
    values = np.column_stack([shifts, distance])
    if isinstance(effects := problem.definition.latent, Effects):
        groups = pd.Index(effects.factor(problem.rows.table).levels, name=effects.by)
        return pd.DataFrame(values, groups, columns)
    return problem.rows.table.aligned(values, columns)


def _without_each(solution: Solution, rows: Indices) -> Floats:
    """The estimate with one observation fewer in each of these rows; NaN if there is none."""
    solution = replace(solution, target=solution.target.weighted())
    weights, sampling = np.asarray(solution.problem.rows.weights), solution.problem.rows.sampling

    def draw(numbers: range) -> Floats:
        variants, left_out = np.tile(weights, (len(numbers), 1)), rows[numbers]
        variants[np.arange(len(numbers)), left_out] = 0 if sampling else weights[left_out] - 1
        return variants

    each = tiles(solution, solution.problem.wiring.weights or 0, draw, len(rows), "Influence")
    return np.vstack([np.where(e.has(Status.CONVERGED)[:, None], e.theta, np.nan) for _, e in each])
