"""The clusters of a table's rows, and their scores in a stream, where one may span many pieces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import Factor
from jaxlik.data.plain import exchanged
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem, Streamed
from jaxlik.inference.small_sample import coefficient_count
from jaxlik.lazy import pd
from jaxlik.likelihood.likelihood import Likelihood

_PARALLEL = 1e-5  # weak directions are known to about half the digits of a float


def cluster_codes(table: Table, name: str) -> tuple[Indices, pd.Index]:
    if isinstance(column := table.labels(name), Factor):
        codes, labels = (factor := column.used()).codes, factor.levels
    elif column.ndim == 1:
        codes, labels = pd.factorize(column, sort=True)
    else:
        raise DataError("A cluster is one label for each row.")
    if codes.min() < 0:
        raise DataError(
            f"The cluster {name!r} has no value in row {table.position(int(codes.argmin()))}."
        )
    return codes.astype(np.intp), pd.Index(labels)


def summing(codes: Indices, weights: Floats | None) -> Any:
    """A sparse matrix that adds rows up by their codes."""
    count = len(codes)
    return scipy.sparse.csr_array(
        (np.ones(count) if weights is None else weights, (codes, np.arange(count)))
    )


@exchanged
@dataclass(frozen=True, eq=False)
class _Totals:
    """Sums by label, in parts. They are merged only as they double, which keeps the cost linear."""

    parts: list[tuple[Any, Floats]]

    def __add__(self, other: _Totals) -> _Totals:
        both = _Totals(self.parts + other.parts)
        if sum(len(sums) for _, sums in both.parts) <= 2 * len(self.parts[0][1]):
            return both
        merged = both.merged()
        return _Totals([(_plain(merged.index), merged.to_numpy())])

    def merged(self) -> pd.DataFrame:
        tables = [pd.DataFrame(sums, pd.Index(labels)) for labels, sums in self.parts]
        return pd.concat(tables).groupby(level=0, sort=False).sum()


def _plain(labels: pd.Index) -> Any:
    """In a form that can pass between processes."""
    return labels.to_numpy() if labels.dtype.kind in "biuf" else labels.tolist()


class StreamedClusters:
    def __init__(self, stream: Streamed, name: Any) -> None:
        if not isinstance(name, str):
            raise ModelError(
                "For streamed rows, or those of several processes, cluster= names a column."
            )
        self.stream = stream
        self.name = name
        # The pass for the scores finds these too.
        self.count = 0
        self.nested: set[str] = set()

    def scores(self, likelihood: Likelihood, theta: Floats, basis: Floats) -> Floats:
        def totals(part: Problem) -> list[Any]:
            codes, labels = cluster_codes(part.rows.table, self.name)
            slopes = likelihood.on(part.source, part.wiring.weights).row_slopes(theta, basis)
            sums = _Totals([(_plain(labels), summing(codes, part.rows.weights) @ slopes)])
            pairs = [_pairs(cells, codes) for cells in _cells(part).values()]
            return [sums, *([(cells, _plain(labels[own]))] for cells, own in pairs)]

        sums, *pairs = self.stream.total(totals, [self.name], self.name)
        merged = sums.merged()
        if merged.index.inferred_type.startswith("mixed-integer") and merged.index.dtype == object:
            raise DataError(
                f"The cluster {self.name!r} is text in some chunks, and numbers in others."
            )
        if len(merged) < 2:
            raise DataError(f"The cluster {self.name!r} has only one value.")
        self.count = len(merged)
        for term, pieces in zip(_cells(self.stream.sample), pairs, strict=True):
            cells = np.concatenate([cells for cells, _ in pieces])
            owners = merged.index.get_indexer([label for _, own in pieces for label in own])
            if _is_nested(cells, owners):
                self.nested.add(term)
        return merged.to_numpy()


Clusters = Indices | StreamedClusters


def cluster_count(clusters: Clusters | None) -> int:
    if clusters is None:
        return 0
    return clusters.count if isinstance(clusters, StreamedClusters) else int(clusters.max()) + 1


def _cells(problem: Problem) -> dict[str, Indices]:
    """For each main term that is made of factors alone, a code for each row's levels."""
    if problem.main is None:
        return {}
    design = problem.designs[problem.main]
    cells = {}
    for term in design.formula.terms:
        if term.factors and set(term.factors) <= design.factors.keys():
            factors = [design.factors[name] for name in term.factors]
            shape = [len(factor.levels) for factor in factors]
            cells[term.name] = np.ravel_multi_index([factor.codes for factor in factors], shape)
    return cells


def _pairs(cells: Indices, clusters: Indices) -> tuple[Indices, Indices]:
    """Each cell with its cluster or, if some cell lies in two clusters, just those two pairs."""
    owners = np.zeros(cells.max() + 1, np.intp)
    owners[cells] = clusters
    if len(split := np.flatnonzero(owners[cells] != clusters)):
        cell = cells[split[0]]
        return np.array([cell, cell]), np.array([owners[cell], clusters[split[0]]])
    seen = np.flatnonzero(np.bincount(cells))
    return seen, owners[seen]


def _is_nested(cells: Indices, clusters: Indices) -> bool:
    listed = _pairs(cells, clusters)[0]
    return len(np.unique(listed)) == len(listed)


def clustered_coefficient_count(solution: Solution, clusters: Clusters) -> int:
    """The k of (n-1)/(n-k), to which a factor that is nested in the clusters adds nothing.

    Fitting its levels takes nothing from the other coefficients' scores, summed by cluster.
    """
    problem = solution.problem
    unidentified = problem.layout.size - solution.estimate.rank
    if isinstance(clusters, StreamedClusters):
        nested = clusters.nested & _cells(problem.held).keys()
    else:
        nested = {term for term, cells in _cells(problem).items() if _is_nested(cells, clusters)}
    if not nested:
        return coefficient_count(problem) - unidentified
    design = problem.designs[str(problem.main)]
    counted = [
        problem.layout.blocks[name].raw.start + column
        for name in problem.mains
        for term in design.formula.terms
        if term.factors and term.name not in nested
        for column in design.terms[term.name]
    ]
    # A nested factor spans the constant, which counts whether or not it has a column of its own.
    constants = 0 if design.formula.absorbed else len(problem.mains)
    return len(counted) + constants - min(unidentified, _dependencies(solution, counted))


def _dependencies(solution: Solution, coordinates: list[int]) -> int:
    """How many weak directions move these coordinates."""
    spread = solution.estimate.spread
    flagged = spread.of(np.eye(solution.problem.layout.size)[coordinates])[1]
    moves = spread.weak[coordinates][flagged]
    if not moves.size or not np.isfinite(moves).all():
        return 0
    directions = moves / np.linalg.norm(moves, axis=1, keepdims=True)
    return int(np.linalg.matrix_rank(directions, _PARALLEL))
