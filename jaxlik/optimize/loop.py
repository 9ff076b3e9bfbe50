"""The loop that drives Newton's method, BFGS and L-BFGS, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.optimize import limited_memory, trust_region
from jaxlik.optimize.objective import Expansion, Objective
from jaxlik.optimize.rules import Stop
from jaxlik.optimize.trust_region import Settings, State

_STRETCH = 40  # Newton steps between looks at whether they still get anywhere
_TRIALS_PER_STEP = 10  # bounds a run whose trials keep failing


@dataclass(frozen=True, eq=False)
class Run:
    theta: Floats
    expansion: Expansion  # at theta; it has the information only where that is exact
    stop: Stop
    iterations: int
    state: Any = None
    before: tuple[Floats, Floats] | None = None  # the point before the last, and the score there

    @property
    def next_theta(self) -> Floats:
        return np.array(self.state.trial)


def _iterate(state: Any, advance: Callable[[Any], Any], steps: int) -> Run:
    taken, stop, milestone = 0, Stop.EXHAUSTED, -np.inf
    for _ in range(_TRIALS_PER_STEP * steps + 100):
        started = float(state.value) > -np.inf  # expanding a start is no step
        state = advance(state)
        taken += started and bool(state.accepted)
        if reason := int(state.stop):
            stop = Stop(reason)
        elif (
            taken % _STRETCH == _STRETCH - 1
            and isinstance(state, State)
            and state.exact
            and state.accepted
        ):
            if float(state.value) < milestone + 1e-7 or _is_singular(state.information):
                stop = reason = Stop.STALLED
            milestone = float(state.value) if started else -np.inf
        if reason or taken >= steps:
            break
    return _run(state, stop, taken)


def _is_singular(information: Floats) -> bool:
    """Steps crawl once rounding hides a curvature. Whitened coordinates are then the cure."""
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-150
    return bool(np.abs(np.linalg.eigvalsh(information / scale / scale[:, None])).min() < 1e-14)


def _run(state: Any, stop: Stop, taken: int) -> Run:
    exact = isinstance(state, State) and bool(state.exact)
    information = state.information if exact else None
    expansion = Expansion(float(state.value), np.asarray(state.score), information)
    return Run(np.array(state.theta), expansion, stop, taken, state)


def _update(objective: Objective, state: State, exact: bool, settings: Settings) -> State:
    value, score, information = objective.expand(state.trial, exact)
    with np.errstate(all="ignore"):
        state = trust_region.update(state, np.float64(value), score, information, settings)
        return trust_region.bend(state, settings) if state.stop == trust_region.UNBENT else state


def newton(objective: Objective, start: Floats, steps: int, settings: Settings) -> Run:
    def advance(state: State) -> State:
        return _update(objective, state, True, settings)

    return _iterate(trust_region.begin(start), advance, steps)


def quasi_newton(
    objective: Objective, run: Run, scale: Floats | None, dense: bool, steps: int, tolerance: float
) -> Run:
    """BFGS or L-BFGS from where a run ended: anew with these scales, or else with its state."""
    state = run.state
    if scale is not None and dense:
        state = trust_region.begin(run.theta, np.diag(scale**2))
    elif scale is not None:
        state = limited_memory.begin(run.theta, scale)

    def advance(state: Any) -> Any:
        if dense:
            return _update(objective, state, False, Settings(tolerance))
        value, score, _ = objective.expand(np.asarray(state.trial), False)
        return limited_memory.update(state, np.float64(value), score, np.float64(tolerance))

    return _iterate(state, advance, steps)


def frugal_newton(
    objective: Objective,
    start: Floats,
    pilot: tuple[Floats, Floats | None],
    cost: float,
    steps: int,
    settings: Settings,
) -> Run:
    """Newton's method for large data, where the information costs `cost` times the score.

    It begins at the pilot's point and steers by the pilot's information, with BFGS updates. It
    computes the true one only when that has become the cheaper way, or the end is in sight.
    """
    exact, untried = pilot[1] is None, pilot[0] is not start

    before_last: State | None = None

    def advance(state: State) -> State:
        nonlocal exact, untried, before_last
        before_last = state
        new = _update(objective, state, exact, settings)
        # An outlier that the pilot never saw can make its point far worse than the start.
        suspect = untried and (exact or not float(new.decrement) < 1e3 * len(start))
        untried = False
        if suspect and not float(new.value) > objective.expand(start, False).value:
            exact = True
            return trust_region.begin(start)
        if not new.exact and (int(new.stop) or not new.accepted):
            exact = True
            return trust_region.revisit(new)
        if new.accepted:
            before, after = float(state.decrement), float(new.decrement)
            exact = _wants_information(before, after, exact, cost, settings.tolerance)
        return new

    run = _iterate(trust_region.begin(*pilot), advance, steps)
    if pilot[1] is None or before_last is None:
        return run
    return replace(run, before=(before_last.theta, before_last.score))


def _wants_information(
    before: float, after: float, fresh: bool, cost: float, tolerance: float
) -> bool:
    if not 0 < after < math.inf:
        return True
    if before == math.inf:
        return cost < (3 if fresh else 2.4)  # two exact passes and two others then beat six
    rate = after / before
    if rate > 0.25 or after * rate < tolerance:
        return True
    passes_left = math.log(tolerance / after) / math.log(rate)
    return not fresh and passes_left > cost + 4


def polish(objective: Objective, run: Run) -> Run:
    """Take the last Newton step, which doubles the digits, and expand there."""
    if run.stop is not Stop.FLAT:
        return run
    return _run(_update(objective, run.state, True, Settings()), run.stop, run.iterations)


def extrapolate(run: Run) -> Run:
    """Take the last Newton step without another pass: the information hardly changes over it."""
    value, score, information = run.expansion
    if run.stop is not Stop.FLAT or information is None:
        return run
    step = run.next_theta - run.theta
    expansion = Expansion(value + float(score @ step) / 2, score - information @ step, information)
    return replace(run, theta=run.next_theta, expansion=expansion)
