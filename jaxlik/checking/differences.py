"""Automatic derivatives against finite differences."""

from collections.abc import Mapping

import numpy as np

from jaxlik.arrays import EPSILON, Floats
from jaxlik.checking.report import Finding
from jaxlik.errors import listing
from jaxlik.estimation.regularity import scale_of
from jaxlik.estimation.target import Target

_MOST_COORDINATES = 40
_STEPS = (1e-3, 1e-5, 1e-1, 1e-7)  # in standard errors; one that works is enough
_TOLERANCE = 1e-3


def check_derivatives(target: Target, points: Mapping[str, Floats]) -> Finding:
    layout = target.problem.layout
    for where, theta in points.items():
        if wrong := _mismatches(target, theta):
            names = [
                b.name for b in layout.free if any(b.raw.start <= j < b.raw.stop for j in wrong)
            ]
            return Finding(
                "derivatives",
                "failed",
                f"At {where}, those in {listing(names)} disagree with finite differences. Look for "
                "a kink or a tie there (abs, maximum, a `where` with a constant branch), a "
                "stop_gradient, a hand-written rule, or JAX's betaln with equal arguments.",
            )
    detail = f"The score and information match finite differences at {len(points)} points."
    return Finding("derivatives", "passed", detail)


def _mismatches(target: Target, theta: Floats) -> list[int]:
    value, score, information = target.objective.expand(theta, True)
    assert information is not None
    scale = np.maximum(scale_of(information, theta), np.abs(score) / np.sqrt(1 + abs(value)))

    def agrees(index: int, step: float) -> bool:
        move = (theta + step / scale * (np.arange(len(theta)) == index)) - theta
        ahead, behind = (target.objective.expand(theta + side * move, False) for side in (1, -1))
        slope = (ahead.value - behind.value) / (2 * move[index])
        column = (behind.score - ahead.score) / (2 * move[index])
        errors = (
            np.append((column - information[index]) / scale, slope - score[index]) / scale[index]
        )
        sizes = np.append(information[index] / scale, score[index]) / scale[index]
        noise = min(100 * EPSILON * abs(value) / step, 0.05)
        return bool((np.abs(errors) <= _TOLERANCE * (1 + np.abs(sizes)) + noise).all())

    chosen = np.random.default_rng(0).permutation(len(theta))[:_MOST_COORDINATES]
    return [int(index) for index in chosen if not any(agrees(index, step) for step in _STEPS)]
