"""Parametric, row and cluster bootstraps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.special

from jaxlik import plotting
from jaxlik.arrays import Floats, Indices
from jaxlik.errors import ModelError, listing, unknown, warn
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.replicates import tiles
from jaxlik.inference.covariances import read_clusters, unit_scores
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.simulation import repeatable, require_estimate, sampler, whole_count
from jaxlik.lazy import pd
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.settings import entry_points

_KINDS = ("row", "cluster", "parametric")
_HAS_VALUES = (Status.CONVERGED, Status.BOUNDARY, Status.NONSMOOTH)


@entry_points(lambda result: result._solution.place)
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The refits. `estimates` has NaN for whatever a refit could not estimate."""

    kind: str
    estimates: pd.DataFrame
    status: pd.Series
    _centre: Floats
    _jacobian: Floats
    _solution: Solution
    _thetas: Floats
    _irregular: dict[int, Estimate]  # the refits in which something may have no estimate
    _skewness: Callable[[Floats], Floats]  # of the score, along each column of a basis

    @property
    def failed(self) -> int:
        """How many refits did not give every estimate."""
        return len(self._irregular)

    def derive(self, fn: Callable[[Any], Any]) -> Bootstrap:
        """The same refits, for any scalar or array function of the parameters."""
        function = of_parameters("The derived function", fn, self._solution.problem.layout)

        def linearize(theta: Floats) -> tuple[Floats, Floats]:
            values, jacobian = function.linearize(theta)
            return values.ravel(), jacobian.reshape(values.size, -1)

        centre, jacobian = linearize(self._solution.estimate.theta)
        values = _estimable(
            np.array([linearize(theta)[0] for theta in self._thetas]),
            self._irregular,
            lambda theta: linearize(theta)[1],
        )
        names = ["fn"] if len(centre) == 1 else [f"fn[{i}]" for i in range(len(centre))]
        return replace(
            self, estimates=pd.DataFrame(values, columns=names), _centre=centre, _jacobian=jacobian
        )

    def table(self, level: float = 0.95, method: str = "percentile") -> pd.DataFrame:
        """`estimate`, `bias`, `se`, `lower` and `upper`, by "percentile" or "bca", and `failed`."""
        if method not in ("percentile", "bca"):
            raise ModelError(unknown("kind of bootstrap interval", method, ["percentile", "bca"]))
        draws = self.estimates
        scores = np.tile(critical_value(level) * np.array([-1.0, 1.0]), (len(self._centre), 1))
        if method == "bca":
            scores = self._corrected(scores)
        limits = [
            draws.iloc[:, j].quantile(chances).to_numpy()
            if np.isfinite(chances).all()
            else [np.nan] * 2
            for j, chances in enumerate(scipy.special.ndtr(scores))
        ]
        table = pd.DataFrame(
            {"estimate": self._centre, "bias": draws.mean() - self._centre, "se": draws.std()}
        )
        table[["lower", "upper"]] = np.array(limits)
        return table.assign(failed=draws.isna().sum())

    def _corrected(self, scores: Floats) -> Floats:
        spread, draws = self._solution.estimate.spread, self.estimates
        root, unsound = spread.of(self._jacobian)
        below = ((draws < self._centre).sum() + (draws == self._centre).sum() / 2) / draws.count()
        with np.errstate(all="ignore"):
            acceleration = np.nan_to_num(self._skewness(spread.regular @ root.T) / 6)
            bias = scipy.special.ndtri(below.to_numpy())[:, None]
            shrink = 1 - np.where(unsound, np.nan, acceleration)[:, None] * (bias + scores)
            return np.where(shrink > 0, bias + (bias + scores) / shrink, np.nan)

    def confint(self, level: float = 0.95, method: str = "percentile") -> pd.DataFrame:
        return self.table(level, method)[["lower", "upper"]]

    def plot(self, label: str | None = None, ax: Any = None) -> Any:
        """A histogram of one label's refits, the last by default, with its interval."""
        label = self.estimates.columns[-1] if label is None else label
        if label not in self.estimates:
            raise ModelError(unknown("label", label, self.estimates.columns))
        marks = self.table().loc[label, ["estimate", "lower", "upper"]]
        return plotting.histogram(ax, self.estimates[label], marks, "refits")

    def __repr__(self) -> str:
        return f"{self.kind.capitalize()} bootstrap, {account(self.status)}\n\n{self.table()}"


def account(status: pd.Series) -> str:
    counts = listing(
        (f"{count:,} {name}" for name, count in Counter(status).most_common()), quote=False
    )
    return f"{len(status):,} refits: {counts}"


def _estimable(
    values: Floats,
    irregular: dict[int, Estimate],
    slope: Callable[[Floats], Any],
) -> Floats:
    """Blanks what each irregular refit could not estimate."""
    for number, estimate in irregular.items():
        values[number, estimate.spread.of(slope(estimate.theta))[1]] = np.nan
    return values


def bootstrap(
    solution: Solution, count: int, kind: str | None, seed: int, cluster: Any
) -> Bootstrap:
    solution.target.verify()
    require_estimate(solution)
    len(solution.problem.rows.table)  # refused if the rows are not held
    clusters: Any = (
        solution.covariance.clusters if cluster is None else read_clusters(solution, cluster)
    )
    dependent = solution.problem.definition.joint or solution.problem.definition.dependent
    kind = kind or ("parametric" if dependent else "row" if clusters is None else "cluster")
    if kind not in _KINDS:
        raise ModelError(unknown("kind of bootstrap", kind, _KINDS))
    if (kind == "cluster") != (clusters is not None) and (kind == "cluster" or cluster is not None):
        raise ModelError("kind='cluster' and cluster= go together.")
    if kind == "parametric":
        varied = repeatable(solution)
        draw = sampler(varied, seed)
        field = varied.problem.wiring.columns[str(varied.problem.definition.response)]
    elif dependent:
        raise ModelError(
            "The rows of this model depend on each other, so they cannot be resampled. Use "
            "kind='parametric'."
        )
    else:
        varied, draw = (
            replace(solution, target=solution.target.weighted()),
            _resampler(solution, clusters if kind == "cluster" else None, seed),
        )
        field = varied.problem.wiring.weights or 0
    thetas, scores, irregular = [], list[Floats](), {}
    status: list[str] = []
    for tile, refits in tiles(varied, field, draw, whole_count(count), "Bootstrap"):
        irregular.update(
            {len(status) + i: refits[i] for i in np.flatnonzero(~refits.has(*_HAS_VALUES)).tolist()}
        )
        status += refits.verdicts.tolist()
        thetas.append(refits.theta)
        scores += [tile.scores()] if kind == "parametric" else []
    layout, theta, points = solution.problem.layout, solution.estimate.theta, np.vstack(thetas)

    def skewness(basis: Floats) -> Floats:
        if kind == "parametric":
            return _skewness(np.vstack(scores) @ basis, np.full(count, 1 / count))
        return _skewness(*_unit_influence(solution, basis, clusters if kind == "cluster" else None))

    estimates = pd.DataFrame(
        _estimable(layout.entries_of_many(points), irregular, layout.jacobian),
        columns=layout.labels,
    )
    result = Bootstrap(
        kind,
        estimates,
        pd.Series(status),
        layout.entries(theta),
        layout.jacobian(theta),
        solution,
        points,
        irregular,
        skewness,
    )
    if irregular:
        lost = listing(estimates.columns[estimates.isna().any()])
        message = (
            f"{account(result.status)}. Those that gave no estimate of {lost} are left out of its "
            "limits, which may bias them."
        )
        warn(message)
    return result


def _resampler(
    solution: Solution, clusters: Indices | None, seed: int
) -> Callable[[range], Floats]:
    """Resampling only changes how often each row counts, so a variant is a set of weights."""
    rows = solution.problem.rows
    units = len(rows.table) if clusters is None else int(clusters.max()) + 1

    def draw(numbers: range) -> Any:
        rng = np.random.default_rng([seed, numbers.start])
        if clusters is None and rows.weights is not None and not rows.sampling:
            return 1.0 * rng.multinomial(rows.nobs, rows.weights / rows.nobs, len(numbers))
        picks = (
            rng.integers(units, size=(len(numbers), units), dtype=np.int32)
            + units * np.arange(len(numbers))[:, None]
        )
        counts = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        return (counts if clusters is None else counts[:, clusters]) * (
            1.0 if rows.weights is None else rows.weights
        )

    return draw


def _unit_influence(
    solution: Solution, basis: Floats, clusters: Indices | None
) -> tuple[Floats, Floats]:
    """Each resampled unit's score along a basis, and how many such units there are."""
    solution.target.verify()
    rows, likelihood, theta = (
        solution.problem.rows,
        solution.target.by_unit,
        solution.estimate.theta,
    )
    if clusters is None and rows.weights is not None and not rows.sampling:
        return likelihood.row_slopes(theta, basis), rows.weights
    scores = unit_scores(
        solution,
        likelihood,
        theta,
        basis,
        np.arange(len(rows.table)) if clusters is None else clusters,
    )
    return scores, np.ones(len(scores))


def _skewness(parts: Floats, counts: Floats) -> Floats:
    centred = parts - np.average(parts, axis=0, weights=counts)
    return counts @ centred**3 / (counts @ centred**2) ** 1.5
