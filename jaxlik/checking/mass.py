"""The sum or integral of a log-density in one variable, whatever its location and scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxlik.arrays import Floats, Numbers

LogDensity = Callable[[Floats], Floats]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_REACH = 10_000  # whole numbers on each side of zero, and of the mode
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Mass:
    """Amounts of probability at points, in order."""

    points: Floats
    amounts: Floats
    outermost: Numbers  # in each tail, the points that stand for all that lies beyond

    def _inside(self, low: float, high: float) -> slice:
        return slice(np.searchsorted(self.points, low), np.searchsorted(self.points, high, "right"))

    def total(self, low: float, high: float, power: int = 0) -> float:
        """Infinite if it is still growing at an open end, and NaN if that cannot be told."""
        inside = self._inside(low, high)
        amounts = self.amounts[inside] * (self.points[inside] if power else 1)
        beyond, whole = np.abs(amounts) @ self.outermost[inside], np.abs(amounts).sum()
        if not np.isfinite(whole) or beyond > 0.05 * whole:
            return np.inf
        return float(amounts.sum()) if beyond <= _NEGLIGIBLE * whole else np.nan


def _density(log_density: LogDensity, points: Floats) -> Floats:
    return np.exp(np.nan_to_num(log_density(points), nan=-np.inf, posinf=-np.inf, neginf=-np.inf))


def _both_ways(distances: Floats) -> Floats:
    return np.concatenate([-distances, [0], distances])


def _mode(log_density: LogDensity, grid: Floats, whole: bool) -> float:
    """Logs still show the way where the density has underflowed."""
    for _ in range(4):
        values = np.nan_to_num(log_density(grid), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        best = int(values.argmax())
        mode, grid = (
            grid[best],
            np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 500),
        )
        grid = np.unique(np.rint(grid)) if whole else grid
    return float(mode)


def by_summing(log_density: LogDensity, observed: float) -> Mass:
    mode = _mode(log_density, np.unique(np.rint(_both_ways(np.geomspace(1, 1e9, 500)))), True)
    # Every whole number near zero and the mode, and ever fewer beyond, each standing for a stretch.
    near = _both_ways(
        np.concatenate([np.arange(1.0, _REACH), np.rint(np.geomspace(_REACH, 1e10, 4000))])
    )
    points = np.unique(np.concatenate([near, near + mode, [observed]]))
    return Mass(
        points, _density(log_density, points) * np.gradient(points), 1.0 * (np.abs(points) > 3e9)
    )


def by_integrating(log_density: LogDensity, observed: Floats, limits: Numbers) -> Mass:
    """Gauss-Legendre panels, which shrink geometrically towards wherever the density may turn."""
    spread = np.ptp(observed) or abs(observed[0]) or 1.0
    bulk = np.linspace(observed.min() - spread, observed.max() + spread, 1500)
    coarse = np.unique(
        [*_both_ways(np.geomspace(1e-250, 1e100, 1750)), *bulk, *observed[:100], *limits]
    )
    possible = np.isfinite(log_density(coarse))
    edges = [_edge(log_density, *coarse[i : i + 2]) for i in np.flatnonzero(np.diff(possible))[:4]]
    fine = spread * _both_ways(np.geomspace(1e-16, 1e8, 500))
    centres = np.unique([_mode(log_density, coarse, False), *edges, *limits])
    cuts = np.unique(
        np.concatenate(
            [coarse, *(centre + fine for centre in centres[np.abs(centres) < 1e15 * spread])]
        )
    )
    middles, halves = (cuts[1:] + cuts[:-1])[:, None] / 2, np.diff(cuts)[:, None] / 2
    points = (middles + halves * _NODES).ravel()
    amounts = _density(log_density, points) * (halves * _WEIGHTS).ravel()
    extreme = (np.abs(points) > 1e70) | (np.abs(points) < 1e-220)
    return Mass(points, amounts, 1.0 * extreme)


def _edge(log_density: LogDensity, low: float, high: float) -> float:
    for _ in range(4):
        grid = np.linspace(low, high, 500)
        change = int(np.diff(np.isfinite(log_density(grid))).argmax())
        low, high = grid[change : change + 2]
    return low
