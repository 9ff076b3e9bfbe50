"""The quick test that a point is a regular maximum. Most fits need nothing more.

A small decrement is not enough, since it also holds under separation, at a boundary and on a
ridge. What tells them apart is that there the information changes within a tiny fraction of a
standard error. So one more score is computed, that far away, and compared with the forecast.
"""

from functools import lru_cache

import jax
import numpy as np
import scipy.linalg
from jax import Array

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.lapack import MOST_ELIMINATED
from jaxlik.optimize.definite import inverse_root
from jaxlik.optimize.objective import Expansion, Objective
from jaxlik.optimize.rules import resolution

PROBE = 1e-4  # standard errors
AGREEMENT = 0.01
_SETTLED = 1e-9  # the largest decrement at an estimate
WELL_CONDITIONED = 1e4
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


@lru_cache(maxsize=64)
def random_signs(size: int) -> Floats:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
    signs.flags.writeable = False
    return signs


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
    with np.errstate(all="ignore"):
        if not is_plain(theta, score, information, basis):
            return None
        if before is not None and inflation_of(information, basis) < WELL_CONDITIONED:
            move = (before[0] - theta) @ information @ basis
            if PROBE / 10 < np.abs(move).max() < 100 * PROBE and agrees(
                move, score - before[1], basis
            ):
                return basis
        move = PROBE * random_signs(len(theta))
        return (
            basis
            if agrees(move, score - objective.expand(theta + basis @ move, False).score, basis)
            else None
        )


# These take one point or many, on the host or in compiled code.


def inflation_of(information: Numbers, basis: Numbers) -> Numbers:
    """The largest factor by which the other parameters inflate one's variance."""
    return ((basis * basis).sum(axis=-1) * information.diagonal(0, -2, -1)).max(axis=-1)


def is_plain(theta: Numbers, score: Numbers, information: Numbers, basis: Numbers) -> Numbers:
    """Whether the point is settled and well conditioned, and a probe would stand clear of noise."""
    return (
        (inflation_of(information, basis) < _WORST_CONDITION)
        & (((score[..., None, :] @ basis) ** 2).sum(axis=(-2, -1)) <= _SETTLED)
        & (resolution(theta, information.diagonal(0, -2, -1)) <= (PROBE * AGREEMENT / 3) ** 2)
    )


def is_clear_of_limits(basis: Numbers, limited: Mask) -> Numbers:
    """With a standard error over 100 on a log scale, a probe can land anywhere, and agree."""
    return ((basis * basis).sum(axis=-1) * limited).max(axis=-1) < 1e4


def agrees(move: Numbers, fall: Numbers, basis: Numbers) -> Numbers:
    """Whether the score's fall over a move along the basis is what the information forecast."""
    return (
        abs((fall[..., None, :] @ basis)[..., 0, :] - move).max(axis=-1)
        < AGREEMENT * abs(move).max()
    )


def whiteners(matrices: Numbers) -> Numbers:
    """As `whitener` for each matrix, with NaN for None."""
    if isinstance(matrices, Array):
        return jax.vmap(inverse_root)(matrices)
    count, size, _ = matrices.shape
    if size > MOST_ELIMINATED or count < 3 * size:
        each = [whitener(matrix) for matrix in matrices]
        return np.reshape(
            [np.full((size, size), np.nan) if r is None else r for r in each], matrices.shape
        )
    rest, roots = np.moveaxis(matrices, 0, -1).copy(), np.repeat(np.eye(size)[..., None], count, 2)
    with np.errstate(all="ignore"):
        for k in range(size):
            factors = rest[k, k + 1 :] / rest[k, k]
            rest[k + 1 :, k + 1 :] -= rest[k + 1 :, k, None] * factors
            roots[: k + 1, k + 1 :] -= roots[: k + 1, k, None] * factors
            roots[:, k] /= np.sqrt(np.where(rest[k, k] > 0, rest[k, k], np.nan))
    return np.moveaxis(roots, -1, 0).copy()
