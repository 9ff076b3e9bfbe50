"""How often a fit's intervals would cover its estimates, if those were the truth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.replicates import Tile, tiles
from jaxlik.inference.bootstrap import account
from jaxlik.inference.constrained import are_suprema, is_supremum
from jaxlik.inference.covariances import choice_of, with_choice
from jaxlik.inference.delta import covariance_root, standard_errors
from jaxlik.inference.intervals import critical_value, is_profile, wald_limits
from jaxlik.inference.scale import ScaleLaw, scale_laws
from jaxlik.inference.simulation import repeatable, sampler, whole_count
from jaxlik.inference.small_sample import ratio_law_of
from jaxlik.inference.tests import run_test
from jaxlik.lazy import pd


@dataclass(frozen=True, eq=False, repr=False)
class Coverage:
    level: float
    method: str
    status: pd.Series
    _table: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """By label: `coverage`, its Monte Carlo `se`, the shares of intervals that lay wholly
        `below` and `above` the truth, and the number of data sets that `failed` to give one.
        """
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        return plotting.coverage(ax, self._table, self.level)

    def __repr__(self) -> str:
        return (
            f"Coverage of {100 * self.level:g}% {self.method} intervals, "
            f"{account(self.status)}\n\n{self._table}"
        )


def coverage(solution: Solution, count: int, level: float, method: str, seed: int) -> Coverage:
    solution, layout = repeatable(solution), solution.problem.layout
    draw, sides_of = sampler(solution, seed), _profile_sides if is_profile(method) else _wald_sides
    field, sides, status = (
        solution.problem.wiring.columns[str(solution.problem.definition.response)],
        [],
        [],
    )
    for tile, refits in tiles(solution, field, draw, whole_count(count), "Coverage"):
        sides.append(sides_of(tile, refits, level))
        status += refits.verdicts.tolist()
    misses = pd.DataFrame(np.vstack(sides), columns=layout.labels).loc[:, layout.estimated]
    covered, below, above = ((misses == side).sum() / misses.count() for side in (0, -1, 1))
    error = np.sqrt(covered * (1 - covered) / misses.count())
    table = pd.DataFrame(
        {
            "coverage": covered,
            "se": error,
            "below": below,
            "above": above,
            "failed": misses.isna().sum(),
        }
    )
    return Coverage(level, method, pd.Series(status), table)


def _wald_sides(tile: Tile, refits: Estimates, level: float) -> Floats:
    """By variant and label: -1 if the interval is below the truth, 1 if above, else 0 or NaN."""
    solution, layout, chosen = tile.solution, tile.solution.problem.layout, tile.solution.covariance
    jacobians, truth = (
        layout.jacobians_of_many(refits.theta),
        layout.entries(solution.estimate.theta),
    )
    errors = standard_errors(refits.roots(jacobians)) * np.sqrt(chosen.inflation)
    own = chosen.spread is None and not solution.target.firth
    for index in () if own else range(len(refits)):
        variant = with_choice(tile.variant(index, refits[index]), choice_of(solution))
        errors[index] = standard_errors(covariance_root(variant, jacobians[index]))
    entries = layout.entries_of_many(refits.theta)
    lower, upper = wald_limits(entries, errors, critical_value(level, chosen.dof), *layout.limits)
    if law := _scale_laws(solution, refits):
        lower, upper = law.amended((lower, upper), entries, level, chosen.kind)
    return _sides(lower, upper, truth)


def _profile_sides(tile: Tile, refits: Estimates, level: float) -> Floats:
    """A profile interval covers the truth just if the likelihood-ratio test accepts it."""
    layout = tile.solution.problem.layout
    truth, usable = layout.entries(tile.solution.estimate.theta), are_suprema(refits)
    statistics = np.full((len(refits), len(layout.labels)), np.nan)
    law = _scale_laws(tile.solution, refits)
    for position in np.flatnonzero(layout.estimated):
        label = layout.labels[position]
        if law and position == law.scale.position:
            continue
        if not layout.block_of(label).spec.transform.elementwise:
            for index in np.flatnonzero(refits.has(Status.CONVERGED)).tolist():
                variant = tile.variant(index, refits[index])
                statistics[index, position] = run_test(
                    variant, {label: truth[position]}, "lr"
                ).statistic
            continue
        free = np.arange(layout.size) != layout.coordinate(label)
        nulls = tile.in_bulk(free)
        values = np.where(are_suprema(nulls), nulls.value, np.nan)
        for index in np.flatnonzero(usable & nulls.has(Status.INVALID)).tolist():
            values[index] = (
                null.value if is_supremum(null := tile.carefully(index, free)) else np.nan
            )
        statistics[usable, position] = 2 * (refits.value - values)[usable]
    entries = layout.entries_of_many(refits.theta)
    cutoff = ratio_law_of(tile.solution).reach(level) ** 2
    sides = np.where(np.isnan(statistics), np.nan, np.sign(entries - truth) * (statistics > cutoff))
    if law:
        lower, upper = law.limits(entries, level)
        sides[:, law.scale.position] = _sides(lower, upper, truth[law.scale.position])
    return sides


def _scale_laws(solution: Solution, refits: Estimates) -> ScaleLaw | None:
    problem = solution.problem
    return scale_laws(problem, refits, problem.rows.nobs, solution.covariance.small_sample)


def _sides(lower: Floats, upper: Floats, truth: Floats) -> Floats:
    return np.where(np.isnan(lower), np.nan, 1.0 * (lower > truth) - (upper < truth))
