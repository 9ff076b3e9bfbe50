"""Residuals and influence, row by row."""

import numpy as np
import scipy.special

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.fitting import Solution
from jaxlik.record import replaced

_NEEDS = {
    "response": "a model with response= and mean=",
    "pearson": "a family with mean= and variance=",
    "deviance": "a family with mean= and deviance=",
}


def residuals(solution: Solution, kind: str, seed: int = 0) -> Floats:
    available = solution.problem.definition.residuals
    if kind not in (kinds := [*_NEEDS, "quantile"]):
        raise ModelError(unknown("kind of residual", kind, kinds))
    solution.target.verify_density()
    if kind == "quantile":
        return _quantile_residuals(solution, seed)
    if kind not in available:
        raise ModelError(f"{kind.capitalize()} residuals need {_NEEDS[kind]}.")
    return solution.problem.over_rows("The residual", available[kind]).values(
        solution.estimate.theta
    )


def _quantile_residuals(solution: Solution, seed: int) -> Floats:
    """Standard normal if the model is right. A count's is drawn within its step of the CDF."""
    problem, theta = solution.problem, solution.estimate.theta
    logcdf = problem.definition.require("quantile residuals", "logcdf", "response")
    response = str(problem.definition.response)
    logs = problem.over_rows("The function given as logcdf=", logcdf).values(theta)
    if problem.discrete:
        before = problem.over_rows(
            "The function given as logcdf=",
            lambda p, d: logcdf(p, replaced(d, response, d[response] - 1)),
        )
        share = np.random.default_rng(seed).uniform(size=len(logs))
        below = np.nan_to_num(before.values(theta), nan=-np.inf, neginf=-np.inf)
        logs = logs + np.log1p(share * np.expm1(below - logs))
    return scipy.special.ndtri_exp(np.minimum(logs, -1e-300))


def deviance(solution: Solution) -> float:
    squares, weights = residuals(solution, "deviance") ** 2, solution.problem.rows.weights
    return float(squares.sum() if weights is None else squares @ weights)
