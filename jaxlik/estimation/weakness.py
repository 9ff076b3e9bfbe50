"""Verdicts in bulk on maxima that have weak directions, where the evidence leaves no doubt.

A runaway's curvature has all but vanished since the start, and a collinear direction never had any.
Whatever is less plain than that goes to `diagnosis`, one fit at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.estimation import limits
from jaxlik.estimation.estimate import Spread, Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.flatness import limits_reached, negligible
from jaxlik.estimation.solve import CAUTIOUS, plateau_trials
from jaxlik.optimize.objective import Expansions
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

_NULL, _FADED, _FIRM = 1e-13, 1e-7, 1e-5  # eigenvalues
_MARK = -7.0  # keeps the null directions apart in a second decomposition
_FAR = 1e10  # so long a move shows up columns that differ in their twelfth digit


@dataclass(frozen=True, eq=False)
class Stopped:
    """Climbs that have ended. `at(points, which)` expands some of them elsewhere."""

    at: Callable[[Floats, Indices], Expansions]
    start: Floats
    theta: Floats
    value: Floats
    information: Floats
    free: Mask

    def change(self, points: Floats, which: Mask) -> Floats:
        """From the value at the end, and NaN for the others."""
        changes, ids = np.full(len(which), np.nan), np.flatnonzero(which)
        changes[ids] = self.at(points[ids], ids).value - self.value[ids]
        return changes


def _eigen(matrices: Floats) -> tuple[Floats, Floats]:
    return np.linalg.eigh(np.nan_to_num(matrices, posinf=0, neginf=0))


def _diagonals(matrices: Floats) -> Floats:
    return np.einsum("...ii->...i", matrices)


def sort_out(stopped: Stopped, constraints: Constraints) -> Estimates:
    """`boundary`, `diverged` or `unidentified`, and `invalid` where there is doubt."""
    theta, (count, size) = stopped.theta, stopped.theta.shape
    tolerance, everyone = negligible(stopped.value), np.arange(count)
    earlier = stopped.at(stopped.start, everyone).information
    scale = np.sqrt(np.where(_diagonals(earlier) == 0, 1.0, np.abs(_diagonals(earlier))))
    before, vectors = _eigen(earlier / scale[:, None] / scale[..., None])
    null, vectors = np.abs(before) < _NULL, vectors / scale[..., None]
    sure: Any = np.isfinite(earlier).all(axis=(1, 2)) & (null | (np.abs(before) > _FADED)).all(
        axis=1
    )
    whitened = vectors / np.sqrt(np.where(null, 1.0, np.abs(before)))[:, None]
    ratios = whitened.mT @ stopped.information @ whitened
    ratios, turn = _eigen(np.where(null[:, None] | null[..., None], _MARK * np.eye(size), ratios))
    null, faded, axes = np.abs(ratios - _MARK) < 1e-9, np.abs(ratios) < _FADED, whitened @ turn
    weak = null | faded
    sure &= weak.any(axis=1) & (weak | (ratios > _FIRM)).all(axis=1)
    basis = (
        axes
        / np.sqrt(np.where(null, 1e-14, np.maximum(np.abs(ratios), 1e-14)))[:, None]
        * stopped.free[:, None]
    )
    flagged = ~Spread.is_sound(basis * ~weak[:, None], basis * weak[:, None])

    flat = np.einsum("fij,fj->fi", axes, null * np.linspace(1, 2, size)) * flagged
    for side in _FAR, -_FAR:
        tried = sure & null.any(axis=1)
        sure &= ~tried | (np.abs(stopped.change(theta + side * flat, tried)) < 10 * tolerance)

    safe = np.where(sure[:, None, None], axes, np.eye(size))
    shares = np.linalg.solve(safe * scale[..., None], ((theta - stopped.start) * scale)[..., None])[
        ..., 0
    ]
    move, running = (
        np.einsum("fij,fj->fi", axes, shares * faded) * flagged,
        sure & faded.any(axis=1),
    )
    ids = np.flatnonzero(running)
    behind = stopped.at((theta - move)[ids], ids)
    # What has faded by running off is curved again on the way back. A regular direction that only
    # began in the wrong units is not.
    regained = np.abs(_diagonals(basis[ids].mT @ behind.information @ basis[ids])) > 1e3
    sure[ids] &= (regained | ~faded[ids]).all(axis=1) & ~(
        behind.value > stopped.value[ids] - tolerance[ids]
    )
    ahead = stopped.change(theta + move, running)
    sure &= ~running | (ahead > -tolerance) & (ahead < 1000 * tolerance)
    running &= sure
    bounded, only, apart = limits_reached(
        stopped.change, theta, move * running[:, None], tolerance, constraints
    )

    found, free = Estimates.invalid(count, size), stopped.free.sum()
    for status, which in (
        (Status.UNIDENTIFIED, sure & ~running),
        (Status.DIVERGED, running & ~bounded),
        (Status.BOUNDARY, running & bounded),
    ):
        at_limit = status is Status.BOUNDARY
        found.set(
            which,
            status,
            theta=theta[which],
            value=stopped.value[which],
            basis=basis[which],
            weak=weak[which],
            bounded=True,
            rank=free - null[which].sum(axis=1) * (not at_limit),
            direction=np.nan
            if status is Status.UNIDENTIFIED
            else (only if at_limit else move)[which],
            at_limit=apart[which] & at_limit,
        )
    return found


def collapsed(stopped: Stopped, constraints: Constraints) -> Mask:
    """Where a scale has shrunk around a perfect fit, so that nothing has a standard error."""
    theta, start, everyone = stopped.theta, stopped.start, np.arange(len(stopped.theta))
    scales = limits.rising_in_bulk(
        lambda points, which: stopped.at(points, which).value,
        theta,
        start,
        constraints.logged & constraints.limited,
    )
    now, earlier = (
        np.abs(_diagonals(m))
        for m in (stopped.information, stopped.at(start, everyone).information)
    )
    sharpened = (now > 1e9 * earlier) | (now == 0) | ~stopped.free
    return np.any(scales, axis=1) & np.all(scales | sharpened, axis=1)


def higher_ground(
    stopped: Stopped,
    found: Estimates,
    climbed: Callable[[Indices, Settings], Floats] | None,
    limited: Mask,
) -> Mask:
    """Where one of the single fit's second looks finds more, as among several maxima.

    `climbed` gives the values that some reach from their starts. A unimodal model needs none.
    """
    theta, bar = stopped.theta, 100 * negligible(stopped.value)
    higher, decided = np.zeros(len(theta), bool), ~found.has(Status.INVALID)
    way_back = (stopped.start - theta) * (found.direction != 0)
    running = found.has(Status.BOUNDARY, *[Status.DIVERGED] * bool(climbed))
    for share in np.geomspace(0.005, 0.9, 8):
        higher |= stopped.change(theta + (1 - share) * way_back, running) > bar
    if climbed is None or not decided.any():
        return higher
    for settings in CAUTIOUS:
        values = climbed(np.flatnonzero(decided), settings._replace(tolerance=1e-6))
        higher[decided] |= values - stopped.value[decided] > bar[decided]
    flagged = (
        np.isnan(found.roots(np.eye(theta.shape[1]))[..., 0])
        & found.has(Status.UNIDENTIFIED)[:, None]
    )
    for index in np.flatnonzero(flagged.any(axis=0)):
        for trial in plateau_trials(theta, index, limited):
            higher |= stopped.change(trial, flagged[:, index]) > bar
    return higher
