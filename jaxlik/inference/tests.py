"""Wald and likelihood-ratio tests."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.comparability import require_comparable
from jaxlik.inference.constrained import independent_constraints, maximize_under
from jaxlik.inference.delta import covariance_root
from jaxlik.inference.hypotheses import Hypothesis, read_hypothesis
from jaxlik.likelihood.wiring import of_parameters

_USABLE = (Status.CONVERGED, Status.BOUNDARY, Status.DIVERGED, Status.UNIDENTIFIED)


@dataclass(frozen=True)
class TestResult:
    """A statistic, referred to the chi-squared distribution with `df` degrees of freedom."""

    __test__ = False  # not a test class, whatever pytest makes of the name

    method: str
    hypothesis: str
    statistic: float
    df: int
    pvalue: float

    def __repr__(self) -> str:
        return f"{self.method} test of {self.hypothesis}: {self.outcome}"

    @property
    def outcome(self) -> str:
        return f"chi-squared {self.statistic:.6g} on {self.df} df, p = {self.pvalue:.4g}"


def run_test(solution: Solution, hypothesis: Any, method: str) -> TestResult:
    methods = {"wald": _wald, "lr": _likelihood_ratio}
    if method not in methods:
        raise ModelError(unknown("test method", method, methods))
    return methods[method](solution, read_hypothesis(solution.problem, hypothesis))


def _limits_reached(solution: Solution, hypothesis: Hypothesis) -> int:
    low, high = solution.problem.layout.limits
    return sum(value in (low[i], high[i]) for i, value in (hypothesis.values or {}).items())


def _wald(solution: Solution, hypothesis: Hypothesis) -> TestResult:
    layout, theta = solution.problem.layout, solution.estimate.theta
    if _limits_reached(solution, hypothesis):
        raise ModelError(
            f"A Wald test is not valid at a parameter's limit ({hypothesis.text}). Use method='lr'."
        )
    if hypothesis.values is None:
        gap, jacobian = of_parameters(
            "The hypothesis", hypothesis.function, layout, jnp.ravel
        ).linearize(theta)
    else:
        positions = list(hypothesis.values)
        gap = layout.entries(theta)[positions] - list(hypothesis.values.values())
        jacobian = layout.jacobian(theta)[positions]
    root = covariance_root(solution, jacobian)
    if not np.isfinite(root.sum() + gap.sum()):
        raise ModelError(
            f"The Wald test of {hypothesis.text} needs a standard error that this fit, whose "
            f"status is '{solution.estimate.status}', does not give. Try method='lr'."
        )
    whitened = independent_constraints(root) @ gap
    statistic, df = float(whitened @ whitened), len(whitened)
    return TestResult("Wald", hypothesis.text, statistic, df, _tail(statistic, df))


def _likelihood_ratio(solution: Solution, hypothesis: Hypothesis) -> TestResult:
    _require_supremum("The fit", solution.estimate)
    if (limits := _limits_reached(solution, hypothesis)) > 1:
        raise ModelError(
            "With several parameters at their limits, the LR statistic has no standard "
            "distribution."
        )
    return _compare(
        maximize_under(solution, hypothesis), solution.estimate, hypothesis.text, bool(limits)
    )


def compare_fits(null: Solution, full: Solution) -> TestResult:
    _require_supremum("The full fit", full.estimate)
    at_limit = require_comparable(null, full)
    return _compare(null.estimate, full.estimate, "the smaller model", at_limit)


def _compare(null: Estimate, full: Estimate, text: str, at_limit: bool) -> TestResult:
    if not np.isfinite(null.value):
        raise ModelError(f"Under {text}, no point was found where the log-likelihood is finite.")
    _require_supremum("The null fit", null)
    statistic, df = 2 * (full.value - null.value), full.rank - null.rank
    if df <= 0:
        raise ModelError(
            f"The null has {null.rank} identified parameters and the full model {full.rank}, so "
            "there is nothing to test. The null must be the smaller model."
        )
    rounding = 1e-7 + 1e-13 * abs(full.value)
    if statistic < -100 * rounding:
        raise ModelError(
            f"The null reaches {null.value:.8g}, above the full fit's {full.value:.8g}. Either it "
            "is not nested in the full model, or that fit is at a local maximum: try other starts."
        )
    statistic = max(statistic, 0.0)
    if not at_limit:
        return TestResult("LR", text, statistic, df, _tail(statistic, df))
    # With one parameter at its limit, half of all samples put the estimate there too.
    pvalue = (_tail(statistic, df - 1) + _tail(statistic, df)) / 2 if statistic > rounding else 1.0
    return TestResult("Boundary LR", text, statistic, df, pvalue)


def _tail(statistic: float, df: int) -> float:
    return float(scipy.special.chdtrc(df, statistic)) if df else 0.0


def _require_supremum(what: str, estimate: Estimate) -> None:
    if estimate.status not in _USABLE or not estimate.bounded:
        raise ModelError(
            f"{what} has status '{estimate.status}' and did not reach the supremum of the "
            "likelihood, so a likelihood ratio would mean nothing."
        )
