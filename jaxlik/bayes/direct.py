"""Independent draws: exact ones for normal linear regression, or a normal approximation."""

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.bayes.density import LogPosterior
from jaxlik.errors import ModelError
from jaxlik.estimation.fitting import Solution


def is_linear_regression(solution: Solution) -> bool:
    problem = solution.problem
    regression = problem.definition.regression
    return bool(
        regression
        and (regression.law.recipe, regression.link) == (("normal",), "identity")
        and (list(problem.layout.blocks), list(problem.designs)) == (["mu", "sigma"], ["mu"])
        and not regression.censoring
    )


def exact(solution: Solution, count: int, rng: np.random.Generator) -> Floats:
    """Under the prior 1/sigma^2. The fit holds all that is needed: its sigma has the divisor n."""
    theta, rows = solution.estimate.theta, solution.problem.rows.nobs
    ratios = np.sqrt(rows / rng.chisquare(rows - (len(theta) - 1), (count, 1)))
    moves = rng.normal(size=(count, len(theta))) @ solution.estimate.spread.regular.T
    return theta + np.hstack([ratios * moves[:, :-1], np.log(ratios)])


def normal(posterior: LogPosterior, count: int, rng: np.random.Generator) -> Floats:
    if not posterior._smooth:
        raise ModelError("The mode is at a kink or an edge, so no normal law is near. Use NUTS.")
    draws = (
        posterior.mode
        + rng.normal(size=(count + count // 50 + 20, len(posterior.mode))) @ posterior.root.T
    )
    if (allowed := np.isfinite(posterior._terms[1].over_points(draws))).sum() < count:
        raise ModelError(
            f"The prior rules out {1 - allowed.mean():.0%} of the normal approximation, which is "
            "therefore poor. Use NUTS, or declare the prior's limits with jl.bounded."
        )
    return draws[allowed][:count]
