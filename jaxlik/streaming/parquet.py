"""Parquet files as a stream. Only the columns that are asked for are read."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from jaxlik.data.columns import Column, Factor, as_factor, read_column
from jaxlik.data.table import Origin, Stream, Table, owned_table, piece_rows
from jaxlik.errors import DataError, Error, unknown

try:
    import pyarrow as pa
    import pyarrow.dataset
    import pyarrow.parquet
except ImportError:
    raise ImportError("Parquet needs pyarrow, which is jaxlik's `parquet` extra.") from None


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except FileNotFoundError:
        raise DataError(f"There is no file or directory {path!r}.") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"{path!r} is damaged, or is not Parquet: {error} For other formats, pass a function "
            "that yields chunks."
        ) from error


class Parquet(Stream):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def _fragments(self) -> Iterator[Any]:
        seen = set()
        for given in self.paths:
            with _reading(given):
                os.stat(given)  # only local files have a version
                parts = list(pyarrow.dataset.dataset(given, partitioning="hive").get_fragments())
            for part in parts:
                if (real := os.path.realpath(part.path)) in seen:
                    raise DataError(
                        f"{part.path!r} is listed twice, so its rows would count twice."
                    )
                seen.add(real)
                yield part

    def version(self) -> Hashable:
        stats = ((part.path, os.stat(part.path)) for part in self._fragments())
        return tuple((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats)

    def _files(self) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        """Each path, its open file, and the values of folders named as `year=2020`."""
        for part in self._fragments():
            with _reading(part.path):
                file = pyarrow.parquet.ParquetFile(
                    part.path,
                    buffer_size=2**18,  # or a whole row group is read at once
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            with file:
                if file.metadata.num_rows:
                    yield (
                        part.path,
                        file,
                        pyarrow.dataset.get_partition_keys(part.partition_expression),
                    )

    def head(self) -> Table | None:
        for _, file, keys in self._files():
            return Table(
                Origin(
                    [*file.schema_arrow.names, *keys],
                    lambda name: next(self.pieces([name], 1024)).matrix(name),
                )
            )
        return None

    def pieces(self, names: Sequence[str], rows: int = 0) -> Iterator[Table]:
        for path, file, keys in self._files():
            stored = file.schema_arrow.names
            for name in set(names) - {*stored, *keys}:
                raise DataError(f"In {path!r}: {unknown('column', name, [*stored, *keys])}")
            read, count = [name for name in names if name in stored], 0
            width = sum(getattr(file.schema_arrow.field(n).type, "list_size", 1) for n in read)
            with _reading(path):
                for batch in file.iter_batches(rows or piece_rows(width), columns=read):
                    zeros = np.zeros(batch.num_rows, np.int8)
                    columns = {
                        n: _column(n, batch.column(n))
                        if n in stored
                        else as_factor(read_column(n, [keys[n]]))[zeros]
                        for n in names
                    }
                    others = partial(_cells, path, range(count, count := count + batch.num_rows))
                    yield owned_table(columns, stored, others)
            if count != file.metadata.num_rows:
                raise DataError(
                    f"{path!r} is damaged: {count:,} of its {file.metadata.num_rows:,} rows could "
                    "be read."
                )

    def __repr__(self) -> str:
        return f"A stream from Parquet: {', '.join(self.paths)}"


def _cells(path: str, rows: range, name: str) -> Any:
    """Of a column that the model does not read, to see whether a row is empty."""
    with _reading(path), pyarrow.parquet.ParquetFile(path) as file:
        ends = np.cumsum(
            [0, *(file.metadata.row_group(k).num_rows for k in range(file.num_row_groups))]
        )
        first, last = np.searchsorted(ends, [rows[0], rows[-1]], "right") - 1
        column = file.read_row_groups(range(first, last + 1), [name]).column(0)
        return column.slice(rows.start - ends[first], len(rows)).to_pandas()


def _column(name: str, array: Any) -> Column:
    if pa.types.is_fixed_size_list(array.type) and not array.null_count:
        values = _column(name, array.flatten())
        if not isinstance(values, Factor):
            return values.reshape(len(array), -1)
    if (
        pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    ) and not array.null_count:
        return array.to_numpy()
    return read_column(name, pa.chunked_array([array]))
