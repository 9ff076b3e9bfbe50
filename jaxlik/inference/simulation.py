"""Draws responses from a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.data.rows import Rows
from jaxlik.data.table import Table
from jaxlik.errors import ModelError
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.expectation import numbered, row_key
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.random_effects import Effects
from jaxlik.estimation.target import Target
from jaxlik.inference.latent import given

_GROUP = "(group)"
_AT_ONCE = 32
_MOST_REPEATED = 5_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Draws, for the rows that the fit used."""

    _numbers: Floats
    _observed: Floats
    _name: str
    _rows: Table
    _levels: tuple[Any, ...]

    @property
    def values(self) -> Any:
        """Simulations by rows."""
        return np.array(self._levels)[self._numbers.astype(int)] if self._levels else self._numbers

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype)

    def table(self) -> pd.DataFrame:
        """A column for each simulation, lined up with the rows of the data."""
        table = self._rows.aligned(self._numbers.T, range(len(self._numbers)))
        return table.map(dict(enumerate(self._levels)).get) if self._levels else table

    def plot(self, ax: Any = None) -> Any:
        """The response's distribution function over those of the simulations."""
        return plotting.simulations(ax, self._observed, self._numbers, self._name)

    def __repr__(self) -> str:
        return f"{len(self.values):,} simulations of {self._name} in {self.values.shape[1]:,} rows"


def whole_count(count: Any) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ModelError(f"n must be a whole number from 1 up, not {count!r}.")
    return int(count)


def require_estimate(solution: Solution) -> None:
    estimate = solution.estimate
    if not estimate.bounded or estimate.status in (Status.STALLED, Status.MAX_ITER):
        raise ModelError(f"The fit has status '{estimate.status}' and no estimate to start from.")


def sampler(solution: Solution, seed: int) -> Callable[[range], Floats]:
    """A function that gives the simulations with these numbers."""
    problem = solution.problem
    sample = problem.definition.require("simulation", "sample", "response")
    require_estimate(solution)
    solution.target.verify_density()
    if problem.column(str(problem.definition.response)).ndim > 1:
        raise ModelError("Simulation needs a response with one number in each row.")
    # The function runs once for each key, which it reads from this array.
    placeholder = np.array([0x5EED, 0xFACADE], np.uint32)
    rows, effects = numbered(problem), problem.definition.latent
    if isinstance(effects, Effects):
        rows = rows.with_column(_GROUP, 1.0 * effects.factor(problem.rows.table).codes)

    def drawn(p: Any, d: Any) -> Any:
        key = jax.random.wrap_key_data(jax.numpy.asarray(placeholder))
        if not isinstance(effects, Effects):
            return sample(row_key(key, d), p, d)
        shared, key = jax.random.split(key)
        values = jax.random.normal(
            jax.random.fold_in(shared, d[_GROUP].astype(np.uint32)), (effects.size,)
        )
        return given(partial(sample, row_key(key, d)), values)(p, d)

    likelihood = rows.over_rows("The function given as sample=", drawn)
    slot = next(
        i
        for i, c in enumerate(likelihood.constants)
        if c.dtype == np.uint32 and np.array_equal(c, placeholder)
    )

    def draw(numbers: range) -> Floats:
        keys = np.array(
            [np.random.SeedSequence([seed, number]).generate_state(2) for number in numbers]
        )
        at_once = _AT_ONCE if problem.source.count < 100_000 else 1
        parts = np.resize(keys, (-(-len(keys) // at_once), at_once, 2))
        values = np.hstack(
            [likelihood.over_constant(solution.estimate.theta, slot, part) for part in parts]
        ).T
        if values.shape[1:] != (problem.source.count,):
            raise ModelError("The function given as sample= must give one value for each row.")
        return values[: len(keys)]

    return draw


def simulate(solution: Solution, count: int, seed: int) -> Simulation:
    values, response = (
        sampler(solution, seed)(range(whole_count(count))),
        str(solution.problem.definition.response),
    )
    return Simulation(
        values,
        solution.problem.column(response),
        response,
        solution.problem.rows.table,
        solution.problem.definition.levels,
    )


def repeatable(solution: Solution) -> Solution:
    """The fit in the form whose simulations are like its data."""
    solution = _one_row_each(solution)
    if (problem := solution.problem.repeatable()) is solution.problem:
        return solution
    return replace(solution, target=solution.target.on(problem))


def _one_row_each(solution: Solution) -> Solution:
    """A row with a frequency weight stands for observations that need a draw each."""
    rows = solution.problem.rows
    if rows.sampling:
        raise ModelError(
            "With sampling weights the model is not the law of the sample. Resample rows or "
            "clusters."
        )
    if rows.weights is None:
        return solution
    if rows.nobs > _MOST_REPEATED:
        raise ModelError(
            f"The weights stand for {rows.nobs:,} observations, too many to simulate. Resample "
            "rows."
        )
    solution.target.verify_density()
    repeats = np.repeat(np.arange(len(rows.table)), rows.weights.astype(int))
    covariance = solution.covariance
    if covariance.clusters is not None:
        covariance = replace(covariance, clusters=covariance.clusters[repeats])
    return replace(
        solution,
        target=Target(rebind(solution.problem, Rows(solution.table().take(repeats)))),
        covariance=covariance,
    )
