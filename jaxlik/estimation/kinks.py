"""Finds and climbs maxima that derivatives cannot: at kinks, steps and edges of the support."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from jaxlik.arrays import EPSILON, Floats, Mask
from jaxlik.estimation.estimate import Cause, Estimate, Spread, Status, verdict
from jaxlik.estimation.flatness import negligible
from jaxlik.estimation.regularity import regular_basis, whitener
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Expansion, Objective, Restricted
from jaxlik.optimize.rules import TOLERANCE
from jaxlik.optimize.trust_region import Settings

MOST_PARAMETERS = 100  # each one costs several passes to examine
_MOST_FOR_SIMPLEX = 12


def straight(theta: Floats, expansion: Expansion) -> Mask:
    """The coordinates with a slope and no curvature. Only a kink can end their climb."""
    assert expansion.information is not None
    slopes, magnitudes = np.abs(expansion.score), _magnitudes(theta)
    curvatures = np.abs(np.diag(expansion.information))  # the log of an exponential leaves noise
    return (curvatures * magnitudes <= 100 * EPSILON * slopes) & (slopes * magnitudes > 1e-9)


def _magnitudes(theta: Floats) -> Floats:
    return np.where(theta == 0, 1.0, np.abs(theta))


class Roughness:
    """Which coordinates meet a kink, a step or an edge at a point."""

    def __init__(self, objective: Objective, theta: Floats, here: Expansion) -> None:
        assert here.information is not None
        self.objective, self.theta, self.here = objective, theta, here
        self.curvatures = np.diag(here.information)
        blind = (self.curvatures == 0) & ~straight(theta, here)
        scale = np.maximum(np.sqrt(np.abs(self.curvatures)), np.abs(here.score))
        self.scale = np.where(blind, 1 / _magnitudes(theta), scale)
        kinds = np.array([self._step(j) if blind[j] else self._near(j) for j in range(len(theta))])
        self.kinks, self.edges = kinds == "kink", kinds == "edge"
        self.rough: Mask = kinds != "smooth"

    def at(self, index: int | np.intp, distance: float) -> Expansion:
        moved = self.theta.copy()
        moved[index] += distance
        return self.objective.expand(moved, False)

    def _near(self, index: int) -> str:
        shortest = max(1e-7 / self.scale[index], 1000 * EPSILON * abs(self.theta[index]))
        jumps = []
        for length in shortest, 30 * shortest:
            behind, ahead = self.at(index, -length), self.at(index, length)
            if not (behind.finite and ahead.finite):
                return "edge"
            slope = max(abs(point.score[index]) for point in (behind, self.here, ahead))
            smooth_fall = 10 * length * (slope + length * abs(self.curvatures[index]))
            if min(behind.value, ahead.value) < self.here.value - smooth_fall - 1e4 * negligible(
                self.here.value
            ):
                return "step"
            expected = 2 * length * self.curvatures[index]
            jumps.append((behind.score[index] - ahead.score[index] - expected) / self.scale[index])
        # Rounding noise gives a jump too, but not the same one at two distances.
        return "kink" if jumps[0] > 1e-4 and 0.9 < jumps[1] / jumps[0] < 20 else "smooth"

    def _step(self, index: int) -> str:
        """A parameter with no derivative at all may still move the likelihood, in steps."""
        lengths = np.geomspace(1e-6, 1e3, 10) / self.scale[index]
        tolerance = negligible(self.here.value)
        moves = np.array([-1, 1]) * lengths[3]
        if all(0 < -move * self.at(index, move).score[index] < tolerance for move in moves):
            return "smooth"  # it has faint slopes close by, as on a ridge that curves away
        changes = np.array([[self.at(index, side * h).value for h in lengths] for side in (-1, 1)])
        changes -= self.here.value
        falls = ~(changes > -tolerance)
        return "step" if falls.any(axis=1).all() or (changes > tolerance).any() else "smooth"

    def poles(self) -> Mask:
        """Where each tenfold approach to an edge gains the same, the likelihood has no bound."""
        found = np.zeros_like(self.rough)
        for index, side in product(np.flatnonzero(self.rough), (-1, 1)):
            lengths = side * _magnitudes(self.theta)[index] * np.array([1e-9, 1e-8, 1e-7])
            near, far = -np.diff([self.at(index, length).value for length in lengths])
            found[index] |= near > 5e-3 and near / 2 < far < 3 * near
        return found

    def is_summit(self) -> bool:
        """Whether no short move in one coordinate gains anything."""
        bar, widths = self.here.value + 1000 * negligible(self.here.value), self.widths()
        moves = product(range(len(widths)), (-0.01, -1e-4, 1e-4, 0.01))
        return not any(self.at(index, share * widths[index]).value > bar for index, share in moves)

    def widths(self) -> Floats:
        """For each coordinate, a distance over which the log-likelihood falls by one or two."""
        widths = 1 / self.scale
        for index in np.flatnonzero(self.rough):
            for _ in range(60):
                values = [self.at(index, side * widths[index]).value for side in (-1, 1)]
                fall = self.here.value - np.nanmax([*values, -np.inf])
                if 0.5 < fall < 3:
                    break
                widths[index] *= 1.7 if fall <= 0.5 else 0.5
        return np.minimum(widths, 1e6 / self.scale)


def climb(objective: Objective, run: Run, roughness: Roughness) -> Run:
    """L-BFGS follows a crease where Newton's method jams, and a simplex finishes."""
    import scipy.optimize

    widths, size = roughness.widths(), len(run.theta)
    theta = loop.quasi_newton(objective, run, 1 / widths, False, 1000, TOLERANCE**2).theta

    def loss(move: Floats) -> float:
        value = objective.expand(theta + widths * move, False).value
        return -value if np.isfinite(value) else np.inf

    for attempt in range(6):
        before = loss(np.zeros(size))
        theta = theta + widths * _by_coordinate(loss, size)
        if size <= _MOST_FOR_SIMPLEX:
            simplex = np.vstack([np.zeros(size), np.eye(size) * (-1) ** attempt])
            options = {
                "initial_simplex": simplex,
                "xatol": 1e-9,
                "fatol": 1e-10,
                "maxfev": 500 * size,
            }
            theta = (
                theta
                + widths
                * scipy.optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).x
            )
        if before - loss(np.zeros(size)) < (1e-8 if size <= _MOST_FOR_SIMPLEX else 1e-3):
            break
    return replace(run, theta=theta, expansion=objective.expand(theta, True))


def _by_coordinate(loss: Callable[[Floats], float], size: int) -> Floats:
    """A simplex flattens against an edge. Moves in one coordinate slide along it."""
    at = np.zeros(size)
    least = loss(at)
    for unit in np.eye(size):
        length = 1.0
        while 1e-10 < length < 1e10:
            value, side = min((loss(at + side * length * unit), side) for side in (-1, 1))
            if value < least:
                at, least, length = at + side * length * unit, value, length * 2
            else:
                length /= 8
    return at


def nonsmooth(objective: Objective, run: Run, roughness: Roughness) -> Estimate:
    """The smooth parameters get their last digits, and their standard errors."""
    smooth, size = np.flatnonzero(~roughness.rough), len(run.theta)
    cause = Cause.EDGE if roughness.edges.any() else Cause.PLAIN
    if not len(smooth):
        return verdict(run, Status.NONSMOOTH, cause=cause, bounded=True)
    held = Restricted(objective, run.theta, smooth)
    inner = loop.polish(held, loop.newton(held, run.theta[smooth], 100, Settings()))
    theta = held.embed(inner.theta)
    run = replace(run, theta=theta, expansion=objective.expand(theta, True))
    basis = regular_basis(held, inner.theta, inner.expansion)
    # An edge or a step is estimated so sharply that it might as well be known. A kink is not.
    if basis is not None and roughness.kinks.any():
        basis = _allowing_for_kinks(run, roughness, smooth)
    if basis is None:
        return verdict(run, Status.NONSMOOTH, cause=cause, bounded=True)
    spread = Spread(basis, np.zeros((len(smooth), 0))).widened(smooth, size)
    return verdict(run, Status.NONSMOOTH, spread, cause=cause)


def _allowing_for_kinks(run: Run, roughness: Roughness, smooth: np.ndarray) -> Floats | None:
    """Differences of the score over about a standard error see the curvature of many kinks."""
    assert run.expansion.information is not None
    kinks, widths = np.flatnonzero(roughness.kinks), roughness.widths()
    columns = np.array(
        [
            (roughness.at(j, -widths[j]).score - roughness.at(j, widths[j]).score) / (2 * widths[j])
            for j in kinks
        ]
    )
    if (own := whitener((columns[:, kinks] + columns[:, kinks].T) / 2)) is None:
        return None
    shared = own.T @ columns[:, smooth]
    return whitener(run.expansion.information[np.ix_(smooth, smooth)] - shared.T @ shared)
