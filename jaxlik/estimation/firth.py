"""Firth's penalty: half the log-determinant of the information, for a family with one predictor.

With w the information in a row's predictor, that is X'WX, and the penalty's derivatives are sums
over the hat matrix.
"""

import copy
from collections.abc import Callable
from functools import cached_property, lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Numbers
from jaxlik.data.design import Design
from jaxlik.estimation.regularity import whitener
from jaxlik.families.law import Law
from jaxlik.optimize.definite import inverse_root
from jaxlik.optimize.objective import Expansion
from jaxlik.parameters.specs import linear
from jaxlik.parameters.views import Parameters

_ROWS = 8192  # at a time, which keeps products in cache and compiles one size


@lru_cache(maxsize=16)
def row_information(law: Law, link: str) -> Callable[[Numbers], Array]:
    """One trial's information in its predictor, and the first two derivatives of that."""
    specs = {"mu": linear("1", link)}

    def information(predictor: Array) -> Array:
        assert law.variance is not None
        slope = jax.grad(specs["mu"].link.inverse)(predictor)
        return slope * (slope / law.variance(Parameters(specs, {"mu": predictor})))

    def all_three(predictor: Array) -> Array:
        slope = jax.jacfwd(information)
        values = jnp.stack([information(predictor), slope(predictor), jax.jacfwd(slope)(predictor)])
        return jnp.where(jnp.isfinite(values.sum()), values, 0.0)  # 0/0 where it has underflowed

    return jax.jit(jax.vmap(all_three, out_axes=1))


def traced_penalty(
    information: Callable[[Numbers], Array], matrix: Numbers, counts: Numbers, predictor: Numbers
) -> Array:
    """The penalty in plain JAX, for code that differentiates it itself."""
    weights = counts * information(predictor)[0]
    return -jnp.log(jnp.diagonal(inverse_root((matrix.T * weights) @ matrix))).sum()


class Firth:
    def __init__(
        self, law: Law, link: str, design: Design, offset: Floats | None, counts: Floats
    ) -> None:
        """`counts` are each row's trials, times its weight."""
        self._information, self._counts = row_information(law, link), counts
        self._matrix = design.rows(np.arange(len(counts)))
        self._offset = 0.0 if offset is None else offset

    def with_counts(self, counts: Floats) -> "Firth":
        firth = copy.copy(self)
        firth._counts = counts
        firth.__dict__.pop("_columns", None)
        return firth

    @cached_property
    def _columns(self) -> tuple[Floats, float]:
        """A well-conditioned basis of the design's columns, and the log-determinant it hides."""
        matrix = self._matrix * np.sqrt(self._counts)[:, None]
        lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
        _, values, vectors = np.linalg.svd(np.linalg.qr(matrix / lengths, "r"), full_matrices=False)
        kept = values > 1e-12 * values[0]  # collinear columns are the verdict's to report
        basis = vectors[kept].T / values[kept] / lengths[:, None]
        return self._matrix @ basis, float(
            np.log(values[kept]).sum() + np.log(lengths[lengths > 1e-300]).sum()
        )

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        x, (columns, constant), size = self._matrix, self._columns, len(theta)
        predictor, width = (
            x @ theta + self._offset,
            min(_ROWS, 4 ** int(np.ceil(np.log2(len(x) + 64) / 2))),
        )
        parts = np.resize(predictor, (-(-len(x) // width), width))
        w, slope, bend = (
            np.hstack([self._information(part) for part in parts])[:, : len(x)] * self._counts
        )
        if (root := whitener((columns.T * w) @ columns)) is None:
            return Expansion(-np.inf, np.zeros(size), np.zeros((size, size)) if curvature else None)
        z = columns @ root
        hat = np.einsum("ij,ij->i", z, z)
        value, score = constant - float(np.log(np.diag(root)).sum()), (slope * hat) @ x / 2
        if not curvature:
            return Expansion(value, score)
        return Expansion(
            value, score, (_squared_hat_form(z, x * slope[:, None]) - (x.T * (bend * hat)) @ x) / 2
        )

    def traced(self, theta: Array) -> Array:
        predictor = self._matrix @ theta + self._offset
        return traced_penalty(self._information, self._columns[0], self._counts, predictor)

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self.expand(theta, True).information @ basis  # type: ignore[operator]

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self.expand(theta, False).score @ basis


def _squared_hat_form(z: Floats, x: Floats) -> Floats:
    """X' (ZZ' squared entry by entry) X, in the cheaper of two orders."""
    rows, rank = z.shape
    spans = [slice(first, first + _ROWS // 16) for first in range(0, rows, _ROWS // 16)]
    if rows < rank**2 / 2:
        return np.sum([x[span].T @ ((z[span] @ z.T) ** 2 @ x) for span in spans], axis=0)
    first, second = np.triu_indices(rank)
    z = np.ascontiguousarray(z.T)
    cubes = sum((z[first, span] * z[second, span]) @ x[span] for span in spans)
    return (cubes.T * (2 - (first == second))) @ cubes  # type: ignore[union-attr]
