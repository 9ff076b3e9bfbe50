"""Which rows each fit has: a group of a long table, or a row of some stacked arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxlik.arrays import IN_BOUNDS, Indices, Numbers, selector
from jaxlik.data.columns import Column, Factor, are_dates, read_column
from jaxlik.data.rows import select_rows
from jaxlik.data.snapshots import row_checksums
from jaxlik.data.table import Origin, Table
from jaxlik.data.text import refuse_alike_labels
from jaxlik.device import is_resident
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.lazy import nw, pd
from jaxlik.likelihood.batch import ranges

CHANGED = "The data or the density have been changed since these fits were made. Fit again."
_MOST_COPIED = 1_000_000  # cells; a larger array is borrowed, and checked before any later use


@dataclass(frozen=True, eq=False)
class Groups:
    keys: pd.Index
    sizes: Indices
    whole: Table
    codes: Indices  # for each row of the user's data
    order: Indices
    reserved: tuple[str, ...]  # the columns that name the group
    notes: tuple[str, ...]
    own = frozenset[str]()

    def table(self, ids: Indices, in_order: bool = True) -> Table:
        """These members' rows; `in_order`, one member after another."""
        if not in_order and self.sizes[ids].sum() == len(self.whole):
            return self.whole
        return self.whole.take(self.order[ranges(self._firsts[ids], self.sizes[ids])])

    @property
    def origin(self) -> Origin:
        return self.whole.origin

    @cached_property
    def _firsts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    def owners(self, ids: Indices, positions: Indices) -> Indices:
        """Whose rows these are, by their positions in the origin of `table(ids)`."""
        return self.codes[positions]


def groups(table: Table, by: Any, missing: str) -> Groups:
    """`by` is a column's name, a list of names, or a value for each row."""
    several = isinstance(by, list | tuple) and len(by) > 0
    if (
        several
        and len(by) == len(table)
        and not all(isinstance(n, str) and n in table.names for n in by)
    ):
        several = np.ndim(by[0]) > 0  # otherwise they are the rows' labels
    several = several and (isinstance(by[0], str) or np.ndim(by[0]) > 0)
    given, names, index = {}, [], table.origin.index
    for number, part in enumerate(by if several else [by]):
        if not isinstance(part, str):
            name = getattr(part, "name", None)
            given[name if name and isinstance(name, str) else f"group{number or ''}"] = part
        elif part not in table.names and index is not None and part in index.names:
            given[part] = index.get_level_values(part)
        else:
            given[part] = table.origin.fetch(part) if part in table.origin.names else table[part]
            names.append(part)
    levels, labelled = {}, table
    for name, values in given.items():
        factor, levels[name] = _labels(name, values, table)
        labelled = labelled.assigned(name, factor)
    rows = select_rows(labelled, list(given), None, missing, True)
    factors = [rows.table[name] for name in given]
    shape = [len(factor.levels) for factor in factors]
    cells = (
        factors[0].codes
        if len(shape) == 1
        else np.ravel_multi_index([f.codes for f in factors], shape)
    )
    if math.prod(shape) <= len(cells) and np.bincount(cells, minlength=math.prod(shape)).all():
        codes, used = cells, np.arange(math.prod(shape))
    else:
        codes, used = pd.factorize(cells, sort=True)
    parts = np.unravel_index(used, shape)
    keys = pd.MultiIndex.from_arrays(
        [levels[n][part] for n, part in zip(given, parts, strict=True)], names=list(given)
    )
    positions, owners = rows.table.position(np.arange(len(codes))), np.full(len(table), -1)
    owners[positions] = codes
    order = np.argsort(codes.astype(np.min_scalar_type(len(used))), kind="stable")
    return Groups(
        keys if len(given) > 1 else keys.get_level_values(0),
        np.bincount(codes),
        table,
        owners,
        positions[order],
        tuple(names),
        rows.notes,
    )


def _labels(name: str, values: Any, table: Table) -> tuple[Factor, pd.Index]:
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and (zone := getattr(series.dtype, "time_zone", None)):
        values = pd.to_datetime(series.to_numpy(), utc=True).tz_convert(zone)
    dtype = getattr(values, "dtype", None)
    intervals = isinstance(getattr(dtype, "categories", None), pd.IntervalIndex)
    if intervals or isinstance(dtype, pd.DatetimeTZDtype | pd.PeriodDtype) or are_dates(values):
        codes, keys = pd.Index(
            values if isinstance(values, pd.Series | pd.Index) else np.asarray(values)
        ).factorize(sort=True)
        return _numbered(table.origin.convert(name, codes), len(keys)), keys
    column = table.origin.convert(name, values)
    if not isinstance(column, Factor) and column.size != len(column):
        raise DataError("by= takes one label for each row.")
    refuse_alike_labels(name, column)
    if isinstance(column, Factor):
        return column, pd.Index(column.levels)
    codes, levels = pd.factorize(np.asarray(column).ravel(), sort=True)
    whole = levels.dtype.kind == "f" and np.array_equal(
        levels, np.rint(np.clip(levels, -(2**53), 2**53))
    )
    return _numbered(codes, len(levels)), pd.Index(levels.astype(int) if whole else levels)


def _numbered(codes: Indices, count: int) -> Factor:
    return Factor(codes, cast(Any, range(count)), True)


@dataclass(frozen=True, eq=False)
class Stacks:
    keys: pd.Index
    sizes: Indices
    shared: Table
    own: Mapping[str, Numbers]  # members by rows. Text is codes into `texts`.
    texts: Mapping[str, Factor]
    marks: Mapping[str, Numbers]  # a checksum for each member of a borrowed array; 0 until read
    numbers: frozenset[str]  # given as one number for each fit, or one for all
    reserved: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def origin(self) -> Origin:
        return self.shared.origin

    def _column(self, ids: Indices, name: str) -> Column:
        if name not in self.own:
            column = self.shared.matrix(name)
            return column if len(ids) == 1 else column[np.tile(np.arange(len(column)), len(ids))]
        if isinstance(self.own[name], Array):
            return _rows_of_members(self.own[name], ids)
        values = self.own[name][selector(ids)]
        if name in self.marks:
            now, then = row_checksums(values), self.marks[name][ids]
            if ((then != 0) & (then != now)).any():
                raise DataError(CHANGED)
            self.marks[name][ids] = now
        values = values.reshape(-1, *values.shape[2:])
        return replace(self.texts[name], codes=values) if name in self.texts else values

    def table(self, ids: Indices, in_order: bool = True) -> Table:
        index = self.shared.origin.index if len(ids) == 1 and self.shared.names else None
        names = [*self.own, *self.shared.names]
        return Table(Origin(names, partial(self._column, ids), index, numbers=self.numbers))

    def owners(self, ids: Indices, positions: Indices) -> Indices:
        return ids[positions // self.sizes[0]]


@jax.jit
def _rows_of_members(array: Array, ids: Array) -> Array:
    return array.at[ids].get(**IN_BOUNDS).reshape(-1, *array.shape[2:])


def stacks(shared: Table, each: Mapping[str, Any], count: int | None) -> Stacks:
    """`count` is the number of fits, if their starts show it."""
    arrays, texts, borrowed, keys, observations = {}, {}, [], None, shared.origin.index
    for name, given in each.items():
        if isinstance(given, pd.DataFrame | pd.Series):
            _require_aligned(name, given, keys, observations)
            keys = given.index
            observations = (
                given.columns if _labelled(getattr(given, "columns", None)) else observations
            )
        if is_resident(given) and given.ndim > 1:  # it cannot change, and is checked where it is
            arrays[name] = given
            continue
        try:
            array = given if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
        except ValueError:
            raise DataError(
                f"The rows of each[{name!r}] differ in length. Put ragged data in a long table, "
                "with by=."
            ) from None
        if array.ndim == 0:
            raise DataError(f"each[{name!r}] must have a row for each fit.")
        if array.dtype.kind not in "biuf" or isinstance(array, np.ma.MaskedArray):
            column = read_column(name, array.ravel())
            if isinstance(column, Factor):
                texts[name], column = column, column.codes
            array = column.reshape(array.shape)
        borrowed += [name] * (array.size >= _MOST_COPIED)
        arrays[name] = array if name in borrowed else array.copy()
    counts = {len(array) for array in arrays.values()} | ({count} if count else set())
    if len(counts) != 1 or 0 in counts:
        raise ModelError(
            "each= and any starts must agree on the number of fits, but give "
            f"{sorted(counts) or 'none'}."
        )
    others = [name for name in shared.names if name not in arrays]
    lengths = (
        [len(shared)]
        if others and len(shared) > 1
        else [array.shape[1] for array in arrays.values() if array.ndim > 1]
    )
    (count,), rows = counts, lengths[0] if lengths else 1
    numbers = set(filter(shared.is_number, others))
    for name, array in arrays.items():
        if array.ndim == 1:  # one number for each fit
            numbers.add(name)
            arrays[name] = np.broadcast_to(array[:, None], (count, rows))
        elif array.shape[1] != rows:
            hint = " Is it transposed?" * (len(array) == rows)
            raise DataError(
                f"each[{name!r}] has shape {array.shape}, but must be fits by the {rows} "
                f"observations.{hint}"
            )
    if others and len(shared) == 1 < rows:  # every shared column is a single value
        shared = shared.take(np.zeros(rows, np.intp))
    return Stacks(
        pd.RangeIndex(count, name="fit") if keys is None else keys,
        np.full(count, rows),
        shared,
        arrays,
        texts,
        {name: np.zeros(count, np.uint64) for name in borrowed},
        frozenset(numbers),
    )


def _require_aligned(
    name: str, given: Any, keys: pd.Index | None, observations: pd.Index | None
) -> None:
    if keys is not None and not keys.equals(given.index):
        raise DataError(
            f"each[{name!r}] has another index than the frames before it, so their fits may not "
            "match."
        )
    columns = getattr(given, "columns", None)
    if columns is None or observations is None or columns.equals(observations):
        return
    if set(columns) == set(observations) or (
        _labelled(columns) and _labelled(observations) and columns.isin(observations).any()
    ):
        raise DataError(
            f"The columns of each[{name!r}] are not labelled as the observations before it, or "
            "are in another order. Line them up, or pass its .to_numpy()."
        )


def _labelled(index: pd.Index | None) -> bool:
    return index is not None and not index.equals(pd.RangeIndex(len(index)))


def by_key(name: str, values: Any, keys: pd.Index) -> Any:
    """Values for each fit, in the order of the keys if pandas labels say which is whose."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(values) != len(keys):
        return values
    if values.index.is_unique and keys.isin(values.index).all():
        return values.loc[keys]
    if _labelled(values.index) and _labelled(keys) and not values.index.equals(keys):
        raise ModelError(f"The index of {name} is not the fits' keys, {listing(keys, 5)}.")
    return values


Members = Groups | Stacks
