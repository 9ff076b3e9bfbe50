"""The clusters of a table's rows, and their scores in a stream, where one may span many pieces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import Factor, are_dates
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.problem import Problem, Streamed
from jaxlik.lazy import pd
from jaxlik.likelihood.likelihood import Likelihood


def cluster_codes(table: Table, name: str) -> tuple[Indices, pd.Index]:
    given = table.origin.fetch(name) if name in table.origin.names else None
    if given is not None and are_dates(given):
        dates = np.asarray(given)[table.position(np.arange(len(table)))]
        codes, labels = pd.factorize(dates, sort=True)
    elif isinstance(column := table[name], Factor):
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


@dataclass(frozen=True, eq=False)
class _Totals:
    """Tables of sums by label. They are merged only as they double, which keeps the cost linear."""

    parts: list[pd.DataFrame]

    def __add__(self, other: _Totals) -> _Totals:
        both = _Totals(self.parts + other.parts)
        return (
            _Totals([both.merged()]) if sum(map(len, both.parts)) > 2 * len(self.parts[0]) else both
        )

    def merged(self) -> pd.DataFrame:
        return pd.concat(self.parts).groupby(level=0, sort=False).sum()


class StreamedClusters:
    def __init__(self, stream: Streamed, name: Any) -> None:
        if not isinstance(name, str):
            raise ModelError(
                "For streamed rows, or those of several processes, cluster= names a column."
            )
        self.stream, self.name, self.count = stream, name, 0  # the first pass counts them

    def scores(self, likelihood: Likelihood, theta: Floats, basis: Floats) -> Floats:
        def totals(part: Problem) -> list[Any]:
            codes, labels = cluster_codes(part.rows.table, self.name)
            slopes = likelihood.on(part.source, part.wiring.weights).row_slopes(theta, basis)
            return [_Totals([pd.DataFrame(summing(codes, part.rows.weights) @ slopes, labels)])]

        merged = self.stream.total(totals, [self.name], self.name)[0].merged()
        if merged.index.inferred_type.startswith("mixed-integer") and merged.index.dtype == object:
            raise DataError(
                f"The cluster {self.name!r} is text in some chunks, and numbers in others."
            )
        if len(merged) < 2:
            raise DataError(f"The cluster {self.name!r} has only one value.")
        self.count = len(merged)
        return merged.to_numpy()
