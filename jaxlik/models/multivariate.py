"""The multivariate normal, with any pattern of missing values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxlik.arrays import Floats
from jaxlik.data.expressions import numbers_with_gaps
from jaxlik.data.names import Name
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Definition, RowFunction
from jaxlik.estimation.problem import Problem
from jaxlik.inference.clusters import summing
from jaxlik.model import Model
from jaxlik.models.regression import Structured
from jaxlik.parameters import specs
from jaxlik.parameters.transforms import Transform


def mvnormal(columns: Sequence[str]) -> Model:
    """Means and a covariance for some columns, in which NaN is missing at random."""
    names = () if isinstance(columns, str) else tuple(columns)
    names = tuple(Name(n) if isinstance(n, int | np.integer) else n for n in names)
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise ModelError(f"mvnormal takes a list of different columns' names, not {columns!r}.")
    return Model._of(_Multivariate("", names=names).definition())


def _logpdf(seen: Array, centre: Array, scatter: Array, mean: Array, cov: Array) -> Array:
    """The average over some rows that lack the same entries, from their centre and scatter."""
    both, gap = jnp.outer(seen, seen), seen * (centre - mean)
    factor = jnp.linalg.cholesky(both * cov + jnp.diag(1 - seen))
    squares = jnp.trace(cho_solve((factor, True), scatter + jnp.outer(gap, gap)))
    return -(squares + seen.sum() * math.log(2 * math.pi)) / 2 - jnp.log(jnp.diagonal(factor)).sum()


def _completed(seen: Array, centre: Array, scatter: Array, mean: Array, cov: Array) -> Array:
    """The expectation of the same for whole rows, given what was seen."""
    held_mean, held_cov = lax.stop_gradient((mean, cov))
    gain = jnp.linalg.solve(
        jnp.outer(seen, seen) * held_cov + jnp.diag(1 - seen), seen[:, None] * held_cov
    ).T
    spread = gain @ scatter @ gain.T + held_cov - gain @ (seen[:, None] * held_cov)
    return _logpdf(
        jnp.ones_like(seen), held_mean + gain @ (seen * (centre - held_mean)), spread, mean, cov
    )


@dataclass(frozen=True, kw_only=True)
class _Multivariate(Structured):
    names: tuple[str, ...]

    @property
    def columns(self) -> dict[str, str]:
        return {name: name for name in self.names}

    def recipe(self) -> dict[str, Any]:
        return {"call": "mvnormal", "columns": self.names}

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        columns = {name: numbers_with_gaps("Column", name, table) for name in self.names}
        for name in (name for name, values in columns.items() if np.isnan(values).all()):
            raise DataError(
                f"Column {name!r} has no value at all.", table.position(np.arange(len(table)))
            )
        gaps = np.isnan(list(columns.values()))
        return columns, (
            f"{gaps.sum():,} values in {gaps.any(axis=0).sum():,} rows are taken as missing at "
            "random",
        ) * bool(gaps.any())

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        values = np.array([columns[name] for name in self.names])
        return {
            "mean": np.nanmean(values, axis=1),
            "cov": np.diag(np.nanvar(values, axis=1))[np.triu_indices(len(values))],
        }

    def _by_pattern(self, function: Any, problem: Problem) -> RowFunction:
        """Rows that lack the same entries enter only through their moments."""
        values = np.column_stack([problem.column(name) for name in self.names])
        packed = np.packbits(seen := ~np.isnan(values), axis=1)
        _, firsts, which = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        adding = summing(which, problem.rows.weights)
        counts, values = adding.sum(axis=1), np.nan_to_num(values)
        shares = 1 / np.where(counts > 0, counts, 1)[:, None]
        centres = adding @ values * shares
        gaps = values - centres[which]
        scatters = np.stack(
            [adding @ (gaps * column[:, None]) * shares for column in gaps.T], axis=1
        )
        return lambda p, d: (
            jax.vmap(function, (0, 0, 0, None, None))(
                1.0 * seen[firsts], centres, scatters, p.mean, p.cov
            )
            @ counts
        )

    def definition(self) -> Definition:
        names, size = self.names, len(self.names)

        def density(p: Any, d: Any) -> Array:
            row = jnp.stack([d[name] for name in names])
            return _logpdf(
                1.0 * ~jnp.isnan(row), jnp.nan_to_num(row), jnp.zeros((size, size)), p.mean, p.cov
            )

        mean = specs.Value(
            Transform((size,)), np.zeros(size), labels=tuple(f"mean[{name}]" for name in names)
        )
        cov = replace(
            specs.covariance(np.eye(size)),
            labels=tuple(f"cov[{a},{b}]" for a, b in combinations_with_replacement(names, 2)),
        )
        return Definition(
            density,
            {"mean": mean, "cov": cov},
            f"Multivariate normal: {', '.join(names)}",
            regression=self,
            whole=lambda problem: self._by_pattern(_logpdf, problem),
            by_unit=lambda problem: problem.over_rows("The density", density),
            complete=lambda problem: problem.over_all_rows(
                "The density", self._by_pattern(_completed, problem)
            ),
        )
