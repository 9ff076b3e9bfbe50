"""The score test, in the form that holds for a sandwich covariance too."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.expectation import expected_likelihood, has_expectation
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.regularity import whitener
from jaxlik.inference.constrained import (
    held_values,
    independent_constraints,
    maximize_under,
    refuse_vanished,
)
from jaxlik.inference.covariances import KINDS, score_variance
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.inference.outcome import TestResult, referred
from jaxlik.inference.small_sample import single_scale
from jaxlik.inference.wald import require_enough_clusters, require_variance
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.wiring import of_parameters


class _AtNull:
    """Derivatives at the null fit, along a basis of the directions in which the model can move.

    The observed information in a tested parameter depends on its scale, and on a log scale it is
    nil at a limit. So constrained parameters are tested on their natural scale.
    """

    def __init__(self, solution: Solution, hypothesis: Hypothesis, theta: Floats) -> None:
        problem, target, layout = solution.problem, solution.target, solution.problem.layout
        low, high = layout.limits
        self.solution = solution
        self.natural = any(np.isfinite([low[i], high[i]]).any() for i in hypothesis.values or ())
        self.point, self.basis, self.likelihood, self.penalty = (
            theta,
            np.eye(len(theta)),
            target.likelihood,
            target.penalty,
        )
        if self.natural:
            target.verify_density()
            self.point, self.basis = (
                layout.entries(theta)[layout.estimated],
                layout.jacobian(theta).toarray()[layout.estimated],
            )
            self.basis /= np.abs(self.basis).max(axis=0)
            self.likelihood = problem.likelihood(natural=True)
            penalty = problem.definition.penalty
            self.penalty = penalty and of_parameters(
                "The penalty", penalty, layout, partial(one_number, "The penalty"), True
            )
        self.by_unit = self.likelihood
        if problem.definition.by_unit and not self.natural:
            self.by_unit = target.by_unit
        function = (
            of_parameters("The hypothesis", hypothesis.function, layout, jnp.ravel, self.natural)
            if hypothesis.values is None
            else None
        )
        if function is not None:
            self.constraints = function.linearize(self.point)[1]
        else:
            positions = list(hypothesis.values or ())
            self.constraints = layout.jacobian(theta)[positions].toarray()
            if self.natural:
                self.constraints = self.basis[np.cumsum(layout.estimated)[positions] - 1]
        self._hold_the_scale()
        terms = [term for term in (self.likelihood, self.penalty, target.firth) if term]
        self.score = sum(term.expand(self.point, True).score for term in terms) @ self.basis

    def _hold_the_scale(self) -> None:
        """An F test of coefficients takes the scale as known, at its estimate in the full model."""
        solution = self.solution
        name = single_scale(solution.problem)
        if not (name and solution.covariance.small_sample and solution.estimate.bounded):
            return
        scale = solution.problem.layout.blocks[name].raw
        if self.constraints[:, scale].any():
            return
        self.point = self.point.copy()
        self.point[scale] = solution.estimate.theta[scale]
        self.basis = np.delete(self.basis, scale, axis=1)
        self.constraints = np.delete(self.constraints, scale, axis=1)

    def information(self, kind: str) -> Floats:
        if kind == "opg":
            matrix = score_variance(self.solution, self.by_unit, self.point, self.basis, None)
        else:
            if kind == "expected":
                self.solution.target.verify_density()
            source = (
                expected_likelihood(self.solution.problem, self.natural)
                if kind == "expected"
                else self.likelihood
            )
            matrix = (
                self.basis.T @ np.asarray(source.expand(self.point, True).information) @ self.basis
            )
        return matrix + (
            self.basis.T @ self.penalty.along(self.point, self.basis) if self.penalty else 0
        )

    def kinds(self) -> Iterator[str]:
        """The information that the fit uses, then stand-ins that are always positive."""
        kind = self.solution.covariance.kind
        yield "observed" if kind == "sandwich" else kind
        if has_expectation(self.solution.problem):
            yield "expected"
        if self.by_unit.by_row and not self.solution.problem.rows.sampling:
            yield "opg"


def score_test(solution: Solution, hypothesis: Hypothesis, at_limit: bool) -> TestResult:
    solution.target.verify()
    if np.isnan(solution.covariance.inflation):
        raise ModelError("An F test needs more observations than coefficients.")
    layout = solution.problem.layout
    plain = all(
        layout.block_of(layout.labels[i]).spec.transform.elementwise
        for i in hypothesis.values or ()
    )
    if at_limit and plain and held_values(solution, hypothesis.values or {})[1]:
        raise ModelError(
            f"Near {hypothesis.text}, the density's derivatives are rounding noise. Use "
            "method='lr'."
        )
    null, covariance = maximize_under(solution, hypothesis), solution.covariance
    refuse_vanished(solution, hypothesis, null)
    if null.status is not Status.CONVERGED:
        raise ModelError(
            f"A score test needs a regular null fit, and this one has status '{null.status}'. Try "
            "method='lr'."
        )
    at, note = _AtNull(solution, hypothesis, null.theta), ""
    for kind in at.kinds():
        information = at.information(kind)
        root = whitener(information)
        if root is not None and (np.sum(root**2, axis=1) * np.diag(information)).max() < 1e13:
            note = note and f"{note} The {KINDS[kind]} is used instead."
            break
        note = note or f"The {KINDS[kind]} is not positive definite at the null fit."
    else:
        raise ModelError(f"{note} Nothing can stand in for it; try method='lr'.")
    assert root is not None
    spread = at.constraints @ root
    step = spread @ (at.score @ root)  # what one Newton step would do to the constraints
    if covariance.kind == "sandwich":
        require_enough_clusters(solution, len(independent_constraints(spread)))
        require_variance(solution, hypothesis)
        values, vectors = np.linalg.eigh(
            score_variance(solution, at.by_unit, at.point, at.basis @ root, covariance.clusters)
        )
        spread = spread @ vectors * np.sqrt(np.maximum(values, 0))
    whitening = independent_constraints(spread * np.sqrt(covariance.inflation))
    statistic = float(np.sum((whitening @ step) ** 2))
    if at_limit:
        statistic -= _outward_part(solution, hypothesis, step, spread)
    return referred(
        "Score",
        hypothesis.text,
        max(statistic, 0.0),
        len(whitening),
        covariance.dof,
        at_limit,
        note,
    )


def _outward_part(
    solution: Solution, hypothesis: Hypothesis, step: Floats, spread: Floats
) -> float:
    """A slope that leads out of a parameter's range is no evidence against its limit."""
    low, high = solution.problem.layout.limits
    for row, (position, value) in enumerate((hypothesis.values or {}).items()):
        if (value == low[position] and step[row] < 0) or (
            value == high[position] and step[row] > 0
        ):
            return float(
                step[row] ** 2 / (spread[row] @ spread[row]) / solution.covariance.inflation
            ) * (1 + 1e-9)
    return 0.0
