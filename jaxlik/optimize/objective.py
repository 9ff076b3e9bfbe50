"""What an optimizer needs of a function, and the ways in which such functions combine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from jaxlik.arrays import Floats, Indices


class Expansion(NamedTuple):
    """A function's value, gradient and, if it was asked for, negative Hessian at a point."""

    value: float
    score: Floats
    information: Floats | None = None

    @property
    def finite(self) -> bool:
        return all(part is None or np.isfinite(part).all() for part in self)


class Expansions(NamedTuple):
    """Those of many functions, or at many points, along a first axis."""

    value: Floats
    score: Floats
    information: Floats


class Objective(Protocol):
    def expand(self, theta: Floats, curvature: bool) -> Expansion: ...

    def along(self, theta: Floats, basis: Floats) -> Floats:
        """`information @ basis`. Rounding errors are as in the product, not as in the matrix."""
        ...

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        """`score @ basis`, likewise."""
        ...


@dataclass(frozen=True, eq=False)
class Sum:
    first: Objective
    second: Objective
    weight: float = 1.0  # of the second

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        pairs = zip(
            self.first.expand(theta, curvature), self.second.expand(theta, curvature), strict=True
        )
        with np.errstate(all="ignore"):
            return Expansion(*(None if a is None else a + self.weight * b for a, b in pairs))  # type: ignore[arg-type, operator]

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.first.along(theta, basis) + self.weight * self.second.along(theta, basis)

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.first.slopes(theta, basis) + self.weight * self.second.slopes(theta, basis)


@dataclass(eq=False)
class Watched:
    """Reports each point that is higher than all before it."""

    inner: Objective
    report: Callable[[Floats], object]
    best: float = -np.inf

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        expansion = self.inner.expand(theta, curvature)
        if expansion.value > self.best and expansion.finite:
            self.best = expansion.value
            self.report(theta)
        return expansion

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.inner.along(theta, basis)

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.inner.slopes(theta, basis)


@dataclass(frozen=True, eq=False)
class Restricted:
    """A function of the `free` coordinates, with the others held as they are in `point`."""

    inner: Objective
    point: Floats
    free: Indices

    def embed(self, values: Floats) -> Floats:
        theta = self.point.copy()
        theta[self.free] = values
        return theta

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        value, score, information = self.inner.expand(self.embed(theta), curvature)
        kept = None if information is None else information[np.ix_(self.free, self.free)]
        return Expansion(value, score[self.free], kept)

    def _padded(self, basis: Floats) -> Floats:
        padded = np.zeros((len(self.point), basis.shape[1]))
        padded[self.free] = basis
        return padded

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.inner.along(self.embed(theta), self._padded(basis))[self.free]

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.inner.slopes(self.embed(theta), self._padded(basis))


@dataclass(frozen=True, eq=False)
class Rebased:
    """A function of `u` at `origin + basis @ u`.

    With a basis that whitens the information, this loses half as many digits as the original.
    """

    inner: Objective
    origin: Floats
    basis: Floats
    delicate: bool = True  # if not, the information is well enough conditioned to transform

    def embed(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.origin + self.basis @ values

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        at, basis = self.embed(theta), self.basis
        value, score, information = self.inner.expand(at, curvature and not self.delicate)
        with np.errstate(all="ignore"):
            slopes = self.inner.slopes(at, basis) if self.delicate else score @ basis
            if not curvature:
                return Expansion(value, slopes)
            product = basis.T @ (
                self.inner.along(at, basis) if information is None else information @ basis
            )
            # Each entry off the diagonal is computed twice. Whitening leaves it near zero, and a
            # stretched row magnifies rounding noise, so the smaller of the two is the sounder.
            upper = np.triu(np.where(np.abs(product) > np.abs(product.T), product.T, product))
            return Expansion(value, slopes, upper + np.triu(upper, 1).T)

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.basis.T @ self.inner.along(self.embed(theta), self.basis @ basis)

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.inner.slopes(self.embed(theta), self.basis @ basis)
