"""Finds a null model inside a larger one by their numbers alone, for densities written by hand.

The larger model must reproduce the null's log-density in every row, at the null's estimate and at a
second point. The two may differ by one constant, which a user is free to drop.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.data.rows import Rows
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.estimate import Estimate
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.random_effects import Effects
from jaxlik.inference.degeneracy import Mismatch, degeneracy
from jaxlik.likelihood.likelihood import Likelihood

# A move of one standard error changes the rows' log-densities by a vector of length one. This is
# far below that, and above the rounding noise of a density near a limit.
_TOLERANCE = 1e-2
_NEGLIGIBLE = 1e-5  # a mismatch that changes no digit of a p-value that is shown
_BEFORE_NOISE = 1e-3  # where to stop instead, if nearer to a limit the constant is all noise
_SHARE_OF_GAIN = 1e-3  # noise adds up over many rows, but this much of it moves no decision
_ROW_NOISE = 3e-7  # near a limit, a difference of gammaln is off by so much, alike in every row
_MOST_PARAMETERS = 500  # each step of the search factors a matrix of rows by parameters
_ROWS_SEARCHED = 4000  # of each kind, in large data; the totals are then checked on all
_MOST_EVALUATIONS = 150  # a limit is neared by a factor of e at each step
_ADVICE = "Use full.test(..., method='lr'), which needs no second model."


class Embedding(NamedTuple):
    limits: int  # parameters of the full model that are at a limit there, and not in the null
    vanished: int  # and those that have no effect there
    constant: float  # by which its log-likelihood exceeds the null's


def embed(null: Solution, full: Solution) -> Embedding:
    """Refuses unless the full model is shown to contain the null."""
    if full.problem.layout.size > _MOST_PARAMETERS:
        raise ModelError(
            f"Whether hand-written densities are nested is checked for at most {_MOST_PARAMETERS} "
            f"parameters. {_ADVICE}"
        )
    null.target.verify_density()
    full.target.verify_density()
    points = [null.estimate.theta, _neighbour(null)]
    if not (null.target.density.by_row and full.target.density.by_row):
        return _by_labels(null, full, points)
    rows = _RowsOfBoth(null, full)
    for constant, negligible in (False, _NEGLIGIBLE), (True, _NEGLIGIBLE), (True, _BEFORE_NOISE):
        mismatches = [rows.mismatch(point, constant) for point in points]
        for start in _starts(null, full):
            if not (found := _matches(mismatches, start, negligible)):
                continue
            # A constant must not be rounding noise, which the slightest move would change.
            factors = 1 + 1e-12 * np.arange(4 if constant else 1)
            pairs = zip(points, found, strict=True)
            excesses = np.concatenate(
                [_excesses(null, full, point, np.outer(factors, theta)) for point, theta in pairs]
            )
            excess = float(excesses[0]) if constant else 0.0
            gain = full.estimate.value - null.estimate.value - excesses[0]
            allowed = _TOLERANCE + _SHARE_OF_GAIN * abs(gain)
            if not constant:  # noise in a constant would pass into the statistic
                allowed += _ROW_NOISE * full.problem.rows.nobs
            if (np.abs(excesses - excess) < allowed).all():
                kinds = degeneracy(mismatches[0], found[0], rows.shortfall(null.estimate))
                return _classified(null, full, *kinds, excess)
    raise ModelError(
        "The null is not nested in the full model, as far as a search can tell: no values of the "
        "parameters reproduce its log-density in every row. Give the smaller model first, and keep "
        f"terms such as gammaln(y + 1) in both densities or in neither. {_ADVICE}"
    )


def _neighbour(null: Solution) -> Floats:
    """A point about a standard error from the estimate, where the log-likelihood is finite."""
    theta = null.estimate.theta
    basis = null.estimate.spread.regular
    direction = np.random.default_rng(0).normal(size=basis.shape[1])
    step = basis @ direction / np.maximum(np.linalg.norm(direction), 1)
    # Near a limit, a standard error on the log scale may be huge.
    step /= np.abs(step[null.problem.layout.constrained]).max(initial=1)
    while step.any() and not np.isfinite(null.target.objective.expand(theta + step, False).value):
        step = step / 4
    return theta + step


def _starts(null: Solution, full: Solution) -> Iterator[Floats]:
    """The full fit's estimate and its start, each first with the null's values of shared labels."""
    layout = full.problem.layout
    known = _by_label(null, null.estimate.theta)
    for theta in full.estimate.theta, full.start:
        entries = [known.get(label, value) for label, value in _by_label(full, theta).items()]
        named = layout.starts_of_many(np.array([entries]))[0]
        yield np.where(np.isfinite(named), named, theta)
        yield theta


def _by_label(solution: Solution, theta: Floats) -> dict[str, float]:
    layout = solution.problem.layout
    return dict(zip(layout.labels, layout.entries(theta), strict=True))


def _excesses(null: Solution, full: Solution, point: Floats, thetas: Floats) -> Floats:
    """Of the full objective over the null's, on all the rows and with any penalties."""
    own = null.target.objective.expand(point, False).value
    return np.array([full.target.objective.expand(theta, False).value for theta in thetas]) - own


def _matches(mismatches: list[Mismatch], start: Floats, negligible: float) -> list[Floats] | None:
    """Where each mismatch vanishes, if searches that begin at this start find such points."""
    from scipy.optimize import least_squares

    # At a limit a slope is all but zero, so the units of all the searches come from the start.
    lengths = np.linalg.norm(mismatches[0].slopes(start), axis=0)
    units = 1 / np.where(lengths > 0, lengths, 1.0)
    points = [start]
    for mismatch in mismatches:
        with np.errstate(all="ignore"):
            if not np.isfinite(mismatch.values(points[-1])).all():
                return None
            found = least_squares(
                partial(_unless_negligible, mismatch, negligible),
                points[-1],
                mismatch.slopes,
                x_scale=units,
                ftol=1e-6,
                xtol=1e-14,
                gtol=1e-15,
                max_nfev=_MOST_EVALUATIONS,
            )
        if np.linalg.norm(found.fun) > _TOLERANCE:
            return None
        points.append(found.x)
    return points[1:]


def _unless_negligible(mismatch: Mismatch, negligible: float, theta: Floats) -> Floats:
    """Zeros end a search, which would otherwise follow a limit until the density is all noise."""
    gaps = mismatch.values(theta)
    return np.zeros_like(gaps) if np.linalg.norm(gaps) < negligible else gaps


def _classified(
    null: Solution, full: Solution, limits: int, vanished: int, constant: float
) -> Embedding:
    own_limits = null.estimate.rank - null.estimate.spread.regular.shape[1]
    unidentified = full.problem.layout.size - full.estimate.rank
    return Embedding(max(limits - own_limits, 0), max(vanished - unidentified, 0), constant)


class _RowsOfBoth:
    """The two models' log-densities on the same independent units: rows, or else groups."""

    def __init__(self, null: Solution, full: Solution) -> None:
        self.small = null.target.density
        self.large = full.target.density
        problem = full.problem
        rows = problem.held.rows
        at_once = problem.definition.at_once or null.problem.definition.at_once
        if problem.stream:
            self.small = _on_sample(null.problem.held, rows)
            self.large = problem.held.likelihood()
        elif len(rows.table) > 4 * _ROWS_SEARCHED and not at_once:
            picks = _telling_rows(null, full)
            self.small = _on_rows(null.problem, picks)
            self.large = _on_rows(problem, picks)
            rows = _taken(rows, picks)
        count = len(self.large.values(full.estimate.theta))
        self.groups: Indices | None = None  # of the null's rows, if only the full model has them
        self.row_weights = np.ones(len(rows.table)) if rows.weights is None else rows.weights
        self.sizes: Numbers = np.ones(count)  # the observations in one unit
        self.weights = np.full(count, problem.rows.nobs / rows.nobs)
        if isinstance(effects := problem.definition.latent, Effects):
            codes = effects.factor(rows.table).codes
            self.sizes = np.bincount(codes, self.row_weights)
            self.groups = None if null.problem.definition.dependent else codes
        elif count == len(rows.table):
            self.weights *= self.row_weights

    def shortfall(self, null: Estimate) -> float:
        """By how much the rows would still change if the null reached the limits that it nears.

        A change that fades exponentially has about its own slope left to go.
        """
        if not len(held := null.spread.at_limit):
            return 0.0
        slopes = self.small.row_slopes(null.theta, np.eye(len(null.theta))[:, held])
        return float(np.sqrt(self.weights.mean() * np.nansum(slopes**2)))

    def mismatch(self, point: Floats, constant: bool) -> Mismatch:
        """With the null at a point. With `constant`, less the best constant for each row."""
        wanted = self.small.values(point)
        if self.groups is not None and len(wanted) == len(self.groups):
            wanted = np.bincount(self.groups, wanted * self.row_weights)
        if wanted.shape != self.weights.shape:
            raise ModelError(
                f"One density has {wanted.size:,} terms and the other {self.weights.size:,}, so "
                f"they cannot be shown to be nested. {_ADVICE}"
            )
        roots = np.sqrt(self.weights)
        shift = roots * self.sizes if constant else np.zeros(len(roots))
        shift /= np.linalg.norm(shift) or 1.0

        def values(theta: Floats) -> Floats:
            gaps = roots * (self.large.values(theta) - wanted)
            return gaps - shift * (shift @ gaps)

        def slopes(theta: Floats) -> Floats:
            scores = roots[:, None] * np.nan_to_num(self.large.scores(theta), posinf=0, neginf=0)
            return scores - np.outer(shift, shift @ scores)

        return Mismatch(values, slopes)


def _telling_rows(null: Solution, full: Solution) -> Indices:
    """Rows from all over the table, and those with large scores, as of a factor's rare levels."""
    picks = [np.linspace(0, len(full.problem.rows.table) - 1, _ROWS_SEARCHED).astype(np.intp)]
    for solution in null, full:
        basis = solution.estimate.spread.regular
        directions = basis @ np.random.default_rng(0).normal(size=(basis.shape[1], 4))
        slopes = solution.target.density.row_slopes(solution.estimate.theta, directions)
        picks.append(np.argsort(np.vecdot(slopes, slopes))[-_ROWS_SEARCHED:])
    return np.unique(np.concatenate(picks))


def _taken(rows: Rows, picks: Indices) -> Rows:
    weights = None if rows.weights is None else rows.weights[picks]
    return replace(rows, table=rows.table.take(picks), weights=weights)


def _on_rows(problem: Problem, picks: Indices) -> Likelihood:
    return rebind(problem, _taken(problem.rows, picks)).likelihood()


def _on_sample(problem: Problem, rows: Rows) -> Likelihood:
    try:
        return rebind(problem, rows).likelihood()
    except DataError as error:
        raise ModelError(
            f"The null is not nested in the full model, whose columns do not serve it. {error}"
        ) from error


def _by_labels(null: Solution, full: Solution, points: list[Floats]) -> Embedding:
    """A total is one number, which a search could match by chance. So nothing is searched for.

    Each parameter takes the null's value of the same label, and those that the null lacks are zero.
    """
    layout = full.problem.layout
    natural = full.problem.likelihood(natural=True)
    own = _by_label(full, full.estimate.theta)
    labels = [label for label, free in zip(own, layout.estimated, strict=True) if free]
    moving = np.zeros(len(labels), bool)
    for point in points:
        known = _by_label(null, point)
        entries = np.array([known.get(label, 0.0) for label in labels])
        there = natural.expand(entries, False)
        wanted = null.target.likelihood.expand(point, False).value
        if full.target.penalty or not np.isclose(there.value, wanted, 1e-12, 1e-8):
            raise ModelError(
                "A joint density that returns only its total cannot be shown to contain the null. "
                f"Return one term for each row. Or: {_ADVICE}"
            )
        moving |= there.score != 0
    low, high = (limit[layout.estimated] for limit in layout.limits)
    at_limit = (entries == low) | (entries == high)
    if (still := ~moving & ~at_limit).any():
        raise ModelError(
            f"Under the null, the likelihood has no slope in {listing(np.array(labels)[still])}, "
            "so the LR statistic has no standard distribution."
        )
    return Embedding(int(at_limit.sum()), 0, 0.0)
