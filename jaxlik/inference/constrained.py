"""The maximum under a null hypothesis."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.optimize.objective import Sum

_STIFFNESS = (1e1, 1e2, 1e3, 1e4)
_ROUNDS = 25


def maximize_under(solution: Solution, hypothesis: Hypothesis) -> Estimate:
    solution.target.verify()
    layout = solution.problem.layout
    blocks = {layout.block_of(layout.labels[position]) for position in hypothesis.values or ()}
    if hypothesis.values and all(block.spec.transform.elementwise for block in blocks):
        return _with_values_held(solution, hypothesis.values)
    return _by_multipliers(solution, hypothesis)


def _with_values_held(solution: Solution, values: dict[int, float]) -> Estimate:
    layout = solution.problem.layout
    held: dict[int, float] = {}
    entries = layout.entries(solution.estimate.theta)
    entries[list(values)] = list(values.values())
    for block in layout.free:
        if own := [i for i in range(len(block.labels)) if block.labelled.start + i in values]:
            transform = block.spec.transform
            with np.errstate(divide="ignore"):
                raw = np.ravel(
                    transform.unconstrain(transform.from_entries(entries[block.labelled]))
                )
            # A limit is at infinity, where derivatives are NaN; this is as near as makes no odds.
            held |= {
                block.raw.start + i: np.nan_to_num(raw[i], posinf=36.0, neginf=-200.0) for i in own
            }
    free = np.setdiff1d(np.arange(layout.size), list(held))
    # The estimate can be a poor start under the null, above all one that has run off.
    starts = [solution.estimate.theta.copy(), solution.start.copy()]
    for start in starts:
        start[list(held)] = list(held.values())
    objective = solution.target.objective
    starts.sort(key=lambda start: -np.nan_to_num(objective.expand(start, False).value, nan=-np.inf))
    best = refit(solution, objective, starts[0], free)
    if best.status is not Status.CONVERGED or not solution.problem.definition.regression:
        other = refit(solution, objective, starts[1], free)
        if other.bounded and (not best.bounded or other.value > best.value + 1e-8):
            return other
    return best


def _by_multipliers(solution: Solution, hypothesis: Hypothesis) -> Estimate:
    """The augmented Lagrangian method, with constraints in units of their standard errors."""
    layout, estimate = solution.problem.layout, solution.estimate
    constraint = of_parameters("The hypothesis", hypothesis.function, layout, jnp.ravel)
    root, unsound = estimate.spread.of(constraint.linearize(estimate.theta)[1])
    if unsound.any():
        raise ModelError(
            "The hypothesis involves flagged parameters. Test values of them, as {label: value}."
        )
    whitening = independent_constraints(root)
    multipliers, null = np.zeros(len(whitening)), estimate
    for attempt in range(_ROUNDS):
        stiffness = np.full(1, _STIFFNESS[min(attempt, len(_STIFFNESS) - 1)])
        pull = partial(_pull, whitening, multipliers, stiffness)
        term = of_parameters("The hypothesis", hypothesis.function, layout, pull)
        null = refit(
            solution, Sum(solution.target.objective, term), null.theta, np.arange(layout.size)
        )
        gap = whitening @ constraint.linearize(null.theta)[0]
        multipliers = multipliers + stiffness * gap
        if np.abs(gap).max() < 1e-7 or not null.bounded:
            return replace(null, rank=null.rank - len(whitening))
    raise ModelError("No parameter values were found that satisfy the hypothesis.")


def _pull(whitening: Floats, multipliers: Floats, stiffness: Floats, values: Array) -> Array:
    gap = jnp.dot(whitening, values.ravel())
    return -jnp.dot(multipliers + stiffness * gap / 2, gap)


def independent_constraints(root: Floats) -> Floats:
    """Combinations of the constraints that are independent and have unit variance."""
    se = np.linalg.norm(root, axis=1)
    if not se.all():
        raise ModelError(
            "The hypothesis, or a part of it, does not change with the parameters at the estimate."
        )
    vectors, lengths, _ = np.linalg.svd(root / se[:, None], full_matrices=False)
    kept = lengths > 1e-13 * lengths[0]
    return (vectors[:, kept] / lengths[kept]).T / se
