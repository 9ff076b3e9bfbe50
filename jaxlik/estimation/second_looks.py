"""What is tried when a fit has ended badly, before its verdict stands."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.estimation.estimate import Cause, Estimate, Status, no_spread
from jaxlik.estimation.flatness import negligible
from jaxlik.estimation.regularity import regular_basis
from jaxlik.estimation.search import MOST_DENSE
from jaxlik.estimation.target import Target
from jaxlik.likelihood.barrier import barrier_of
from jaxlik.optimize import loop
from jaxlik.optimize.objective import Objective, Restricted, Sum
from jaxlik.optimize.trust_region import Settings


def improved(
    target: Target, estimate: Estimate, start: Floats, solve_from: Callable[..., Estimate]
) -> Estimate:
    """`solve_from(start, reached=None)` climbs, and gives a verdict."""
    if not estimate.bounded or estimate.cause is Cause.EDGE:
        estimate = _past_saturation(target, estimate, start, solve_from)
        definition = target.problem.definition
        if (
            definition.regression
            and not definition.unimodal
            and estimate.status is not Status.CONVERGED
        ):
            estimate = _shape_last(target, estimate, start, solve_from)
    return along_the_edge(target, estimate, start, solve_from)


def _past_saturation(
    target: Target, estimate: Estimate, start: Floats, solve_from: Callable[[Floats], Estimate]
) -> Estimate:
    """What stopped the climb may be only arithmetic, where a probability has rounded to one."""
    likelihood, unguarded = target.likelihood, target.likelihood.plan
    if len(start) > MOST_DENSE or estimate.cause in (Cause.COLLAPSE, Cause.UNBOUNDED):
        return estimate
    beyond = estimate.theta + (estimate.theta - start) / 100
    before = likelihood.expand(beyond, True)
    likelihood.guard()
    after = likelihood.expand(beyond, True)
    unchanged = before.finite and np.allclose(
        np.asarray(before.information), np.asarray(after.information), 1e-6, 0
    )
    if after.finite and not unchanged:
        return solve_from(start)
    likelihood.plan = unguarded
    return estimate


def _shape_last(
    target: Target, estimate: Estimate, start: Floats, solve_from: Callable[[Floats], Estimate]
) -> Estimate:
    """While the regression is still poor, a family's last parameter can stray to a pole."""
    free = np.arange(target.problem.layout.free[-1].raw.start)
    if not len(free) or len(start) > MOST_DENSE:
        return estimate
    held = Restricted(target.objective, start, free)
    near = held.embed(loop.newton(held, start[free], 100, Settings()).theta)
    other = solve_from(loop.newton(target.objective, near, 5, Settings(reach=0.05)).theta)
    return other if other.status is Status.CONVERGED else estimate


def along_the_edge(
    target: Target,
    estimate: Estimate,
    start: Floats,
    solve_from: Callable[[Floats, Floats], Estimate],
) -> Estimate:
    """A climb jams at an edge that slants, as in a log-binomial model. A fading barrier slides."""
    if estimate.status is Status.CONVERGED or not 1 < len(start) <= MOST_DENSE:
        return estimate
    jammed = estimate.cause is Cause.EDGE or estimate.status is Status.STALLED
    barriers = []
    if target.penalty and (jammed or estimate.bounded):  # its wall may be a large finite number
        barriers.append(barrier_of(target.penalty, every_comparison=True))
    if jammed and not target.problem.definition.whole:
        barriers.append(barrier_of(target.density))
    if not (found := list[Objective](filter(None, barriers))):
        return estimate
    barrier = reduce(Sum, found)
    theta = start
    for weight in 10.0 ** np.arange(-2, -12, -1):
        theta = loop.newton(
            Sum(target.objective, barrier, weight), theta, 100, Settings(weight / 100)
        ).theta
    if not target.objective.expand(theta, False).value > estimate.value + negligible(
        estimate.value
    ):
        return estimate
    other = solve_from(start, theta)
    return other if other.bounded else estimate


def with_sign_checked(target: Target, estimate: Estimate, start: Floats) -> Estimate:
    """Many tools minimize, so users often write the negative of what jaxlik needs."""
    size = len(start)
    if estimate.bounded or size > MOST_DENSE:
        return estimate
    negated = Sum(target.objective, target.objective, -2.0)
    run = loop.polish(negated, loop.newton(negated, start, 100, Settings()))
    if regular_basis(negated, run.theta, run.expansion) is None:
        return estimate
    return replace(
        estimate, status=Status.DIVERGED, cause=Cause.NEGATED, find_spread=lambda: no_spread(size)
    )
