"""Runs the optimizer that the user chose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation import matrix_free
from jaxlik.estimation.regularity import decrement_of, scale_of
from jaxlik.optimize import loop
from jaxlik.optimize.first_order import run_optax
from jaxlik.optimize.loop import Run
from jaxlik.optimize.objective import Objective
from jaxlik.optimize.rules import TOLERANCE, Stop
from jaxlik.optimize.trust_region import Settings

MOST_DENSE = 1000  # with more parameters, first-order methods leave the information unformed
MOST_FOR_A_MATRIX = 12_000  # parameters; a matrix of so many takes over a gigabyte
MOST_PARAMETERS = 200_000

_STEPS = {"newton": 2000, "scoring": 2000, "em": 10_000, "bfgs": 5000, "lbfgs": 20_000}
_OPTAX_STEPS = 20_000
_ROUNDS = 30
_LEG = 500  # L-BFGS steps between rescalings; BFGS gets ten for each parameter


@dataclass(frozen=True)
class Options:
    method: Any = "newton"
    max_iter: int | None = None
    callback: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.method, str):
            if self.method not in _STEPS:
                raise ModelError(
                    unknown("method", self.method, _STEPS) + " An optax optimizer works too."
                )
        elif not all(callable(getattr(self.method, name, None)) for name in ("init", "update")):
            raise ModelError(
                "method= takes a name or an optimizer such as optax.adam(0.1), not "
                f"{self.method!r}."
            )
        if self.callback is not None and not callable(self.callback):
            raise ModelError(f"callback= takes a function, not {self.callback!r}.")
        if self.max_iter is not None and (
            not isinstance(self.max_iter, int | np.integer) or self.max_iter < 0
        ):
            raise ModelError(f"max_iter must be a whole number from 0 up, not {self.max_iter!r}.")

    @property
    def name(self) -> str:
        return self.method if isinstance(self.method, str) else "optax"

    @property
    def steps(self) -> int:
        return _STEPS.get(self.name, _OPTAX_STEPS) if self.max_iter is None else int(self.max_iter)

    @property
    def most_parameters(self) -> int:
        return MOST_PARAMETERS if self.defers_information(MOST_PARAMETERS) else MOST_FOR_A_MATRIX

    def defers_information(self, size: int) -> bool:
        return size > MOST_DENSE and self.name in ("lbfgs", "optax")


@dataclass(frozen=True)
class Workload:
    """What a search may know of the data behind its objective."""

    rows: int = 1
    nobs: int = 1
    information_cost: float = 1.0  # in passes that give the score alone
    unimodal: bool = False  # a second path would end where the first did
    guess: Floats | None = None  # at the information, from a sample that gave the start
    subsample: Callable[[int], Objective] | None = None
    scoring: Objective | None = (
        None  # the objective, with its expected or its complete-data information
    )

    @property
    def large(self) -> bool:
        return self.rows * self.information_cost > 100_000


def search(objective: Objective, start: Floats, options: Options, workload: Workload) -> Run:
    """The run's expansion is exact, and has the information unless the options defer it."""
    if options.name == "newton":
        return _newton(objective, start, options.steps, workload)
    if options.name in ("scoring", "em"):
        assert workload.scoring is not None
        run = loop.newton(workload.scoring, start, options.steps, Settings(TOLERANCE / 100))
        return replace(run, expansion=objective.expand(run.theta, True))
    if options.name == "optax":
        return _optax(objective, start, options, workload)
    return _quasi_newton(objective, start, options)


def _expanded(objective: Objective, run: Run, curvature: bool = True) -> Run:
    if run.expansion.information is not None:
        return run
    return replace(run, expansion=objective.expand(run.theta, curvature))


def _newton(objective: Objective, start: Floats, steps: int, workload: Workload) -> Run:
    if not workload.large:
        return loop.polish(objective, loop.newton(objective, start, steps, Settings()))
    pilot = _pilot(start, workload)
    # If a subsample pins down every parameter, the information is the same to seven digits or so
    # anywhere within this looser tolerance.
    settings = Settings(TOLERANCE if pilot[1] is None else 300 * TOLERANCE)
    pilot = pilot if workload.guess is None else (start, workload.guess)
    run = loop.frugal_newton(objective, start, pilot, workload.information_cost, steps, settings)
    return loop.extrapolate(_expanded(objective, run))


def _pilot(start: Floats, workload: Workload) -> tuple[Floats, Floats | None]:
    """An estimate from a subsample, and its information scaled up if that can be trusted."""
    size = int(max(workload.rows / 32, 4000, min(80 * len(start), workload.rows / 8)))
    if workload.subsample is None or size > workload.rows / 4 or size < 10 * len(start):
        return start, None
    sample = workload.subsample(size)
    # Sampling alone puts the decrement near the number of parameters, so more steps gain little.
    run = loop.newton(sample, start, 50, Settings(tolerance=max(0.5, len(start) / 10)))
    if run.stop is not Stop.FLAT or (before := run.expansion.information) is None:
        return start, None
    theta = run.next_theta
    after = sample.expand(theta, True)
    if not after.finite or after.information is None:
        return start, None
    # A rare level can be absent from the subsample, or separated in it. Such a coefficient is
    # running off, and its information is falling.
    adrift = ~(np.diag(after.information) > 0.6 * np.diag(before))
    if adrift.any():
        return np.where(adrift, start, theta), None
    return theta, after.information * (workload.rows / size)


def _survey(objective: Objective, run: Run, options: Options) -> tuple[Run, Floats, float]:
    """The run with its exact expansion, the parameters' scales there, and the true decrement."""
    deferred = options.defers_information(len(run.theta))
    run = _expanded(objective, run, not deferred)
    if run.expansion.information is not None:
        return run, scale_of(run.expansion.information, run.theta), decrement_of(run.expansion)
    scale = matrix_free.scale_of(objective, run.theta)
    at_rest = run.stop is not Stop.RUNNING and run.stop is not Stop.EXHAUSTED
    return run, scale, matrix_free.decrement_of(objective, run, scale) if at_rest else np.inf


def _unstarted(objective: Objective, theta: Floats, options: Options) -> Run:
    curvature = not options.defers_information(len(theta))
    return Run(theta, objective.expand(theta, curvature), Stop.RUNNING, 0)


def _quasi_newton(objective: Objective, start: Floats, options: Options) -> Run:
    """Second derivatives set the units and check the answer. They never give a step."""
    run, scale, _ = _survey(objective, _unstarted(objective, start, options), options)
    tolerance, taken = TOLERANCE / 100, 0
    for _ in range(_ROUNDS + options.steps // 100):
        # After a false stop the run goes on with what it has learned; otherwise it starts anew.
        resumed, previous = run.stop is Stop.FLAT, run
        dense, steps = options.name == "bfgs", options.steps - taken
        steps = min(steps, 100 + 10 * len(start) if dense else _LEG)
        run = loop.quasi_newton(objective, run, None if resumed else scale, dense, steps, tolerance)
        taken += run.iterations
        run, scale, decrement = _survey(objective, run, options)
        idle = run.expansion.value <= previous.expansion.value and not resumed
        if (
            decrement <= TOLERANCE / 10
            or idle
            or taken >= options.steps
            or run.stop is Stop.UNBOUNDED
        ):
            break
        if run.stop is Stop.FLAT:
            tolerance /= 1000
            run = (
                replace(run, stop=Stop.STALLED) if tolerance < 1e-24 or not run.iterations else run
            )
    return replace(run, iterations=taken)


def _optax(objective: Objective, start: Floats, options: Options, workload: Workload) -> Run:
    """A fixed learning rate hovers around a maximum, so Newton's method takes the last steps."""
    _, scale, _ = _survey(objective, _unstarted(objective, start, options), options)
    theta, stop, taken = run_optax(
        options.method, objective, start, scale, workload.nobs, options.steps
    )
    run, _, decrement = _survey(
        objective, replace(_unstarted(objective, theta, options), stop=Stop.FLAT), options
    )
    if not decrement < 1 or options.max_iter == taken:
        return replace(run, stop=stop, iterations=taken)
    finisher = Options("lbfgs" if options.defers_information(len(start)) else "newton")
    run = search(objective, theta, finisher, replace(workload, subsample=None))
    return replace(run, iterations=taken + run.iterations)
