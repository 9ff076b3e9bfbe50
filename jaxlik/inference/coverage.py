"""How often a fit's intervals would cover its estimates, if those were the truth."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.replicates import Tile, batch, carefully, tiles
from jaxlik.inference.bootstrap import account
from jaxlik.inference.constrained import is_supremum
from jaxlik.inference.covariances import choose_covariance
from jaxlik.inference.delta import standard_errors
from jaxlik.inference.intervals import critical_value, is_profile, wald_limits
from jaxlik.inference.simulation import repeatable, sampler, whole_count
from jaxlik.inference.tests import run_test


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
    for tile in tiles(solution, field, draw, whole_count(count), "Coverage"):
        sides.append(sides_of(tile, level))
        status += [tile.status(index).value for index in range(len(tile.thetas))]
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


def _wald_sides(tile: Tile, level: float) -> Floats:
    """By variant and label: -1 if the interval is below the truth, 1 if above, else 0 or NaN."""
    layout, chosen = tile.solution.problem.layout, tile.solution.covariance
    truth, reach, sides = (
        layout.entries(tile.solution.estimate.theta),
        critical_value(level, chosen.dof),
        [],
    )
    for index, theta in enumerate(tile.thetas):
        if chosen.kind == "observed":
            spread = tile.estimate(index).spread
            spread = spread._replace(regular=spread.regular * np.sqrt(chosen.inflation))
        else:
            variant = tile.variant(index)
            spread = replace(
                variant,
                covariance=choose_covariance(
                    variant, chosen.kind, chosen.clusters, chosen.dof < np.inf
                ),
            ).spread
        root, unsound = spread.of(layout.jacobian(theta))
        lower, upper = wald_limits(
            layout.entries(theta), standard_errors(root), reach, *layout.limits
        )
        sides.append(np.where(unsound, np.nan, 1.0 * (lower > truth) - (upper < truth)))
    return np.array(sides)


def _profile_sides(tile: Tile, level: float) -> Floats:
    """A profile interval covers the truth just if the likelihood-ratio test accepts it."""
    solution, layout = tile.solution, tile.solution.problem.layout
    truth, count = layout.entries(solution.estimate.theta), len(tile.thetas)
    usable = [index for index in range(count) if is_supremum(tile.estimate(index))]
    statistics = np.full((count, len(layout.labels)), np.nan)
    for position in np.flatnonzero(layout.estimated):
        label = layout.labels[position]
        if not layout.block_of(label).spec.transform.elementwise:
            for index in (index for index in usable if tile.status(index) is Status.CONVERGED):
                statistics[index, position] = run_test(
                    tile.variant(index), {label: truth[position]}, "lr"
                ).statistic
            continue
        free = np.arange(layout.size) != layout.coordinate(label)
        held, settled = batch(solution, tile.field, tile.values, free)
        for index in usable:
            null = None if settled[index] else carefully(tile, index, free)
            if null is None or is_supremum(null):
                statistics[index, position] = 2 * (
                    tile.objectives[index] - (null.value if null else held.objectives[index])
                )
    sides = np.sign([layout.entries(theta) - truth for theta in tile.thetas])
    return np.where(np.isnan(statistics), np.nan, sides * (statistics > critical_value(level) ** 2))
