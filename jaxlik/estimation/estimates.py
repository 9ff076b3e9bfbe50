"""Many estimates, as arrays with a leading axis."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices, Mask, Numbers, selector
from jaxlik.data.threads import WORKERS, in_parallel
from jaxlik.estimation.estimate import Cause, Estimate, Spread, Status

STATUSES, _CAUSES = list(Status), list(Cause)
_WORTH_THREADS = 2**21  # cells; touching so much new memory takes milliseconds


@dataclass(frozen=True, eq=False)
class Estimates:
    """As `Estimate`. `status` and `cause` are positions in their enums."""

    theta: Floats
    value: Floats
    status: Numbers
    iterations: Numbers
    rank: Numbers
    bounded: Mask
    cause: Numbers
    direction: Floats  # NaN if there is none
    basis: Floats  # the regular and the weak columns of a `Spread`, and zeros
    weak: Mask  # which columns are weak
    at_limit: Mask

    @classmethod
    def invalid(cls, count: int, size: int) -> "Estimates":
        def full(value: Any, *shape: int) -> Numbers:
            array = np.empty((count, *shape), np.result_type(value))
            parts = np.array_split(array, WORKERS) if array.size > _WORTH_THREADS else [array]
            in_parallel(lambda part: part.fill(value), parts)
            return array

        return cls(
            theta=full(np.nan, size),
            value=full(np.nan),
            status=full(np.int8(STATUSES.index(Status.INVALID))),
            iterations=full(0),
            rank=full(size),
            bounded=full(False),
            cause=full(np.int8(0)),
            direction=full(np.nan, size),
            basis=full(np.nan, size, size),
            weak=full(True, size),
            at_limit=full(False, size),
        )

    def __len__(self) -> int:
        return len(self.value)

    @property
    def verdicts(self) -> Numbers:
        return np.array([status.value for status in STATUSES])[self.status]

    def has(self, *statuses: Status) -> Mask:
        return np.isin(self.status, [STATUSES.index(status) for status in statuses])

    def take(self, ids: Any) -> "Estimates":
        return Estimates(*(getattr(self, field.name)[ids] for field in fields(self)))

    def put(self, ids: Indices, other: "Estimates") -> None:
        own = selector(ids)
        for field in fields(self):
            getattr(self, field.name)[own] = getattr(other, field.name)

    def set(self, ids: Any, status: Status, cause: Cause = Cause.PLAIN, **values: Any) -> None:
        for name, value in (
            values | {"status": STATUSES.index(status), "cause": _CAUSES.index(cause)}
        ).items():
            getattr(self, name)[ids] = value

    def __setitem__(self, index: int, estimate: Estimate) -> None:
        (regular, weak, at_limit), columns = estimate.spread, np.arange(len(estimate.theta))
        basis = np.column_stack([regular, weak])
        self.set(
            index,
            estimate.status,
            **{
                name: getattr(estimate, name)
                for name in ("theta", "value", "iterations", "rank", "bounded")
            },
            cause=estimate.cause,
            direction=np.nan if estimate.direction is None else estimate.direction,
            basis=np.pad(basis, [(0, 0), (0, len(columns) - basis.shape[1])]),
            weak=columns >= regular.shape[1],
            at_limit=np.isin(columns, at_limit),
        )

    def __getitem__(self, index: int) -> Estimate:
        basis, weak, direction = self.basis[index], self.weak[index], self.direction[index]
        spread = Spread(
            basis[:, ~weak],
            basis[:, weak & basis.any(axis=0)],
            np.flatnonzero(self.at_limit[index]),
        )
        return Estimate(
            self.theta[index].copy(),
            float(self.value[index]),
            STATUSES[self.status[index]],
            int(self.iterations[index]),
            lambda: spread,
            int(self.rank[index]),
            bool(self.bounded[index]),
            _CAUSES[self.cause[index]],
            None if np.isnan(direction).all() else direction,
        )

    def roots(self, jacobians: Floats) -> Floats:
        """Roots of the covariances of some functions, with a row of NaN for one that has none."""
        with np.errstate(all="ignore"):
            roots = jacobians @ self.basis
            if len(ids := np.flatnonzero(~self.has(Status.CONVERGED) | self.weak.any(axis=1))):
                weak, slopes = self.weak[ids, None], np.broadcast_to(jacobians, roots.shape)[ids]
                regular, moved = np.where(weak, 0, roots[ids]), np.where(weak, roots[ids], 0)
                sound = Spread.is_sound(regular, moved) & ~(
                    (slopes != 0) & self.at_limit[ids, None]
                ).any(axis=2)
                roots[ids] = np.where(sound[..., None], regular, np.nan)
        return roots
