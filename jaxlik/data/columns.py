"""Reads one column, as any library holds it, as numbers or as a factor."""

from __future__ import annotations

import datetime
import decimal
import numbers
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from jaxlik import device
from jaxlik.arrays import Mask, Numbers
from jaxlik.errors import DataError, listing
from jaxlik.lazy import nw, pd


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column. A code of -1 is a missing value."""

    codes: Numbers
    levels: tuple[Hashable, ...]
    declared: bool  # the user said that it is categorical; otherwise it is plain text
    ranked: bool = False  # the user gave the order of the levels

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Factor:
        return replace(self, codes=self.codes[rows])

    def used(self) -> Factor:
        """The same factor without the levels that no row has."""
        return self.keeping(np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0)

    def with_levels(self, levels: tuple[Hashable, ...], what: str) -> Factor:
        factor, order = self.used(), {level: code for code, level in enumerate(levels)}
        if unlisted := [level for level in factor.levels if level not in order]:
            raise DataError(f"{what} leave out {listing(unlisted)}.")
        recode = np.array([*(order[level] for level in factor.levels), -1], np.int32)
        return Factor(recode[factor.codes], levels, declared=True, ranked=True)

    def keeping(self, kept: Mask) -> Factor:
        if kept.all():
            return self
        recode = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
        levels = tuple(level for level, keep in zip(self.levels, kept, strict=True) if keep)
        return replace(self, codes=recode[self.codes], levels=levels)


Column: TypeAlias = Any  # an array of numbers, or a Factor


def read_column(name: str, values: Any) -> Column:
    """Numbers keep their type and memory where they can; a missing number is NaN."""
    if type(values) is list and all(type(value) in (int, float, bool) for value in values):
        values = np.array(values)
    plain = type(values) is np.ndarray and values.dtype.kind in "biuf"
    if plain or isinstance(values, Factor) or device.is_resident(values):
        return values
    if scipy.sparse.issparse(values):
        raise DataError(f"Column {name!r} is a sparse matrix. Pass its .toarray(), or a factor.")
    if (arrow := sys.modules.get("pyarrow")) and isinstance(
        values, arrow.Array | arrow.ChunkedArray
    ):
        return from_arrow(name, values)
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    elif isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(
            name, values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
        )
    elif isinstance(
        series := nw.from_native(values, series_only=True, pass_through=True), nw.Series
    ):
        return _from_narwhals(name, series)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(
            values.astype(float if values.dtype.kind in "biuf" else object), np.nan
        )
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of column {name!r} differ in length.") from None
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        array = np.asarray(values, dtype=object)  # NumPy would turn a NaN among text into "nan"
    if array.ndim == 2 and array.shape[1] == 1 and array.dtype.kind not in "biuf":
        array = array[:, 0]
    if array.dtype.kind in "biuf":
        return array
    if array.ndim == 1:
        return _from_pandas(name, pd.Series(array, copy=False))
    flat = _from_pandas(name, pd.Series(array.ravel()))
    if isinstance(flat, Factor):
        raise DataError(f"The matrix column {name!r} holds text, such as {flat.levels[-1]!r}.")
    return flat.reshape(array.shape)


def _with_gaps(name: str, floats: Numbers, distinct: Callable[[], int]) -> Numbers:
    """Integers beside a gap become floats, in which long identifiers would run together."""
    if (np.abs(floats) >= 2**53).any() and pd.Series(floats).nunique() < distinct():
        raise DataError(
            f"Column {name!r} has missing values among integers too long for a float to tell "
            "apart. Drop those rows, or give the column a categorical type."
        )
    return floats


def _from_narwhals(name: str, series: Any) -> Column:
    if series.dtype.is_integer() and series.null_count():
        return _with_gaps(name, series.to_numpy(), lambda: series.drop_nulls().n_unique())
    if series.dtype == nw.Enum:
        return _from_pandas(
            name,
            pd.Series(pd.Categorical(series.to_numpy(), series.dtype.categories, ordered=True)),
        )
    if series.dtype in (nw.String, nw.Categorical) and series.null_count() < len(series):
        text = series.cast(nw.String)
        levels = text.drop_nulls().unique().sort().to_list()
        codes = text.to_native().cast(nw.get_native_namespace(text).Enum(levels)).to_physical()
        codes = codes.cast(int).fill_null(-1).to_numpy()
        return _factor(codes, levels, declared=series.dtype == nw.Categorical)
    return read_column(name, series.to_numpy())


def from_arrow(name: str, array: Any, in_order: bool = False) -> Column:
    """`in_order` says that a dictionary's order was chosen, even if it is not marked as ordered."""
    import pyarrow as pa

    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    kind = array.type
    if pa.types.is_dictionary(kind):
        chunks = [chunk for chunk in array.chunks if len(chunk)] or [pa.array([], kind)]
        if all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks[1:]):
            indices = pa.concat_arrays([chunk.indices for chunk in chunks])
            return _from_dictionary(indices, chunks[0].dictionary, kind.ordered, in_order)
        parts = [_from_dictionary(c.indices, c.dictionary, kind.ordered, in_order) for c in chunks]
        return joined(name, parts)
    if pa.types.is_fixed_size_list(kind) and not array.null_count:
        values = from_arrow(name, array.combine_chunks().flatten())
        if not isinstance(values, Factor):
            return values.reshape(len(array), kind.list_size)
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not array.null_count):
        return array.to_numpy()
    if pa.types.is_integer(kind):
        return _with_gaps(name, array.to_numpy(), lambda: len(array.drop_null().unique()))
    return _from_pandas(name, array.to_pandas())


def _from_dictionary(indices: Any, dictionary: Any, ordered: bool, in_order: bool) -> Factor:
    # Unless its order was chosen, a dictionary lists its values as it met them.
    recode, levels = pd.factorize(dictionary.to_pandas(), sort=not (ordered or in_order))
    codes = np.append(recode, -1)[indices.cast("int64").fill_null(-1).to_numpy()]
    return replace(_factor(codes, list(levels), declared=True), ranked=ordered)


def _from_pandas(name: str, series: pd.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        factor = _factor(series.cat.codes.to_numpy(), list(dtype.categories), declared=True)
        return replace(factor, ranked=bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(name, series.array.__arrow_array__())
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype) or not series.hasnans:
            return series.to_numpy()
        return _with_gaps(name, series.to_numpy(dtype=float, na_value=np.nan), series.nunique)
    if dtype.kind in "mM":
        raise _dates(name)
    if isinstance(dtype, pd.StringDtype) or (
        pd.api.types.is_string_dtype(series) and dtype.kind != "S"
    ):
        codes, levels = series.array.factorize()
        order = np.argsort(texts := np.asarray(levels, object))
        return _factor(np.append(np.argsort(order), -1)[codes], texts[order].tolist(), False)
    return _from_objects(name, series.astype(object))


def _from_objects(name: str, series: pd.Series) -> Column:
    present = series.dropna()
    kinds = set(map(type, present))

    def all_are(*types: Any) -> bool:
        return all(issubclass(kind, types) for kind in kinds)

    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        exact = kinds and len(present) == len(series) and all_are(numbers.Integral, np.bool_)
        whole = np.array(series.tolist()) if exact else np.zeros(0, object)
        if whole.dtype.kind in "biu":
            return whole
        return _with_gaps(name, series.to_numpy(float, na_value=np.nan), series.nunique)
    if all_are(str, bytes):
        return _from_pandas(name, series.map(_text, na_action="ignore").astype("string"))
    if all_are(np.ndarray, list, tuple):
        blank = np.full(np.shape(present.iloc[0]), np.nan)
        rows = [blank if absent else row for row, absent in zip(series, series.isna(), strict=True)]
        return read_column(name, rows)
    if any(
        issubclass(k, datetime.date | datetime.time | datetime.timedelta | pd.Period) for k in kinds
    ):
        raise _dates(name)
    row = next(i for i, v in enumerate(series) if not isinstance(v, numbers.Real | None))
    raise DataError(
        f"Column {name!r} must be all numbers or all text, but it holds "
        f"{listing(sorted(kind.__name__ for kind in kinds))}: row {row} is {series.iloc[row]!r}."
    )


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def are_dates(values: Any) -> bool:
    if isinstance(values, Factor) or not hasattr(values, "__len__"):
        return False
    kind = pd.api.types.infer_dtype(np.asarray(getattr(values, "iloc", values)[:100]).ravel())
    return kind.startswith(("date", "timedelta"))


def dates_as_labels(values: Any) -> Factor:
    """Equal dates or durations get equal text, whatever their unit or time zone."""
    codes, distinct = pd.factorize(np.asarray(values), sort=True)
    if pd.api.types.infer_dtype(distinct).startswith("timedelta"):
        return _factor(codes, list(pd.to_timedelta(distinct)), declared=True)
    return _factor(codes, list(pd.to_datetime(distinct, utc=True)), declared=True)


def _dates(name: str) -> DataError:
    return DataError(
        f"Column {name!r} holds dates or times, which have no unit. Turn it into a number, "
        "such as days since the first date."
    )


def _factor(codes: Numbers, levels: list[Any], declared: bool) -> Factor:
    plain = [level.item() if isinstance(level, np.generic) else level for level in levels]
    plain = [level if isinstance(level, str | int | float) else str(level) for level in plain]
    # A code stays "2" when a missing value has turned its column into floats.
    if all(isinstance(level, float) and level.is_integer() for level in plain):
        plain = [int(level) for level in plain]
    factor = Factor(codes.astype(np.int32), tuple(plain), declared)
    return factor.keeping(
        np.array([not isinstance(v, str) or bool(v.strip()) for v in plain], bool)
    )


def as_factor(column: Column) -> Factor:
    """The column as a factor that the user asked for."""
    if isinstance(column, Factor):
        return replace(column, declared=True)
    codes, levels = pd.factorize(column, sort=True)
    return _factor(codes, list(levels), declared=True)


def joined(name: str, parts: Sequence[Column]) -> Column:
    """One part after another. Levels keep an order that one part gives in full, or are sorted."""
    factors = [part for part in parts if isinstance(part, Factor)]
    if not factors and len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    kinds = {isinstance(level, str) for factor in factors for level in factor.levels}
    if len(factors) < len(parts) or len(kinds) > 1:
        raise DataError(
            f"Column {name!r} changes its kind between chunks, as from numbers to text. Give it "
            "one type."
        )
    levels = max((factor.levels for factor in factors), key=len)
    ranked = any(factor.ranked for factor in factors)
    if not all(tuple(filter(set(f.levels).__contains__, levels)) == f.levels for f in factors):
        if ranked:
            raise DataError(
                f"The chunks of column {name!r} order its levels differently. Give each the whole "
                "list."
            )
        levels = tuple(sorted({level for factor in factors for level in factor.levels}))  # type: ignore[type-var]
    codes = np.concatenate([factor.with_levels(levels, name).codes for factor in factors])
    return Factor(codes, levels, all(factor.declared for factor in factors), ranked)


def missing_rows(column: Column) -> Mask | None:
    """The rows that hold a missing value, or None if there are none."""
    if isinstance(column, Factor):
        absent = column.codes < 0
    elif column.dtype.kind != "f":
        return None
    else:
        absent = np.isnan(column).reshape(len(column), -1).any(axis=1)
    return absent if absent.any() else None
