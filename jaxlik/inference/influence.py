"""How far each observation moves the estimates."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.data.design import DensePiece
from jaxlik.errors import Error, ModelError
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.estimation.random_effects import Effects
from jaxlik.estimation.replicates import tiles
from jaxlik.estimation.target import Target
from jaxlik.inference.covariances import require_contributions
from jaxlik.lazy import pd
from jaxlik.optimize.objective import Objective

_ROWS_REFITTED = 4_000_000  # refits times rows: every row, up to 2,000 of them
_FEWEST_REFITS = 16
_DECIDING = 0.5  # a unit with more leverage outweighs all the others in some direction
_STEP = 0.01  # standard errors, for second differences
_RESOLUTION = 1e-4  # of a leverage from such differences


def influence(solution: Solution) -> pd.DataFrame:
    """A unit is a row or, with random effects, a group."""
    solution.target.verify()
    problem, estimate, likelihood = solution.problem, solution.estimate, solution.target.by_unit
    require_contributions(likelihood)
    root, unsound = estimate.spread.of(problem.layout.jacobian(estimate.theta))
    if not root.size:
        raise ModelError(f"A fit with status '{estimate.status}' has no measure of influence.")
    # In standard errors, a unit's score is its move, to first order.
    moves = likelihood.row_slopes(estimate.theta, estimate.spread.regular) * _shares(solution)
    units, thetas = np.zeros(0, np.intp), np.zeros((0, problem.layout.size))
    if estimate.status is Status.CONVERGED and len(moves) > 1:
        refine = _of_dependent_units if problem.definition.at_once else _of_independent_rows
        moves, units, thetas = refine(solution, moves)
    shifts = np.where(unsound, np.nan, moves @ root.T)
    if len(units):
        layout = problem.layout
        shifts[units] = layout.entries(estimate.theta) - layout.entries_of_many(thetas)
        moves[units] = np.linalg.solve(estimate.spread.regular, (estimate.theta - thetas).T).T
    columns = [*problem.layout.labels, "cooks_distance"]
    values = np.column_stack([shifts, np.mean(moves**2, axis=1)])
    if isinstance(effects := problem.definition.latent, Effects):
        groups = pd.Index(effects.factor(problem.rows.table).levels, name=effects.by)
        return pd.DataFrame(values, groups, columns)
    return problem.rows.table.aligned(values, columns)


def _shares(solution: Solution) -> Any:
    """The weight that goes when one observation is left out, as a column."""
    rows = solution.problem.rows
    return rows.weights[:, None] if rows.sampling and rows.weights is not None else 1.0


def _leverages(solution: Solution) -> Floats:
    """Each unit's share of the information, added over the parameters.

    A row that holds nearly all of it in some direction is fitted almost exactly. Its score is then
    tiny, however far the estimate would move without it.
    """
    values, theta = solution.target.by_unit.values, solution.estimate.theta
    centre = values(theta)
    steps = _STEP * solution.estimate.spread.regular.T
    falls = sum(2 * centre - values(theta + step) - values(theta - step) for step in steps)
    return np.nan_to_num(falls / _STEP**2, nan=np.inf) * np.ravel(_shares(solution))


def _of_independent_rows(solution: Solution, scores: Floats) -> tuple[Floats, Indices, Floats]:
    """Every row's approximate move, the rows that were refitted, and the estimates without them."""
    rows, count = np.arange(len(scores)), max(_ROWS_REFITTED // len(scores), _FEWEST_REFITS)
    moves = scores
    if count < len(scores):
        remainder = 1 - _leverages(solution)
        # Pregibon's one-step approximation, which is exact for least squares
        moves = scores / np.where(remainder > _RESOLUTION, remainder, np.nan)[:, None]
        distance = np.nan_to_num(np.sum(moves**2, axis=1), nan=np.inf)
        rows = np.lexsort([-distance, remainder > 1 - _DECIDING])
        # A level's only row has a leverage of one, and no refit could do without it.
        hopeless = (remainder <= _RESOLUTION) & _alone_in_a_level(solution)
        rows = rows[~hopeless[rows]][:count]
    thetas = _without_each(solution, rows)
    # At a weight of zero, an extreme row can still overflow.
    for index in np.flatnonzero(np.isnan(thetas[:, 0]))[:_FEWEST_REFITS]:
        thetas[index] = _without(solution, rows[index])
    return moves, rows, thetas


def _alone_in_a_level(solution: Solution) -> Mask:
    problem = solution.problem
    alone = np.zeros(len(problem.rows.table), bool)
    for design in problem.designs.values():
        for piece in design.pieces:
            for codes in () if isinstance(piece, DensePiece) else piece.codes.columns:
                alone |= np.bincount(codes)[codes] == 1
    return alone


def _of_dependent_units(solution: Solution, scores: Floats) -> tuple[Floats, Indices, Floats]:
    """As `_of_independent_rows`. These refits are dear, so they are kept for deciding units."""
    leverages = _leverages(solution)
    units = np.argsort(-leverages)[:_FEWEST_REFITS]
    units = units[leverages[units] > _DECIDING]
    return scores, units, np.array([_without(solution, unit) for unit in units])


def _without(solution: Solution, unit: int) -> Floats:
    """The estimate with one observation fewer in this unit; NaN if there is none."""
    theta = solution.estimate.theta
    solution.target.verify_functions()
    try:
        objective = _objective_without(solution, unit)
    except Error:  # the other rows do not make a model, as when they hold no event
        return theta * np.nan
    estimate = refit(solution, objective, theta, np.arange(len(theta)))
    return estimate.theta if estimate.status is Status.CONVERGED else theta * np.nan


def _objective_without(solution: Solution, unit: int) -> Objective:
    problem, definition = solution.problem, solution.problem.definition
    if definition.joint or isinstance(definition.latent, Effects):  # a term goes, and no row
        terms = definition.whole(problem) if definition.whole else definition.density
        graph = solution.target.density.plan.graph
        kept = np.arange(graph.types[graph.output].size) != unit
        over_rows = problem.over_rows if definition.joint else problem.over_all_rows
        rest = over_rows("The density", lambda p, d: jnp.where(kept, terms(p, d).ravel(), 0.0))
        return solution.target.penalized(rest, 1.0)
    rows, table = problem.rows, solution.table()
    weights = np.ones(len(table)) if rows.weights is None else rows.weights.copy()
    weights[unit] = 0 if rows.sampling else weights[unit] - 1
    kept = weights > 0
    rows = replace(
        rows, table=table.subset(kept), weights=None if rows.weights is None else weights[kept]
    )
    return Target(rebind(problem, rows)).objective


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
