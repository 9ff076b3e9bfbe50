"""Fits that take more than one climb: a mixture's, a stream's, and one by quadrature."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlik.estimation import fitting
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.estimate import Status, no_spread
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.random_effects import Effects, with_effects
from jaxlik.estimation.search import Options

_SAMPLED = 8000


def fit(
    problem: Problem, start: Any, options: Options, starts: Any = None, seed: int = 0
) -> Solution:
    effects = problem.definition.latent
    if isinstance(effects, Effects) and effects.points is None:
        return _with_enough_points(problem, effects, start, options, starts, seed)
    if stream := problem.stream:
        solution = _from_sample(
            problem, stream.sample, stream.in_sample(), start, options, starts, seed
        )
    elif problem.definition.arranged and starts is start is options.max_iter is None:
        solution = _searched(problem, options, seed)
    else:
        solution = fitting.fit(problem, start, options, starts, seed)
    if problem.definition.arranged is None:
        return solution
    order = problem.definition.arranged(problem, theta := solution.estimate.theta)
    if (order == np.arange(len(order))).all():
        return solution
    return _relabelled(solution, problem.layout.entries(theta)[order], order)


def _searched(problem: Problem, options: Options, seed: int) -> Solution:
    """A mixture has many maxima, so other starts are always tried: on large data, in a sample."""
    rows = problem.rows
    if len(rows.table) > 2 * _SAMPLED:
        picks = np.sort(
            np.random.default_rng(seed).choice(len(rows.table), _SAMPLED, replace=False)
        )
        weights = None if rows.weights is None else rows.weights[picks]
        sample = rebind(problem, replace(rows, table=rows.table.take(picks), weights=weights))
        solution = _from_sample(problem, sample, nullcontext(), None, options, None, seed)
        if solution.estimate.status is Status.CONVERGED:
            return solution
    return fitting.fit(problem, None, options, fitting.SEARCH, seed)


def _from_sample(
    problem: Problem,
    sample: Problem,
    errors: AbstractContextManager[None],
    start: Any,
    options: Options,
    starts: Any,
    seed: int,
) -> Solution:
    """All that can be tried in the sample is tried there, and the rest only finish the climb."""
    size, method = (
        problem.layout.size,
        "lbfgs" if options.defers_information(problem.layout.size) else "newton",
    )
    with errors:
        pilot = fit(sample, start, Options(method), starts, seed)
    estimate, first = pilot.estimate, problem.layout.start(start)
    # A start that resumes a fit is as good on the sample as the sample's own, but for chance.
    resumed = (
        start is not None
        and starts is None
        and pilot.target.objective.expand(first, False).value > estimate.value - 5 * size - 20
    )
    if resumed or not estimate.bounded:
        return fitting.fit(problem, start, options, None, seed)
    flagged = False if estimate.status is Status.CONVERGED else estimate.spread.of(np.eye(size))[1]
    reached = np.where(flagged, pilot.start, estimate.theta)
    guess = None
    if estimate.status is Status.CONVERGED and method == "newton":
        information = pilot.target.objective.expand(reached, True).information
        guess = np.asarray(information) * (problem.source.count / sample.source.count)
    solution = fitting.fit(
        problem, problem.layout.entries(pilot.start), options, None, seed, reached, guess
    )
    tried = f"The other starts were tried on a sample of {sample.source.count:,} rows"
    return replace(
        solution,
        notes=(*solution.notes, *[tried] * bool(problem.definition.arranged or starts is not None)),
    )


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

    regression = problem.definition.regression
    usual = ("logit", "probit", "cloglog", regression and next(iter(regression.law.links.values())))
    one_mode = bool(regression and regression.concave and regression.link in usual)

    def on(points: int) -> Problem:
        scattered = not one_mode and points > effects.ladder[0]
        chosen = replace(effects, points=points, enough=True, scattered=scattered)
        return replace(problem, definition=with_effects(problem.definition, chosen))

    reached = None
    for points, more in pairwise(effects.ladder):
        solution = fitting.fit(on(points), start, options, starts, seed, reached)
        estimate, notes = (
            solution.estimate,
            (*solution.notes, f"Adaptive quadrature with {points} points"),
        )
        if not estimate.bounded:
            if one_mode or points > effects.ladder[0] or estimate.status is not Status.STALLED:
                break
            shift = np.zeros(1)
            continue  # the likelihood jumps where a group's climb changes its mode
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
