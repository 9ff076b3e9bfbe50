"""Covariances other than the inverse of the observed information.

Each is worked out in the coordinates that whiten the observed information, so it is as accurate
as that one, and flags the same parameters.
"""

from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import read_column
from jaxlik.errors import DataError, ModelError, unknown
from jaxlik.estimation.estimate import Covariance
from jaxlik.estimation.expectation import expected_likelihood
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.clusters import StreamedClusters, cluster_codes, summing
from jaxlik.likelihood.likelihood import Likelihood

KINDS = {
    "observed": "observed information",
    "expected": "expected information",
    "opg": "outer product of the scores",
    "sandwich": "sandwich",
}
_CELLS_AT_ONCE = 2**24
Clusters = Indices | StreamedClusters


def require_kind(kind: str, robust: bool) -> None:
    if kind not in KINDS:
        raise ModelError(unknown("kind of covariance", kind, KINDS))
    if kind != "sandwich" and robust:
        raise ModelError("With clusters or sampling weights, only kind='sandwich' is valid.")


def choose_covariance(
    solution: Solution, kind: str, clusters: Clusters | None, small_sample: bool
) -> Covariance:
    problem, spread = solution.problem, solution.estimate.spread
    require_kind(kind, clusters is not None or problem.rows.sampling)
    description, basis, dof, inflation = KINDS[kind], spread.regular, np.inf, 1.0
    if kind != "observed" and basis.size:
        solution.target.verify()
        basis = basis @ _root(solution, kind, clusters)
    count = (
        0
        if clusters is None
        else clusters.count
        if isinstance(clusters, StreamedClusters)
        else int(clusters.max()) + 1
    )
    if count:
        description += f" with {count:,} clusters"
    if kind == "expected" and not problem.definition.nodes:
        description += ", by simulation"
    if small_sample:
        if (left := residual_dof(solution)) < 1:
            raise ModelError("small_sample needs more observations than coefficients.")
        inflation, dof = problem.rows.nobs / left, count - 1 if count else left
        description += f", times n/(n-k), with t on {dof:,} df"
    return Covariance(
        kind,
        description,
        spread._replace(regular=basis * np.sqrt(inflation)),
        clusters,
        count,
        inflation,
        dof,
    )


def coefficient_count(problem: Problem) -> int:
    """The k of n - k: the main predictor's coefficients or, without one, all parameters."""
    return sum(len(problem.designs[name].names) for name in problem.mains) or problem.layout.size


def residual_dof(solution: Solution) -> int:
    problem = solution.problem
    return (
        problem.rows.nobs
        - coefficient_count(problem)
        + (problem.layout.size - solution.estimate.rank)
    )


def root_of(matrices: Floats, kind: str) -> Floats:
    """What turns the observed basis into this kind's, for any leading axes. NaN if singular."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = np.where(np.isfinite(matrices).all(axis=-1), values, np.nan)
    if kind == "sandwich":  # symmetric, so that columns of zeros stay where they are
        return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT
    return (
        vectors
        / np.sqrt(np.where(values[..., :1] < 1e-10 * values[..., -1:], np.nan, values))[
            ..., None, :
        ]
    )


def _root(solution: Solution, kind: str, clusters: Clusters | None) -> Floats:
    target, theta, basis = (
        solution.target,
        solution.estimate.theta,
        solution.estimate.spread.regular,
    )
    if kind == "expected":
        target.verify_density()
        matrix = basis.T @ expected_likelihood(solution.problem).along(theta, basis)
    else:
        matrix = score_variance(solution, target.by_unit, theta, basis, clusters)
    if kind != "sandwich" and target.penalty:
        matrix = matrix + basis.T @ target.penalty.along(theta, basis)
    if not np.isfinite(matrix).all():
        raise ModelError(f"The {KINDS[kind]} is not finite at the estimate.")
    if np.isnan(root := root_of(matrix, kind)).any():
        raise ModelError(f"The {KINDS[kind]} is singular here, so it gives no covariance.")
    return root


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
