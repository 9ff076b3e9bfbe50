"""Data that can be read again and again, in pieces of bounded size."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxlik.data.columns import Factor
from jaxlik.data.origin import is_scalar
from jaxlik.data.table import Stream, Table, owned_table, piece_rows, read_table
from jaxlik.errors import DataError
from jaxlik.lazy import nw

ONE_SHOT = (
    "A stream is read several times, and an iterator only once. Pass a function that returns a "
    "fresh one, as in jl.stream(lambda: pd.read_csv(path, chunksize=100_000))."
)


def stream(source: Any) -> Stream:
    """Data too large for memory, for `Model.fit`. The estimate is exact.

    Args:
        source: A Parquet file, a directory or a list of them; a function that returns a fresh
            iterable of tables; a list of tables; or a dict of memory-mapped arrays.
    """
    paths = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        from jaxlik.streaming.parquet import Parquet

        return Parquet([os.fspath(path) for path in paths])
    if isinstance(source, Stream):
        return source
    if callable(source):
        return Chunks(source)
    if isinstance(source, Iterator):
        raise DataError(ONE_SHOT)
    return Chunks(lambda: source if isinstance(source, list | tuple) else [source])


def _is_table(value: Any) -> bool:
    if isinstance(value, Mapping) or hasattr(value, "num_rows"):  # Arrow's tables and batches
        return True
    return isinstance(nw.from_native(value, pass_through=True), nw.DataFrame)


@dataclass(frozen=True, eq=False, repr=False)
class Chunks(Stream):
    source: Callable[[], Any]

    def _tables(self) -> Iterator[Table]:
        chunks = self.source()
        if _is_table(chunks):
            chunks = [chunks]
        if not isinstance(chunks, Iterable):
            raise DataError(f"A stream's function must return or yield tables, not {chunks!r}.")
        for chunk in chunks:
            if (table := read_table(chunk)).names and len(table):
                yield table

    def head(self) -> Table | None:
        return next(self._tables(), None)

    def pieces(self, names: Sequence[str], labels: Sequence[str] = ()) -> Iterator[Table]:
        """Each is a copy, since a source may fill the same arrays again."""
        first = 0
        for table in self._tables():
            try:
                columns = {name: table.matrix(name) for name in names}
                columns |= {name: table.labels(name) for name in labels if name not in columns}
            except DataError as error:
                raise DataError(f"In the chunk that starts at row {first:,}: {error}") from None
            width = sum(
                math.prod(np.shape(c.codes if isinstance(c, Factor) else c)[1:])
                for c in columns.values()
            )
            for start in range(0, len(table), step := piece_rows(width)):
                rows = slice(start, start + step)
                own = {
                    n: c[rows] if isinstance(c, Factor) else np.array(c[rows], order="C")
                    for n, c in columns.items()
                }
                others = partial(_cells, table, rows)
                yield owned_table(own, table.names, others, table.origin.stored_index)
            first += len(table)

    def __repr__(self) -> str:
        return "A stream of chunks"


def _cells(table: Table, rows: slice, name: str) -> Any:
    """Of a column that the model does not read, as they were given."""
    values = table.origin.fetch(name)
    return values if is_scalar(values) else getattr(values, "iloc", values)[rows]
