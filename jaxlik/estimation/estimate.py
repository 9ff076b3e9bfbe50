"""A point, its verdict, and the directions in which it has a covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.optimize.loop import Run

SHARE = 1e-3  # of a variance that weak directions may hold, through rounding alone


class Status(StrEnum):
    CONVERGED = "converged"
    BOUNDARY = "boundary"
    DIVERGED = "diverged"
    UNIDENTIFIED = "unidentified"
    NONSMOOTH = "nonsmooth"
    STALLED = "stalled"
    MAX_ITER = "max_iter"
    INVALID = "invalid"  # among many fits, one whose data or start could not be used


class Cause(Enum):
    """Tells apart the failures that share a status."""

    PLAIN = auto()
    COLLAPSE = auto()  # the density is becoming a spike on some observations
    POLE = auto()  # the density is infinite at the edge of its support
    UNBOUNDED = auto()
    NEGATED = auto()  # the function has a regular minimum
    EDGE = auto()


class Spread(NamedTuple):
    """The covariance is `regular @ regular.T`, for whatever `weak` directions leave unmoved."""

    regular: Floats
    weak: Floats
    at_limit: Indices = np.zeros(0, np.intp)  # nothing that depends on these has a variance

    @staticmethod
    def is_sound(root: Floats, moved: Floats) -> Mask:
        """From functions' slopes along the regular directions, and along the weak ones."""
        return np.vecdot(moved, moved) <= SHARE * np.vecdot(root, root)

    def of(self, jacobian: Any) -> tuple[Floats, Mask]:
        """A root of some functions' covariance, and which of them have no standard error."""
        with np.errstate(all="ignore"):
            root, moved = jacobian @ self.regular, jacobian @ self.weak
            sound = self.is_sound(root, moved)
        if len(self.at_limit):
            sound &= abs(jacobian[:, self.at_limit]).sum(axis=1) == 0
        return root, ~sound

    def inflated(self, factor: float) -> "Spread":
        """With the covariance multiplied by a factor, and the same functions flagged."""
        root = np.sqrt(factor)
        return Spread(self.regular * root, self.weak * root, self.at_limit)

    def widened(self, kept: Indices, size: int) -> "Spread":
        """From some coordinates to all, the others being flagged."""
        regular, weak = (np.zeros((size, part.shape[1])) for part in (self.regular, self.weak))
        regular[kept], weak[kept] = self.regular, self.weak
        held = np.setdiff1d(np.arange(size), kept)
        return Spread(regular, weak, np.union1d(kept[self.at_limit], held))


def no_spread(size: int) -> Spread:
    return Spread(np.zeros((size, 0)), np.full((size, 1), np.nan))


@dataclass(frozen=True, eq=False)
class Estimate:
    theta: Floats
    value: float
    status: Status
    iterations: int
    find_spread: Callable[[], Spread]
    rank: int  # the parameters that the data identify, those at a limit or at infinity included
    bounded: bool = True  # whether the value is a supremum
    cause: Cause = Cause.PLAIN
    direction: Floats | None = None  # in which the estimate is running off

    @cached_property
    def spread(self) -> Spread:
        return self.find_spread()


def verdict(run: Run, status: Status, spread: Spread | None = None, **details: Any) -> Estimate:
    """The estimate at the end of a run. With no spread, every parameter is flagged."""
    size = len(run.theta)
    known = no_spread(size) if spread is None else spread
    details = {"rank": size, "bounded": spread is not None} | details
    return Estimate(
        run.theta, run.expansion.value, status, run.iterations, lambda: known, **details
    )


@dataclass(frozen=True, eq=False)
class Covariance:
    """The choice of covariance behind Wald-type results."""

    kind: str = "observed"
    description: str = "observed information"
    spread: Spread | None = None  # None for the estimate's own, times the inflation
    clusters: Any = None  # each row's, from 0, or what stands for those in a stream
    cluster_count: int = 0
    inflation: float = 1.0  # the small-sample factor, which `spread` includes
    dof: float = np.inf  # of the t and F distributions
    small_sample: bool = False
