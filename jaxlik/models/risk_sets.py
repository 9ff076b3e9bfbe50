"""Cox's partial likelihood, its score residuals and its baseline, as sums over the event times."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import IN_BOUNDS, Floats, Indices, Mask, Numbers
from jaxlik.errors import DataError
from jaxlik.models import slot_sums
from jaxlik.models.slot_sums import NOTHING

_MOST_TERMS = 20_000_000
# Up to this span of the predictor in a stratum, the cube of a risk is still a float. Second
# derivatives of a score residual need that.
_MODEST_SPAN = 200.0
_LEAST_SHARE = 1e-5  # of a sum, that a subtraction may leave


def _take(values: Any, places: Any) -> Array:
    return values.at[places].get(**IN_BOUNDS)


def _bucket(count: int) -> int:
    """Rounded up, so that similar data share compiled code."""
    step = 2 ** max(count.bit_length() - 4, 4)
    return -(-count // step) * step


@jax.tree_util.register_dataclass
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
    anchors: Indices  # three rows of each stratum

    def _add(self, values: Numbers, places: Any) -> Array:
        return slot_sums.add(values, places, len(self.times))

    def _by_stratum(self, values: Array, places: Indices) -> Array:
        """A stratum's value, for each of these slots."""
        return values[0] if len(values) == 1 else _take(values, _take(self.strata, places))

    def _centred(self, predictor: Array) -> tuple[Array, Array]:
        """The predictor less its value in a typical row of the stratum, and those values.

        So a column that is constant in a stratum has no effect at all.
        """
        anchors = self.anchors
        first, second, third = _take(predictor, anchors).T
        middle = jnp.where(
            (first <= second) == (second <= third),
            anchors[:, 1],
            jnp.where((second <= first) == (first <= third), anchors[:, 0], anchors[:, 2]),
        )
        centres = _take(predictor, middle)
        centred = predictor - self._by_stratum(centres, self.joins)
        return jnp.where(self.weights > 0, centred, NOTHING), centres

    def _shifts(self, predictor: Array) -> tuple[Array, Array]:
        """By slot, about the largest predictor at risk; and whether each stratum has just one."""
        count, strata = len(self.times), len(self.anchors)
        peaks = (
            predictor.max(keepdims=True)
            if strata == 1
            else slot_sums.largest(predictor, _take(self.strata, self.joins), strata)
        )
        near = predictor > self._by_stratum(peaks, self.joins) - _MODEST_SPAN
        modest = jnp.all(near | (predictor == NOTHING))

        def exact() -> Array:
            if self.leaves is not None:
                return slot_sums.covering_max(predictor, self.joins, self.leaves, count)
            joining = slot_sums.largest(predictor, self.joins, count)
            return slot_sums.running_max(joining, self.strata)

        return lax.cond(modest, lambda: _take(peaks, self.strata), exact), modest

    def _at_risk(
        self, predictor: Array, weights: Any, risks: Array, shifts: Array, modest: Array
    ) -> Array:
        """By slot, the sum over the rows that have joined and not left."""
        if (leaves := self.leaves) is None:
            return slot_sums.running_sum(self._add(risks, self.joins), shifts, self.strata)
        level = jnp.zeros_like(shifts)
        joined, left = (
            slot_sums.running_sum(self._add(risks, places), level, self.strata)
            for places in (self.joins, leaves)
        )
        # Rows that have left can dwarf those that stay, as when a covariate grows with time.
        sound = jnp.all((joined - left > _LEAST_SHARE * joined) | (self.deaths == 0))
        ways = [
            lambda: joined - left,
            lambda: slot_sums.covering_sum(risks, self.joins, leaves, len(shifts)),
            jax.checkpoint(
                lambda: slot_sums.shifted_covering_sum(
                    predictor, weights, shifts, self.joins, leaves
                )
            ),
        ]
        return lax.switch(jnp.where(modest, 1 - sound, 2), ways)

    def _log_totals(self, predictor: Array, weights: Any) -> tuple[Array, Array, Array]:
        """Each row's predictor and each term's log total, less their slot's shift; and the shifts.

        The predictor must be centred.
        """
        shifts, modest = self._shifts(lax.stop_gradient(predictor))
        relative = predictor - _take(shifts, self.joins)
        if self.leaves is not None:  # a row that is never at risk may lie above its slot's shift
            relative = jnp.where(self.leaves > self.joins, relative, NOTHING)
        risks = jnp.exp(relative) * weights
        totals = _take(self._at_risk(predictor, weights, risks, shifts, modest), self.slots)
        if self.fractions is not None:
            totals -= self.fractions * _take(self._add(risks * self.events, self.joins), self.slots)
        return relative, jnp.log(jnp.where(self.counts > 0, totals, 1.0)), shifts

    @jax.jit  # for JAX to remember the trace
    def loglik(self, predictor: Array) -> Array:
        relative, logs, _ = self._log_totals(self._centred(predictor)[0], self.weights)
        return relative @ (self.events * self.weights) - logs @ self.counts

    @jax.jit
    def by_row(self, predictor: Array) -> Numbers:
        """Terms whose slopes are the score residuals: an event's own, less the row's hazard."""
        centred = self._centred(predictor)[0]

        def total(weights: Array) -> tuple[Array, tuple[Array, Array]]:
            relative, logs, _ = self._log_totals(centred, weights)
            return logs @ self.counts, (relative, logs)

        # A row's cumulative hazard is what its weight adds to the log totals.
        hazards, (relative, logs) = jax.grad(total, has_aux=True)(1.0 * self.weights)
        means = self._add(self.counts * logs, self.slots) / jnp.where(
            self.deaths > 0, self.deaths, 1
        )
        return self.events * (relative - _take(means, self.joins)) - hazards

    @jax.jit
    def baseline(self, predictor: Array) -> Array:
        """By slot: the log of the cumulative hazard at a predictor of zero, then its own error."""
        centred, centres = self._centred(predictor)
        _, logs, shifts = self._log_totals(centred, self.weights)
        some = self.deaths > 0

        def log_cumulative(power: int) -> Array:
            steps = self._add(self.counts * jnp.exp(-power * logs), self.slots)
            own = jnp.where(some, jnp.log(jnp.where(some, steps, 1.0)) - power * shifts, NOTHING)
            return slot_sums.running_log_sum(own, self.strata, reverse=True)

        hazard, variance = log_cumulative(1), log_cumulative(2)
        error = jnp.exp(jnp.where(some, variance / 2 - hazard, NOTHING))
        return jnp.concatenate([hazard - _take(centres, self.strata), error])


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
    sizes = np.bincount(own, minlength=count) - 1  # `order` has a spare entry for each stratum
    places = np.cumsum(sizes + 1)[:, None] - 1 - np.ceil(sizes[:, None] * [0.25, 0.5, 0.75])
    anchors = order[places.astype(np.intp)]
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
