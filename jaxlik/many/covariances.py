"""Other covariances for all the fits."""

from dataclasses import replace

import numpy as np

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.data.names import as_name
from jaxlik.errors import Error, ModelError
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.inference.covariances import Choice, require_contributions, require_valid, root_of
from jaxlik.inference.small_sample import correction
from jaxlik.many.slabs import Slab
from jaxlik.many.solutions import Solutions


def with_covariance(solutions: Solutions, choice: Choice, refusals: list[Error]) -> Solutions:
    template = solutions.cohort.template
    estimates = solutions.estimates
    choice = choice._replace(cluster=as_name(choice.cluster))
    if not isinstance(choice.cluster, str | None):
        raise ModelError("For many fits, cluster= names a column.")
    require_valid(choice, template)
    if choice.cluster is not None:
        template.rows.table.matrix(choice.cluster)
    inflation, dof = correction(template, solutions.nobs, estimates.rank, choice.small_sample)
    chosen = replace(solutions, covariance=choice, rebased=None, inflation=inflation, dof=dof)
    if choice.kind == "observed" and not template.definition.reml:
        return chosen
    rebased = estimates.take(np.arange(len(estimates)))
    rebased.basis[:] = np.where(estimates.weak[:, None], estimates.basis, np.nan)  # until known
    inflations = np.full(len(estimates), inflation, float)
    dofs = np.full(len(estimates), dof if choice.cluster is None else np.nan, float)
    left = ~estimates.has(Status.INVALID) & ~estimates.weak.all(axis=1)
    left[_rebase_in_bulk(chosen, rebased)] = False
    for index, single in chosen.one_by_one(
        lambda solution: solution, np.flatnonzero(left), "Covariances", refusals
    ):
        rebased[index] = replace(single.estimate, find_spread=lambda own=single: own.spread)  # type: ignore[misc]
        inflations[index] = 1.0  # its spread has it already
        dofs[index] = single.covariance.dof
    return replace(chosen, rebased=rebased, inflation=inflations, dof=dofs)


def _rebase_in_bulk(solutions: Solutions, rebased: Estimates) -> Mask:
    """Fills in the covariances that need only each row's score, and returns which those are."""
    template = solutions.cohort.template
    estimates = solutions.estimates
    kind, cluster, _ = solutions.covariance
    done = np.zeros(len(estimates), bool)
    from_scores = kind == "sandwich" or (kind == "opg" and not template.definition.penalty)
    if cluster is not None or template.definition.whole or not from_scores:
        return done

    def work(slab: Slab) -> tuple[Indices, Floats, Mask]:
        own = estimates.take(slab.ids)
        regular = np.where(own.weak[:, None], 0.0, own.basis)
        points, directions = (slab.objectives.padded(a, slab.slots) for a in (own.theta, regular))
        matrices = slab.objectives.batch.outer_products(
            points, directions, 1 + template.rows.sampling, slab.slots
        )
        matrices = matrices[slab.slots]
        if kind == "sandwich":  # a negative eigenvalue keeps each weak column apart, and first
            sizes = np.trace(matrices, axis1=1, axis2=2)[:, None] * own.weak
            matrices = matrices - sizes[:, None] * np.eye(own.weak.shape[1])
        roots, nil = root_of(matrices, kind)
        bases = regular @ roots
        order = np.argsort(~own.weak, axis=1, kind="stable")
        weak_first = np.take_along_axis(own.basis, order[:, None], axis=2)
        was_weak = np.take_along_axis(own.weak, order, axis=1)
        return slab.ids, np.where(was_weak[:, None], weak_first, bases), was_weak | nil

    require_contributions(solutions.slabs.target.density)
    usable = estimates.has(Status.CONVERGED) if kind == "opg" else ~estimates.weak.all(axis=1)
    for ids, bases, weak in solutions.in_bulk(work, np.flatnonzero(usable), "Covariances"):
        rebased.basis[ids] = bases
        rebased.weak[ids] = weak
        done[ids] = True
    return done
