"""The maximum under constraints: some coordinates held, or some functions set to values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.estimation.limits import nearest_to_limit
from jaxlik.estimation.problem import Problem
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.optimize.objective import Expansion, Sum
from jaxlik.parameters.layout import Layout

_USABLE = (Status.CONVERGED, Status.BOUNDARY, Status.DIVERGED, Status.UNIDENTIFIED)
_STIFFNESS = (1e1, 1e2, 1e3, 1e4, 1e5)
_ROUNDS = 25
_TRACE = 1e-7  # of a curvature; a limit is neared until the slope towards it is 1e-9


def is_supremum(estimate: Estimate) -> bool:
    return estimate.status in _USABLE and estimate.bounded


def are_suprema(estimates: Estimates) -> Mask:
    return estimates.has(*_USABLE) & estimates.bounded


def require_supremum(what: str, estimate: Estimate) -> None:
    if not is_supremum(estimate):
        raise ModelError(
            f"{what} has status '{estimate.status}', so it is no smooth supremum of the "
            "likelihood, "
            "and a likelihood ratio would mean nothing."
        )


def require_likelihood(solution: Solution, positions: Iterable[int] | None = None) -> None:
    """Whether ratios to this fit's maximum have their usual distribution.

    `positions` are those of the labels that the ratio is about, if they are known.
    """
    layout, main = solution.problem.layout, str(solution.problem.main)
    if solution.problem.definition.reml and (
        positions is None or not set(layout.positions(main)).isdisjoint(positions)
    ):
        raise ModelError(
            "A REML likelihood cannot compare fixed effects. Use Wald methods, or fit without "
            "reml=True."
        )
    solution.target.verify()
    require_supremum("The fit", solution.estimate)
    require_true_likelihood(solution.problem)


def require_true_likelihood(problem: Problem) -> None:
    if problem.rows.sampling:
        raise ModelError(
            "With sampling weights there is no likelihood to take ratios of. Use Wald or score "
            "methods."
        )


def maximize_under(solution: Solution, hypothesis: Hypothesis) -> Estimate:
    layout, estimate = solution.problem.layout, solution.estimate
    blocks = {layout.block_of(layout.labels[position]) for position in hypothesis.values or ()}
    if hypothesis.values and all(block.spec.transform.elementwise for block in blocks):
        thorough = not solution.problem.definition.regression
        return holding(
            solution,
            held_values(solution, hypothesis.values)[0],
            [estimate.theta],
            thorough,
        )
    function = of_parameters("The hypothesis", hypothesis.function, layout, jnp.ravel)
    root, unsound = estimate.spread.of(function.linearize(estimate.theta)[1])
    if unsound.any():
        raise ModelError(
            "The hypothesis involves flagged parameters. Test values of them, as {label: value}."
        )
    whitening = independent_constraints(root)
    if (
        null := by_multipliers(solution, function, whitening, np.zeros(len(root)), estimate.theta)
    ) is None:
        raise ModelError("No parameter values were found that satisfy the hypothesis.")
    return null


def refuse_vanished(solution: Solution, hypothesis: Hypothesis, null: Estimate) -> None:
    """Refuses a null under which a parameter that it does not set has no effect."""
    layout = solution.problem.layout
    full = solution.estimate
    values = hypothesis.values or {}
    vanished = bool(values) and is_supremum(null) and null.rank < full.rank - len(values)
    low, high = layout.limits
    at_limit = any(value in (low[i], high[i]) for i, value in values.items())
    if at_limit and not solution.problem.definition.regression:
        # A limit is held just short of itself, which leaves such a parameter a trace of curvature.
        held = np.zeros(layout.size, bool)
        for position in values:
            block = layout.block_of(label := layout.labels[position])
            held[layout.coordinate(label) if block.spec.transform.elementwise else block.raw] = True
        there, here = (
            np.abs(np.diag(np.asarray(solution.target.objective.expand(theta, True).information)))
            for theta in (np.where(held, null.theta, full.theta), full.theta)
        )
        vanished |= bool((there < _TRACE * here)[~held].any())
    if vanished:
        raise ModelError(
            f"Under {hypothesis.text}, another parameter has no effect, as a component's mean has "
            "none when its weight is zero. A test then has no standard distribution. Compare the "
            "two models' AIC."
        )


def raw_values(layout: Layout, theta: Floats, values: Mapping[int, float]) -> dict[int, float]:
    """The coordinates that give these labels their values. A limit is at infinity."""
    entries, held = layout.entries(theta), {}
    entries[list(values)] = list(values.values())
    for position in values:
        block, index = layout.block_of(label := layout.labels[position]), layout.coordinate(label)
        transform = block.spec.transform
        with np.errstate(divide="ignore"):
            raw = transform.unconstrain(transform.from_entries(entries[block.labelled]))
        held[index] = float(np.ravel(raw)[index - block.raw.start])
    return held


def held_values(solution: Solution, values: Mapping[int, float]) -> tuple[dict[int, float], bool]:
    """As `raw_values`, but finite, and whether one is held in noise."""
    held, noisy = raw_values(solution.problem.layout, solution.estimate.theta, values), False
    for index, raw in held.items():
        if np.isinf(raw):  # a limit is at infinity, so go as near as the density stays sound
            raw, drowned = nearest_to_limit(
                solution.target.objective, inside(solution, index), index, int(np.sign(raw))
            )
            noisy |= drowned
        held[index] = float(np.nan_to_num(raw, posinf=36.0, neginf=-200.0))
    return held, noisy


def inside(solution: Solution, index: int) -> Floats:
    """The estimate, with a coordinate that has reached its limit put back at its start."""
    estimate = solution.estimate
    gone = estimate.direction is not None and estimate.direction[index] != 0
    return np.where(
        (np.arange(len(estimate.theta)) == index) & gone, solution.start, estimate.theta
    )


def holding(
    solution: Solution, held: Mapping[int, float], near: Sequence[Floats], thorough: bool = False
) -> Estimate:
    """The maximum with some coordinates held, from the best of these points and the fit's start.

    The estimate can be a poor start, above all one that has run off. So the next best is tried too
    if the first does not converge or, when `thorough`, in any case.
    """
    objective, starts = solution.target.objective, np.array([*near, solution.start])
    starts[:, list(held)] = list(held.values())
    free = np.setdiff1d(np.arange(starts.shape[1]), list(held))
    values = np.nan_to_num(
        [objective.expand(start, False).value for start in starts], nan=-np.inf, neginf=-np.inf
    )
    first, *others = np.argsort(-values, kind="stable")
    best = refit(solution, objective, starts[first], free)
    if best.status is not Status.CONVERGED or thorough:
        other = refit(solution, objective, starts[-1 if first < len(near) else others[0]], free)
        if other.bounded and (not best.bounded or other.value > best.value + 1e-8):
            return other
    return best


@dataclass(frozen=True, eq=False)
class _Pull:
    """The term that the augmented Lagrangian method adds to an objective."""

    function: Likelihood
    whitening: Floats
    target: Floats
    multipliers: Floats
    stiffness: float

    def gap(self, theta: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self.function.linearize(theta)
        return self.whitening @ (values.ravel() - self.target), self.whitening @ jacobian.reshape(
            values.size, -1
        )

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        with np.errstate(all="ignore"):
            gap, slopes = self.gap(theta)
            force = self.multipliers + self.stiffness * gap
            information = None
            if curvature:
                information = self.stiffness * slopes.T @ slopes + self.function.hessian(
                    theta, force @ self.whitening
                )
            return Expansion(
                -float((self.multipliers + force) @ gap) / 2, -force @ slopes, information
            )

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.expand(theta, True).information @ basis  # type: ignore[operator]

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.expand(theta, False).score @ basis


def by_multipliers(
    solution: Solution, function: Likelihood, whitening: Floats, target: Floats, start: Floats
) -> Estimate | None:
    """The maximum where `whitening @ (function - target)` is zero, or None if it cannot be met."""
    objective, multipliers, before = solution.target.objective, np.zeros(len(whitening)), np.inf
    for attempt in range(_ROUNDS):
        pull = _Pull(
            function, whitening, target, multipliers, _STIFFNESS[min(attempt, len(_STIFFNESS) - 1)]
        )
        null = refit(solution, Sum(objective, pull), start, np.arange(len(start)))
        start, (gap, _) = null.theta, pull.gap(null.theta)
        multipliers, distance = multipliers + pull.stiffness * gap, np.abs(gap).max()
        if distance < 1e-6:  # the objective has the term that corrects for so small a gap
            return replace(null, rank=null.rank - len(whitening))
        if not np.isfinite(null.value) or (attempt >= len(_STIFFNESS) and distance > 0.9 * before):
            break
        before = distance
    return None


def independent_constraints(root: Floats) -> Floats:
    """Combinations of the constraints that are independent and have unit variance."""
    require_varying(root)
    whitening, kept = whitened_constraints(root)
    return whitening[kept]


def require_varying(root: Floats) -> None:
    if not np.linalg.norm(root, axis=1).all():
        raise ModelError(
            "The hypothesis, or a part of it, does not change with the parameters at the estimate."
        )


def whitened_constraints(roots: Floats) -> tuple[Floats, Mask]:
    """As `independent_constraints` for any leading axes, with zeros for those not kept."""
    se = np.linalg.norm(roots, axis=-1)
    vectors, lengths, _ = np.linalg.svd(roots / se[..., None], full_matrices=False)
    kept = lengths > 1e-13 * lengths[..., :1]
    return (vectors / np.where(kept, lengths, np.inf)[..., None, :]).mT / se[..., None, :], kept
