"""Other covariances for all the fits."""

from dataclasses import replace

import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.errors import Error, ModelError
from jaxlik.estimation.estimate import Covariance, Status
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.covariances import (
    coefficient_count,
    require_contributions,
    require_kind,
    root_of,
)
from jaxlik.many.slabs import Slab
from jaxlik.many.solutions import Solutions


def with_covariance(
    solutions: Solutions, kind: str, cluster: str | None, small_sample: bool, refusals: list[Error]
) -> Solutions:
    template, estimates = solutions.cohort.template, solutions.estimates
    if not isinstance(cluster, str | None):
        raise ModelError("For many fits, cluster= names a column.")
    require_kind(kind, cluster is not None or template.rows.sampling)
    if cluster is not None:
        template.rows.table.matrix(cluster)
    bases, dof = (
        np.where(estimates.weak[:, None], estimates.basis, np.nan),
        np.full(len(estimates), np.inf),
    )
    chosen = replace(solutions, covariance=(kind, cluster, small_sample), bases=bases, dof=dof)
    left = ~estimates.has(Status.INVALID) & ~estimates.weak.all(axis=1)

    def work(slab: Slab) -> tuple[Indices, Floats]:
        own, objectives = estimates.take(slab.ids), slab.objectives
        regular = np.where(own.weak[:, None], 0.0, own.basis)
        points, directions = (objectives.padded(a, slab.slots) for a in (own.theta, regular))
        matrices = objectives.batch.outer_products(
            points, directions, 1 + template.rows.sampling, slab.slots
        )
        return slab.ids, regular @ root_of(matrices[slab.slots], kind)

    if kind == "observed":
        bases[:], left[:] = estimates.basis, False
    elif (
        cluster is None
        and not template.definition.whole
        and (kind == "sandwich" or (kind == "opg" and not template.definition.penalty))
    ):
        require_contributions(solutions.slabs.target.density)
        whole = np.flatnonzero(left & (estimates.has(Status.CONVERGED) | (kind == "sandwich")))
        for ids, roots in solutions.in_bulk(work, whole, "Covariances"):
            bases[ids], left[ids] = np.where(estimates.weak[ids, None], bases[ids], roots), False
    if small_sample:
        spare = (
            solutions.nobs - coefficient_count(template) + (template.layout.size - estimates.rank)
        )
        dof[:] = np.where(spare > 0, spare, np.nan)
        bases *= np.where(estimates.weak, 1.0, np.sqrt(solutions.nobs / dof)[:, None])[:, None]

    def single(solution: Solution) -> Covariance:
        return solution.covariance

    for index, covariance in chosen.one_by_one(
        single, np.flatnonzero(left), "Covariances", refusals
    ):
        assert covariance.spread is not None
        bases[index][:, ~estimates.weak[index]], dof[index] = (
            covariance.spread.regular,
            covariance.dof,
        )
    return chosen
