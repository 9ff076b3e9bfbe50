"""Tests term by term, and backward elimination. Both respect marginality."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.data.formula import Term, spelled
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation import refinement
from jaxlik.estimation.binding import assemble, readings_of
from jaxlik.estimation.estimate import Estimate
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference import criteria
from jaxlik.inference.constrained import holding, require_likelihood, require_supremum
from jaxlik.inference.covariances import choice_of, with_choice
from jaxlik.inference.hypotheses import term_name
from jaxlik.inference.outcome import TestResult, referred
from jaxlik.inference.small_sample import ratio_law_of
from jaxlik.inference.tests import METHODS, checked_hypothesis, compare_maxima, run_test
from jaxlik.inference.wald import is_aliased, wald_test_after
from jaxlik.lazy import pd
from jaxlik.parameters.specs import Linear
from jaxlik.progress import progress

_CRITERIA = ("lr", "aic", "bic")


def named_terms(problem: Problem, parameters: Collection[str]) -> dict[str, tuple[str, Term]]:
    """The terms of these predictors but their intercepts, under the names that tests take."""
    return {
        term_name(problem, parameter, term): (parameter, term)
        for parameter in parameters
        if parameter == problem.alike(parameter)[0]
        for term in problem.designs[parameter].formula.terms
        if term.factors
    }


def selected_terms(problem: Problem) -> dict[str, tuple[str, Term]]:
    """Those of the main predictor or, without one, of all."""
    return named_terms(problem, [problem.main] if problem.main else problem.designs)


def _containing(name: str, terms: Mapping[str, tuple[str, Term]]) -> list[str]:
    parameter, term = terms[name]
    return [
        other
        for other, (owner, larger) in terms.items()
        if owner == parameter and set(term.factors) < set(larger.factors)
    ]


def term_table(solution: Solution, method: str) -> pd.DataFrame:
    """Each term is tested in the model without the interactions that contain it (type II)."""
    problem, rows = solution.problem, {}
    terms = named_terms(problem, problem.designs)
    for name in terms:
        rows[name] = _type_two_test(solution, name, _containing(name, terms), method)
    low, high = problem.layout.limits
    for block in problem.layout.free:
        if (
            block.name not in problem.designs
            and (low[block.labelled] < 0).all()
            and (high[block.labelled] > 0).all()
            and block.spec.transform.elementwise
        ):
            rows[block.name] = run_test(solution, {block.name: 0.0}, method)
    return pd.DataFrame(
        [(r.statistic, r.df, r.pvalue) for r in rows.values()],
        list(rows),
        ["statistic", "df", "pvalue"],
    )


def _type_two_test(solution: Solution, name: str, higher: list[str], method: str) -> TestResult:
    own = checked_hypothesis(solution.problem, [name], method)[0]
    others = checked_hypothesis(solution.problem, higher, method)[0] if higher else None
    if is_aliased(solution, own, others):
        return TestResult(METHODS[method], own.text, np.nan, 0, np.nan)
    if method == "wald":
        return wald_test_after(solution, own, others)
    if not higher:
        return run_test(solution, [name], method)
    smaller = without(solution, higher)
    test = run_test(smaller, [name], method)
    law = ratio_law_of(solution)
    robust = method == "score" and solution.covariance.kind == "sandwich"
    if robust or not law.has_f_form or not solution.estimate.bounded:
        return test
    # The denominator of an F statistic is the full model's residual variance.
    squares = np.exp(2 * (solution.estimate.value - smaller.estimate.value) / law.nobs)
    statistic = test.statistic * test.df * squares * law.dof / test.dof
    return referred(test.method, test.hypothesis, statistic, test.df, law.dof)


def without(solution: Solution, dropped: Collection[str]) -> Solution:
    """A fit without some terms, on the same rows and with the same kind of covariance."""
    if not solution.problem.stream:
        solution.table()
    solution.target.verify_density()
    problem, terms = solution.problem, named_terms(solution.problem, solution.problem.designs)
    definition, parsed = problem.definition, {}
    for parameter, design in problem.designs.items():
        gone = [terms[name][1] for name in dropped if parameter in problem.alike(terms[name][0])]
        parsed[parameter] = replace(
            design.formula, terms=tuple(t for t in design.formula.terms if t not in gone)
        )
    if definition.regression and problem.main:
        definition = definition.regression.with_terms(spelled(parsed[problem.main]))
    specs = {
        n: replace(s, start=None) if isinstance(s, Linear) else s
        for n, s in definition.specs.items()
    }
    definition = replace(definition, specs=specs)
    smaller = (
        problem.stream.with_terms(definition, parsed)
        if problem.stream
        else assemble(
            definition, parsed, readings_of(problem), problem.rows, devices=problem.source.devices
        )
    )
    start = dict(zip(problem.layout.labels, problem.layout.entries(solution.start), strict=True))
    start = {label: value for label, value in start.items() if label in smaller.layout.position}
    return with_choice(refinement.fit(smaller, start, solution.options), choice_of(solution))


def eliminate(solution: Solution, criterion: str, alpha: float) -> tuple[Solution, pd.DataFrame]:
    """The final fit, and the steps to it. Until the end, a dropped term is only held at zero."""
    if criterion not in _CRITERIA:
        raise ModelError(unknown("criterion", criterion, _CRITERIA))
    if not 0 < alpha < 1:
        raise ModelError(f"alpha must be between 0 and 1, not {alpha!r}.")
    require_likelihood(solution)
    problem, terms = solution.problem, selected_terms(solution.problem)
    if not problem.designs:
        raise ModelError("Backward elimination needs a formula: use jl.glm or jl.linear.")
    sample_size = problem.sample_size
    held: dict[int, float] = {}

    def coordinates(name: str) -> dict[int, float]:
        parameter, term = terms[name]
        span = problem.designs[parameter].terms[term.name]
        return {
            problem.layout.blocks[n].raw.start + j: 0.0
            for n in problem.alike(parameter)
            for j in span
        }

    def step(name: str | None, estimate: Estimate, before: Estimate | None) -> dict[str, Any]:
        loglik = solution.target.loglik(estimate.theta, estimate.value)
        if before is None:
            outcome = {"statistic": np.nan, "df": 0, "pvalue": np.nan}
        elif before.rank <= estimate.rank:  # the term was collinear with others
            outcome = {"statistic": 0.0, "df": 0, "pvalue": 1.0}
        else:
            law = ratio_law_of(solution, before.rank)
            test = compare_maxima(estimate, before, f"no {name}", law)
            outcome = {"statistic": test.statistic, "df": test.df, "pvalue": test.pvalue}
        return {
            "dropped": name,
            **outcome,
            "loglik": loglik,
            "aic": criteria.aic(problem, loglik, estimate.rank),
            "bic": criteria.bic(problem, loglik, estimate.rank, sample_size),
        }

    current, path = solution.estimate, [step(None, solution.estimate, None)]
    with progress(len(terms), "Eliminating") as bar:
        while candidates := [
            n
            for n in terms
            if not _containing(n, terms) and not _stands_for_intercept(problem, *terms[n])
        ]:
            fits = {
                name: holding(solution, held | coordinates(name), [current.theta])
                for name in candidates
            }
            for name, estimate in fits.items():
                require_supremum(f"The fit without {name!r}", estimate)
            steps = pd.DataFrame([step(name, estimate, current) for name, estimate in fits.items()])
            best = steps.loc[
                steps.pvalue.idxmax() if criterion == "lr" else steps[criterion].idxmin()
            ]
            if not (
                best.pvalue > alpha
                if criterion == "lr"
                else best[criterion] < path[-1][criterion] + 1e-9
            ):
                break
            held |= coordinates(best.dropped)
            current = fits[best.dropped]
            path.append(dict(best))
            del terms[best.dropped]
            bar.update()
    dropped = [str(row["dropped"]) for row in path[1:]]
    return without(solution, dropped) if dropped else solution, pd.DataFrame(path).rename_axis(
        "step"
    )


def _stands_for_intercept(problem: Problem, parameter: str, term: Term) -> bool:
    """Without an intercept, the first factor has a column for every level, as others assume."""
    design = problem.designs[parameter]
    return not design.formula.absorbed and term == next(
        (t for t in design.formula.terms if set(t.factors) <= design.factors.keys()), None
    )
