"""The choice of a fit's covariance, and those other than the inverse observed information.

Each is worked out in the coordinates that whiten the observed information, so it is as accurate
as that one, and flags the same parameters.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.data.columns import read_column
from jaxlik.data.names import as_name
from jaxlik.errors import DataError, ModelError, unknown
from jaxlik.estimation.estimate import SHARE, Covariance, Spread
from jaxlik.estimation.expectation import expected_likelihood
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.clusters import (
    Clusters,
    StreamedClusters,
    cluster_codes,
    cluster_count,
    clustered_coefficient_count,
    summing,
)
from jaxlik.inference.small_sample import correction, single_scale
from jaxlik.likelihood.likelihood import Likelihood

KINDS = {
    "observed": "observed information",
    "expected": "expected information",
    "opg": "outer product of the scores",
    "sandwich": "sandwich",
}
_CELLS_AT_ONCE = 2**24
# A sandwich's standard error is nil if it is this small beside the largest, both in units of the
# observed one. It comes from an eigenvalue, whose rounding error is 1e-8 on this scale.
_NIL = 1e-6


class Choice(NamedTuple):
    """The arguments of `with_cov`. For one fit, `cluster` holds what `read_clusters` gave."""

    kind: str = "observed"
    cluster: Any = None
    small_sample: bool = False

    def amended(self, kind: str | None, cluster: Any, small_sample: bool | None) -> "Choice":
        """None keeps the present setting, but only a sandwich keeps clusters."""
        if not isinstance(small_sample, bool | np.bool_ | None):
            raise ModelError(f"small_sample takes True, False or None, not {small_sample!r}.")
        if kind is None:
            kind = self.kind if cluster is None else "sandwich"
        if cluster is None and kind == "sandwich":
            cluster = self.cluster
        return Choice(
            kind, cluster, self.small_sample if small_sample is None else bool(small_sample)
        )


def default_choice(problem: Problem) -> Choice:
    kind = "sandwich" if problem.rows.sampling else "observed"
    return Choice(kind, None, bool(single_scale(problem)) or problem.definition.reml)


def choice_of(solution: Solution) -> Choice:
    covariance = solution.covariance
    return Choice(covariance.kind, covariance.clusters, covariance.small_sample)


def require_valid(choice: Choice, problem: Problem) -> None:
    if choice.kind not in KINDS:
        raise ModelError(unknown("kind of covariance", choice.kind, KINDS))
    if choice.kind != "sandwich" and (choice.cluster is not None or problem.rows.sampling):
        raise ModelError("With clusters or sampling weights, only kind='sandwich' is valid.")


def with_choice(solution: Solution, choice: Choice) -> Solution:
    """The same fit under another covariance."""
    problem = solution.problem
    kind, clusters, small_sample = choice
    require_valid(choice, problem)
    description = KINDS[kind]
    spread = None  # the observed information of a large fit is computed only when it is needed
    if kind != "observed":
        spread = _spread(solution, kind, clusters)
    elif small_sample and problem.definition.reml:
        spread = _given_variances(solution)
        description += ", the coefficients' at the REML variances"
    if kind == "expected" and not problem.definition.nodes:
        description += ", by simulation"
    nobs = problem.rows.nobs
    inflation, dof = correction(problem, nobs, solution.estimate.rank, small_sample)
    count = cluster_count(clusters)
    if count:
        dof = count - 1
        description += f" with {count:,} clusters"
        if small_sample:
            left = nobs - clustered_coefficient_count(solution, clusters)
            inflation = (nobs - 1) / left if left > 0 else np.nan
            description += ", times (n-1)/(n-k)"
    elif dof < np.inf:
        description += ", times n/(n-k)"
    if dof < np.inf:
        description += f", with t on {dof:,} df"
    covariance = Covariance(
        kind,
        description,
        spread and spread.inflated(inflation),
        clusters,
        count,
        float(inflation),
        float(dof),
        small_sample,
    )
    return replace(solution, covariance=covariance)


def _given_variances(solution: Solution) -> Spread:
    """REML's likelihood is of the variances alone, and the coefficients are least squares at them.

    So the coefficients lose the part of their error that follows the variances'.
    """
    problem = solution.problem
    spread = solution.estimate.spread
    coefficients = problem.layout.blocks[str(problem.main)].raw
    root, unsound = spread.of(np.delete(np.eye(problem.layout.size), coefficients, axis=0))
    followed = np.linalg.qr(root[~unsound].T)[0]
    regular = spread.regular.copy()
    regular[coefficients] -= regular[coefficients] @ followed @ followed.T
    return spread._replace(regular=regular)


def root_of(matrices: Floats, kind: str, typical: float = 0.0) -> tuple[Floats, Mask]:
    """What turns the observed basis into this kind's, and which of its columns are weak.

    It takes any leading axes. An information that is singular gives NaN. A sandwich has a weak
    column for each direction without variance, and that flags the functions which have none.
    """
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = np.where(np.isfinite(matrices).all(axis=-1), values, np.nan)
    if kind == "sandwich":
        floor = _NIL**2 * np.maximum(values[..., -1:], typical)
        nil = values < floor
        return vectors * np.sqrt(np.where(nil, SHARE * floor, values))[..., None, :], nil
    values = np.where(values[..., :1] < 1e-10 * values[..., -1:], np.nan, values)
    return vectors / np.sqrt(values)[..., None, :], np.zeros(values.shape, bool)


def _spread(solution: Solution, kind: str, clusters: Clusters | None) -> Spread:
    target = solution.target
    theta = solution.estimate.theta
    basis, weak, at_limit = solution.estimate.spread
    if not basis.size:
        return solution.estimate.spread
    target.verify()
    if kind == "expected":
        target.verify_density()
        matrix = basis.T @ expected_likelihood(solution.problem).along(theta, basis)
    else:
        matrix = score_variance(solution, target.by_unit, theta, basis, clusters)
    if kind != "sandwich" and target.penalty:
        matrix = matrix + basis.T @ target.penalty.along(theta, basis)
    if not np.isfinite(matrix).all():
        raise ModelError(f"The {KINDS[kind]} is not finite at the estimate.")
    typical = 0.0
    if clusters is not None and matrix.max() < _NIL:
        # Every cluster's score may be rounding noise, which only the rows' own scores can show.
        typical = score_variance(solution, target.by_unit, theta, basis, None).max()
    root, nil = root_of(matrix, kind, typical)
    if np.isnan(root).any():
        raise ModelError(f"The {KINDS[kind]} is singular here, so it gives no covariance.")
    return Spread(basis @ root[:, ~nil], np.column_stack([weak, basis @ root[:, nil]]), at_limit)


def score_variance(
    solution: Solution,
    likelihood: Likelihood,
    theta: Floats,
    basis: Floats,
    clusters: Clusters | None,
) -> Floats:
    """The sum of the outer products of the independent units' scores, in a basis."""
    if clusters is None:
        require_contributions(likelihood)
        return likelihood.outer_products(theta, basis, 1 + solution.problem.rows.sampling)
    totals = (
        clusters.scores(likelihood, theta, basis)
        if isinstance(clusters, StreamedClusters)
        else unit_scores(solution, likelihood, theta, basis, clusters)
    )
    return totals.T @ totals * len(totals) / (len(totals) - 1)


def require_contributions(likelihood: Likelihood) -> None:
    if not likelihood.by_row:
        raise ModelError(
            "This needs scores by observation: a joint density must return its contributions, "
            "not their total."
        )


def unit_scores(
    solution: Solution, likelihood: Likelihood, theta: Floats, basis: Floats, clusters: Indices
) -> Floats:
    """Each cluster's weighted score, in a basis."""
    require_contributions(likelihood)
    count, weights = likelihood.plan.geometry.chunk, solution.problem.rows.weights
    if solution.problem.definition.dependent:
        raise ModelError(
            "With random effects, the groups are the clusters. Use with_cov('sandwich')."
        )
    if likelihood.plan.joint and likelihood.plan.graph.types[
        likelihood.plan.graph.output
    ].shape != (count,):
        raise ModelError(
            "Clusters need a joint density that returns one contribution for each row."
        )
    adding = summing(clusters, weights)
    parts = np.array_split(
        basis, min(1 + basis.shape[1] * count // _CELLS_AT_ONCE, basis.shape[1]), axis=1
    )
    return np.hstack([adding @ likelihood.row_slopes(theta, part) for part in parts])


def read_clusters(solution: Solution, cluster: Any) -> Clusters | None:
    """`cluster` names a column of the fitted data, or has a value for each of its rows."""
    if cluster is None:
        return None
    cluster = as_name(cluster)
    if solution.problem.stream:
        return StreamedClusters(solution.problem.stream, cluster)
    table, name = solution.table(), cluster
    if not isinstance(cluster, str):
        name = "(cluster)"
        if len(cluster) == len(table) != len(table.origin):  # given for the rows in use alone
            table = table.assigned(name, read_column(name, cluster))
        else:
            table = table.joined(name, cluster)
    codes, labels = cluster_codes(table, name)
    if len(labels) < 2:
        raise DataError(f"The cluster {name!r} has only one value.")
    return codes
