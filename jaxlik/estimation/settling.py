"""The one path for many fits at once: a climb, and the verdicts that can be given in bulk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxlik.arrays import Floats, Indices, Mask, Numbers, selector
from jaxlik.estimation import limits
from jaxlik.estimation.estimate import Cause, Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.firth import Firth
from jaxlik.estimation.regularity import (
    PROBE,
    WELL_CONDITIONED,
    agrees,
    inflation_of,
    is_clear_of_limits,
    is_plain,
    random_signs,
    whiteners,
)
from jaxlik.estimation.weakness import Stopped, collapsed, higher_ground, sort_out
from jaxlik.likelihood.batch import Batch
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.optimize.batch import Climb, held, newton_many
from jaxlik.optimize.objective import Expansions
from jaxlik.optimize.rules import TOLERANCE, Stop
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

_SECOND_PASSES = 30  # enough for another path to pass the first, if it leads higher
PASSES = 120  # the few fits that need more are finished one by one


@dataclass(frozen=True, eq=False)
class Objectives:
    """A batch's likelihoods, with any penalty."""

    batch: Batch
    penalty: Likelihood | None = None
    firth: Callable[[int], Firth] | None = None  # of each member

    def expand(self, thetas: Numbers, ids: Indices) -> Sequence[Numbers]:
        totals = self.batch.expand(thetas, ids)
        if self.penalty:
            more = Batch(self.penalty, (), self.batch.capacity).expand(thetas, ids)
            return [a + b for a, b in zip(totals, more, strict=True)]
        if self.firth:
            totals = [np.array(total) for total in totals]
            for index, theta in zip(ids, np.asarray(thetas)[ids], strict=True):
                for total, part in zip(totals, self.firth(index).expand(theta, True), strict=True):
                    total[index] += part
        return totals

    def penalties(self, points: Floats, ids: Indices) -> Floats:
        if self.penalty is None:
            return np.zeros(len(ids))
        return Objectives(Batch(self.penalty, (), self.batch.capacity)).at(points, ids).value

    def padded(self, values: Floats, ids: Indices) -> Floats:
        """Values for some members, in an array for all."""
        result = np.zeros((self.batch.capacity, *values.shape[1:]))
        result[selector(ids)] = values
        return result

    def at(self, points: Floats, ids: Indices, free: Mask | None = None) -> Expansions:
        """On the host, and for these members alone."""
        size = points.shape[1]
        if not len(ids):
            return Expansions(np.zeros(0), points, np.zeros((0, size, size)))
        value, score, information = (
            np.asarray(a)[ids] for a in self.expand(self.padded(points, ids), ids)
        )
        return Expansions(value, *held(score, information, free))

    def climb(
        self, starts: Floats, ids: Indices, free: Mask, passes: int, settings: Settings
    ) -> Climb:
        likelihood, points = self.batch.likelihood, self.padded(starts, ids)
        # Members that differ only in their weights share nearly all the work at a common start.
        reweighted = self.batch.own == (likelihood.plan.weights,) and not (
            self.penalty or self.firth
        )
        common = [starts[0]] if reweighted and (starts == starts[0]).all() else []

        def expand(thetas: Numbers, some: Indices) -> Sequence[Numbers]:
            return self.expand(common.pop() if common else thetas, some)

        climb = newton_many(expand, points, ids, free, passes, settings)
        # Reverse mode draws NaN from the unused branch of a `where`, and forward mode does not.
        stuck = ids[np.asarray(climb.state.value)[ids] == -np.inf]
        if not likelihood.plan.forward and np.isfinite(self.at(points[stuck], stuck).value).any():
            likelihood.guard()
            return self.climb(starts, ids, free, passes, settings)
        return climb


class _Ends(NamedTuple):
    """Where climbs ended, and what that shows without another pass."""

    theta: Numbers
    value: Numbers
    score: Numbers
    stop: Numbers
    steps: Numbers
    final_theta: Numbers  # after one more Newton step
    final_value: Numbers
    basis: Numbers
    plain: Numbers  # settled, well conditioned, and clear of the limits
    regular: Numbers  # and the last step has served as the probe


def _ends(climb: Climb, limited: Mask) -> _Ends:
    state = climb.state
    basis = whiteners(state.information)
    plain = is_plain(state.theta, 0 * state.theta, state.information, basis)
    plain &= (state.stop == Stop.FLAT) & is_clear_of_limits(basis, limited)
    return _Ends(
        state.theta,
        state.value,
        state.score,
        state.stop,
        climb.steps,
        state.trial,
        state.value + state.decrement / 2,
        basis,
        plain,
        plain & climb.agrees & (inflation_of(state.information, basis) < WELL_CONDITIONED),
    )


_ends_on_device = jax.jit(_ends)


def _ends_of(climb: Climb, ids: Indices, limited: Mask) -> _Ends:
    """On the host. A CPU spares the compile, and an accelerator spares the host the work."""
    own = selector(ids)
    if isinstance(climb.steps, np.ndarray):
        return _ends(jax.tree.map(lambda part: part[own], climb), limited)
    return _Ends(*(part[own] for part in jax.device_get(_ends_on_device(climb, limited))))


def settle(
    objectives: Objectives,
    starts: Floats,
    ids: Indices,
    constraints: Constraints,
    unimodal: bool,
    free: Mask | None = None,
    tolerance: float = TOLERANCE,
    passes: int = PASSES,
) -> Estimates:
    """An estimate for each of `ids`. Those left `invalid` are for the single fit to decide.

    With a loose `tolerance`, the last Newton step still gives good estimates, but the standard
    errors are rougher.
    """
    size = starts.shape[1]
    free = np.ones(size, bool) if free is None else free
    climb = objectives.climb(starts, ids, free, passes, Settings(tolerance))
    result = Estimates.invalid(len(ids), size)
    rank = int(free.sum())
    with np.errstate(all="ignore"):
        ends = _ends_of(climb, ids, constraints.limited)
        theta, value, basis, regular = ends.theta, ends.value, ends.basis, ends.regular.copy()
        some, move = np.flatnonzero(ends.plain & ~regular), PROBE * random_signs(size) * free
        probe = objectives.at(theta[some] + basis[some] @ move, ids[some], free)
        regular[some] = agrees(move, ends.score[some] - probe.score, basis[some])
        if constraints.noisy.any():
            regular[regular] = ~limits.may_be_noise_in_bulk(
                lambda points, which: objectives.at(points, ids[regular][which]).value,
                theta[regular],
                starts[regular],
                basis[regular],
                constraints.noisy & free,
            )
        own = selector(np.flatnonzero(regular))
        result.set(
            own,
            Status.CONVERGED,
            theta=ends.final_theta[own],
            value=ends.final_value[own],
            basis=basis[own] if free.all() else basis[own] * free,
            weak=False,
            bounded=True,
            rank=rank,
        )
        result.iterations[:] = ends.steps
        if regular.all():
            return result
        information = np.asarray(climb.state.information)[selector(ids)]

        def stopped(some: Indices) -> Stopped:
            return Stopped(
                lambda points, which: objectives.at(points, ids[some[which]], free),
                starts[some],
                theta[some],
                value[some],
                information[some],
                free,
            )

        def climbed(which: Indices, settings: Settings) -> Floats:
            own = ids[weak[which]]
            again = objectives.climb(starts[weak[which]], own, free, _SECOND_PASSES, settings)
            return np.asarray(again.state.value)[own]

        spikes = (
            (ends.stop != Stop.RUNNING) & ~regular & limits.spiked(theta, information).any(axis=1)
        )
        if len(some := np.flatnonzero(spikes)):
            some = some[collapsed(stopped(some), constraints)]
            result.set(
                some,
                Status.DIVERGED,
                Cause.COLLAPSE,
                theta=theta[some],
                value=value[some],
                rank=rank,
            )
        if len(weak := np.flatnonzero((ends.stop == Stop.FLAT) & ~regular & ~spikes)):
            found = sort_out(stopped(weak), constraints)
            sure = ~higher_ground(
                stopped(weak), found, None if unimodal else climbed, constraints.limited
            )
            result.put(weak[sure], found.take(sure))
    return result
