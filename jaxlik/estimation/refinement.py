"""Fits that take more than one climb: a mixture's starts and order, and quadrature points."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.estimation import fitting
from jaxlik.estimation.estimate import Status, no_spread
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.random_effects import Effects, with_effects
from jaxlik.estimation.search import Options

_STARTS = 12
_ALWAYS_SEARCHED = 20_000  # rows; more are searched only if the first climb fails


def fit(
    problem: Problem, start: Any, options: Options, starts: Any = None, seed: int = 0
) -> Solution:
    effects = problem.definition.latent
    if isinstance(effects, Effects) and effects.points is None:
        return _with_enough_points(problem, effects, start, options, starts, seed)
    if problem.definition.arranged is None:
        return fitting.fit(problem, start, options, starts, seed)
    search = starts is None and start is None and options.max_iter is None
    small = len(problem.rows.table) <= _ALWAYS_SEARCHED
    solution = fitting.fit(problem, start, options, _STARTS if search and small else starts, seed)
    if search and not small and solution.estimate.status is not Status.CONVERGED:
        solution = fitting.fit(problem, start, options, _STARTS, seed)
    entries = problem.layout.entries(solution.estimate.theta)
    order = problem.definition.arranged(problem, solution.estimate.theta)
    if (order == np.arange(len(order))).all():
        return solution
    return _relabelled(solution, entries[order], order)


def _relabelled(solution: Solution, entries: Any, order: Any) -> Solution:
    """The same climb with its components in another order, which only exchanges coordinates."""
    problem, layout = solution.problem, solution.problem.layout
    start, reached = layout.starts_of_many(
        np.array([layout.entries(solution.start)[order], entries])
    )
    if not np.isfinite(
        reached
    ).all():  # a share or a scale has underflowed, so there is no order to give
        return solution
    again = fitting.fit(problem, layout.entries(start), solution.options, None, 0, reached)
    estimate = replace(again.estimate, iterations=solution.estimate.iterations)
    first, *others = solution.ends
    return replace(
        again,
        estimate=estimate,
        notes=solution.notes,
        ends=(replace(first, estimate=estimate, start=start), *others),
    )


def _with_enough_points(
    problem: Problem, effects: Effects, start: Any, options: Options, starts: Any, seed: int
) -> Solution:
    """Climbs a ladder until the next rung changes neither the estimate nor the log-likelihood."""

    def on(points: int) -> Problem:
        return replace(
            problem, definition=with_effects(problem.definition, replace(effects, points=points))
        )

    reached = None
    for points, more in zip(effects.ladder, effects.ladder[1:], strict=False):
        solution = fitting.fit(on(points), start, options, starts, seed, reached)
        estimate, notes = (
            solution.estimate,
            (*solution.notes, f"Adaptive quadrature with {points} points"),
        )
        if not estimate.bounded:
            break
        here, finer = (
            f.expand(estimate.theta, False)
            for f in (solution.target.likelihood, on(more).likelihood())
        )
        shift = (finer.score - here.score) @ estimate.spread.regular
        if shift @ shift < 1e-6 and abs(finer.value - here.value) < 1e-4 + 1e-8 * abs(here.value):
            break
        reached = estimate.theta if estimate.status is Status.CONVERGED else None
    else:
        if shift @ shift > 1e-2:
            estimate = replace(
                estimate,
                status=Status.STALLED,
                bounded=False,
                find_spread=lambda: no_spread(problem.layout.size),
            )
        notes += (
            f"With {more} points, the estimates would move by {np.sqrt(shift @ shift):.2g} "
            "standard errors. Set quadrature= yourself",
        )
    return replace(solution, estimate=estimate, notes=notes)
