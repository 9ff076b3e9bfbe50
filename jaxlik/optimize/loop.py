"""The loop that drives Newton's method, BFGS and L-BFGS, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.optimize import limited_memory, trust_region
from jaxlik.optimize.objective import Expansion, Objective
from jaxlik.optimize.rules import Stop
from jaxlik.optimize.trust_region import Settings

State = TypeVar("State", trust_region.State, limited_memory.State)

_TRIALS_PER_STEP = 10  # bounds a run whose trials keep failing


@dataclass(frozen=True, eq=False)
class Run:
    theta: Floats
    expansion: Expansion  # at theta; it has the information only where that is exact
    stop: Stop
    iterations: int
    state: Any = None


def _iterate(state: State, advance: Callable[[State], State], steps: int) -> Run:
    taken, stop = 0, Stop.EXHAUSTED
    for _ in range(_TRIALS_PER_STEP * steps + 100):
        previous, state = state, advance(state)
        taken += bool(state.accepted) and float(previous.value) > -np.inf  # a start is no step
        if reason := int(state.stop):
            stop = Stop(reason)
        if reason or taken >= steps:
            break
    exact = isinstance(state, trust_region.State) and bool(state.exact)
    information = np.asarray(state.information) if exact else None  # type: ignore[attr-defined]
    expansion = Expansion(float(state.value), np.asarray(state.score), information)
    return Run(np.array(state.theta), expansion, stop, taken, state)


def _update(
    objective: Objective, state: trust_region.State, exact: bool, settings: Settings
) -> trust_region.State:
    value, score, information = objective.expand(np.asarray(state.trial), exact)
    matrix = state.information if information is None else information
    return trust_region.update(
        state, np.float64(value), score, matrix, np.bool_(exact), np.array(settings)
    )


def newton(objective: Objective, start: Floats, steps: int, settings: Settings) -> Run:
    return _iterate(
        trust_region.begin(start), lambda s: _update(objective, s, True, settings), steps
    )


def bfgs(objective: Objective, state: trust_region.State, steps: int, settings: Settings) -> Run:
    return _iterate(state, lambda s: _update(objective, s, False, settings), steps)


def lbfgs(objective: Objective, state: limited_memory.State, steps: int, tolerance: float) -> Run:
    def advance(state: limited_memory.State) -> limited_memory.State:
        value, score, _ = objective.expand(np.asarray(state.trial), False)
        return limited_memory.update(state, np.float64(value), score, np.float64(tolerance))

    return _iterate(state, advance, steps)


def frugal_newton(
    objective: Objective,
    start: Floats,
    guess: Floats | None,
    cost: float,
    steps: int,
    settings: Settings,
) -> Run:
    """Newton's method for large data, where the information costs `cost` times the score.

    It steers by `guess`, with BFGS updates, and computes the information only when that has
    become the cheaper way, or the end is in sight. Only the true information can stop it.
    """
    exact = guess is None

    def advance(state: trust_region.State) -> trust_region.State:
        nonlocal exact
        before = float(state.decrement)
        new = _update(objective, state, exact, settings)
        if not new.exact and (int(new.stop) or not new.accepted):
            exact = True
            return trust_region.revisit(new)._replace(stop=np.int64(Stop.RUNNING))
        after = float(new.decrement)
        exact = not new.accepted or _wants_information(
            before, after, exact, cost, settings.tolerance
        )
        return new

    return _iterate(trust_region.begin(start, guess), advance, steps)


def _wants_information(
    before: float, after: float, fresh: bool, cost: float, tolerance: float
) -> bool:
    if not 0 < after < math.inf:
        return True
    if before == math.inf:
        return fresh and cost < 3
    rate = after / before
    if rate > 0.25 or after * rate < tolerance:
        return True
    passes_left = math.log(tolerance / after) / math.log(rate)
    return not fresh and passes_left > cost + 4


def polish(objective: Objective, run: Run) -> Run:
    """Take the last Newton step, which doubles the digits, and expand there."""
    if run.stop is not Stop.FLAT:
        return run
    state = _update(objective, run.state, True, Settings())
    expansion = Expansion(
        float(state.value), np.asarray(state.score), np.asarray(state.information)
    )
    return replace(run, theta=np.array(state.theta), expansion=expansion, state=state)


def extrapolate(run: Run) -> Run:
    """Take the last Newton step without another pass: the information cannot change over it."""
    value, score, information = run.expansion
    if run.stop is not Stop.FLAT or information is None:
        return run
    theta = np.array(run.state.trial)
    step = theta - run.theta
    expansion = Expansion(value + score @ step / 2, score - information @ step, information)
    return replace(run, theta=theta, expansion=expansion)
