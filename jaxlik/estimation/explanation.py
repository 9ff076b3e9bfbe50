"""Puts a verdict into words: the parameters at fault, the likely cause, and what to try."""

from collections.abc import Sequence

import numpy as np

from jaxlik.arrays import Mask
from jaxlik.data.columns import Factor
from jaxlik.errors import listing
from jaxlik.estimation.estimate import Cause, Status
from jaxlik.estimation.fitting import Solution

_BY_CAUSE = {
    Cause.COLLAPSE: (
        "The likelihood grows without bound in {names}: a scale is shrinking to zero around "
        "observations that are fitted exactly. Look for a perfect fit, a group of one, or a "
        "mixture component on a single point; bound the scale, add a penalty, or try starts=."
    ),
    Cause.POLE: (
        "The likelihood in {names} grows without bound at the edge of the support, where the "
        "density is infinite, as with a threshold and a shape below one. Fix or bound one of them."
    ),
    Cause.UNBOUNDED: (
        "The likelihood grows without bound as {names} run off. Look for a missing normalizing "
        "term or constraint; model.check(data) tests the density."
    ),
    Cause.NEGATED: (
        "The function rises without end in {names}, but has a regular minimum, so it looks like "
        "a negative log-likelihood. jaxlik maximizes: return the log-density, without the minus."
    ),
    Cause.EDGE: (
        "The maximum in {names} is at the edge of the support, where the information gives no "
        "standard error. The estimate stands; for its uncertainty, simulate from the model."
    ),
}
_BY_STATUS = {
    Status.NONSMOOTH: (
        "The maximum in {names} is at a kink or a step, where the information gives no standard "
        "error. Smooth the density there, or use a bootstrap."
    ),
    Status.STALLED: (
        "The optimizer could not improve on a point that is not a regular maximum in {names}. "
        "Try another start or starts=20, and test the density with model.check(data)."
    ),
    Status.MAX_ITER: (
        "The optimizer ran out of steps before {names} settled. Raise max_iter, or try a better "
        "start or starts=20."
    ),
}


def explain(solution: Solution, flagged: Sequence[str]) -> str:
    estimate, regression = solution.estimate, solution.problem.definition.regression
    if (
        regression
        and regression.censoring
        and not solution.problem.stream
        and not regression.exact(solution.problem.column).any()
        and "upper" not in regression.censoring
    ):
        return (
            f"Every row is censored, so the data do not determine {listing(flagged)}. Check the "
            "event or the limits."
        )
    if template := _BY_CAUSE.get(estimate.cause) or _BY_STATUS.get(estimate.status):
        return template.format(names=listing(flagged))
    explainers = {
        Status.BOUNDARY: _boundary,
        Status.DIVERGED: _divergence,
        Status.UNIDENTIFIED: _flatness,
    }
    return explainers[estimate.status](solution, flagged)


def _boundary(solution: Solution, flagged: Sequence[str]) -> str:
    layout, estimate = solution.problem.layout, solution.estimate
    assert estimate.direction is not None
    now, further = (layout.entries(estimate.theta + k * estimate.direction) for k in (0, 0.1))
    reached = []
    for label in flagged:
        i = layout.position[label]
        limit = layout.limits[int(further[i] > now[i])][i]
        if (
            layout.block_of(label).spec.transform.elementwise
            and further[i] != now[i]
            and np.isfinite(layout.limits[0][i])
        ):
            reached.append(f"{label} = {limit:g}")
    where = f" ({listing(reached, quote=False)})" if reached else ""
    return (
        f"The maximum lies on the boundary{where}, where {listing(flagged)} can have no standard "
        "error. The data may not need this part of the model: fix it there, or leave it out. If "
        "you expect that they do, as with a mixture, try starts=20."
    )


def _divergence(solution: Solution, flagged: Sequence[str]) -> str:
    cause = (None if solution.problem.stream else _predicted_exactly(solution)) or (
        "The usual causes are separation, where the data predict some outcomes exactly, and a "
        "model whose best fit is a limiting case."
    )
    if solution.estimate.rank < len(solution.estimate.theta):
        cause += " Some of the flagged terms are also collinear."
    regression = solution.problem.definition.regression
    remedy = (
        "pass firth=True to jl.glm for finite estimates"
        if regression and regression.takes_firth
        else "add a penalty"
    )
    return (
        f"The likelihood kept rising as {listing(flagged)} ran off, so there is no finite maximum. "
        f"{cause} Merge or drop the levels or terms at fault, or {remedy}; likelihood-ratio "
        "tests still work."
    )


def _predicted_exactly(solution: Solution) -> str | None:
    """Says which rows a predictor runs off in, and what they have in common."""
    problem, estimate, likelihood = solution.problem, solution.estimate, solution.target.likelihood
    assert estimate.direction is not None
    response, regression = problem.definition.response, problem.definition.regression
    for (name, design), (node, _) in zip(
        problem.designs.items(), likelihood.plan.predictors, strict=True
    ):
        move = estimate.direction[problem.layout.blocks[name].raw]
        if not move.any():
            continue
        ahead, here = (
            likelihood.values(estimate.theta + k * estimate.direction, node) for k in (1, 0)
        )
        if not (rows := np.abs(ahead - here) > 1).any():
            continue
        if regression and name not in problem.mains:
            return (
                f"In {rows.sum():,} of the {len(rows):,} rows, {name!r} is going to a limit, so "
                "the data there do not need it."
            )
        if response and np.ptp(y := problem.column(response)) == 0:
            return f"The response {response!r} is {y[0]:g} in every row."
        for term, factor in design.factors.items():
            if cells := _cells(factor, rows):
                constant = response and np.ptp(y := problem.column(response)[rows]) == 0
                outcome = f"is always {y[0]:g}" if constant else "never varies"
                if regression and not regression.exact(problem.column)[rows].any():
                    outcome = "is always censored"
                if levels := problem.definition.levels:
                    seen = set(problem.column(str(response))[rows])
                    outcome = (
                        f"is never {listing(v for k, v in enumerate(levels) if k not in seen)}"
                    )
                return f"Where {term} is {listing(cells)}, the response {outcome}: an empty cell."
        sample = design.rows(np.unique(np.linspace(0, len(rows) - 1, 500).astype(int)))
        effects = {
            term: np.ptp(sample[:, span] @ move[span]) for term, span in design.terms.items()
        }
        terms = [term for term, size in effects.items() if size > 0.1 * max(effects.values())]
        which = "every row" if rows.all() else f"{rows.sum():,} of the {len(rows):,} rows"
        if terms:
            return (
                f"This is separation: the response is predicted exactly by {listing(terms)} in "
                f"{which}."
            )
    return None


def _cells(factor: Factor, rows: Mask) -> list[object]:
    """The levels that are made up of these rows, if they account for all of them."""
    inside = np.bincount(factor.codes, ~rows, len(factor.levels)) == 0
    covers = np.array_equal(inside[factor.codes], rows) and not inside.all()
    return [level for level, kept in zip(factor.levels, inside, strict=True) if kept and covers]


def _flatness(solution: Solution, flagged: Sequence[str]) -> str:
    problem, names = solution.problem, listing(flagged)
    lead = f"The likelihood is flat in a direction that involves {names}."
    if all(problem.layout.block_of(label).name in problem.designs for label in flagged):
        if len(flagged) == 1:
            return f"{lead} Its column is zero, or the density does not use it. Drop the term."
        return f"{lead} Their columns are collinear, or enter only in combination. Drop a term."
    if len(flagged) == 1:
        return (
            f"{lead} The density does not use it, or it has no effect from this start. Remove or "
            "fix it, or start it elsewhere."
        )
    return f"{lead} The data determine only some combinations of them. Fix one, or reparameterize."
