"""Refuses two fits whose likelihoods cannot be compared, as far as that can be known."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.embedding import embed
from jaxlik.inference.nesting import family_limits, require_nested_predictors, vanishing


def require_nested(null: Solution, full: Solution) -> tuple[bool, float]:
    """Refuses a null that is not within the full model, or is there in a way that has no test.

    Returns whether it is at a limit of the full model, and the constant by which the full model's
    log-likelihood exceeds its own.
    """
    small, large = null.problem, full.problem
    limits = family_limits(small, large)
    if bool(small.definition.penalty) != bool(large.definition.penalty):
        raise ModelError("Only one of the fits has a penalty. Use full.test(..., method='lr').")
    if not _known_by_structure(small.definition, large.definition):
        embedding = embed(null, full)
        if embedding.vanished > vanishing(large, limits):
            raise ModelError(
                "Where the full model equals the null, some of its parameters have no effect, as a "
                "component's mean has none when its weight is zero. The LR statistic then has no "
                "standard distribution. Compare their AIC."
            )
        if embedding.limits > 1:
            raise ModelError(
                f"The null has {embedding.limits} of the full model's parameters at their limits, "
                "so the LR statistic has no standard distribution."
            )
        return bool(embedding.limits), embedding.constant
    require_nested_predictors(small, large)
    entries = small.layout.entries(null.estimate.theta)
    limits += [
        label
        for label, value, free in zip(
            small.layout.labels, entries, small.layout.estimated, strict=True
        )
        if not free
        and (i := large.layout.position.get(label)) is not None
        and value in (large.layout.limits[0][i], large.layout.limits[1][i])
    ]
    if len(limits) > 1:
        raise ModelError(
            f"With {listing(limits)} all at their limits, the LR statistic has no standard "
            "distribution."
        )
    return bool(limits), 0.0


def _known_by_structure(small: Definition, large: Definition) -> bool:
    """Whether families and formulas say all: both are built in, or of one family of the user's."""
    inner, outer = small.regression, large.regression
    if not (inner and outer):
        return False
    built_in = inner.recipe() is not None and outer.recipe() is not None
    return built_in or (inner.law.root, inner.law.steps) == (outer.law.root, outer.law.steps)


def require_same_data(first: Solution, second: Solution) -> None:
    small, large = first.problem, second.problem
    if small.rows.nobs != large.rows.nobs:
        raise DataError(
            f"One fit has {small.rows.nobs} observations and the other {large.rows.nobs}. Fit both "
            "to the same rows: drop incomplete ones first."
        )
    first.target.verify()
    second.target.verify()

    def same(mine: str, theirs: str) -> bool:
        return np.array_equal(small.column(mine), large.column(theirs), equal_nan=True)

    _require_same_kind(small, large)
    schemes = [
        {name: None if isinstance(value, str) else value for name, value in r.censoring.items()}
        for problem in (small, large)
        if (r := problem.definition.regression)
    ]
    if len(schemes) == 2 and schemes[0] != schemes[1]:
        raise DataError(
            "The two fits are censored or truncated differently, so they are not of the same data."
        )
    responses = small.definition.response, large.definition.response
    if small.stream or large.stream:
        marks = [p.stream.marks if p.stream else {} for p in (small, large)]
        shared = marks[0].keys() & marks[1].keys()
        if (
            len(shared) < 2
            or any(marks[0][n] != marks[1][n] for n in shared)
            or (all(responses) and len(set(responses)) > 1)
        ):
            raise DataError("The two fits are not of the same response in the same streamed rows.")
        return
    weights = [
        np.ones(len(p.rows.table)) if p.rows.weights is None else p.rows.weights
        for p in (small, large)
    ]
    if not np.array_equal(weights[0], weights[1]):
        raise DataError("The two fits have different rows or weights.")
    for name in small.wiring.columns.keys() & large.wiring.columns.keys():
        if not same(name, name):
            raise DataError(
                f"The two fits have different values of {name!r}, so their data or rows differ."
            )
    mine, theirs = (
        [response] if response else list(problem.wiring.columns)
        for response, problem in zip(responses, (small, large), strict=True)
    )
    if mine and theirs and not any(same(a, b) for a in mine for b in theirs):
        raise DataError(
            f"The two fits model different responses: {listing(mine)} and {listing(theirs)}."
        )


def _require_same_kind(*problems: Problem) -> None:
    """Two likelihoods of the same data may still be of different things."""

    def differ(trait: Callable[[Any], Any], only: Callable[[Definition], Any] = bool) -> bool:
        return all(only(p.definition) for p in problems) and trait(problems[0]) != trait(
            problems[1]
        )

    def baseline(problem: Any) -> Any:
        latent = problem.definition.latent
        return latent and latent.kind == "baseline" and (latent.keys, latent.ties)

    if differ(lambda p: p.definition.reml and p.designs[str(p.main)].names):
        raise ModelError(
            "A REML fit can be compared only with another that has the same fixed effects."
        )
    if differ(lambda p: baseline(p) or None) or differ(lambda p: p.sample_size, lambda d: d.system):
        raise ModelError(
            "The two likelihoods are conditional on different things: strata, ties, a baseline or "
            "a diffuse start."
        )
    if differ(lambda p: p.definition.latent.approximation, lambda d: d.dependent):
        raise ModelError(
            "The two fits approximate their integrals differently. Give both the same quadrature=."
        )
