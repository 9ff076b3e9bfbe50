"""Questions that involve values which a fit settles beside its parameters.

Those are a group's random effects, and a Cox model's baseline. Each has an error of its own, and
moves with the parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.table import Table
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.definition import RowFunction, latent_name, like
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.random_effects import Effects
from jaxlik.inference.delta import covariance_root
from jaxlik.lazy import pd
from jaxlik.likelihood.integration import hermite_grid
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.parameters.links import Link
from jaxlik.record import replaced

CHOICES = ("modes", "zero", "average")


def effects_of(problem: Problem, purpose: str) -> Effects:
    if not isinstance(effects := problem.definition.latent, Effects):
        raise ModelError(f"For {purpose}, the model needs random effects.")
    return effects


def with_values(table: Table, values: Floats) -> Table:
    for index, column in enumerate(values.T):
        table = table.assigned(latent_name(index), column)
    return table


def given(function: RowFunction, values: Any) -> RowFunction:
    def at(p: Any, d: Any) -> Any:
        for index, value in enumerate(values):
            d = replaced(d, latent_name(index), value)
        return function(p, d)

    return at


def under(problem: Problem, function: RowFunction, choice: str) -> RowFunction:
    """The function with its effects at their modes, at zero, or averaged out."""
    if choice not in CHOICES:
        raise ModelError(unknown("choice of effects=", choice, CHOICES))
    if choice == "modes":
        return function
    size = effects_of(problem, "effects=").size
    if choice == "zero":
        return like(function, given(function, [0.0] * size), choice)
    nodes, weights = hermite_grid(max(int(min(6000 ** (1 / size), 121)), 3), size)
    shares = weights.prod(axis=1)
    nodes, shares = nodes[shares > 1e-40], shares[shares > 1e-40]
    return like(
        function,
        lambda p, d: jax.vmap(lambda node: given(function, node)(p, d))(nodes) @ shares,
        choice,
    )


def at_modes(solution: Solution) -> Problem:
    """The fitted rows, with any random effects at their modes."""
    problem = solution.problem
    if isinstance(effects := problem.definition.latent, Effects):
        values = solution.latent.values[effects.locate(solution.latent.keys, problem.rows.table)]
        for index, column in enumerate(values.T):
            problem = problem.with_column(latent_name(index), np.ascontiguousarray(column))
    return problem


def conditional(
    solution: Solution,
    traced: Callable[[RowFunction], Likelihood],
    function: RowFunction,
    link: Link,
    rows: Indices,
    reach: float,
) -> Floats:
    """As `kernels.predictions`, for a function that reads these `rows` of the latent values."""
    latent, theta = solution.latent, solution.estimate.theta

    def slope(index: int, p: Any, d: Any) -> Any:
        name = latent_name(index)
        return jax.jvp(
            lambda x: function(p, replaced(d, name, x)) * 1.0, (d[name],), (jnp.ones(()),)
        )[1]

    likelihood = traced(function)
    centre, direct = likelihood.values(theta), likelihood.row_slopes(theta, np.eye(len(theta)))
    slopes = np.column_stack(
        [
            traced(like(function, partial(slope, index), "slope", index)).values(theta)
            for index in range(latent.values.shape[1])
        ]
    )[:, None]
    shared = covariance_root(solution, direct + (slopes @ latent.slopes[rows])[:, 0])
    se = np.sqrt(np.vecdot(shared, shared) + ((slopes @ latent.roots[rows]) ** 2).sum(axis=(1, 2)))
    value, spread = jax.jvp(link.inverse, (centre,), (se,))
    ends = np.sort([link.inverse(centre + side * reach * se) for side in (-1, 1)], axis=0)
    return np.column_stack([value, np.abs(spread), *ends])


def random_effects(solution: Solution) -> pd.DataFrame:
    effects, layout, latent = (
        effects_of(solution.problem, "conditional modes"),
        solution.problem.layout,
        solution.latent,
    )

    def scaling(p: Any) -> Any:
        def values(standard: Any) -> Any:
            parts = effects.values(p, {latent_name(i): value for i, value in enumerate(standard)})
            return jnp.stack([value for part in parts.values() for value in part])

        return jax.jacfwd(values)(jnp.zeros(effects.size))

    matrix = of_parameters("The effects", scaling, layout).linearize(solution.estimate.theta)[0]
    own = effects.blocks[0].name == effects.by and solution.problem.definition.regression
    labels = [
        name
        for b in effects.blocks
        for name in [n if own else f"{b.name}[{n}]" for n in b.labels] or [b.name]
    ]
    index = pd.MultiIndex.from_product(
        [latent.keys["levels"], labels], names=[effects.by, "effect"]
    )
    columns = {
        "mode": latent.values @ matrix.T,
        "sd": np.linalg.norm(matrix @ latent.roots, axis=2),
    }
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index)


def baseline_hazard(solution: Solution) -> pd.DataFrame:
    hidden = solution.problem.definition.latent
    if hidden is None or hidden.kind != "baseline":
        raise ModelError("Only a Cox model has a baseline hazard.")
    keys, values, slopes, roots = solution.latent
    order = np.lexsort([keys["times"], keys["strata"]])
    order = order[np.isfinite(keys["times"][order])]
    shared, hazard = covariance_root(solution, slopes[order, 0]), np.exp(values[order, 0])
    labels = pd.DataFrame(keys["labels"], columns=list(keys["names"])).iloc[keys["strata"][order]]
    index = pd.MultiIndex.from_arrays(
        [*(labels[n] for n in keys["names"]), keys["times"][order]], names=[*keys["names"], "time"]
    )
    se = hazard * np.sqrt(np.vecdot(shared, shared) + roots[order, 0, 0] ** 2)
    return pd.DataFrame(
        {"hazard": hazard, "se": se, "survival": np.exp(-hazard)},
        index if keys["names"] else index.get_level_values(0),
    )
