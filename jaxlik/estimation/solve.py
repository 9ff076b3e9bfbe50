"""From an objective and a start to an estimate with its verdict."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxlik.arrays import Floats, Mask
from jaxlik.estimation import matrix_free
from jaxlik.estimation.diagnosis import diagnose
from jaxlik.estimation.estimate import Estimate, Spread, Status
from jaxlik.estimation.regularity import regular_basis
from jaxlik.estimation.search import MOST_DENSE, Options, Workload, search
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective


def solve(
    objective: Objective,
    start: Floats,
    constrained: Mask,
    options: Options,
    workload: Workload,
    verify: Callable[[], None] = lambda: None,
) -> Estimate:
    """`verify` is called before any later return to the data."""
    size = len(start)
    with _quiet_blas(size):
        run = search(objective, start, options, workload)

    def judge(run: Run, steps: int) -> Estimate:
        with _quiet_blas(size):
            if (basis := regular_basis(objective, run.theta, run.expansion)) is None:
                return diagnose(objective, run, start, constrained, steps)
        return _converged(run, lambda: Spread(basis, np.zeros((size, 0))))

    if not options.defers_information(size):
        return judge(run, options.steps - run.iterations if options.name == "newton" else 0)

    def judge_in_full() -> Estimate:
        verify()
        return judge(replace(run, expansion=objective.expand(run.theta, True)), 0)

    if matrix_free.is_regular(objective, run):
        return _converged(run, lambda: judge_in_full().spread)
    return judge_in_full()


def _converged(run: Run, find_spread: Callable[[], Spread]) -> Estimate:
    return Estimate(
        run.theta,
        run.expansion.value,
        Status.CONVERGED,
        run.iterations,
        find_spread,
        len(run.theta),
    )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _quiet_blas(size: int) -> AbstractContextManager[Any]:
    """After a threaded call, BLAS's workers spin on the cores that the next pass needs."""
    return (
        _thread_pools().limit(limits=1, user_api="blas")
        if 50 < size <= MOST_DENSE
        else nullcontext()
    )
