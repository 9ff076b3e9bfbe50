"""Draws responses from a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.data.rows import Rows
from jaxlik.data.table import Table, read_table
from jaxlik.errors import ModelError
from jaxlik.estimation.attaching import attach
from jaxlik.estimation.binding import rebind
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.expectation import ROW, row_key
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.random_effects import Effects
from jaxlik.estimation.target import Target
from jaxlik.inference.latent import given
from jaxlik.lazy import pd

_GROUP = "(group)"
_MOST_REPEATED = 5_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Draws of the response, for the rows that could be used."""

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


def whole_count(count: Any, name: str = "n") -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ModelError(f"{name} must be a whole number from 1 up, not {count!r}.")
    return int(count)


def require_estimate(solution: Solution) -> None:
    estimate = solution.estimate
    if not estimate.bounded or estimate.status in (Status.STALLED, Status.MAX_ITER):
        raise ModelError(f"The fit has status '{estimate.status}' and no estimate to start from.")


def sampler(solution: Solution, seed: int) -> Callable[[range], Floats]:
    """A function that gives the simulations with these numbers."""
    require_estimate(solution)
    return partial(_drawing(solution, None, seed)[0], solution.estimate.theta)


def _drawing(
    solution: Solution, new: Any, seed: int
) -> tuple[Callable[[Floats, range], Floats], Table]:
    """A function of the points and of the simulations' numbers; and the rows that it draws for."""
    problem, effects = solution.problem, solution.problem.definition.latent
    sample = problem.definition.require("simulation", "sample", "response")
    # The function runs once for each key, which it reads from this array.
    placeholder = np.array([0x5EED, 0xFACADE], np.uint32)

    def drawn(p: Any, d: Any) -> Any:
        key = jax.random.wrap_key_data(jax.numpy.asarray(placeholder))
        if not isinstance(effects, Effects):
            return sample(row_key(key, d), p, d)
        shared, key = jax.random.split(key)
        values = jax.random.normal(
            jax.random.fold_in(shared, d[_GROUP].astype(np.uint32)), (effects.size,)
        )
        return given(partial(sample, row_key(key, d)), values)(p, d)

    if new is None:
        solution.target.verify_density()
        if problem.column(str(problem.definition.response)).ndim > 1:
            raise ModelError("Simulation needs a response with one number in each row.")
    else:
        solution.target.verify_functions()
    table = problem.rows.table if new is None else read_table(new)
    extras = {ROW: np.arange(float(len(table)))}
    if isinstance(effects, Effects):
        codes = effects.factor(table).codes
        extras[_GROUP] = np.where(codes < 0, np.nan, codes)
    for name, column in extras.items():
        problem = problem.with_column(name, column) if new is None else problem
        table = table.assigned(name, column)
    if new is not None:
        attachment = attach(problem, drawn, table)
        problem = attachment.loaded(table := attachment.complete(table))
    likelihood = problem.over_rows("The function given as sample=", drawn)
    slot = next(
        i
        for i, c in enumerate(likelihood.constants)
        if c.dtype == np.uint32 and np.array_equal(c, placeholder)
    )

    def draw(thetas: Floats, numbers: range) -> Floats:
        keys = [np.random.SeedSequence([seed, number]).generate_state(2) for number in numbers]
        values = likelihood.over_points(thetas, slot, np.array(keys))
        if values.ndim == 1 and table.is_number(str(problem.definition.response)):
            values = np.repeat(values[:, None], len(table), axis=1)
        if values.shape[1:] != (len(table),):
            raise ModelError("The function given as sample= must give one value for each row.")
        return values

    return draw, table


def simulate(solution: Solution, count: int, seed: int) -> Simulation:
    require_estimate(solution)
    return simulate_at(solution, solution.estimate.theta, None, seed, whole_count(count))


def simulate_at(
    solution: Solution, thetas: Floats, new: Any, seed: int, count: int = 0
) -> Simulation:
    """One simulation for each row of `thetas`, or `count` at a single point."""
    (draw, table), definition = _drawing(solution, new, seed), solution.problem.definition
    response = str(definition.response)
    observed = solution.problem.column(response) if new is None else np.zeros(0)
    return Simulation(
        draw(thetas, range(count or len(thetas))), observed, response, table, definition.levels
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
