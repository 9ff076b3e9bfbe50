"""Splits the directions at a point into regular ones, which it whitens, and weak ones.

A condition number cannot tell an ill-conditioned maximum from a flat one. Differentiating
again along whitened directions can, because it recovers the digits that the information lost.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.estimation.regularity import AGREEMENT, PROBE, probe_length, random_signs, scale_of
from jaxlik.optimize.objective import Expansion, Objective, Rebased
from jaxlik.optimize.rules import TOLERANCE, resolution

_DOUBTFUL = 1e-6  # an eigenvalue of the scaled information below this is measured again
_LEAST_KNOWN = 1e-14
_NULL = 1e-25  # columns that agree to about twelve digits
_DRIFT = 0.1
_LENGTHS = (PROBE, PROBE / 100, PROBE * 100)


@dataclass(frozen=True, eq=False)
class Frame:
    theta: Floats
    slopes: Floats  # along the regular columns
    regular: Floats  # columns of unit curvature
    signs: Floats  # of those curvatures
    weak: Floats  # columns along which the curvature is nil, or not to be believed
    scale: Floats
    floor: float
    delicate: bool = False  # some regular directions are beyond the information's own digits

    def whitened(self, objective: Objective) -> Rebased:
        return Rebased(objective, self.theta, self.regular, self.delicate)

    @property
    def decrement(self) -> float:
        return float(self.slopes @ self.slopes) if (self.signs > 0).all() else np.inf


def frame_at(objective: Objective, theta: Floats, expansion: Expansion) -> Frame:
    information = expansion.information
    assert information is not None
    scale = scale_of(information, theta)
    floor = float(resolution(theta, np.diag(information)))
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    basis = vectors / scale[:, None] / np.sqrt(np.maximum(np.abs(values), _LEAST_KNOWN))
    firm = np.abs(values) > _DOUBTFUL
    regular, signs, doubtful = basis[:, firm], np.sign(values[firm]), basis[:, ~firm]
    # Rounding noise in the score is magnified as much as the weakest direction is stretched.
    noisy = bool(floor > TOLERANCE * np.abs(values[firm]).min(initial=1))
    frame = Frame(theta, expansion.score @ regular, regular, signs, doubtful, scale, floor, noisy)
    if firm.all():
        return _with_slopes(objective, frame)

    # Make the doubtful directions conjugate to the firm ones, then measure them by themselves.
    doubtful = doubtful - regular @ (
        signs[:, None] * (regular.T @ objective.along(theta, doubtful))
    )
    values, vectors = np.linalg.eigh(
        _curvature(Rebased(objective, theta, doubtful), np.zeros(doubtful.shape[1]))
    )
    doubtful = doubtful @ vectors
    curved = np.abs(values) > _NULL * np.sum((scale[:, None] * doubtful) ** 2, axis=0)
    doubtful /= np.sqrt(np.where(curved, np.abs(values), 1.0))
    for index in np.flatnonzero(curved):
        curved[index] = _holds(
            Rebased(objective, theta, doubtful[:, [index]]), np.sign(values[[index]]), floor
        )
    regular = np.column_stack([regular, doubtful[:, curved]])
    signs, delicate = np.append(signs, np.sign(values[curved])), noisy or bool(curved.any())
    frame = replace(
        frame, regular=regular, signs=signs, weak=doubtful[:, ~curved], delicate=delicate
    )
    return _with_slopes(objective, frame)


def _with_slopes(objective: Objective, frame: Frame) -> Frame:
    return (
        replace(frame, slopes=objective.slopes(frame.theta, frame.regular))
        if frame.delicate
        else frame
    )


def _curvature(objective: Rebased, at: Floats) -> Floats:
    information = objective.expand(at, True).information
    assert information is not None
    return np.nan_to_num(information, nan=0.0, posinf=0.0, neginf=0.0)


def _holds(along: Rebased, signs: Floats, floor: float) -> bool:
    """Whether the score changes as these curvatures say, over some short distance."""
    direction = random_signs(len(signs))
    for length in dict.fromkeys(probe_length(floor, length) for length in _LENGTHS):
        behind, ahead = (along.expand(side * length * direction, False).score for side in (-1, 1))
        tolerance = 5 * AGREEMENT + min(10 * np.sqrt(floor) / length, 0.5)
        if np.abs((behind - ahead) / (2 * length) - signs * direction).max() < tolerance:
            return True
    return False


def is_quadratic(objective: Objective, frame: Frame) -> bool:
    return not frame.signs.size or _holds(frame.whitened(objective), frame.signs, frame.floor)


def without_drift(objective: Objective, frame: Frame) -> tuple[Frame, Floats]:
    """Moves to the weak directions those whose information changes over one Newton step.

    Also returns that step's part in them. An estimate that is running off never stops moving,
    however small the decrement, and loses a fixed share of its information with each step.
    """
    if not frame.signs.size:
        return frame, np.zeros_like(frame.theta)
    values, vectors = np.linalg.eigh(_curvature(frame.whitened(objective), frame.slopes))
    # Residuals near the spacing of floats blur the curvature. A runaway loses 1 - 1/e or more.
    steady = np.abs(values - 1) < _DRIFT + min(30 * np.sqrt(frame.floor), 0.4)
    basis = frame.regular @ vectors
    step = basis[:, ~steady] @ (frame.slopes @ vectors[:, ~steady])
    # Dividing by the curvature just measured also mends what rounding did to the whitening.
    regular = basis[:, steady] / np.sqrt(values[steady])
    weak = np.column_stack([frame.weak, basis[:, ~steady]])
    return replace(frame, regular=regular, signs=np.ones(steady.sum()), weak=weak), step
