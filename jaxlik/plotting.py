"""Draws prepared numbers with matplotlib. Each function takes axes or None, and returns them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Numbers
from jaxlik.lazy import pd

_GUIDE = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
_MOST_POINTS = 5000


def _axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    if ax is None:
        try:
            import matplotlib.pyplot
        except ImportError:
            raise ImportError("Pictures need matplotlib, which is jaxlik's `plot` extra.") from None
        ax = matplotlib.pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=_plain(xlabel), ylabel=_plain(ylabel))
    return ax


def _plain(text: object) -> str:
    return str(text).replace("$", r"\$")  # or matplotlib reads it as mathematics


def _thinned(count: int) -> Numbers:
    return np.unique(np.linspace(0, count - 1, _MOST_POINTS).astype(int))


def profile(
    ax: Any,
    table: pd.DataFrame,
    name: str,
    level: float,
    cutoff: float,
    limits: tuple[float, float],
) -> Any:
    ax = _axes(ax, name, "likelihood-ratio statistic")
    ax.plot(table.value, table.statistic)
    ax.axhline(cutoff, label=f"{100 * level:g}% level", **_GUIDE)
    ax.vlines(
        [limit for limit in limits if table.value.min() <= limit <= table.value.max()],
        0,
        cutoff,
        **_GUIDE,
    )
    ax.set_ylim(min(table.statistic.min(), 0) - 0.1, 2.5 * cutoff)
    ax.legend()
    return ax


def contour(ax: Any, table: pd.DataFrame, estimate: pd.Series) -> Any:
    ax = _axes(ax, *estimate.index)
    for level, ring in table.groupby(level=0):
        ax.plot(*np.vstack([ring, ring.iloc[:1]]).T, label=f"{100 * level:g}%")
    ax.plot(*estimate, "k+")
    ax.legend()
    return ax


def _intervals(ax: Any, centre: pd.Series, lower: pd.Series, upper: pd.Series, guide: float) -> Any:
    places = np.arange(len(centre))
    ax.axvline(guide, **_GUIDE)
    ax.hlines(places, lower, upper)
    ax.plot(centre, places, "o")
    ax.set_yticks(places, [_plain(label) for label in centre.index])
    ax.set_ylim(len(centre) - 0.5, -0.5)
    return ax


def coefficients(ax: Any, table: pd.DataFrame, level: float) -> Any:
    """A flagged estimate is named, and not drawn."""
    table = table.rename(lambda label: f"{label} (flagged)" if np.isnan(table.se[label]) else label)
    ax = _axes(ax, f"estimate and {100 * level:g}% interval", "")
    return _intervals(ax, table.estimate.where(table.se.notna()), table.lower, table.upper, 0)


def coverage(ax: Any, table: pd.DataFrame, level: float) -> Any:
    ax = _axes(ax, "coverage, and two Monte Carlo errors", "")
    return _intervals(
        ax, table.coverage, table.coverage - 2 * table.se, table.coverage + 2 * table.se, level
    )


def _band(ax: Any, x: Floats, values: Floats, apart: bool) -> None:
    """`values` has the estimate, its standard error and its limits, in that order."""
    if apart:
        ax.vlines(x, values[:, 2], values[:, 3], color="C0")
    else:
        ax.fill_between(x, values[:, 2], values[:, 3], color="C0", alpha=0.25, linewidth=0)
    ax.plot(x, values[:, 0], "o" if apart else "-", color="C0", markersize=4)


def curve(
    ax: Any,
    points: pd.DataFrame,
    x: Floats,
    values: Floats,
    levels: Sequence[object] | None,
    names: tuple[str, str],
) -> Any:
    ax, points = _axes(ax, *names), points.iloc[_thinned(len(points))]
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(points)) if levels else 0
    ax.plot(points.x + jitter, points.y, ".", color="0.6", alpha=0.6, zorder=1)
    _band(ax, x, values, bool(levels))
    if levels:
        ax.set_xticks(x, [_plain(level) for level in levels])
    return ax


def density(
    ax: Any,
    y: Floats,
    weights: Floats | None,
    grid: Floats,
    values: Floats,
    discrete: bool,
    name: str,
) -> Any:
    ax = _axes(ax, name, "probability" if discrete else "density")
    apart = discrete and bool(np.ptp(y) < 60)
    bins = np.arange(y.min() - 0.5, y.max() + 1) if apart else int(np.clip(np.sqrt(len(y)), 8, 80))
    ax.hist(y, bins, weights=weights, density=True, color="0.85", edgecolor="white")
    _band(ax, grid, values, apart)
    return ax


def survival(
    ax: Any, times: Floats, shares: Floats, grid: Floats, values: Floats, name: str
) -> Any:
    ax = _axes(ax, name, "survival")
    ax.step(times, shares, where="post", color="0.4")
    _band(ax, grid, values, False)
    return ax


def quantiles(ax: Any, residuals: Floats) -> Any:
    """The band holds each ordered residual 95% of the time, for a known model."""
    ax, count, shown = (
        _axes(ax, "normal quantile", "quantile residual"),
        len(residuals),
        _thinned(len(residuals)),
    )
    expected, *band = (
        scipy.special.ndtri(scipy.special.betaincinv(shown + 1, count - shown, q))
        for q in (0.5, 0.025, 0.975)
    )
    ax.fill_between(expected, *band, color="0.9")
    ax.plot(expected, expected, **_GUIDE)
    ax.plot(expected, np.sort(residuals)[shown], ".")
    return ax


def histogram(ax: Any, draws: pd.Series, marks: pd.Series, counted: str) -> Any:
    """`marks` are a centre and its two limits."""
    ax = _axes(ax, str(draws.name), counted)
    ax.hist(
        draws.dropna(), int(np.clip(np.sqrt(draws.count()), 8, 60)), color="0.8", edgecolor="white"
    )
    ax.axvline(marks.iloc[0], label=marks.index[0])
    ax.axvline(marks.iloc[1], label="95% interval", **_GUIDE)
    ax.axvline(marks.iloc[2], **_GUIDE)
    ax.legend()
    return ax


def traces(ax: Any, chains: Floats, name: str) -> Any:
    ax, shown = _axes(ax, "draw", name), _thinned(chains.shape[1])
    ax.plot(shown, chains[:, shown].T, linewidth=0.5, alpha=0.7)
    return ax


def simulations(ax: Any, observed: Floats, values: Floats, name: str) -> Any:
    ax, shown = _axes(ax, name, "share at or below"), _thinned(values.shape[1])
    shares = (shown + 1) / values.shape[1]
    for number, draw in enumerate(values[:50]):
        ax.step(
            np.sort(draw)[shown],
            shares,
            where="post",
            color="C0",
            alpha=0.2,
            label=None if number else "simulated",
        )
    if len(observed):
        ax.step(np.sort(observed)[shown], shares, where="post", color="k", label="observed")
    ax.legend()
    return ax
