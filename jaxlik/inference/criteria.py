"""Akaike's and Schwarz's criteria, for one fit or for arrays of many."""

import numpy as np

from jaxlik.arrays import Numbers
from jaxlik.estimation.problem import Problem


def aic(problem: Problem, loglik: Numbers, rank: Numbers) -> Numbers:
    return _priced(problem, loglik, rank, 2.0)


def bic(problem: Problem, loglik: Numbers, rank: Numbers, sample_size: Numbers) -> Numbers:
    """NaN if the density reads no data, which leaves its sample size unknown."""
    price = np.log(np.maximum(sample_size, 1)) if problem.wiring.fields else np.nan
    return _priced(problem, loglik, rank, price)


def _priced(problem: Problem, loglik: Numbers, rank: Numbers, price: Numbers) -> Numbers:
    """NaN with sampling weights, under which the objective is no likelihood."""
    return (np.nan if problem.rows.sampling else price) * rank - 2 * loglik
