"""Fits every member of a cohort: in bulk where that settles it, and otherwise one by one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from jaxlik import device
from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.errors import DataError, Error, ModelError
from jaxlik.estimation import refinement
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.mistakes import refuse_mistakes
from jaxlik.estimation.multistart import End
from jaxlik.estimation.search import Options
from jaxlik.estimation.settling import PASSES, settle
from jaxlik.estimation.target import Target
from jaxlik.inference.covariances import Choice, read_clusters, with_choice
from jaxlik.inference.scale import ScaleLaw, scale_laws
from jaxlik.many.cohort import Cohort
from jaxlik.many.members import CHANGED
from jaxlik.many.slabs import Slab, Slabs
from jaxlik.parameters.layout import Layout
from jaxlik.progress import progress

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Solutions:
    """As `Solution`, for all the members."""

    slabs: Slabs
    options: Options
    given: Mapping[int, Numbers]  # the user's starts by label: one for all, or one for each
    estimates: Estimates
    starts: Floats
    nobs: Numbers
    loglik: Floats
    dropped: Numbers  # rows
    sample_size: Floats  # BIC's n
    covariance: Choice = field(default_factory=Choice)
    rebased: Estimates | None = None  # with that covariance's bases, if they are not the same
    inflation: Numbers = 1.0  # of the covariance: one for all, or one for each
    dof: Numbers = np.inf
    place: Any = field(default_factory=device.current)

    @property
    def cohort(self) -> Cohort:
        return self.slabs.cohort

    @property
    def layout(self) -> Layout:
        return self.cohort.template.layout

    @property
    def scale_law(self) -> ScaleLaw | None:
        small_sample = self.covariance.small_sample
        return scale_laws(self.cohort.template, self.estimates, self.nobs, small_sample)

    def roots(self, jacobians: Floats, ids: Any = slice(None)) -> Floats:
        """Of the covariances of some functions, in some of the fits."""
        estimates = self.estimates if self.rebased is None else self.rebased
        roots = estimates.take(ids).roots(jacobians)
        roots *= np.sqrt(np.broadcast_to(self.inflation, len(estimates))[ids])[:, None, None]
        return roots

    def refit(self, index: int) -> Solution:
        labels, count = self.layout.labels, len(self.estimates)
        start = {labels[i]: np.broadcast_to(v, count)[index] for i, v in self.given.items()}
        return refinement.fit(self.cohort.problem(index), start, self.options)

    def single(self, index: int) -> Solution:
        """One member's fit, for any question. An invalid one raises what was wrong with it."""
        if (estimate := self.estimates[index]).status is Status.INVALID:
            self.refit(index)
            raise DataError(CHANGED)
        target, start = Target(self.cohort.problem(index)), self.starts[index]
        if estimate.bounded:
            _require_unchanged(target.objective.expand(estimate.theta, False).value, estimate.value)
        target.seal()
        solution = Solution(target, estimate, self.options, start, (), (End(estimate, start),))
        clusters = read_clusters(solution, self.covariance.cluster)
        return with_choice(solution, self.covariance._replace(cluster=clusters))

    def in_bulk(self, work: Callable[[Slab], Result], ids: Indices, what: str) -> Iterator[Result]:
        """The work's results on slabs of these members. Some members may be in none."""

        def checked(slab: Slab) -> Result:
            own = self.estimates.take(slab.ids)
            now = slab.objectives.at(own.theta, slab.slots).value
            _require_unchanged(now[own.bounded], own.value[own.bounded])
            return work(slab)

        with progress(len(ids), what) as bar:
            for part, result in self.slabs.map(checked, self.slabs.cut(ids)[0]):
                yield from () if result is None else [result]
                bar.update(len(part))

    def one_by_one(
        self,
        work: Callable[[Solution], Result],
        ids: Iterable[int],
        what: str,
        refusals: list[Error],
    ) -> Iterator[tuple[int, Result]]:
        """The work's results, for each of these members that does not refuse it."""
        ids = list(ids)
        with progress(len(ids), what) as bar:
            for index in ids:
                try:
                    yield index, work(self.single(index))
                except Error as error:
                    if str(error) == CHANGED:
                        raise
                    refusals.append(error)
                bar.update()


def _require_unchanged(now: Numbers, then: Numbers) -> None:
    if not np.allclose(now, then, rtol=1e-10, atol=1e-6):
        raise DataError(CHANGED)


def fit_all(
    cohort: Cohort, given: Mapping[int, Numbers], options: Options, devices: tuple[Any, ...]
) -> Solutions:
    template, count, slabs = cohort.template, len(cohort.members.keys), Slabs(cohort, devices)
    layout = template.layout
    if not layout.size:
        raise ModelError("There is nothing to estimate. For the value alone, call model.loglik.")
    try:
        refuse_mistakes(template, slabs.target.density, layout.start())
    except Error as error:
        if error.rows is None:  # otherwise only that member is at fault
            raise
    estimates = Estimates.invalid(count, layout.size)
    solutions = Solutions(
        slabs,
        options,
        given,
        estimates,
        np.full((count, layout.size), np.nan),
        np.zeros(count, int),
        np.full(count, np.nan),
        np.zeros(count, int),
        np.zeros(count),
    )
    passes = PASSES if options.max_iter is None else min(options.max_iter, PASSES)

    def work(slab: Slab) -> Indices:
        """Returns the members that are left for the single fit."""
        entries = slab.entries()
        for position, values in given.items():
            entries[:, position] = np.broadcast_to(values, count)[slab.ids]
        starts = solutions.starts[slab.ids] = layout.starts_of_many(entries)
        slots = np.flatnonzero(np.isfinite(starts).all(axis=1))
        ids, solutions.nobs[slab.ids] = slab.ids[slots], slab.nobs
        solutions.sample_size[slab.ids] = slab.nobs
        solutions.dropped[slab.ids] = cohort.members.sizes[slab.ids] - slab.sizes
        if len(slots):
            found = settle(
                slab.objectives,
                starts[slots],
                slots,
                layout.constraints,
                template.definition.unimodal,
                passes=passes,
            )
            estimates.put(ids, found)
            solutions.loglik[ids] = found.value - slab.objectives.penalties(found.theta, slots)
        return slab.ids

    parts, alone = (
        slabs.cut(np.arange(count)) if options.name == "newton" else ([], np.arange(count))
    )
    left, invalid = alone.tolist(), np.int8(estimates.status[0])
    with progress(count, "Fitting") as bar:
        for part, usable in slabs.map(work, parts):
            # A joint model's member that has lost rows is usable, but not in a batch.
            ids = part if slabs.joint else part[:0] if usable is None else usable
            left += (doubtful := ids[estimates.status[ids] == invalid]).tolist()
            bar.update(len(part) - len(doubtful))
        for index in left:
            _fit_one(solutions, index)
            bar.update()
    cohort.members.origin.seal()
    return solutions


def _fit_one(solutions: Solutions, index: int) -> None:
    try:
        solution = solutions.refit(index)
    except Error:  # `single` raises it again for whoever asks
        return
    estimate = solutions.estimates[index] = solution.estimate
    solutions.starts[index], solutions.nobs[index] = solution.start, solution.problem.rows.nobs
    solutions.sample_size[index] = solution.problem.sample_size
    solutions.dropped[index] = solutions.cohort.members.sizes[index] - len(
        solution.problem.rows.table
    )
    solutions.loglik[index] = solution.target.loglik(estimate.theta, estimate.value)
