"""Residuals and influence, row by row."""

from functools import partial
from typing import Any

import numpy as np
import scipy.special

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.definition import Named
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.latent import at_modes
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
        if solution.problem.definition.regression:
            raise ModelError(
                f"This model has no {kind} residuals."
                + f" They need {_NEEDS[kind]}."
                * (solution.problem.definition.regression.recipe() is None)
            )
        raise ModelError(f"{kind.capitalize()} residuals need {_NEEDS[kind]}.")
    return (
        at_modes(solution)
        .over_rows("The residual", Named(available[kind], ("residual", kind)))
        .values(solution.estimate.theta)
    )


def _quantile_residuals(solution: Solution, seed: int) -> Floats:
    """Standard normal if the model is right. Of a count or a censored row, it is a draw."""
    problem, theta = at_modes(solution), solution.estimate.theta
    logcdf = problem.definition.require("quantile residuals", "logcdf", "response")
    response = str(problem.definition.response)

    def bracket(side: int, p: Any, d: Any) -> Any:
        if problem.definition.bracket:
            return problem.definition.bracket(p, d)[side]
        return logcdf(p, d if side else replaced(d, response, d[response] - problem.discrete))

    below, logs = (
        problem.over_rows(
            "The function given as logcdf=", Named(partial(bracket, side), ("bracket", side))
        ).values(theta)
        for side in (0, 1)
    )
    below = np.nan_to_num(below, nan=-np.inf, neginf=-np.inf)
    with np.errstate(invalid="ignore"):
        gap = np.where(below < logs, np.expm1(below - logs), 0.0)
    logs = logs + np.log1p(np.random.default_rng(seed).uniform(size=len(logs)) * gap)
    return scipy.special.ndtri_exp(np.minimum(logs, -1e-300))


def deviance(solution: Solution) -> float:
    squares, weights = residuals(solution, "deviance") ** 2, solution.problem.rows.weights
    return float(squares.sum() if weights is None else squares @ weights)
