"""The delta method and profile intervals, for all the fits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.errors import Error
from jaxlik.estimation.estimate import Status
from jaxlik.inference import delta
from jaxlik.inference.constrained import are_suprema, require_true_likelihood
from jaxlik.inference.intervals import critical_value, is_profile
from jaxlik.inference.paths import label_paths
from jaxlik.inference.profiling import direct_ends, profile_limits
from jaxlik.inference.small_sample import RatioLaw, ratio_law, single_scale
from jaxlik.lazy import pd
from jaxlik.likelihood import kernels
from jaxlik.likelihood.batch import Batch, capacity_for
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.many.refusals import collecting
from jaxlik.many.slabs import Slab
from jaxlik.many.solutions import Solutions
from jaxlik.settings import entry_points


def linearized(
    solutions: Solutions, function: Likelihood
) -> Iterator[tuple[slice, Floats, Floats]]:
    """For some fits at a time: their places, and the values and flattened slopes of a function."""
    count, size = solutions.estimates.theta.shape
    batch = Batch(function, (), capacity_for(size, 0, count))
    for first in range(0, count, batch.capacity):
        ids = slice(first, first + batch.capacity)
        thetas = solutions.estimates.theta[ids]
        points = np.zeros((batch.capacity, size))
        points[: len(thetas)] = thetas
        value, jacobian = (
            np.asarray(a)[: len(thetas)]
            for a in batch.run(kernels.linearization, (), [points], np.arange(len(thetas)))
        )
        invalid = np.isnan(thetas[:, 0]).reshape(-1, *[1] * (value.ndim - 1))
        yield ids, np.where(invalid, np.nan, value), jacobian.reshape(len(thetas), -1, size)


@entry_points(lambda derived: derived._solutions.place)
@dataclass(frozen=True, eq=False, repr=False)
class ManyDerived:
    """As `Derived`, with a leading axis for the fits."""

    estimate: Floats
    se: Floats
    _solutions: Solutions
    _function: Likelihood

    def confint(self, level: float = 0.95, method: str = "wald") -> tuple[Floats, Floats]:
        """The lower and upper limits. Those by "profile" are found one fit at a time."""
        solutions = self._solutions
        if not is_profile(method):
            reach = (critical_value(level, solutions.dof) * self.se.T).T
            return self.estimate - reach, self.estimate + reach
        require_true_likelihood(solutions.cohort.template)
        lower, upper = np.full((2, *self.estimate.shape), np.nan)
        with collecting(len(lower)) as refusals:
            for index, limits in solutions.one_by_one(
                lambda single: delta.at_estimate(single, self._function).confint(level, method),
                np.flatnonzero(are_suprema(solutions.estimates)),
                "Profiling",
                refusals,
            ):
                lower[index], upper[index] = limits
        return lower, upper

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` by fit and, for an array, by flat position."""
        columns = dict(
            zip(
                ("estimate", "se", "lower", "upper"),
                (self.estimate, self.se, *self.confint(level)),
                strict=True,
            )
        )
        keys = self._solutions.cohort.members.keys
        index = keys if self.se.ndim == 1 else long_index(keys, range(self.se[0].size), "entry")
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index)

    def __repr__(self) -> str:
        return repr(self.table())


def long_index(keys: pd.Index, inner: Sequence[Any], name: str) -> pd.MultiIndex:
    outer = keys if isinstance(keys, pd.MultiIndex) else pd.MultiIndex.from_arrays([keys])
    codes = [
        *(np.repeat(c, len(inner)) for c in outer.codes),
        np.tile(np.arange(len(inner)), len(keys)),
    ]
    return pd.MultiIndex(
        [*outer.levels, inner], codes, names=[*keys.names, name], verify_integrity=False
    )


def derive(solutions: Solutions, function: Callable[[Any], Any]) -> ManyDerived:
    traced = delta.traced(function, solutions.layout)
    estimates = []
    errors = []
    for ids, values, jacobians in linearized(solutions, traced):
        se = delta.standard_errors(solutions.roots(jacobians, ids)).reshape(values.shape)
        estimates.append(values)
        errors.append(np.where(np.isfinite(values), se, np.nan))
    return ManyDerived(np.concatenate(estimates), np.concatenate(errors), solutions, traced)


def ratio_laws(solutions: Solutions) -> RatioLaw:
    small_sample = solutions.covariance.small_sample
    rank = solutions.estimates.rank
    return ratio_law(solutions.cohort.template, solutions.nobs, rank, small_sample)


def _first_guess(
    solutions: Solutions, ids: Indices, index: int, reach: Floats
) -> tuple[Floats, Numbers]:
    """How many standard errors away a profile limit is, and how the scale has changed there.

    With few degrees of freedom it is far beyond the quadratic guess. This one is exact for a linear
    model, in which the dispersion has grown by `exp(reach**2 / n)`.
    """
    template = solutions.cohort.template
    regression = template.definition.regression
    name = single_scale(template)
    if not (name and regression and regression.law.dispersion):
        return reach, 0.0
    is_scale = np.arange(template.layout.size) == template.layout.blocks[name].raw.start
    if is_scale[index]:
        return reach, 0.0
    nobs = solutions.nobs[ids]
    growth = reach**2 / nobs
    power = regression.law.dispersion[1]
    return np.sqrt(nobs * np.expm1(growth)), np.outer(growth / power, is_scale)


def profiles(
    solutions: Solutions, positions: list[int], level: float, refusals: list[Error]
) -> Floats:
    """Fits by labels by the two ends."""
    layout = solutions.layout
    estimates = solutions.estimates
    reaches = np.broadcast_to(ratio_laws(solutions).reach(level), len(estimates))
    require_true_likelihood(solutions.cohort.template)
    labels = [layout.labels[position] for position in positions]
    entries = layout.entries_of_many(estimates.theta)
    limits = np.repeat(entries[:, positions, None], 2, axis=2)
    sought = layout.estimated[positions]
    limits[:, sought] = np.nan
    if law := solutions.scale_law:
        is_scale = np.equal(positions, law.scale.position)
        limits[:, is_scale] = law.limits(entries, level).T[:, None]
        sought &= ~is_scale

    def ends(slab: Slab, index: int, side: int) -> Floats:
        """The estimates, with one coordinate at the end of its interval."""
        own, unit = estimates.take(slab.ids), np.arange(layout.size) == index
        row = own.basis[:, index]
        se = np.linalg.norm(row, axis=1)

        def expand(thetas: Floats, which: Indices) -> Any:
            return (
                *slab.objectives.at(thetas, which),
                thetas[:, index] - own.theta[which, index],
                np.tile(1.0 * unit, (len(which), 1)),
                None,
            )

        reach = reaches[slab.ids]
        distance, widening = _first_guess(solutions, slab.ids, index, reach)
        wald = side * distance * se
        starts = own.theta + (own.basis @ row[..., None])[..., 0] * (wald / se**2)[:, None]
        starts += widening
        return own.theta + np.where(
            unit, direct_ends(expand, own.value, starts, own.basis, wald, reach)[:, None], 0.0
        )

    @np.errstate(all="ignore")
    def work(slab: Slab) -> None:
        for column, label in enumerate(labels):
            if not (sought[column] and layout.block_of(label).spec.transform.elementwise):
                continue
            for end, side in enumerate((-1, 1)):
                thetas = ends(slab, layout.coordinate(label), side)
                limits[slab.ids, column, end] = layout.entries_of_many(thetas)[:, positions[column]]

    list(solutions.in_bulk(work, np.flatnonzero(estimates.has(Status.CONVERGED)), "Profiling"))
    left = np.isnan(limits).any(axis=2) & are_suprema(estimates)[:, None]
    for column in np.flatnonzero(left.any(axis=0)):
        for index, found in solutions.one_by_one(
            lambda single, chosen=labels[column]: profile_limits(
                single, label_paths(single, [chosen]), level
            ),  # type: ignore[misc]
            np.flatnonzero(left[:, column]),
            "Profiling",
            refusals,
        ):
            limits[index, column] = found[0]
    return limits
