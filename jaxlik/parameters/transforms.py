"""One-to-one maps between unconstrained numbers and constrained parameters.

`xp` is NumPy on the host and `jax.numpy` inside a density. `constrain` must be analytic,
because `jacobian` differentiates it by a complex step, which compiles nothing.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse

from jaxlik.arrays import Floats, Mask, Numbers

_COMPLEX_STEP = 1e-30


@dataclass(frozen=True, eq=False)
class Transform:
    """No constraint. Its entries are the labelled scalars of a value, in order."""

    shape: tuple[int, ...]

    requirement = "finite"
    elementwise = True  # each entry depends on its own raw number alone

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return self.shape

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        return raw

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        return value

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        """Of the free entries in the raw numbers, up to a constant."""
        return 0.0

    def indices(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.shape))

    def entries(self, value: Numbers) -> Numbers:
        return value.reshape(-1)

    def from_entries(self, entries: Numbers) -> Numbers:
        return entries.reshape((*entries.shape[:-1], *self.shape))

    def limits(self) -> tuple[Numbers, Numbers]:
        """The least and the greatest value of the entries."""
        return -np.inf, np.inf

    def constrained(self) -> Mask:
        """The raw numbers whose running off to infinity means that a limit is reached."""
        low, high = self.limits()
        return np.broadcast_to(
            np.isfinite(low) | np.isfinite(high), np.prod(self.raw_shape, 0, int)
        )

    def admits(self, value: Floats) -> bool:
        """Whether the value lies strictly inside the constraint."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return bool(np.isfinite(self.unconstrain(value)).all())
        return False

    def slopes(self, raw: Floats) -> Floats:
        """Of an elementwise transform, at any array of raw values."""
        return np.asarray(self.constrain(raw + 1j * _COMPLEX_STEP)).imag / _COMPLEX_STEP

    def jacobian(self, raw: Floats) -> Any:
        """The sparse derivative of the entries in the raw numbers."""

        def slope(direction: Floats) -> Floats:
            moved = raw + 1j * _COMPLEX_STEP * direction.reshape(raw.shape)
            return self.entries(np.asarray(self.constrain(moved))).imag / _COMPLEX_STEP

        if self.elementwise:
            return scipy.sparse.diags_array(self.slopes(raw).ravel())
        return scipy.sparse.csr_array(np.column_stack([slope(unit) for unit in np.eye(raw.size)]))


@dataclass(frozen=True, eq=False)
class Interval(Transform):
    """A log for one finite limit, a logit for two. Limits may differ by entry."""

    low: Floats
    high: Floats

    requirement = "strictly between its limits"

    def _cases(self) -> tuple[Floats, Floats, Mask, Mask]:
        floored, capped = np.isfinite(self.low), np.isfinite(self.high)
        return np.where(floored, self.low, 0.0), np.where(capped, self.high, 0.0), floored, capped

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        low, high, floored, capped = self._cases()
        if floored.all() and not capped.any():
            return low + xp.exp(raw) if low.any() else xp.exp(raw)
        both = floored & capped
        between = low + (high - low) / (1 + xp.exp(-_select(both, raw, 0.0, xp)))
        if both.all():
            return between
        distance = xp.exp(xp.where(floored ^ capped, xp.where(floored, raw, -raw), 0.0))
        one_sided = xp.where(floored, low + distance, xp.where(capped, high - distance, raw))
        return xp.where(both, between, one_sided)

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        low, high, floored, capped = self._cases()
        above, below = (
            _select(floored, value - low, 1.0, xp),
            _select(capped, high - value, 1.0, xp),
        )
        return _select(floored | capped, xp.log(above) - xp.log(below), value, xp)

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        _, _, floored, capped = self._cases()
        one_sided = raw * (1.0 * floored - capped)
        both = floored & capped
        return xp.sum(_select(both, _log_bell(raw, xp), one_sided, xp) if both.any() else one_sided)

    def limits(self) -> tuple[Numbers, Numbers]:
        low, high = (np.broadcast_to(end, self.shape).ravel() for end in (self.low, self.high))
        return low, high


def _log_bell(raw: Numbers, xp: Any) -> Numbers:
    """The log of the logistic function's slope."""
    return raw - 2 * xp.logaddexp(raw, 0.0)


def _select(mask: Mask, chosen: Numbers, other: Numbers, xp: Any) -> Numbers:
    return chosen if mask.all() else xp.where(mask, chosen, other)


class Simplex(Transform):
    """Log ratios to the last share."""

    requirement = "positive shares that sum to one"
    elementwise = False

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return (self.shape[0] - 1,)

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        logs = xp.append(raw, 0.0)
        shares = xp.exp(logs - xp.max(logs.real))
        return shares / shares.sum()

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        return xp.log(value[:-1]) - xp.log(value[-1])

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        return raw.sum() - self.shape[0] * reduce(xp.logaddexp, raw, 0.0)

    def limits(self) -> tuple[Numbers, Numbers]:
        return 0.0, 1.0

    def admits(self, value: Floats) -> bool:
        return super().admits(value) and abs(value.sum() - 1) < 1e-6


class Ordered(Transform):
    """The first value, then the logs of the gaps."""

    requirement = "strictly increasing"
    elementwise = False

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        return xp.cumsum(xp.concatenate([raw[:1], xp.exp(raw[1:])]))

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        return xp.concatenate([value[..., :1], xp.log(xp.diff(value))], axis=-1)

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        return raw[1:].sum()

    def constrained(self) -> Mask:
        return np.arange(self.shape[0]) > 0


class Covariance(Transform):
    """The Cholesky factor, with its diagonal logged. The entries are the upper triangle."""

    requirement = "a symmetric, positive definite matrix"
    elementwise = False

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return (len(self.indices()),)

    def _diagonal(self) -> Mask:
        return np.equal(*np.triu_indices(self.shape[0]))

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        diagonal = self._diagonal()
        entries = xp.where(diagonal, xp.exp(xp.where(diagonal, raw, 0.0)), raw)
        factor = xp.triu(self.from_entries(entries))
        return factor.T @ factor

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        diagonal, entries = self._diagonal(), self.entries(xp.linalg.cholesky(value).T)
        return xp.where(diagonal, xp.log(xp.where(diagonal, entries, 1.0)), entries)

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        return raw @ (self._diagonal() * (self.shape[0] + 1.0 - np.triu_indices(self.shape[0])[0]))

    def indices(self) -> list[tuple[int, ...]]:
        return [index for index in np.ndindex(self.shape) if index[0] <= index[1]]

    def entries(self, value: Numbers) -> Numbers:
        return value[np.triu_indices(self.shape[0])]

    def from_entries(self, entries: Numbers) -> Numbers:
        position = np.zeros(self.shape, int)
        position[np.triu_indices(self.shape[0])] = np.arange(entries.shape[-1])
        return entries[..., np.maximum(position, position.T)]

    def limits(self) -> tuple[Numbers, Numbers]:
        return np.where(self._diagonal(), 0.0, -np.inf), np.inf

    def admits(self, value: Floats) -> bool:
        if not (np.isfinite(value).all() and np.allclose(value, value.T, rtol=1e-10, atol=0)):
            return False
        return super().admits(value)


class _Partial(Transform):
    """A vector that is built from partial correlations, each the tanh of half its raw number."""

    elementwise = False

    def constrained(self) -> Mask:
        return np.ones(self.shape, bool)


class Stationary(_Partial):
    """An autoregression's coefficients, by the Durbin-Levinson recursion."""

    requirement = "the coefficients of a stationary autoregression"
    _sign = 1.0

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        partials = xp.tanh(raw / 2)
        value = partials[:1]
        for k in range(1, self.shape[0]):
            value = xp.append(value - partials[k] * value[::-1], partials[k])
        return self._sign * value

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        value, partials = self._sign * value, []
        for _ in range(self.shape[0]):
            partials.append(last := value[-1])
            value = (value[:-1] + last * value[:-1][::-1]) / (1 - last**2)
        return 2 * xp.arctanh(xp.stack(partials[::-1]))

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        lags = np.arange(self.shape[0])
        return -xp.logaddexp(raw, 0.0) @ (1.0 + (lags + 1) // 2) - xp.logaddexp(-raw, 0.0) @ (
            1.0 + lags // 2
        )


class Invertible(Stationary):
    requirement = "the coefficients of an invertible moving average"
    _sign = -1.0


class Correlation(_Partial):
    """The entries above the diagonal of a correlation matrix."""

    requirement = "the upper entries of a positive definite correlation matrix"

    @staticmethod
    def factor(raw: Numbers, xp: Any = np) -> list[list[Numbers]]:
        """The rows of the Cholesky factor, up to its diagonal."""
        size = int(np.sqrt(2 * len(raw))) + 1
        position, rows = (
            {pair: k for k, pair in enumerate(combinations(range(size), 2))},
            [],
        )
        for i in range(size):
            row, rest = [], 1.0
            for j in range(i):
                half = raw[position[j, i]] / 2
                row.append(rest * xp.tanh(half))
                rest = rest / xp.cosh(half)
            rows.append([*row, rest])
        return rows

    def constrain(self, raw: Numbers, xp: Any = np) -> Numbers:
        rows = self.factor(raw, xp)
        pairs = zip(*np.triu_indices(len(rows), 1), strict=True)
        return xp.stack(
            [sum(a * b for a, b in zip(rows[i], rows[j], strict=False)) for i, j in pairs]
        )

    def unconstrain(self, value: Numbers, xp: Any = np) -> Numbers:
        size = int(np.sqrt(2 * len(value))) + 1
        first, second = np.triu_indices(size, 1)
        position = np.full((size, size), len(value))
        position[first, second] = position[second, first] = np.arange(len(value))
        factor = xp.linalg.cholesky(xp.append(value, 1.0)[position])
        rests = xp.sqrt(xp.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1])
        return 2 * xp.arctanh(factor[second, first] / rests[second, first])

    def log_jacobian(self, raw: Numbers, xp: Any = np) -> Numbers:
        size = int(np.sqrt(2 * len(raw))) + 1
        return _log_bell(raw, xp) @ ((size - np.triu_indices(size, 1)[0]) / 2)

    def limits(self) -> tuple[Numbers, Numbers]:
        return -1.0, 1.0
