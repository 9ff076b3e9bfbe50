"""Exact quantiles of a stream's distinct values, without holding them all."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.plain import exchanged

Result = TypeVar("Result")
# What to add up over the pieces of a column, from their values and how often each occurred.
Summary: TypeAlias = Callable[[Floats, Floats], list[Any]]
Passing: TypeAlias = Generator[Summary, Any, Result]  # it yields one a pass, and is sent the totals

_LEAST_HELD = 2**23  # distinct values in one pass: 64 MB
_MOST_PASSES = 16  # a longer stream holds more at once, so that its time stays linear
_SPACING = 1024  # of the values that are remembered from each pass


@exchanged
@dataclass(frozen=True, eq=False)
class _Least:
    """The `room` least distinct values. Parts are merged only as they double."""

    parts: list[Floats]
    room: int

    def __add__(self, other: _Least) -> _Least:
        both = _Least(self.parts + other.parts, self.room)
        if sum(map(len, both.parts)) <= 2 * len(self.parts[0]):
            return both
        return _Least([both.merged()], self.room)

    def merged(self) -> Floats:
        return np.unique(np.concatenate(self.parts))[: self.room].copy()


def distinct_quantiles(chances: Floats, low: float, high: float, rows: int) -> Passing[Floats]:
    """Of those from `low` to `high`, interpolated as by `np.quantile`."""
    room = _SPACING * -(-max(_LEAST_HELD, rows // _MOST_PASSES) // _SPACING)

    def least(start: float) -> Summary:
        return lambda x, _: [_Least([np.unique(x[(start <= x) & (x <= high)])], room)]

    values = (yield least(low))[0].merged()
    if len(values) < room:
        return np.quantile(values, chances)
    # Go through them in ascending runs, to count them and to leave landmarks.
    count = 0
    landmarks = []
    while True:
        count += len(values)
        landmarks += values[::_SPACING].tolist()
        if len(values) < room:
            break
        values = (yield least(np.nextafter(values[-1], np.inf)))[0].merged()
    ranks = chances * (count - 1)
    before = (ranks // _SPACING).astype(int)
    landmarks.append(high)
    near = yield lambda x, _: [
        _Least([np.unique(x[(landmarks[k] <= x) & (x <= landmarks[k + 1])])], room) for k in before
    ]
    runs = [each.merged() for each in near]
    offsets = ranks - before * _SPACING
    return np.array(
        [np.interp(at, np.arange(len(run)), run) for at, run in zip(offsets, runs, strict=True)]
    )
