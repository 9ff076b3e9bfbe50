"""The quick test that a point is a regular maximum. Most fits need nothing more.

A small decrement is not enough, since it also holds under separation, at a boundary and on a
ridge. What tells them apart is that there the information changes within a tiny fraction of a
standard error. So one more score is computed, that far away, and compared with the forecast.
"""

import numpy as np
import scipy.linalg

from jaxlik.arrays import Floats, Mask
from jaxlik.optimize.objective import Expansion, Objective
from jaxlik.optimize.rules import resolution

PROBE = 1e-4  # standard errors
AGREEMENT = 0.01
_SETTLED = 1e-9  # the largest decrement at an estimate
_WELL_CONDITIONED = 1e4
_WORST_CONDITION = 1e7  # of the scaled information; its inverse then keeps nine digits


def scale_of(information: Floats, theta: Floats) -> Floats:
    curvatures = np.abs(np.diag(information))
    usable = np.isfinite(curvatures) & (curvatures > 1e-300)
    return np.where(usable, np.sqrt(curvatures), 1 / np.maximum(np.abs(theta), 1))


def is_settled(decrement: float, floor: float) -> bool:
    return decrement <= max(_SETTLED, 100 * floor)


def probe_length(floor: float, length: float = PROBE) -> float:
    """A probe must stand clear of the noise that rounding the parameters causes."""
    return max(length, min(np.sqrt(floor) / AGREEMENT * 3, 0.3))


def random_signs(size: int) -> Floats:
    return np.random.default_rng(0).choice([-1.0, 1.0], size)


def whitener(information: Floats) -> Floats | None:
    """A triangular T with T'IT the identity, or None if the information is not definite."""
    if not np.isfinite(information).all():
        return None
    factor, failed = scipy.linalg.lapack.dpotrf(information, lower=False)
    return None if failed else scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0]


def decrement_of(expansion: Expansion) -> float:
    """The squared distance to the maximum in standard errors, over the curved directions."""
    assert expansion.information is not None
    if not expansion.finite:
        return np.inf
    if (basis := whitener(expansion.information)) is not None:
        return float(np.sum((expansion.score @ basis) ** 2))
    scale = scale_of(expansion.information, np.zeros_like(expansion.score))
    values, vectors = np.linalg.eigh(expansion.information / np.outer(scale, scale))
    return float(
        np.sum((expansion.score / scale @ vectors) ** 2 / np.maximum(np.abs(values), 1e-14))
    )


def regular_basis(
    objective: Objective,
    theta: Floats,
    expansion: Expansion,
    before: tuple[Floats, Floats] | None = None,
) -> Floats | None:
    """A root of the covariance if the point is plainly regular, and None if there is doubt.

    `before` is a near point and its score. If a subsample has already had a regular maximum, and
    the information is far from singular, it can stand in for the probe.
    """
    _, score, information = expansion
    if information is None or not expansion.finite or (basis := whitener(information)) is None:
        return None
    curvatures = np.diag(information)
    floor = resolution(theta, curvatures)
    with np.errstate(all="ignore"):
        inflation = np.einsum("ij,ij->i", basis, basis) * curvatures
        if not (
            inflation.max() < _WORST_CONDITION and is_settled(np.sum((score @ basis) ** 2), floor)
        ):
            return None
        if probe_length(floor) > PROBE:
            return None
        if before is not None and inflation.max() < _WELL_CONDITIONED:
            move, change = (before[0] - theta) @ information @ basis, (score - before[1]) @ basis
            length = np.abs(move).max()
            if (
                PROBE / 10 < length < 100 * PROBE
                and np.abs(change - move).max() < AGREEMENT * length
            ):
                return basis
        move = PROBE * random_signs(len(theta))
        change = (score - objective.expand(theta + basis @ move, False).score) @ basis
        return basis if np.abs(change - move).max() < AGREEMENT * PROBE else None


def are_definite(matrices: Floats) -> Mask:
    finite = np.isfinite(matrices).all(axis=(1, 2))
    try:
        np.linalg.cholesky(matrices)  # all at once, and far cheaper than their eigenvalues
    except np.linalg.LinAlgError:
        return finite & (np.linalg.eigvalsh(np.nan_to_num(matrices, posinf=0, neginf=0))[:, 0] > 0)
    return np.asarray(finite)
