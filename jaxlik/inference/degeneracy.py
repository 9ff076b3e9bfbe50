"""Whether a model is regular at the point where it equals a smaller one.

In a regular direction the rows' log-densities change in proportion to a small step, either way. At
a limit they can change in one sense only, whether the parameter is declared positive, or written as
an exponential or a square. A parameter that has vanished changes nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlik.arrays import Floats

_SMALLEST_CHANGE = 1e-3  # in standard errors: far above rounding, and too small to be curved
_ALIKE = 0.9  # the cosine above which two changes are in the same sense
_STEPS = 2.0 ** np.arange(-40, 41)  # whatever the parameter's unit
_NEARBY = 1 + 2e-4 * np.arange(-4, 5)  # too close to change a value, but not its rounding


class Mismatch(NamedTuple):
    """The larger model's log-densities less the smaller one's, and their slopes."""

    values: Callable[[Floats], Floats]
    slopes: Callable[[Floats], Floats]


def degeneracy(mismatch: Mismatch, theta: Floats, shortfall: float) -> tuple[int, int]:
    """How many directions end in a limit at this point, and how many others are not regular.

    `shortfall` is how far the smaller model has stopped from any limits of its own.
    """
    with np.errstate(all="ignore"):
        point = _Point(mismatch, theta, shortfall)
        regular, others = point.split(np.eye(len(theta)))
        # Coordinates that are regular one by one may still have a combination that is not.
        lengths = np.linalg.norm(point.slopes @ regular, axis=0)
        scaled = point.slopes @ regular / lengths
        axes = np.linalg.eigh(scaled.T @ scaled)[1]
        regular, combined = point.split(regular / lengths @ axes)
        directions = np.column_stack([others, combined]).T
        limits = sum(point.is_limit(direction, regular) for direction in directions)
    return limits, len(directions) - limits


class _Point:
    def __init__(self, mismatch: Mismatch, theta: Floats, shortfall: float) -> None:
        self.mismatch = mismatch
        self.theta = theta
        self.gaps = mismatch.values(theta)
        self.slopes = mismatch.slopes(theta)
        # What is left of the mismatch is the distance to any limit, and a probe must go past that.
        self.size = max(_SMALLEST_CHANGE, 20 * (float(np.linalg.norm(self.gaps)) + shortfall))

    def change(self, step: Floats) -> Floats:
        return self.mismatch.values(self.theta + step) - self.gaps

    def split(self, directions: Floats) -> tuple[Floats, Floats]:
        """The regular columns, and the others."""
        regular = np.array([self._is_regular(direction) for direction in directions.T], bool)
        return directions[:, regular], directions[:, ~regular]

    def _is_regular(self, direction: Floats) -> bool:
        step = direction * self.size / np.linalg.norm(self.slopes @ direction)
        return bool(np.isfinite(step).all()) and all(
            np.linalg.norm(self.change(move) - self.slopes @ move) < self.size / 2
            for move in (step, -step)
        )

    def is_limit(self, direction: Floats, regular: Floats) -> bool:
        before = self.slopes @ regular
        span = np.linalg.qr(before)[0]

        def new_part(change: Floats) -> Floats:
            """What the regular parameters could not have done."""
            return change - span @ (span.T @ change)

        def new_change(step: Floats) -> Floats:
            return new_part(self.change(step))

        def is_smooth(step: Floats) -> bool:
            """Far out towards a limit, what changes is rounding noise."""
            forecast = new_part(self.mismatch.slopes(self.theta + step) @ step)
            nearby = np.array([new_change(step * factor) for factor in _NEARBY])
            steady = np.linalg.norm(np.ptp(nearby, axis=0)) < self.size / 4
            return bool(steady) and _cosine(forecast, nearby[0]) > _ALIKE

        found = (self._first_change(new_change, side * direction) for side in (-1, 1))
        steps = [step for step in found if step is not None and is_smooth(step)]
        if not steps or _cosine(new_change(steps[0]), new_change(steps[-1])) < _ALIKE:
            return False
        # In `a * exp(b * x)` with `a` all but zero, a long step in `b` changes the rows too. But it
        # also changes what `a` means, and leaving a limit does no such thing.
        after = self.mismatch.slopes(self.theta + steps[0]) @ regular
        moved = np.linalg.norm(after - before, axis=0) / np.linalg.norm(before, axis=0)
        return bool((moved < 1).all())

    def _first_change(self, change: Callable[[Floats], Floats], direction: Floats) -> Floats | None:
        """The step at which a change reaches the size of a probe, unless it meets a wall first."""

        def is_short(length: float) -> bool:
            return bool(np.linalg.norm(change(length * direction)) < self.size)

        far = next((length for length in _STEPS if not is_short(length)), None)
        if far is None:
            return None
        near = far / 2
        for _ in range(12):  # an exponential may have leapt a long way in that last doubling
            middle = (near + far) / 2
            near, far = (middle, far) if is_short(middle) else (near, middle)
        return far * direction if np.linalg.norm(change(far * direction)) < 2 * self.size else None


def _cosine(first: Floats, second: Floats) -> float:
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))
