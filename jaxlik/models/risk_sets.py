"""Cox's partial likelihood, its score residuals and its baseline, as sums over the event times."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Indices, Mask, Numbers
from jaxlik.errors import DataError
from jaxlik.likelihood.pieces import IN_BOUNDS

_MOST_TERMS = 20_000_000
_SURE: dict[str, Any] = {"mode": "promise_in_bounds"}


def _take(values: Array, places: Any) -> Array:
    return values.at[places].get(**IN_BOUNDS)


def _bucket(count: int) -> int:
    """Rounded up, so that similar data share compiled code."""
    step = 2 ** max(count.bit_length() - 4, 4)
    return -(-count // step) * step


@dataclass(frozen=True, eq=False)
class RiskSets:
    """A *slot* is a time at which a stratum has events. Each stratum's slots run back in time, and
    one more ends them, for the rows that leave before any event. Rows join the risk set at their
    slot, and one that entered late leaves it at another.
    """

    times: Floats  # by slot; -inf for a stratum's last
    strata: Indices
    joins: Numbers  # by row
    leaves: Indices | None
    events: Numbers
    weights: Floats
    deaths: Numbers  # by slot, weighted
    slots: Indices  # by term of the likelihood
    fractions: Floats | None  # of the tied events that Efron's method has taken out
    counts: Floats
    anchors: Indices  # a row of each stratum

    def _add(self, values: Numbers, places: Any) -> Array:
        return jax.ops.segment_sum(values, places, len(self.times), **_SURE)

    def _running(self, values: Array, reverse: bool = False) -> Array:
        """Sums along the slots that begin anew in each stratum, so none loses digits to another."""
        if not self.strata.any():
            return lax.cumsum(values, reverse=reverse)
        edges = np.diff(self.strata) != 0
        fresh = np.r_[edges, True] if reverse else np.r_[True, edges]
        return lax.associative_scan(
            lambda a, b: (jnp.where(b[1], 0, a[0]) + b[0], a[1] | b[1]),
            (values, jnp.asarray(fresh)),
            reverse,
        )[0]

    def _spread(self, values: Array) -> Array:
        """By slot: the sum over the rows that have joined and not left, with no subtraction.

        A row's slots are the end of one aligned block and the start of the next. From the largest
        blocks down, a row in one half of its block covers all of the other half, or none of it.
        """
        first, last = self.joins, np.asarray(self.leaves) - 1
        depth = (len(self.times) - 1).bit_length()
        level, room = np.maximum(np.frexp(first ^ np.maximum(last, first))[1] - 1, 0), 2**depth
        ends = [
            jax.ops.segment_sum(values * kept, level * room + place, depth * room, **_SURE).reshape(
                depth, room
            )
            for place, kept in ((first, last >= first), (np.maximum(last, 0), last > first))
        ]
        starts, stops, covered = jnp.zeros(room), jnp.zeros(room), jnp.zeros(2)
        for size in reversed(range(depth)):
            starts, stops = starts + ends[0][size], stops + ends[1][size]
            if size:
                halves = [
                    part.reshape(-1, 2, 2 ** (size - 1)).sum(axis=2) for part in (starts, stops)
                ]
                covered = (
                    covered[:, None] + jnp.stack([halves[1][:, 1], halves[0][:, 0]], 1)
                ).ravel()
        return (covered + starts + stops)[: len(self.times)]

    def _at_risk(self, values: Array) -> Array:
        joined = self._running(self._add(values, self.joins))
        if self.leaves is None:
            return joined
        net = joined - self._running(self._add(values, self.leaves))
        # Rows that have left can dwarf those that stay, as when a covariate grows with time.
        sound = jnp.all((net > 1e-5 * joined) | (self.deaths == 0))
        return lax.cond(sound, lambda: net, lambda: self._spread(values))

    def _totals(self, predictor: Array) -> tuple[Array, Array, Array, Array]:
        """The predictor less a shift, that shift by stratum, the risks, and each term's total.

        Measured from one of a stratum's rows, a column that is constant there has no effect.
        """
        shift, owners = _take(predictor, self.anchors), self.strata[self.joins]
        if len(self.anchors) == 1:
            shift += lax.stop_gradient(predictor.max() - shift)
            predictor -= shift
        else:
            shift += lax.stop_gradient(jax.ops.segment_max(predictor, owners, len(shift)) - shift)
            predictor -= _take(shift, owners)
        weighted = (risks := jnp.exp(predictor)) * self.weights
        totals = _take(self._at_risk(weighted), self.slots)
        if self.fractions is not None:
            totals -= self.fractions * _take(
                self._add(weighted * self.events, self.joins), self.slots
            )
        return predictor, shift, risks, jnp.where(self.counts > 0, totals, 1.0)

    def loglik(self, predictor: Array) -> Array:
        predictor, _, _, totals = self._totals(predictor)
        return predictor @ (self.events * self.weights) - jnp.log(totals) @ self.counts

    def by_row(self, predictor: Array) -> Numbers:
        """Terms whose slopes are the score residuals: an event's own, less the row's hazard."""
        predictor, _, risks, totals = self._totals(predictor)
        steps = self._add(self.counts / totals, self.slots)
        if self.leaves is None:
            exposure = _take(self._running(steps, reverse=True), self.joins)
        else:
            (exposure,) = jax.linear_transpose(self._spread, risks)(steps)
        if self.fractions is not None:
            exposure -= self.events * _take(
                self._add(self.fractions * self.counts / totals, self.slots), self.joins
            )
        logs = self._add(self.counts * jnp.log(totals), self.slots) / np.where(
            self.deaths > 0, self.deaths, 1
        )
        return self.events * (predictor - _take(logs, self.joins)) - risks * exposure

    def baseline(self, predictor: Array) -> Array:
        """By slot: the log of the cumulative hazard at a predictor of zero, then its own error."""
        _, shift, _, totals = self._totals(predictor)
        hazard, variance = (
            self._running(self._add(self.counts / totals**power, self.slots), True)
            for power in (1, 2)
        )
        some = hazard > 0
        hazard, variance = jnp.where(some, hazard, 1.0), jnp.where(some, variance, 1.0)
        log = jnp.log(hazard) - _take(shift, self.strata)
        return jnp.concatenate(
            [jnp.where(some, log, -1e4), jnp.where(some, jnp.sqrt(variance) / hazard, 0.0)]
        )


def slot_of(times: Floats, strata: Indices, at: Floats, own: Indices) -> Indices:
    """The first slot of each row's stratum whose time is not after `at`."""
    distinct = np.unique(times)
    keys = [
        s * len(distinct) - np.searchsorted(distinct, t, "right")
        for s, t in ((strata, times), (own.astype(np.int64), at))
    ]
    return np.searchsorted(keys[0], keys[1]).astype(np.int32)


def risk_sets(
    time: Floats,
    events: Mask,
    entry: Floats | None,
    strata: Indices,
    weights: Floats | None,
    frequencies: bool,
    efron: bool,
) -> RiskSets:
    weights, strata = np.ones(len(time)) if weights is None else weights, strata.astype(np.int64)
    count = int(strata.max()) + 1
    every, own = np.r_[time, np.full(count, -np.inf)], np.r_[strata, np.arange(count)]
    marked = np.r_[events, np.ones(count, bool)]
    order = np.argsort(-every)
    order = order[np.argsort(own[order].astype(np.min_scalar_type(count)), kind="stable")]
    every, own, marked = every[order], own[order], marked[order]
    tie = np.r_[0, np.cumsum((every[1:] != every[:-1]) | (own[1:] != own[:-1]))]
    is_slot = np.bincount(tie, marked) > 0
    firsts = np.flatnonzero(np.diff(tie, prepend=-1))[is_slot]
    joins = np.empty(len(order), np.int32)
    joins[order] = (np.cumsum(is_slot) - is_slot)[tie]
    joins, room = joins[: len(time)], _bucket(len(firsts))
    times, owners = (np.pad(a[firsts], (0, room - len(firsts)), "edge") for a in (every, own))
    deaths = np.bincount(joins, events * weights, room)
    # Efron's method takes tied events out one by one. A frequency weight stands for so many.
    tied = np.rint(
        deaths if frequencies else np.bincount(joins, events * (weights > 0), room)
    ).astype(np.int64)
    tied = tied if efron else np.minimum(tied, 1)
    if tied.sum() > _MOST_TERMS:
        raise DataError(
            f"The weights stand for {tied.sum():,} events, too many for Efron's method. Pass "
            "ties='breslow'."
        )
    slots = np.repeat(np.arange(room, dtype=np.int32), tied)
    fractions = (np.arange(len(slots)) - (np.cumsum(tied) - tied)[slots]) / tied[slots]
    anchors = np.zeros(count, np.intp)
    anchors[strata] = np.arange(len(time))
    padding = 0, _bucket(len(slots)) - len(slots)
    return RiskSets(
        times,
        owners,
        joins,
        None if entry is None else slot_of(times, owners, entry, strata),
        1.0 * events,
        weights,
        deaths,
        np.pad(slots, padding),
        np.pad(fractions, padding) if fractions.any() else None,
        np.pad(deaths[slots] / tied[slots], padding),
        anchors,
    )
