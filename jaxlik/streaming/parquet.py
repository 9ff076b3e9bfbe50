"""Parquet files as a stream. Only the columns that are asked for are read."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from jaxlik.data.arrow import PandasSchema
from jaxlik.data.columns import Column, as_factor, dates_as_labels, read_column
from jaxlik.data.origin import Origin
from jaxlik.data.table import Stream, Table, owned_table, piece_rows
from jaxlik.errors import DataError, Error, unknown

try:
    import pyarrow as pa
    import pyarrow.dataset
    import pyarrow.parquet
except ImportError:
    raise ImportError("Parquet needs pyarrow, which is jaxlik's `parquet` extra.") from None

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"  # the folder of the rows whose key is missing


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

    def _folders(self) -> dict[str, dict[str, str | None]]:
        """For each file, the text of the folders on its path that are named as `year=2020`."""
        found = {}
        seen = set()
        for given in self.paths:
            with _reading(given):
                os.stat(given)  # only local files have a version
                files = pyarrow.dataset.dataset(given).files
            for path in files:
                if (real := os.path.realpath(path)) in seen:
                    raise DataError(f"{path!r} is listed twice, so its rows would count twice.")
                seen.add(real)
                below = os.path.relpath(path, given) if os.path.isdir(given) else path
                parts = (folder.partition("=") for folder in Path(below).parent.parts)
                found[path] = {
                    unquote(key): None if text == _NO_VALUE else unquote(text)
                    for key, equals, text in parts
                    if equals
                }
        return found

    def version(self) -> Hashable:
        stats = ((path, os.stat(path)) for path in self._folders())
        return tuple((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats)

    def _files(self) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        """Each path, its open file, and the values of its folders."""
        folders = self._folders()
        whole = _whole_numbers(folders.values())
        for path, texts in folders.items():
            with _reading(path):
                file = pyarrow.parquet.ParquetFile(
                    path,
                    buffer_size=2**18,  # or a whole row group is read at once
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            with file:
                if file.metadata.num_rows:
                    numeric = whole - PandasSchema.of(file.schema_arrow).text
                    keys = {k: int(t) if t and k in numeric else t for k, t in texts.items()}
                    yield path, file, keys

    def head(self) -> Table | None:
        for _, file, keys in self._files():
            return Table(
                Origin(
                    [*file.schema_arrow.names, *keys],
                    lambda name: next(self.pieces([name], rows=1024)).matrix(name),
                    stored_index=PandasSchema.of(file.schema_arrow).index,
                )
            )
        return None

    def pieces(
        self, names: Sequence[str], labels: Sequence[str] = (), rows: int = 0
    ) -> Iterator[Table]:
        names = list(dict.fromkeys([*names, *labels]))
        for path, file, keys in self._files():
            schema = PandasSchema.of(file.schema_arrow)
            unlisted = _without_dictionary(file)
            stored = file.schema_arrow.names
            for name in set(names) - {*stored, *keys}:
                raise DataError(f"In {path!r}: {unknown('column', name, [*stored, *keys])}")
            read, count = [name for name in names if name in stored], 0
            for name in read:
                if stored.count(name) > 1:
                    raise DataError(f"In {path!r}, several columns are named {name!r}.")
            width = sum(getattr(file.schema_arrow.field(n).type, "list_size", 1) for n in read)
            with _reading(path):
                for batch in file.iter_batches(rows or piece_rows(width), columns=read):
                    columns = {}
                    for name in names:
                        if name not in stored:
                            columns[name] = _repeated(name, keys[name], batch.num_rows)
                        elif name in labels and pa.types.is_temporal(batch.column(name).type):
                            columns[name] = dates_as_labels(batch.column(name))
                        else:
                            columns[name] = _column(name, batch.column(name), schema, unlisted)
                    others = partial(_cells, path, range(count, count := count + batch.num_rows))
                    yield owned_table(columns, stored, others, schema.index)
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


def _whole_numbers(folders: Iterable[Mapping[str, str | None]]) -> set[str]:
    """The keys whose values are all integers, no two of which are one number, as 1 and 01 are."""
    values: dict[str, set[str]] = {}
    for texts in folders:
        for key, text in texts.items():
            values.setdefault(key, set()).update(() if text is None else [text])
    return {
        key
        for key, texts in values.items()
        if all(re.fullmatch(r"-?[0-9]+", text) for text in texts)
        and len(set(map(int, texts))) == len(texts)
    }


def _without_dictionary(file: Any) -> set[str]:
    """The categorical columns that were written as plain values, which lost their order."""
    categorical = {field.name for field in file.schema_arrow if pa.types.is_dictionary(field.type)}
    group = file.metadata.row_group(0)
    chunks = map(group.column, range(group.num_columns if categorical else 0))
    return categorical & {c.path_in_schema for c in chunks if not c.has_dictionary_page}


def _column(name: str, array: Any, schema: PandasSchema, unlisted: set[str]) -> Column:
    if name in unlisted:
        return as_factor(read_column(name, array.dictionary_decode()))
    return schema.column(name, array)


def _repeated(name: str, key: Any, rows: int) -> Column:
    return as_factor(read_column(name, [key]))[np.zeros(rows, np.int8)]
