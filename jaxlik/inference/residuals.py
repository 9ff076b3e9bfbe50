"""Values by row, lined up with the rows that the user gave."""

from typing import Any

import numpy as np
import pandas as pd

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem

_NEEDS = {
    "response": "a model with response= and mean=",
    "pearson": "a family with mean= and variance=",
    "deviance": "a family with mean= and deviance=",
}


def by_given_row(problem: Problem, values: Floats, labels: Any = None) -> pd.Series | pd.DataFrame:
    """Rows that the fit left out are NaN."""
    table, index = problem.rows.table, None
    if len(values) == len(table):  # a joint density may give any number of contributions
        index = table.index
        if table.rows is not None:
            values, used = np.full((problem.rows.given, *values.shape[1:]), np.nan), values
            values[table.rows] = used
    return pd.Series(values, index) if labels is None else pd.DataFrame(values, index, labels)


def residuals(solution: Solution, kind: str) -> Floats:
    available = solution.problem.definition.residuals
    if kind not in _NEEDS:
        raise ModelError(unknown("kind of residual", kind, _NEEDS))
    if kind not in available:
        raise ModelError(f"{kind.capitalize()} residuals need {_NEEDS[kind]}.")
    solution.target.verify()
    solution.target.verify_density()
    return solution.problem.over_rows("The residual", available[kind]).values(
        solution.estimate.theta
    )


def deviance(solution: Solution) -> float:
    squares, weights = residuals(solution, "deviance") ** 2, solution.problem.rows.weights
    return float(squares.sum() if weights is None else squares @ weights)
