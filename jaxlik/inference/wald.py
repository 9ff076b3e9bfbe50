"""Wald tests. The statistic is written once, for one fit or for a leading axis of many."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Numbers
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.constrained import require_varying, whitened_constraints
from jaxlik.inference.delta import covariance_root, marked_root, standard_errors
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.inference.outcome import TestResult, referred
from jaxlik.likelihood.wiring import of_parameters

# From some functions' slopes to a root of their covariance, with NaN for those that have none
Roots = Callable[[Floats], Floats]
Constraints = tuple[Floats, Floats]  # their gaps at the estimate, and the slopes of those
_ROUNDING = 1e-8  # the share of a combination's squared slope that flat directions hold by rounding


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


def wald_test_after(
    solution: Solution, hypothesis: Hypothesis, others: Hypothesis | None
) -> TestResult:
    """Tests the part of a hypothesis that is uncorrelated with other constraints.

    In a linear model that is the test within the model where the others hold.
    """
    (gaps, jacobian), (other_gaps, other_jacobian) = _testable(solution, hypothesis, others)
    if not others or not len(other_gaps):
        return _tested(solution, hypothesis.text, gaps, jacobian)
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


def is_aliased(solution: Solution, hypothesis: Hypothesis, others: Hypothesis | None) -> bool:
    """Whether a term's columns add nothing to those of a regression, the others' being left out."""
    return not len(_testable(solution, hypothesis, others)[0][0])


def _testable(
    solution: Solution, hypothesis: Hypothesis, others: Hypothesis | None
) -> tuple[Constraints, Constraints]:
    """Two sets of terms as constraints. With collinear columns, the parts that the data identify.

    Any other flat ridge may be curved, and then no fixed combination of constraints is identified.
    """
    gaps, jacobian = _linearized(solution, hypothesis)
    other_gaps, other_jacobian = (
        _linearized(solution, others) if others else (gaps[:0], jacobian[:0])
    )
    if (
        solution.estimate.status is not Status.UNIDENTIFIED
        or not solution.problem.definition.regression
    ):
        return (gaps, jacobian), (other_gaps, other_jacobian)
    spread = solution.estimate.spread
    slopes = np.vstack([jacobian, other_jacobian])
    values = np.concatenate([gaps, other_gaps])
    moved = slopes @ spread.weak
    lengths = np.hypot(standard_errors(slopes @ spread.regular), standard_errors(moved))
    moved /= lengths[:, None]
    is_other = np.arange(len(values)) >= len(gaps)
    theirs = np.eye(len(values))[:, is_other] @ _unmoved(moved[is_other])
    # What the others identify by themselves is counted as moved, which leaves the term's own part.
    own = _unmoved(np.hstack([moved, theirs]))
    own, theirs = own.T / lengths, theirs.T / lengths
    return (own @ values, own @ slopes), (theirs @ values, theirs @ slopes)


def _unmoved(moved: Floats) -> Floats:
    """Orthonormal combinations of rows, as columns, in which the rows cancel."""
    squares, axes = np.linalg.eigh(moved @ moved.T)
    return axes[:, squares < _ROUNDING]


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
