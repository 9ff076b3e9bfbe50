"""Turns a model of one row, given its group's effects, into the likelihood of all the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import Factor, as_factor
from jaxlik.data.expressions import evaluate
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_alike_labels
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.definition import Definition, LatentValues, Named, RowFunction, latent_name
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.restriction import restriction
from jaxlik.likelihood.calling import call, one_number
from jaxlik.likelihood.integration import Groups, Vector, above, inner
from jaxlik.parameters.specs import Random, Spec, Value, bounded, positive
from jaxlik.parameters.transforms import Correlation
from jaxlik.parameters.views import Parameters, extended
from jaxlik.record import Record

_MOST_EFFECTS = 8
# For each number of effects, the points to try until more would not matter
_LADDERS = {1: (11, 21, 41, 81, 161), 2: (7, 11, 19, 31), 3: (5, 7, 11), 4: (3, 5, 7)}


@dataclass(frozen=True)
class Block:
    """Some effects, which are correlated if there is a parameter for that."""

    name: str
    labels: tuple[str, ...]  # of its effects; none for a single number

    def specs(self, sd: Floats, correlated: bool = True) -> dict[str, Spec]:
        labels, size = self.labels, len(self.labels)
        specs: dict[str, Spec] = {
            f"{self.name}.sd": replace(
                positive(sd), labels=tuple(f"{self.name}.sd[{n}]" for n in labels)
            )
        }
        if correlated and size > 1:
            pairs = tuple(
                f"{self.name}.corr[{labels[i]},{labels[j]}]"
                for i, j in zip(*np.triu_indices(size, 1), strict=True)
            )
            zeros = np.zeros(len(pairs))
            specs[f"{self.name}.corr"] = replace(
                bounded(zeros, -1, 1) if size == 2 else Value(Correlation(zeros.shape), zeros),
                labels=pairs,
            )
        return specs

    def scaled(self, p: Any, standard: Vector) -> Vector:
        """The effects, from independent standard normal values."""
        sd = jnp.atleast_1d(p[f"{self.name}.sd"])
        if f"{self.name}.corr" in p:
            factor = Correlation.factor(p.raw[f"{self.name}.corr"], jnp)
            standard = [inner(row, standard) for row in factor]
        return [sd[i] * value for i, value in enumerate(standard)]


@dataclass(frozen=True)
class Effects:
    """A model's random effects. In `d` they are independent and standard, and zero if absent."""

    by: str
    blocks: tuple[Block, ...]
    points: int | None  # of the quadrature; None for enough
    reml: bool = False
    enough: bool = False  # more points would not matter
    scattered: bool = False  # look for further modes in each group
    kind = "effects"

    def __post_init__(self) -> None:
        if self.points is not None and (
            not isinstance(self.points, int | np.integer) or not 1 <= self.points <= 200
        ):
            raise ModelError(
                f"quadrature= takes a number of points from 1 to 200, not {self.points!r}."
            )
        if self.size > _MOST_EFFECTS or (self.points or 1) ** self.size > 10_000:
            raise ModelError(
                f"jaxlik integrates at most {_MOST_EFFECTS} effects for each group, on at most "
                "10,000 points."
            )

    @property
    def size(self) -> int:
        return sum(max(len(block.labels), 1) for block in self.blocks)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.by,)

    @property
    def ladder(self) -> tuple[int, ...]:
        return (self.points,) if self.points else _LADDERS.get(self.size, (1, 3))

    @property
    def approximation(self) -> int | None:
        return None if self.enough else self.points

    def values(self, p: Any, d: Any) -> dict[str, Vector]:
        """By block."""
        standard = iter(
            d[n] if (n := latent_name(i)) in d else jnp.zeros(()) for i in range(self.size)
        )
        return {b.name: b.scaled(p, [next(standard) for _ in b.labels or "1"]) for b in self.blocks}

    @property
    def column(self) -> str:
        """In `d`, where a built-in has its rows' groups."""
        return f"(group {self.by})"

    def factor(self, table: Table) -> Factor:
        values = evaluate(self.by, table).values
        if not isinstance(values, Factor) and values.ndim > 1:
            raise DataError(f"The group {self.by!r} must be one label for each row.")
        refuse_alike_labels(self.by, values)
        return as_factor(values).used()

    def _groups(self, problem: Problem, p: Any, d: Any) -> tuple[Groups, Callable[..., Array]]:
        """And the rows' log-densities, given their effects and a shift in the main predictor."""
        definition, factor, weights = (
            problem.definition,
            self.factor(problem.rows.table),
            problem.rows.weights,
        )
        if len(factor.levels) < 2:
            raise DataError(
                f"The group {self.by!r} has the one level {factor.levels[0]!r}, so its effects "
                "have no spread."
            )
        inputs = {name: p.raw[name] for name in definition.specs}
        predictors, columns = (
            {name: inputs[name] for name in problem.designs},
            {name: d[name] for name in d},
        )

        def one(own: dict[str, Array], row: dict[str, Array]) -> Array:
            arguments = (
                Parameters(definition.specs, inputs | own),
                Record("column", row, row.__getitem__),
            )
            return one_number(
                "The density", call("The density", definition.density, *arguments, by_row=True)
            )

        def densities(effects: Vector, shift: Any = None) -> Array:
            own = (
                predictors
                if shift is None
                else predictors | {str(problem.main): predictors[str(problem.main)] + shift}
            )
            values = jax.vmap(one)(
                own, columns | {latent_name(i): e for i, e in enumerate(effects)}
            )
            return values if weights is None else values * weights

        return Groups(
            densities,
            d[self.column].astype(np.int32) if self.column in d else jnp.asarray(factor.codes),
            len(factor.levels),
            self.size,
        ), densities

    def likelihood(self, problem: Problem) -> RowFunction:
        """By group."""

        def integrals(p: Any, d: Any) -> Array:
            groups, densities = self._groups(problem, p, d)
            if self.scattered:
                return groups.scattered_integrals(self.ladder[0])
            modes, factor = groups.modes()
            values = groups.integrals(modes, factor, self.ladder[0])
            return (
                values + restriction(problem, groups, densities, factor) / groups.count
                if self.reml
                else values
            )

        if self.reml or problem.rows.weights is not None:
            return integrals
        return Named(integrals, (self, len(self.factor(problem.rows.table).levels)))

    def solve(self, problem: Problem, theta: Floats) -> LatentValues:
        def stacked(p: Any, d: Any) -> Array:
            groups = self._groups(problem, p, d)[0]
            modes, factor = groups.modes(groups.highest() if self.scattered else None)
            roots = [above(factor, unit) for unit in np.eye(self.size).tolist()]
            return jnp.stack(
                [
                    jnp.stack([mode, *(root[i] for root in roots)], -1)
                    for i, mode in enumerate(modes)
                ],
                1,
            ).ravel()

        function, shape = (
            problem.over_all_rows("The density", stacked),
            (-1, self.size, 1 + self.size),
        )
        values, slopes = (
            function.values(theta).reshape(shape),
            function.row_slopes(theta, np.eye(len(theta))),
        )
        keys = {"levels": self.factor(problem.rows.table).levels}
        return LatentValues(
            keys, values[..., 0], slopes.reshape(*values.shape, -1)[:, :, 0], values[..., 1:]
        )

    def locate(self, keys: Mapping[str, Any], table: Table) -> Indices:
        try:
            return (
                self.factor(table)
                .with_levels(keys["levels"], f"The fitted groups of {self.by!r}")
                .codes
            )
        except DataError as error:
            raise DataError(
                f"{error} For a new group, pass effects='zero' or effects='average'."
            ) from None


def with_effects(definition: Definition, effects: Effects) -> Definition:
    return replace(definition, latent=effects, whole=effects.likelihood, dependent=True, nodes=None)


def from_declarations(
    definition: Definition, params: Mapping[str, Any], quadrature: int | None
) -> Definition:
    """A user's model with `jl.random` parameters. Its functions see each as a number or vector."""
    declared = {name: spec for name, spec in params.items() if isinstance(spec, Random)}
    if len(factors := dict.fromkeys(spec.by for spec in declared.values())) > 1:
        raise ModelError(
            f"Effects by {listing(factors)} are crossed or nested, and jaxlik takes one grouping "
            "factor."
        )
    if definition.joint:
        raise ModelError(
            "Random effects need the density of one row, so they cannot go with joint=True."
        )
    blocks = {
        name: Block(name, tuple(map(str, range(spec.sd.size))) if spec.sd.ndim else ())
        for name, spec in declared.items()
    }
    effects, specs = (
        Effects(next(iter(factors)), tuple(blocks.values()), quadrature),
        dict[str, Spec](),
    )
    for name in params:
        specs |= (
            blocks[name].specs(declared[name].sd)
            if name in declared
            else {name: definition.specs[name]}
        )

    def view(p: Any, d: Any) -> Any:
        def value(block: Block) -> Array:
            values = effects.values(p, d)[block.name]
            return jnp.stack(values) if block.labels else values[0]

        return extended(p, {name: partial(value, block) for name, block in blocks.items()})

    def seeing(function: Any) -> Any:
        return function and (lambda *given: function(*given[:-2], view(*given[-2:]), given[-1]))

    functions = {
        name: seeing(getattr(definition, name)) for name in ("density", "sample", "mean", "logcdf")
    }
    residuals = {kind: seeing(function) for kind, function in definition.residuals.items()}
    return with_effects(
        replace(definition, specs=specs, view=view, residuals=residuals, **functions), effects
    )
