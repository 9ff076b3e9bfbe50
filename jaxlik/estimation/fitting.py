"""Maximizes a bound model, in all its parameters or in some."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.design import DensePiece
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Estimate, Status, no_spread
from jaxlik.estimation.problem import Problem, Target
from jaxlik.estimation.search import Options, Workload
from jaxlik.estimation.solve import solve
from jaxlik.optimize.objective import Objective, Restricted

_MOST_FOR_A_MATRIX = 12_000  # parameters; a matrix of them takes over a gigabyte


@dataclass(frozen=True, eq=False)
class Solution:
    """All that inference needs: a frozen objective and its maximum."""

    target: Target
    estimate: Estimate
    options: Options
    start: Floats

    @property
    def problem(self) -> Problem:
        return self.target.problem


def fit(problem: Problem, start: Any, options: Options) -> Solution:
    layout = problem.layout
    if not layout.size:
        raise ModelError("There is nothing to estimate. For the value alone, call model.loglik.")
    if layout.size > _MOST_FOR_A_MATRIX and not options.defers_information(layout.size):
        raise ModelError(_too_many(problem, options))
    target, theta = Target(problem), layout.start(start)
    workload = replace(
        _workload(problem), subsample=None if problem.definition.joint else target.on_subsample
    )
    estimate = solve(target.objective, theta, layout.constrained, options, workload, target.verify)
    if not np.isfinite(estimate.value):
        raise ModelError(_bad_start(target, theta))
    target.seal()
    return Solution(target, estimate, options, theta)


def refit(solution: Solution, objective: Objective, start: Floats, free: Indices) -> Estimate:
    """Maximize over the `free` coordinates. The estimate's `theta` has them all."""
    restricted = Restricted(objective, start, free)
    if not len(free):
        value = objective.expand(start, False).value
        return Estimate(start, value, Status.CONVERGED, 0, lambda: no_spread(0), 0)
    options = Options("lbfgs" if solution.options.defers_information(len(start)) else "newton")
    constrained = solution.problem.layout.constrained[free]
    estimate = solve(restricted, start[free], constrained, options, _workload(solution.problem))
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
        + (others / 2 if problem.definition.joint else min(others / 2, 2 + others / 30))
    )
    return Workload(len(problem.rows.table), problem.rows.nobs, cost)


def _too_many(problem: Problem, options: Options) -> str:
    terms = {term: len(span) for d in problem.designs.values() for term, span in d.terms.items()}
    widest = max(terms, key=terms.__getitem__, default=None)
    cause = f" The term {widest!r} has {terms[widest]:,}; is it an identifier?" if widest else ""
    return (
        f"The model has {problem.layout.size:,} parameters, and method={options.name!r} takes "
        f"at most {_MOST_FOR_A_MATRIX:,}.{cause} If so many are meant, pass method='lbfgs'."
    )


def _bad_start(target: Target, theta: Floats) -> str:
    values = np.atleast_1d(target.likelihood.values(theta))
    advice = (
        "Start the parameters inside the support, and constrain them with jl.positive or "
        "jl.bounded."
    )
    if (bad := ~np.isfinite(values)).any():
        row = bad.argmax()
        by_row = len(values) == len(target.problem.rows.table)
        where = f" in row {target.problem.rows.table.position(row)}" if by_row else ""
        return f"At the start, the log-density is {values[row]}{where}. {advice}"
    return f"At the start, the penalty or a derivative of the density is not finite. {advice}"
