"""What changes when a scale is estimated from few observations: n/(n-k), and t and F laws.

Every function takes numbers for one fit, or arrays for many.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxlik.arrays import Numbers
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.intervals import critical_value


def single_scale(problem: Problem) -> str | None:
    return problem.definition.single_scale(problem.designs)


def coefficient_count(problem: Problem) -> int:
    """The k of n - k: the main predictor's coefficients or, without one, all parameters."""
    if not problem.mains:
        return problem.layout.size
    return sum(len(problem.designs[name].names) for name in problem.mains)


def residual_dof(problem: Problem, nobs: Numbers, rank: Numbers) -> Numbers:
    """n - k, for a fit that identifies `rank` parameters. A collinear column adds nothing to k."""
    unidentified = problem.layout.size - rank
    return np.maximum(nobs - coefficient_count(problem) + unidentified, 0)


class Correction(NamedTuple):
    inflation: Numbers = 1.0  # of the covariance
    dof: Numbers = np.inf  # of the t and F distributions


def correction(problem: Problem, nobs: Numbers, rank: Numbers, small_sample: bool) -> Correction:
    """For independent rows. With no degree of freedom left, the inflation is NaN."""
    if not small_sample or problem.definition.reml:  # REML's variances already allow for k
        return Correction()
    dof = residual_dof(problem, nobs, rank)
    return Correction(nobs / np.where(dof > 0, dof, np.nan), dof)


def correction_of(solution: Solution) -> Correction:
    problem = solution.problem
    small_sample = solution.covariance.small_sample
    return correction(problem, problem.rows.nobs, solution.estimate.rank, small_sample)


class RatioLaw(NamedTuple):
    """The law of a likelihood-ratio statistic: chi-squared or, with a finite `dof`, its F form.

    In a linear model the statistic on q constraints is `n log(1 + q F / dof)`.
    """

    nobs: Numbers = np.inf
    dof: Numbers = np.inf

    @property
    def has_f_form(self) -> bool:
        return not np.isinf(self.dof).all()

    def rescaled(self, statistic: Numbers) -> Numbers:
        """The statistic on the scale of a Wald statistic with the same `dof`, which is q F."""
        return self.dof * np.expm1(statistic / self.nobs) if self.has_f_form else statistic

    def reach(self, level: float, df: int = 1) -> Numbers:
        """The root of the largest statistic on `df` constraints that a test accepts."""
        wald = critical_value(level, self.dof)
        if not self.has_f_form:
            return wald if df == 1 else np.sqrt(scipy.special.chdtri(df, 1 - level))
        cutoff = wald**2 if df == 1 else df * scipy.special.fdtri(df, self.dof, level)
        return np.sqrt(self.nobs * np.log1p(cutoff / self.dof))


def ratio_law(problem: Problem, nobs: Numbers, rank: Numbers, small_sample: bool) -> RatioLaw:
    """Of ratios to a maximum that identifies `rank` parameters."""
    if small_sample and single_scale(problem):
        return RatioLaw(nobs, residual_dof(problem, nobs, rank))
    return RatioLaw()


def ratio_law_of(solution: Solution, rank: int | None = None) -> RatioLaw:
    """Of ratios to a fit's maximum or, given its `rank`, to a maximum within the same model."""
    problem = solution.problem
    rank = solution.estimate.rank if rank is None else rank
    return ratio_law(problem, problem.rows.nobs, rank, solution.covariance.small_sample)
