"""A point, its verdict, and the directions in which it has a covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlik.arrays import Floats, Mask

_SHARE = 1e-3  # of a variance that weak directions may hold, through rounding alone


class Status(StrEnum):
    CONVERGED = "converged"
    BOUNDARY = "boundary"
    DIVERGED = "diverged"
    UNIDENTIFIED = "unidentified"
    NONSMOOTH = "nonsmooth"
    STALLED = "stalled"
    MAX_ITER = "max_iter"


class Spread(NamedTuple):
    """The covariance is `regular @ regular.T`, for whatever `weak` directions leave unmoved."""

    regular: Floats
    weak: Floats

    def of(self, jacobian: Any) -> tuple[Floats, Mask]:
        """A root of some functions' covariance, and which of them have no standard error."""
        with np.errstate(all="ignore"):
            root, moved = jacobian @ self.regular, jacobian @ self.weak
            sound = np.einsum("ij,ij->i", moved, moved) <= _SHARE * np.einsum(
                "ij,ij->i", root, root
            )
        return root, ~sound


def no_spread(size: int) -> Spread:
    return Spread(np.zeros((size, 0)), np.eye(size))


@dataclass(frozen=True, eq=False)
class Estimate:
    theta: Floats
    value: float
    status: Status
    iterations: int
    find_spread: Callable[[], Spread]
    rank: int  # the parameters that the data identify, those at a limit or at infinity included
    bounded: bool = True  # whether the value is the supremum

    @cached_property
    def spread(self) -> Spread:
        return self.find_spread()
