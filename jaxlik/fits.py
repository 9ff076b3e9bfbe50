"""The result of fitting one model to many data sets. Every method hands its work to `many`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.data.threads import in_parallel
from jaxlik.errors import Error, listing, warn
from jaxlik.estimation.estimate import Status
from jaxlik.fit import Fit
from jaxlik.inference import criteria, delta, intervals
from jaxlik.lazy import pd
from jaxlik.many import derived
from jaxlik.many.covariances import with_covariance
from jaxlik.many.refusals import collecting
from jaxlik.many.solutions import Solutions
from jaxlik.many.tests import TestResults, adjusted, run_tests
from jaxlik.parameters.views import Values
from jaxlik.settings import entry_points

_CELLS_AT_ONCE = 2**20


@entry_points(lambda fits: fits._solutions.place)
@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Made by `Model.fit_many`; immutable. Arrays have a leading axis, in the order of `keys`."""

    _solutions: Solutions

    def __len__(self) -> int:
        return len(self._solutions.estimates)

    def __getitem__(self, position: int) -> Fit:
        """The fit at a position. An invalid one raises the error that made it so."""
        if not isinstance(position, int | np.integer):
            raise TypeError(
                "Fits are taken one at a time: fits[position], or fits.loc[key] for a group."
            )
        return Fit(self._solutions.single(range(len(self))[operator.index(position)]))

    def __contains__(self, key: Any) -> bool:
        return key in self.keys

    def __iter__(self) -> Iterator[Fit]:
        return (self[position] for position in range(len(self)))

    @property
    def loc(self) -> _ByKey:
        """`fits.loc[key]` is the fit of that group."""
        return _ByKey(self)

    @property
    def keys(self) -> pd.Index:
        """Each fit's group or, with `each=`, its position or a data frame's index."""
        return self._solutions.cohort.members.keys

    @property
    def labels(self) -> list[str]:
        return list(self._solutions.layout.labels)

    @cached_property
    def _entries(self) -> Floats:
        thetas = self._solutions.estimates.theta
        return self._solutions.layout.entries_of_many(thetas)

    def _by_root(self, function: Callable[[Floats], Floats]) -> Floats:
        solutions = self._solutions
        layout = solutions.layout
        failed = ~self.converged
        step = max(_CELLS_AT_ONCE // len(layout.labels) ** 2, 1)

        def work(first: int) -> Floats:
            ids = slice(first, first + step)
            roots = solutions.roots(layout.jacobians_of_many(solutions.estimates.theta[ids]), ids)
            if failed[ids].any():  # as for one fit
                roots[layout.estimated & ~roots.any(axis=2) & failed[ids, None]] = np.nan
            return function(roots)

        return np.concatenate(in_parallel(work, range(0, len(self), step)))

    @cached_property
    def _errors(self) -> Floats:
        return self._by_root(delta.standard_errors)

    @property
    def params(self) -> Values:
        """By parameter or by label. `np.asarray` gives fits by labels."""
        return Values(self._solutions.layout, self._entries)

    @property
    def se(self) -> Values:
        """Laid out as `params`, with NaN where flagged."""
        return Values(self._solutions.layout, self._errors)

    @property
    def cov(self) -> Floats:
        """Fits by labels by labels."""
        return self._by_root(lambda roots: roots @ roots.mT)

    @property
    def status(self) -> Numbers:
        return self._solutions.estimates.verdicts

    @cached_property
    def converged(self) -> Mask:
        converged = self._solutions.estimates.has(Status.CONVERGED)
        converged.flags.writeable = False
        return converged

    @property
    def flagged(self) -> pd.DataFrame:
        """Fits by labels: true for those at fault."""
        return pd.DataFrame(
            np.isnan(self._errors) & ~self.converged[:, None], self.keys, self.labels
        )

    @property
    def objective(self) -> Floats:
        return self._solutions.estimates.value.copy()

    @property
    def loglik(self) -> Floats:
        return self._solutions.loglik.copy()

    @property
    def nobs(self) -> Numbers:
        return self._solutions.nobs.copy()

    @property
    def iterations(self) -> Numbers:
        return self._solutions.estimates.iterations.copy()

    @property
    def aic(self) -> Floats:
        solutions = self._solutions
        return criteria.aic(solutions.cohort.template, solutions.loglik, solutions.estimates.rank)

    @property
    def bic(self) -> Floats:
        solutions = self._solutions
        rank = solutions.estimates.rank
        return criteria.bic(
            solutions.cohort.template, solutions.loglik, rank, solutions.sample_size
        )

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """By key and label: the columns of `Fit.table`, each label's `qvalue`, and `status`."""
        dof = np.reshape(self._solutions.dof, (-1, 1))
        columns = intervals.wald_columns(
            self._entries, self._errors, self._solutions.layout.limits, level, dof
        )
        columns["lower"], columns["upper"] = self._amended(
            (columns["lower"], columns["upper"]), level
        )
        columns["qvalue"] = np.column_stack([adjusted(column) for column in columns["pvalue"].T])
        table = pd.DataFrame(
            {name: column.ravel() for name, column in columns.items()},
            derived.long_index(self.keys, self.labels, "label"),
        )
        return table.assign(status=np.repeat(self.status, len(self.labels)))

    def confint(
        self, labels: str | Iterable[str] | None = None, level: float = 0.95, method: str = "wald"
    ) -> pd.DataFrame:
        """By key and label: `lower` and `upper`, by "wald" or "profile"."""
        solutions, layout = self._solutions, self._solutions.layout
        positions = intervals.positions_of(layout, labels)
        if intervals.is_profile(method):
            with collecting(len(self) * len(positions)) as refusals:
                limits = derived.profiles(solutions, positions, level, refusals)
        else:
            reach = intervals.critical_value(level, np.reshape(solutions.dof, (-1, 1)))
            ends = intervals.wald_limits(self._entries, self._errors, reach, *layout.limits)
            limits = np.stack(self._amended(ends, level), axis=2)[:, positions]
        index = derived.long_index(self.keys, [layout.labels[i] for i in positions], "label")
        return pd.DataFrame(limits.reshape(-1, 2), index, ["lower", "upper"])

    def _amended(self, wald: tuple[Floats, Floats], level: float) -> Any:
        law = self._solutions.scale_law
        kind = self._solutions.covariance.kind
        return law.amended(wald, self._entries, level, kind) if law else wald

    def derive(self, fn: Callable[[Any], Any]) -> derived.ManyDerived:
        """As `Fit.derive`. `fn(p)` sees one fit's parameters."""
        return derived.derive(self._solutions, fn)

    def test(self, hypothesis: Any, method: str = "wald") -> TestResults:
        """As `Fit.test`. The result has `statistic`, `df`, `pvalue`, `qvalue` and `table()`."""
        with collecting(len(self)) as refusals:
            return run_tests(self._solutions, hypothesis, method, refusals)

    def with_cov(
        self, kind: str | None = None, cluster: str | None = None, small_sample: bool | None = None
    ) -> Fits:
        """As `Fit.with_cov`. `cluster` names a column."""
        choice = self._solutions.covariance.amended(kind, cluster, small_sample)
        with collecting(len(self)) as refusals:
            return Fits(with_covariance(self._solutions, choice, refusals))

    def _account(self) -> str:
        counts = np.bincount(self._solutions.estimates.status)
        parts = [
            f"{counts[i]:,} {status}"
            for i, status in enumerate(Status)
            if i < len(counts) and counts[i]
        ]
        return f"{len(self):,} fits: {listing(parts, quote=False)}"

    def __repr__(self) -> str:
        cohort = self._solutions.cohort
        estimates = pd.DataFrame(self._entries, self.keys, self.labels)
        estimates.insert(0, "status", self.status, allow_duplicates=True)
        above = [cohort.template.definition.title, self._account(), *self._notes()]
        return "\n".join(above) + f"\n\n{estimates}"

    def _notes(self) -> list[str]:
        cohort, dropped = self._solutions.cohort, self._solutions.dropped.sum()
        left_out = [
            f"{dropped:,} rows left out of their fits: incomplete, empty, or of weight zero"
        ]
        return [*cohort.members.notes, *left_out * bool(dropped), *cohort.notes]


@dataclass(frozen=True)
class _ByKey:
    fits: Fits

    def __getitem__(self, key: Any) -> Fit:
        keys = self.fits.keys
        if key not in keys or not isinstance(position := keys.get_loc(key), int | np.integer):
            raise KeyError(f"No one fit has the key {key!r}. The keys are {listing(keys)}.")
        return self.fits[int(position)]


def announced(fits: Fits) -> Fits:
    """The fits, after one warning to the caller's caller unless all have converged."""
    if not fits.converged.all():
        message = f"{fits._account()}. See fits.status and fits.flagged, and fits[i] for a cause."
        for position in np.flatnonzero(fits._solutions.estimates.has(Status.INVALID))[:1]:
            try:
                fits[position]
            except Error as error:
                message += f" The first invalid one is {fits.keys.tolist()[position]!r}: {error}"
        warn(message)
    return fits
