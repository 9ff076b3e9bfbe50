"""Likelihood-ratio tests, and the choice among tests."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Numbers
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.limits import most_left
from jaxlik.estimation.problem import Problem
from jaxlik.inference.comparability import require_nested, require_same_data
from jaxlik.inference.constrained import (
    maximize_under,
    refuse_vanished,
    require_likelihood,
    require_supremum,
)
from jaxlik.inference.hypotheses import Hypothesis, read_hypothesis
from jaxlik.inference.nesting import refuse_cancelling_roots, vanishing
from jaxlik.inference.outcome import TestResult, referred
from jaxlik.inference.scale import scale_law_of
from jaxlik.inference.score_test import score_test
from jaxlik.inference.small_sample import RatioLaw, ratio_law_of, single_scale
from jaxlik.inference.wald import wald_test

METHODS = {"wald": "Wald", "lr": "LR", "score": "Score"}


def checked_hypothesis(problem: Problem, hypothesis: Any, method: str) -> tuple[Hypothesis, bool]:
    """The null, and whether it puts a parameter at its limit."""
    if method not in METHODS:
        raise ModelError(unknown("test method", method, METHODS))
    null, (low, high) = read_hypothesis(problem, hypothesis), problem.layout.limits
    if (limits := sum(value in (low[i], high[i]) for i, value in (null.values or {}).items())) > 1:
        raise ModelError(
            "With several parameters at their limits, a test statistic has no standard "
            "distribution."
        )
    refuse_cancelling_roots(problem, zeros := _zeros(problem, null))
    if problem.definition.memberships and any(label.startswith("weight[") for label in zeros):
        raise ModelError(
            "A test of the number of components has no standard distribution. Compare their BIC."
        )
    if method == "score" and vanishing(problem, zeros):
        raise ModelError(
            f"Under {null.text}, correlations have no meaning, and so no score. Use method='lr'."
        )
    if limits and method == "wald":
        raise ModelError(
            f"A Wald test is not valid at a parameter's limit ({null.text}). Use method='lr'."
        )
    return null, bool(limits)


def _zeros(problem: Problem, null: Hypothesis) -> list[str]:
    return [problem.layout.labels[i] for i, value in (null.values or {}).items() if value == 0]


def run_test(solution: Solution, hypothesis: Any, method: str) -> TestResult:
    null, at_limit = checked_hypothesis(solution.problem, hypothesis, method)
    if not at_limit and (exact := _scale_test(solution, null, method)):
        return exact
    if method == "wald":
        return wald_test(solution, null)
    return (_likelihood_ratio if method == "lr" else score_test)(solution, null, at_limit)


def _scale_test(solution: Solution, null: Hypothesis, method: str) -> TestResult | None:
    """The test that the scale's own limits stand for, if the null is of the scale alone."""
    law = scale_law_of(solution)
    if not (law and np.isfinite(law.dof) and law.decides(null, method, solution.covariance.kind)):
        return None
    if method == "lr":
        require_likelihood(solution, null.values)
    statistic = law.statistic(solution.problem.layout.entries(solution.estimate.theta), null)
    note = f"It is from the chi-squared law of the scale's estimate, on {law.dof:.6g} df."
    return referred(METHODS[method], null.text, float(statistic), 1, note=note)


def rounding(value: Numbers) -> Numbers:
    """The noise in a likelihood-ratio statistic."""
    return 1e-7 + 1e-13 * abs(value)


def _likelihood_ratio(solution: Solution, hypothesis: Hypothesis, at_limit: bool) -> TestResult:
    require_likelihood(solution, hypothesis.values)
    robust = solution.covariance.kind == "sandwich"
    note = "It assumes the model, and does not use the sandwich covariance." if robust else ""
    null = maximize_under(solution, hypothesis)
    lost = vanishing(solution.problem, _zeros(solution.problem, hypothesis))
    if not lost:
        refuse_vanished(solution, hypothesis, null)
    else:
        null = replace(
            null, rank=min(null.rank, solution.estimate.rank - len(hypothesis.values or ()) - lost)
        )
    law = ratio_law_of(solution)
    return compare_maxima(null, solution.estimate, hypothesis.text, law, at_limit, note)


def compare_fits(null: Solution, full: Solution) -> TestResult:
    require_likelihood(full, ())
    require_likelihood(null, ())
    require_same_data(null, full)
    at_limit, constant = require_nested(null, full)
    shifted = replace(null.estimate, value=null.estimate.value + constant)
    note = f"The log-likelihoods' constants differ by {constant:.6g}." if constant else ""
    # The F form is for two models that differ in their coefficients, and not in their family.
    law = ratio_law_of(full) if single_scale(null.problem) else RatioLaw()
    return compare_maxima(shifted, full.estimate, "the smaller model", law, at_limit, note)


def compare_maxima(
    null: Estimate, full: Estimate, text: str, law: RatioLaw, at_limit: bool = False, note: str = ""
) -> TestResult:
    if not np.isfinite(null.value):
        raise ModelError(
            f"Under {text}, no point was found where the log-likelihood is finite. If the density "
            "is 0/0 there, write it with jl.special.log1p_ratio or expm1_ratio."
        )
    require_supremum("The null fit", null)
    statistic, df = 2 * (full.value - null.value), full.rank - null.rank
    if df <= 0:
        raise ModelError(
            f"The null has {null.rank} identified parameters and the full model {full.rank}, so "
            "there is nothing to test. The null must be the smaller model."
        )
    short = 2 * most_left(full.value) if full.status is Status.BOUNDARY else 0.0
    if statistic < -short - 1000 * rounding(full.value):
        raise ModelError(
            f"The null reaches {null.value:.8g}, above the full fit's {full.value:.8g}. Either it "
            "is not nested in the full model, or that fit is at a local maximum: try other starts."
        )
    if statistic <= (rounding(full.value) if at_limit else 0):
        statistic = 0.0
    return referred("LR", text, law.rescaled(statistic), df, law.dof, at_limit, note)
