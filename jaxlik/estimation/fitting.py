"""Maximizes a bound model, in all its parameters or in some."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from jaxlik import device
from jaxlik.arrays import Floats, Indices
from jaxlik.data.design import DensePiece
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.definition import LatentValues
from jaxlik.estimation.estimate import (
    Covariance,
    Estimate,
    Spread,
    Status,
    no_spread,
)
from jaxlik.estimation.expectation import Scoring, expected_likelihood
from jaxlik.estimation.mistakes import refuse_mistakes
from jaxlik.estimation.multistart import End, best_end, distinct_ends, starting_points
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.repair import repaired
from jaxlik.estimation.search import Options, Workload
from jaxlik.estimation.second_looks import along_the_edge, improved, with_sign_checked
from jaxlik.estimation.solve import solve
from jaxlik.estimation.target import Target
from jaxlik.lazy import pd
from jaxlik.optimize.objective import Objective, Restricted, Watched

SEARCH = object()  # as `starts`: try some, and keep only the best
_SEARCHED = 12


@dataclass(frozen=True, eq=False)
class Solution:
    """All that inference needs: a frozen objective and its maximum."""

    target: Target
    estimate: Estimate
    options: Options
    start: Floats
    notes: tuple[str, ...] = ()
    ends: tuple[End, ...] = ()  # of all the starts; the first is the estimate
    covariance: Covariance = field(default_factory=Covariance)
    place: Any = field(default_factory=device.current)  # where later questions are answered

    @property
    def problem(self) -> Problem:
        return self.target.problem

    @cached_property
    def spread(self) -> Spread:
        """Under the chosen covariance."""
        return self.covariance.spread or self.estimate.spread.inflated(self.covariance.inflation)

    @property
    def latent(self) -> LatentValues:
        return self.target.latent(self.estimate.theta)

    def table(self) -> Table:
        """The fitted rows, for a question that reads their columns anew."""
        self.target.verify()
        problem, theta = self.problem, self.estimate.theta
        if problem.rows.table.origin.lends:
            value, score, _ = self.target.density.expand(theta, False)
            reread = self.target.on(rebind(problem, problem.rows))
            if not reread.density.repeats(theta, False, value, score):
                raise DataError("The data have been changed since this fit was made. Fit again.")
        return problem.rows.table


def fit(
    problem: Problem,
    start: Any,
    options: Options,
    starts: Any,
    seed: int,
    reached: Floats | None = None,
    guess: Floats | None = None,
) -> Solution:
    """`reached` is where an earlier climb from `start` has got to, and `guess` its information."""
    layout = problem.layout
    if not layout.size:
        raise ModelError("There is nothing to estimate. For the value alone, call model.loglik.")
    target, theta, notes = Target(problem), layout.start(start), []
    refuse_mistakes(problem, target.density, theta)
    workload = replace(
        _workload(problem),
        subsample=None if problem.definition.at_once or problem.stream else target.on_subsample,
    )
    objective = target.objective
    if callback := options.callback:
        objective = Watched(
            objective, lambda at: callback(pd.Series(layout.entries(at), layout.labels))
        )

    if options.name == "scoring":
        expected = target.penalized(expected_likelihood(problem), 1.0)
        workload = replace(workload, scoring=Scoring(objective, expected))

    if options.name == "em":
        if problem.definition.complete is None:
            raise ModelError("method='em' is for jl.mixture and jl.mvnormal.")
        workload = replace(
            workload, scoring=Scoring(objective, problem.definition.complete(problem))
        )

    first = reached

    def solve_from(point: Floats, reached: Floats | None = None) -> Estimate:
        own = (
            replace(workload, guess=guess, subsample=None)
            if guess is not None and reached is first
            else workload
        )
        return solve(objective, point, layout.constraints, options, own, target.verify, reached)

    estimate = solve_from(theta, reached)
    if (
        not estimate.iterations
        and not estimate.bounded
        and not target.objective.expand(theta, not options.defers_information(layout.size)).finite
    ):
        theta = repaired(target, theta if reached is None else reached)
        estimate = solve_from(theta)
        notes.append(
            "The start was moved, because the likelihood or its slope was not finite there"
        )
    if options.max_iter is None:
        estimate = improved(target, estimate, theta, solve_from)
    elif estimate.status is Status.NONSMOOTH:  # it claims a maximum, and may only have jammed
        estimate = along_the_edge(target, estimate, theta, solve_from)
    ends: tuple[End, ...] = (End(with_sign_checked(target, estimate, theta), theta),)
    if starts is SEARCH:
        points = starting_points(target, estimate, theta, _SEARCHED, seed)
        ends = (best_end(target, ends[0], points, solve_from),)
        notes.append(f"The best of {_SEARCHED} starts")
    elif starts is not None:
        points = starting_points(target, estimate, theta, starts, seed)
        ends = distinct_ends(target, ends[0], points, solve_from)
        maxima = sum(end.estimate.status is Status.CONVERGED for end in ends)
        notes.append(
            f"{ends[0].count} of {len(points) + 1} starts ended here; distinct regular maxima: "
            f"{maxima}; other ends: {len(ends) - maxima} (see maxima)"
        )
    target.seal()
    return Solution(
        target,
        target.reported(ends[0].estimate),
        replace(options, callback=None),
        ends[0].start,
        tuple(notes),
        ends,
    )


def refit(solution: Solution, objective: Objective, start: Floats, free: Indices) -> Estimate:
    """Maximize over the `free` coordinates. The estimate's `theta` has them all."""
    restricted = Restricted(objective, start, free)
    if not len(free):
        value = objective.expand(start, False).value
        return Estimate(start, value, Status.CONVERGED, 0, lambda: no_spread(0), 0)
    options = Options("lbfgs" if solution.options.defers_information(len(start)) else "newton")
    constraints = solution.problem.layout.constraints.among(free)
    estimate = solve(restricted, start[free], constraints, options, _workload(solution.problem))
    return replace(estimate, theta=restricted.embed(estimate.theta))


def _workload(problem: Problem) -> Workload:
    """The cost of the information was measured on CPUs; only its order of size matters."""
    pieces = [piece for design in problem.designs.values() for piece in design.pieces]
    coefficients = sum(len(design.names) for design in problem.designs.values())
    dense = sum(len(piece.positions) for piece in pieces if isinstance(piece, DensePiece))
    others = problem.layout.size - coefficients
    cost = (
        1.5
        + dense / 30
        + (others / 2 if problem.definition.at_once else min(others / 2, 2 + others / 30))
    )
    return Workload(
        problem.source.count,
        problem.rows.nobs,
        (1 + cost) / 2 if problem.stream else cost,  # reading is about half of a stream's pass
        problem.definition.unimodal,
    )
