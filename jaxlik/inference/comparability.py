"""Refuses two fits whose likelihoods cannot be compared, as far as that can be known."""

import numpy as np

from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.families.catalogue import NESTED
from jaxlik.parameters.specs import Linear

_ROWS_COMPARED = 2000


def require_comparable(null: Solution, full: Solution) -> bool:
    """Returns whether the null fixes a parameter at a limit of its range in the full model."""
    small, large = null.problem, full.problem
    require_same_data(null, full)
    limits = _family_limits(small, large)
    _require_nested(small, large)
    if bool(small.definition.penalty) != bool(large.definition.penalty):
        raise ModelError("Only one of the fits has a penalty. Use full.test(..., method='lr').")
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
    return bool(limits)


def _family_limits(small: Problem, large: Problem) -> list[str]:
    """The parameters of the larger family that the smaller one has at a limit."""
    inner, outer = small.definition.regression, large.definition.regression
    if any(regression and regression.firth for regression in (inner, outer)):
        raise ModelError(
            "Each of Firth's fits has a penalty of its own. Use full.test(..., method='lr')."
        )
    if not (inner and outer and inner.law.recipe and outer.law.recipe):
        return []
    (first, *steps), (second, *more) = (
        [s for s in r.law.recipe or () if s[0] != "fixed"] for r in (inner, outer)
    )
    added = [("zero_inflated",)] * (("zero_inflated",) in more and ("zero_inflated",) not in steps)
    if (first != second and (first, second) not in NESTED) or steps != [
        s for s in more if s not in added
    ]:
        raise ModelError(
            f"The {inner.law.name} family is not nested in the {outer.law.name} family. Compare "
            "their AIC."
        )
    limits = [name for name in (NESTED.get((first, second)), added and "zero") if name]
    for name in limits:
        if name not in large.layout.blocks or len(large.layout.blocks[name].labels) > 1:
            raise ModelError(
                f"The null has {name!r} at its limit, so the full model must estimate it as one "
                "number. Compare their AIC."
            )
    return limits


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
        return np.array_equal(small.column(mine), large.column(theirs))

    schemes = [
        {name: None if isinstance(value, str) else value for name, value in r.censoring.items()}
        for problem in (small, large)
        if (r := problem.definition.regression)
    ]
    if len(schemes) == 2 and schemes[0] != schemes[1]:
        raise DataError("The two fits are censored differently, so they are not of the same data.")
    responses = small.definition.response, large.definition.response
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


def _require_nested(small: Problem, large: Problem) -> None:
    """A predictor that both models have must keep its link, and span less in the null."""
    pairs = {name: name for name in small.designs.keys() & large.designs.keys()}
    regressions = [r for p in (small, large) if (r := p.definition.regression)]
    if len(regressions) == 2:
        pairs[str(small.main)] = str(large.main)
    for name, other in pairs.items():
        specs = small.definition.specs[name], large.definition.specs[other]
        links = [spec.link.name for spec in specs if isinstance(spec, Linear)]
        links = (
            [r.link for r in regressions] if len(regressions) == 2 and name == small.main else links
        )
        inner, outer = small.designs[name], large.designs[other]
        if links[0] != links[1] and inner.names not in ((), ("Intercept",)):
            raise ModelError(
                f"The models are not nested: their links are {listing(links)}. Compare their AIC."
            )
        count = len(small.rows.table)
        if len(outer.names) > _ROWS_COMPARED / 4:
            continue
        rows = np.unique(np.linspace(0, count - 1, _ROWS_COMPARED).astype(int))
        shift = _offset(small, name, rows) - _offset(large, other, rows)
        wanted = _unit_columns(np.column_stack([inner.rows(rows), shift]))
        offered = _unit_columns(
            np.column_stack([outer.rows(rows), np.full(len(rows), outer.formula.absorbed)])
        )
        left = wanted - offered @ np.linalg.lstsq(offered, wanted, rcond=1e-14)[0]
        if (outside := np.linalg.norm(left, axis=0) > 1e-6).any():
            parts = zip([*inner.names, "the same offset"], outside, strict=True)
            raise ModelError(
                "The null is not nested in the full model, which lacks "
                f"{listing(p for p, lost in parts if lost)}. "
                "Give the smaller model first, or compare their AIC."
            )


def _offset(problem: Problem, name: str, rows: np.ndarray) -> np.ndarray:
    field = problem.wiring.predictors[name].offset
    return np.zeros(len(rows)) if field is None else problem.wiring.fields[field].values[rows]


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
