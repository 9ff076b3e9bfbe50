"""Integrates standard normal effects out of each group's rows: Laplace, or adaptive quadrature.

A vector of effects is a list with one array for each, and a matrix a list of such lists, so all
the algebra is elementwise over the groups.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxlik.arrays import IN_BOUNDS, Floats
from jaxlik.implicit import as_root, without_derivatives

Vector = list[Array]
Matrix = list[list[Array]]  # the lower triangle
RowDensities = Callable[[Vector], Array]  # from each row's effects

_MOST_TRIALS = 200
_FAR = 3.0  # standard deviations


def inner(first: Sequence[Any], second: Sequence[Any]) -> Any:
    """The inner product, as far as the shorter goes."""
    return sum(a * b for a, b in zip(first, second, strict=False))


def hermite_grid(points: int, size: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes for so many standard normal effects, and each coordinate's weight."""
    line, weights = np.polynomial.hermite_e.hermegauss(points)
    picks = np.array(list(product(range(points), repeat=size)))
    return line[picks], (weights / weights.sum())[picks]


def _cholesky(matrix: Matrix, mend: bool = False) -> Matrix:
    """With `mend`, that of some positive definite matrix near this one."""
    factor: Matrix = []
    for i, row in enumerate(matrix):
        factor.append([])
        for j, entry in enumerate(row):
            rest = entry - sum(factor[i][k] * factor[j][k] for k in range(j))
            pivot = jnp.where(rest > 0, rest, 1 - rest) if mend else rest
            factor[i].append(jnp.sqrt(pivot) if i == j else rest / factor[j][j])
    return factor


def below(factor: Matrix, vector: Sequence[Any]) -> Vector:
    """The inverse of a Cholesky factor, times a vector."""
    result: Vector = []
    for row, entry in zip(factor, vector, strict=True):
        result.append((entry - inner(row, result)) / row[-1])
    return result


def above(factor: Matrix, vector: Sequence[Any]) -> Vector:
    """The same for its transpose."""
    size, result = len(factor), dict[int, Array]()
    for i in reversed(range(size)):
        result[i] = (
            vector[i] - sum(factor[k][i] * result[k] for k in range(i + 1, size))
        ) / factor[i][i]
    return [result[i] for i in range(size)]


def slope(function: Callable[[Vector], Array], index: int) -> Callable[[Vector], Array]:
    """Row by row, in one of the effects."""

    def derivative(at: Vector) -> Array:
        return jax.jvp(
            lambda x: function([*at[:index], x, *at[index + 1 :]]),
            (at[index],),
            (jnp.ones_like(at[index]),),
        )[1]

    return derivative


def _solve_linear(linear: Callable[[Vector], Vector], vector: Vector) -> Vector:
    """It closes over nothing, so that a fingerprint can read the rule that calls it."""
    size = len(vector)
    columns = [linear([jnp.full_like(vector[0], i == j) for i in range(size)]) for j in range(size)]
    factor = _cholesky([[-columns[j][i] for j in range(i + 1)] for i in range(size)])
    return [-entry for entry in above(factor, below(factor, vector))]


class Groups:
    def __init__(self, densities: RowDensities, codes: Array, count: int, size: int) -> None:
        self.densities, self.codes, self.count, self.size = densities, codes, count, size

    def total(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.codes, self.count, mode="promise_in_bounds")

    def by_row(self, effects: Vector) -> Vector:
        return [e.at[self.codes].get(**IN_BOUNDS) for e in effects]

    def _value(self, effects: Vector) -> Array:
        return self.total(self.densities(self.by_row(effects))) - sum(e * e for e in effects) / 2

    def _score(self, effects: Vector) -> Vector:
        rows = self.by_row(effects)
        return [self.total(slope(self.densities, i)(rows)) - e for i, e in enumerate(effects)]

    def _information(self, effects: Vector) -> Matrix:
        rows = self.by_row(effects)
        return [
            [(i == j) - self.total(slope(slope(self.densities, i), j)(rows)) for j in range(i + 1)]
            for i in range(self.size)
        ]

    def _climb(self, start: Vector) -> Vector:
        """Newton's method in all groups at once. One whose step loses takes a quarter of it."""

        def advance(state: Any) -> Any:
            at, best, step, _, trials = state
            trial = [a + s for a, s in zip(at, step, strict=True)]
            value, factor = self._value(trial), _cholesky(self._information(trial), mend=True)
            whitened = below(factor, self._score(trial))
            decrement = sum(w * w for w in whitened)
            gained = (value >= best - 1e-11 * (1 + jnp.abs(best))) & jnp.isfinite(decrement)
            at, step = jax.tree.map(
                lambda new, old: jnp.where(gained, new, old),
                (trial, above(factor, whitened)),
                (at, [s / 4 for s in step]),
            )
            return (
                at,
                jnp.where(gained, value, best),
                step,
                ~(gained & (decrement < 1e-13)),
                trials + 1,
            )

        def unsettled(state: Any) -> Array:
            return jnp.any(state[3] & ((state[4] == 0) | (state[1] > -jnp.inf))) & (
                state[4] < _MOST_TRIALS
            )

        first = (
            start,
            jnp.full(self.count, -jnp.inf),
            [0 * s for s in start],
            jnp.ones(self.count, bool),
            0,
        )
        at, _, step, lost, _ = lax.while_loop(unsettled, advance, first)
        return [jnp.where(lost, jnp.nan, a + s) for a, s in zip(at, step, strict=True)]

    def modes(self, found: Vector | None = None) -> tuple[Vector, Matrix]:
        """With the Cholesky factor of the information there. All their derivatives are exact."""
        found = found or without_derivatives(
            lambda: self._climb([jnp.zeros(self.count)] * self.size)
        )
        modes = as_root(self._score, found, _solve_linear)
        return modes, _cholesky(self._information(modes))

    def integrals(
        self,
        modes: Vector,
        factor: Matrix,
        points: int,
        share: Callable[[Vector], Any] = lambda _: 0.0,
    ) -> Array:
        """The log of each group's likelihood, with so many points for each effect.

        `share` is the log of a weight on the integrand.
        """
        log_volume = -sum(jnp.log(row[-1]) for row in factor)
        if points == 1:
            return self._value(modes) + log_volume
        nodes, weights = hermite_grid(points, self.size)
        logs = (np.log(weights) + nodes**2 / 2).sum(axis=1)

        def at(node: Any) -> Array:
            effects = [m + move for m, move in zip(modes, above(factor, list(node)), strict=True)]
            value = self._value(effects) + share(effects)
            return jnp.where(jnp.isnan(value), -jnp.inf, value)  # beyond the edge of the support

        return logsumexp(jax.vmap(at)(nodes) + logs[:, None], axis=0) + log_volume

    def _summits(self) -> Vector:
        """The modes that are reached from zero and from far along each axis, on a first axis."""

        def summit(start: Array) -> Vector:
            found = self._climb([jnp.full(self.count, value) for value in start])
            curved = sum(row[-1] for row in _cholesky(self._information(found))) > 0
            return [jnp.where(curved, mode, jnp.nan) for mode in found]

        axes = _FAR * np.eye(self.size)
        starts = jnp.asarray(np.vstack([np.zeros(self.size), axes, -axes]))
        found = without_derivatives(lambda: jax.vmap(summit)(starts))
        first = jnp.argmin(jnp.isnan(found[0]), axis=0)[None]
        return [jnp.where(jnp.isnan(f), jnp.take_along_axis(f, first, 0), f) for f in found]

    def highest(self) -> Vector:
        summits = self._summits()
        best = jnp.argmax(jax.vmap(self._value)(summits), axis=0)[None]
        return [jnp.take_along_axis(each, best, 0)[0] for each in summits]

    def scattered_integrals(self, points: int) -> Array:
        """Each mode integrates the share that its normal approximation has of all of theirs."""
        modes, factors = jax.vmap(self.modes)(self._summits())
        heights = jax.vmap(self._value)(modes)

        def part(own: Array, mode: Vector, factor: Matrix) -> Array:
            def share(effects: Vector) -> Array:
                gaps = [e - m for e, m in zip(effects, modes, strict=True)]
                whitened = (
                    inner([row[i] for row in factors[i:]], gaps[i:]) for i in range(self.size)
                )
                return jax.nn.log_softmax(heights - sum(w * w for w in whitened) / 2, axis=0)[own]

            return self.integrals(mode, factor, points, share)

        return logsumexp(jax.vmap(part)(jnp.arange(len(heights)), modes, factors), axis=0)
