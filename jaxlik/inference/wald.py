"""Wald tests. The statistic is written once, for one fit or for a leading axis of many."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Numbers
from jaxlik.errors import ModelError
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.constrained import require_varying, whitened_constraints
from jaxlik.inference.delta import covariance_root, marked_root, standard_errors
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.inference.outcome import TestResult, referred
from jaxlik.likelihood.wiring import of_parameters

# From some functions' slopes to a root of their covariance, with NaN for those that have none
Roots = Callable[[Floats], Floats]


def wald_statistic(
    gaps: Floats, jacobians: Floats, roots: Floats, sandwich: Roots | None
) -> tuple[Floats, Numbers]:
    """The chi-squared statistic and its degrees of freedom. NaN where a sandwich is singular.

    `roots` are those of a covariance from the information. It tells which constraints merely repeat
    others. A sandwich cannot, since it may lack variance in a direction that the data identify.
    """
    whitening, kept = whitened_constraints(roots)
    standard = (whitening @ gaps[..., None])[..., 0]
    if sandwich is None:
        return np.vecdot(standard, standard), kept.sum(axis=-1)
    slopes = whitening @ jacobians
    robust = np.nan_to_num(sandwich(slopes))
    axes = np.linalg.svd(robust, full_matrices=robust.shape[-2] > robust.shape[-1])[0].mT
    errors = standard_errors(sandwich(axes @ slopes))
    with np.errstate(all="ignore"):
        squares = ((axes @ standard[..., None])[..., 0] / errors) ** 2
    statistic = np.where(kept, squares, 0.0).sum(axis=-1)
    return np.where(np.isnan(errors).any(axis=-1), np.nan, statistic), kept.sum(axis=-1)


def wald_test(solution: Solution, hypothesis: Hypothesis) -> TestResult:
    return _tested(solution, hypothesis.text, *_linearized(solution, hypothesis))


def wald_test_after(solution: Solution, hypothesis: Hypothesis, others: Hypothesis) -> TestResult:
    """Tests the part of a hypothesis that is uncorrelated with other constraints.

    In a linear model that is the test within the model where the others hold.
    """
    gaps, jacobian = _linearized(solution, hypothesis)
    other_gaps, other_jacobian = _linearized(solution, others)
    _tested(solution, others.text, other_gaps, other_jacobian)  # refuses what it cannot adjust for
    other_root = covariance_root(solution, other_jacobian)
    whitening = whitened_constraints(other_root)[0]
    regression = solution.spread.of(jacobian)[0] @ (whitening @ other_root).T @ whitening
    return _tested(
        solution,
        hypothesis.text,
        gaps - regression @ other_gaps,
        jacobian - regression @ other_jacobian,
    )


def require_variance(solution: Solution, hypothesis: Hypothesis) -> None:
    """Refuses a hypothesis in which the fit's sandwich is singular, if it has errors to tell by."""
    gaps, jacobian = _linearized(solution, hypothesis)
    root = marked_root(solution.estimate.spread, jacobian)
    if np.isfinite(root).all() and root.any(axis=1).all():
        _tested(solution, hypothesis.text, gaps, jacobian)


def _linearized(solution: Solution, hypothesis: Hypothesis) -> tuple[Floats, Floats]:
    """How far the estimate is from each constraint, and the slopes of those gaps."""
    layout = solution.problem.layout
    theta = solution.estimate.theta
    if hypothesis.values is None:
        function = of_parameters("The hypothesis", hypothesis.function, layout, jnp.ravel)
        gaps, jacobian = function.linearize(theta)
        return gaps, jacobian
    positions = list(hypothesis.values)
    gaps = layout.entries(theta)[positions] - list(hypothesis.values.values())
    return gaps, layout.jacobian(theta)[positions].toarray()


def _tested(solution: Solution, text: str, gaps: Floats, jacobian: Floats) -> TestResult:
    covariance = solution.covariance
    robust = covariance.kind == "sandwich"
    root = marked_root(solution.estimate.spread if robust else solution.spread, jacobian)
    if not np.isfinite(root.sum() + gaps.sum()):
        raise ModelError(
            f"The Wald test of {text} needs a standard error that this fit, whose status is "
            f"'{solution.estimate.status}', does not give. Try method='lr'."
        )
    require_varying(root)
    sandwich = partial(covariance_root, solution) if robust else None
    statistic, df = wald_statistic(gaps, jacobian, root, sandwich)
    require_enough_clusters(solution, int(df))
    if np.isnan(statistic):
        raise ModelError(
            f"The sandwich covariance is singular for the test of {text}, so there is no valid "
            "statistic. That happens when a coefficient rests on one cluster or one row, as those "
            "of a factor nested in the clusters do."
        )
    return referred("Wald", text, float(statistic), int(df), covariance.dof)


def require_enough_clusters(solution: Solution, df: int) -> None:
    clusters = solution.covariance.cluster_count
    if 0 < clusters <= df:
        raise ModelError(f"{clusters} clusters are too few to test so many constraints at once.")
