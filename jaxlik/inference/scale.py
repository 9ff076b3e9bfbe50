"""Small-sample limits and tests for a regression's one scale.

Its maximum-likelihood estimate is too small by about (n-k)/n, and the likelihood is centred on that
estimate. So these come from the estimate's own law: in a linear model, n times the estimated
variance over the true one is chi-squared on n - k degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Numbers
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.inference.small_sample import residual_dof, single_scale

# The other covariances do not trust the family for the spread of the scale's estimate.
_MODEL_BASED = ("observed", "expected")


class Scale(NamedTuple):
    """Where a model keeps its scale."""

    position: int  # among the labels
    coordinate: int  # in theta, which holds its logarithm
    is_logged: bool  # whether the label is the logarithm too, as `sigma.Intercept` is
    power: float  # of the scale that is the dispersion


class ScaleLaw(NamedTuple):
    """`size` times the estimated dispersion over the true one is chi-squared on `dof`.

    Both are numbers for one fit or arrays for many, and NaN where the scale is flagged.
    """

    scale: Scale
    size: Numbers
    dof: Numbers

    def steps(self, level: float) -> Floats:
        """From the logarithm of the estimate to those of its lower and upper limits."""
        tail = (1 - level) / 2
        quantiles = np.array([scipy.special.chdtri(self.dof, share) for share in (tail, 1 - tail)])
        return np.sort(np.log(self.size / quantiles) / self.scale.power, axis=0)

    def limits(self, entries: Floats, level: float) -> Floats:
        """The lower and the upper. Labels are along the last axis of `entries`."""
        return self._moved(entries[..., self.scale.position], self.steps(level))

    def amended(
        self, wald: tuple[Floats, Floats], entries: Floats, level: float, kind: str
    ) -> Floats:
        """Lower and upper Wald limits under a kind of covariance, with the scale's put right."""
        ends = np.array(wald)
        own = ends[..., self.scale.position]
        if kind in _MODEL_BASED:
            own[:] = self.limits(entries, level)
        else:
            own[:] = self._moved(own, np.log(self.size / self.dof) / self.scale.power)
        return ends

    def decides(self, hypothesis: Hypothesis, method: str, kind: str) -> bool:
        """Whether a test is of the scale alone, and assumes the family."""
        alone = list(hypothesis.values or ()) == [self.scale.position]
        return alone and (method == "lr" or kind in _MODEL_BASED)

    def statistic(self, entries: Floats, hypothesis: Hypothesis) -> Floats:
        """The chi-squared value on one degree of freedom that has the two-sided p-value."""
        estimate = entries[..., self.scale.position]
        (value,) = (hypothesis.values or {}).values()
        with np.errstate(all="ignore"):
            gap = estimate - value if self.scale.is_logged else np.log(estimate / value)
            pivot = self.size * np.exp(self.scale.power * gap)
            tail = np.minimum(
                scipy.special.chdtr(self.dof, pivot), scipy.special.chdtrc(self.dof, pivot)
            )
            # Where the tail underflows, the pivot's likelihood ratio is as good.
            ratio = pivot - self.dof - self.dof * np.log(pivot / self.dof)
            return np.where(tail == 0, ratio, scipy.special.ndtri(tail) ** 2)

    def _moved(self, values: Floats, steps: Floats) -> Floats:
        return values + steps if self.scale.is_logged else values * np.exp(steps)


def scale_law_of(solution: Solution) -> ScaleLaw | None:
    problem = solution.problem
    if not (scale := _scale(problem, solution.covariance.small_sample)):
        return None
    root, unsound = solution.estimate.spread.of(np.eye(1, problem.layout.size, scale.coordinate))
    variance = np.nan if unsound[0] else root[0] @ root[0]
    return _law(problem, scale, variance, problem.rows.nobs, solution.estimate.rank)


def scale_laws(
    problem: Problem, estimates: Estimates, nobs: Numbers, small_sample: bool
) -> ScaleLaw | None:
    if not (scale := _scale(problem, small_sample)):
        return None
    roots = estimates.roots(np.eye(1, problem.layout.size, scale.coordinate))[:, 0]
    return _law(problem, scale, np.vecdot(roots, roots), nobs, estimates.rank)


def _scale(problem: Problem, small_sample: bool) -> Scale | None:
    regression = problem.definition.regression
    name = single_scale(problem)
    if not (small_sample and name and regression and regression.law.dispersion):
        return None
    block = problem.layout.blocks[name]
    power = regression.law.dispersion[1]
    return Scale(block.labelled.start, block.raw.start, name in problem.designs, power)


def _law(
    problem: Problem, scale: Scale, variance: Numbers, nobs: Numbers, rank: Numbers
) -> ScaleLaw:
    """From the large-sample variance of the scale's logarithm.

    That makes `size` n, but for the gamma: there it grows to 2n as the shape falls, which matches
    the estimate's bias and variance to first order.
    """
    size = 2 / (scale.power**2 * variance)
    coefficients = nobs - residual_dof(problem, nobs, rank)
    return ScaleLaw(scale, size, np.where(nobs > coefficients, size - coefficients, np.nan))
