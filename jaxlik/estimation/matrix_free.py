"""The regularity test for thousands of parameters, from products with the information alone."""

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.estimation.regularity import AGREEMENT, PROBE, is_settled, random_signs
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective
from jaxlik.optimize.rules import resolution

_MOST_ITERATIONS = 1000


def scale_of(objective: Objective, theta: Floats) -> Floats:
    """Scales that give each row of the information unit length, found by random products."""
    rng, scale = np.random.default_rng(0), np.ones(len(theta))
    for _ in range(8):  # each round halves the error in the logarithms
        signs = rng.choice([-1.0, 1.0], (len(theta), 4))
        products = objective.along(theta, signs / scale[:, None]) / scale[:, None]
        lengths = np.sqrt(np.mean(products**2, axis=1))
        usable = np.isfinite(lengths) & (lengths > 1e-300)
        scale *= np.sqrt(np.where(usable, lengths, 1.0))
    return scale


def _solve(
    objective: Objective, theta: Floats, scale: Floats, target: Floats, accuracy: float
) -> Floats | None:
    """Conjugate gradients on the scaled information. None if it is not plainly definite.

    SciPy's version would pass over a direction of negative curvature, which is the finding.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction, squares = residual.copy(), residual @ residual
    for _ in range(_MOST_ITERATIONS):
        if np.abs(residual).max() <= accuracy * np.abs(target).max():
            return solution
        product = objective.along(theta, (direction / scale)[:, None])[:, 0] / scale
        if not (curvature := direction @ product) > 1e-10 * (direction @ direction):
            return None
        solution += squares / curvature * direction
        residual -= squares / curvature * product
        previous, squares = squares, residual @ residual
        direction = residual + squares / previous * direction
    return None


def decrement_of(objective: Objective, run: Run, scale: Floats) -> float:
    slope = run.expansion.score / scale
    step = _solve(objective, run.theta, scale, slope, 1e-3)
    return float(slope @ (slope if step is None else step))


def is_regular(objective: Objective, run: Run) -> bool:
    """A random right-hand side has a share of every direction, the weakest included."""
    if not run.expansion.finite:
        return False
    scale = scale_of(objective, run.theta)
    signs = random_signs(len(scale))
    solution = _solve(objective, run.theta, scale, signs, AGREEMENT / 10)
    if solution is None or not is_settled(
        decrement_of(objective, run, scale), resolution(run.theta, scale**2)
    ):
        return False
    length = PROBE * np.sqrt(len(signs) / (solution @ signs))
    moved = objective.expand(run.theta + length * solution / scale, False)
    with np.errstate(all="ignore"):
        change = (run.expansion.score - moved.score) / scale / length
        return bool(np.abs(change - signs).max() < 5 * AGREEMENT)
