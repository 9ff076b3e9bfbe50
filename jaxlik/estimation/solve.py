"""From an objective and a start to an estimate with its verdict."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.data.threads import serial_blas
from jaxlik.errors import ModelError
from jaxlik.estimation import matrix_free
from jaxlik.estimation.diagnosis import Diagnosis
from jaxlik.estimation.estimate import Estimate, Spread, Status, verdict
from jaxlik.estimation.flatness import negligible
from jaxlik.estimation.limits import may_be_noise
from jaxlik.estimation.regularity import decrement_of, is_clear_of_limits, regular_basis
from jaxlik.estimation.search import MOST_DENSE, MOST_FOR_A_MATRIX, Options, Workload, search
from jaxlik.optimize import loop
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective
from jaxlik.optimize.trust_region import Settings
from jaxlik.parameters.layout import Constraints

# Where the first path goes astray, a second that starts with short steps often does not.
CAUTIOUS = (Settings(memory=0.0, reach=0.3, side=-1.0), Settings(memory=1.0, reach=0.01))
_MOST_SCANNED = 50


def solve(
    objective: Objective,
    start: Floats,
    constraints: Constraints,
    options: Options,
    workload: Workload,
    verify: Callable[[], None] = lambda: None,
    reached: Floats | None = None,
) -> Estimate:
    """`verify` is called before any later return to the data.

    `reached` is where a climb from `start` has already got to. It is then only finished.
    """
    size, newton = len(start), options.name == "newton"

    def judge(run: Run) -> Estimate:
        basis = regular_basis(objective, run.theta, run.expansion, run.before)
        if (
            basis is not None
            and is_clear_of_limits(basis, constraints.limited)
            and not may_be_noise(objective, run.theta, start, basis, constraints.noisy)
        ):
            return verdict(run, Status.CONVERGED, Spread(basis, np.zeros((size, 0))))
        steps = options.steps
        if not newton:
            # The chosen method must get near by itself. Telling what it is near takes Newton's.
            near = run.iterations < steps and decrement_of(run.expansion) < 1
            finish = loop.newton(objective, run.theta, 200 * near, Settings())
            run = (
                replace(loop.polish(objective, finish), iterations=run.iterations) if near else run
            )
            steps = (run.iterations + 200) * near
        return Diagnosis(objective, start, constraints, steps).of(run)

    with _quiet_blas(size):
        run = search(objective, start if reached is None else reached, options, workload)
        if options.defers_information(size):
            return _without_information(objective, run, judge, verify)
        best = judge(run)
        retry = (
            newton
            and options.max_iter is None
            and reached is None
            and _worth_retrying(best, workload)
        )
        for point, settings in (
            _second_paths(objective, best, start, constraints.limited) if retry else ()
        ):
            if not _worth_retrying(best, workload):
                break
            other = judge(
                loop.polish(objective, loop.newton(objective, point, options.steps, settings))
            )
            # Far out on a slope without end, rounding noise can look higher than the supremum.
            if is_better(other, best) and (
                not best.bounded or other.status in (Status.CONVERGED, best.status)
            ):
                best = other
    return best


def _second_paths(
    objective: Objective, first: Estimate, start: Floats, limited: Mask
) -> Iterator[tuple[Floats, Settings]]:
    yield from ((start, settings) for settings in CAUTIOUS)
    if first.status not in (Status.UNIDENTIFIED, Status.NONSMOOTH) or len(start) > _MOST_SCANNED:
        return
    # What is flat here may be a plateau, or a point of inflection.
    theta, units = first.theta, np.eye(len(start))
    flagged = np.flatnonzero(first.spread.of(units)[1])
    lengths = _lengths(theta, limited)
    trials = [trial for index in flagged for trial in plateau_trials(theta, index, limited)]
    values = np.nan_to_num([objective.expand(trial, False).value for trial in trials], nan=-np.inf)
    if len(trials) and values.max() > first.value + 1000 * negligible(first.value):
        yield trials[values.argmax()], Settings()
    kick = first.spread.weak.sum(axis=1)
    for side in (1, -1) if first.status is Status.UNIDENTIFIED else ():
        yield theta + side * kick / np.abs(kick / lengths).max() / 2, Settings()


def _lengths(theta: Floats, limited: Mask) -> Floats:
    return np.where(limited | (theta == 0), 1.0, np.abs(theta))


def plateau_trials(theta: Floats, index: int | np.intp, limited: Mask) -> list[Floats]:
    """Points near and far in one coordinate, for one `theta` or for each row of it."""
    unit = np.arange(len(limited)) == index
    steps = [side * k for side in (-1, 1) for k in (2, 4, 7, 10, 15, 22, 30)]
    shrunk = [] if limited[index] else [theta * np.where(unit, 10.0**-k, 1) for k in range(1, 10)]
    return [*(theta + step * _lengths(theta, limited) * unit for step in steps), *shrunk]


def _worth_retrying(estimate: Estimate, workload: Workload) -> bool:
    if estimate.status is Status.CONVERGED or not np.isfinite(estimate.value):
        return False
    gave_up = estimate.status in (Status.STALLED, Status.MAX_ITER)
    return gave_up or (estimate.bounded and not workload.large and not workload.unimodal)


def is_better(new: Estimate, old: Estimate) -> bool:
    """A higher value wins, and of two equal values, the one with a clearer verdict."""

    def clarity(estimate: Estimate) -> int:
        return (estimate.status is Status.CONVERGED) + (
            estimate.status not in (Status.STALLED, Status.MAX_ITER)
        )

    if abs(new.value - old.value) <= 100 * negligible(old.value):
        return clarity(new) > clarity(old)
    return new.value > old.value


def _without_information(
    objective: Objective, run: Run, judge: Callable[[Run], Estimate], verify: Callable[[], None]
) -> Estimate:
    size = len(run.theta)

    def judge_in_full() -> Estimate:
        if size > MOST_FOR_A_MATRIX:
            raise ModelError(
                f"Standard errors need the information matrix, which jaxlik forms for at most "
                f"{MOST_FOR_A_MATRIX:,} parameters. This fit has {size:,}."
            )
        verify()
        return judge(replace(run, expansion=objective.expand(run.theta, True)))

    if matrix_free.is_regular(objective, run):
        return replace(
            verdict(run, Status.CONVERGED, bounded=True), find_spread=lambda: judge_in_full().spread
        )
    return judge_in_full() if size <= MOST_FOR_A_MATRIX else verdict(run, Status.STALLED)


def _quiet_blas(size: int) -> AbstractContextManager[Any]:
    """After a threaded call, BLAS's workers spin on the cores that the next pass needs."""
    if 50 < size <= MOST_DENSE:
        return serial_blas()
    return nullcontext()
