"""The first pass: counts the rows, and keeps a sample that has every level of every factor."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import Column, Factor, as_factor, joined
from jaxlik.data.expressions import evaluate, row_numbers
from jaxlik.data.plain import exchanged
from jaxlik.data.rows import Rows, Weights
from jaxlik.data.snapshots import column_checksum
from jaxlik.errors import DataError
from jaxlik.streaming.passes import Passes, added
from jaxlik.streaming.streams import ONE_SHOT

_MOST_ROWS = 100_000
_MOST_CELLS = 2**21
exchanged(Factor)  # among a sample's columns


@exchanged
@dataclass(frozen=True, eq=False)
class Sample:
    """Each row has a random key, and the least are kept. A level's first row has the key -1."""

    keys: Floats
    places: Indices  # by row: its process, and its position there
    columns: dict[str, Column]

    @property
    def room(self) -> int:
        cells = sum(
            1 if isinstance(c, Factor) else int(np.prod(c.shape[1:])) for c in self.columns.values()
        )
        return min(_MOST_ROWS, _MOST_CELLS // cells)

    def thinned(self) -> "Sample":
        if len(self.keys) <= (room := self.room + int((self.keys < 0).sum())):
            return self
        rows = np.sort(np.argpartition(self.keys, room)[:room])
        return Sample(
            self.keys[rows], self.places[rows], {n: c[rows] for n, c in self.columns.items()}
        )


def _merged(samples: Sequence[Sample]) -> Sample:
    columns = {n: joined(n, [sample.columns[n] for sample in samples]) for n in samples[0].columns}
    keys, places = (
        np.concatenate([getattr(s, name) for s in samples]) for name in ("keys", "places")
    )
    return Sample(keys, places, columns).thinned()


@dataclass(frozen=True, eq=False)
class Survey:
    sample: Sample
    read: int
    count: int  # the rows in use
    weight: float
    marks: Mapping[str, int]  # a checksum of each column, over the rows in use


def survey(
    passes: Passes, factors: Mapping[str, bool], weights: Weights | None, most: int
) -> Survey:
    """`factors` are expressions, each with whether its numbers are levels. One may have `most`."""
    reports = passes.from_all(lambda: _local(passes, factors, weights, most))
    read, held = (
        sum(mark[0] for *_, mark in reports),
        [(*totals, *mark) for _, totals, mark in reports if totals],
    )
    if len(set(held)) < len(held):
        raise DataError(
            "Two processes have the same rows, which would count twice. Give each its own or, to "
            "fit by itself, pass devices=jax.local_devices()."
        )
    if not (samples := [sample for own, _, _ in reports for sample in own]):
        raise DataError(f"None of the {read:,} rows can be fitted." if read else ONE_SHOT)
    count, weight, *sums = added(totals for _, totals, _ in reports)
    checksums = {name: total % 2**64 for name, total in zip(passes.names, sums, strict=True)}
    return Survey(_merged(samples), read, count, weight, checksums)


def _local(passes: Passes, factors: Mapping[str, bool], weights: Weights | None, most: int) -> Any:
    numeric = set[str]()

    def look(rows: Rows, _: int, first: int) -> Any:
        table = rows.table
        weight = (
            row_numbers("The weight", weights.expression, table).sum() if weights else len(table)
        )
        sums = [column_checksum(table.matrix(name)) for name in passes.names]
        witnesses = {}
        for expression in (e for e in factors if e not in numeric):
            if (
                isinstance(values := evaluate(expression, table).values, Factor)
                or factors[expression]
            ):
                witnesses[expression] = _first_rows(as_factor(values))
            else:
                numeric.add(expression)
        return table, first, [len(table), float(weight), *sums], witnesses

    process, totals, samples, bar = (
        jax.process_index() * bool(passes.pooled),
        None,
        list[Sample](),
        1.0,
    )
    rng, seen = np.random.default_rng(process), {e: set[Hashable]() for e in factors}
    for table, first, counts, witnesses in passes.each(look):
        totals, keys = added([totals, counts]), rng.random(len(table))
        for expression, rows in witnesses.items():
            keys[[rows[level] for level in rows.keys() - seen[expression]]] = -1
            seen[expression].update(rows)
            if len(seen[expression]) > most + 1:
                raise DataError(
                    f"{expression!r} has over {most:,} levels. Is it an identifier, or numbers "
                    "held as text?"
                )
        kept = np.flatnonzero(keys < bar)
        places = np.column_stack([np.full(len(kept), process), first + table.position(kept)])
        samples.append(Sample(keys[kept], places, {n: table.matrix(n)[kept] for n in passes.names}))
        if sum(len(sample.keys) for sample in samples) > 1.5 * samples[0].room + sum(
            map(len, seen.values())
        ):
            samples = [_merged(samples)]
            bar = samples[0].keys.max()
    return [_merged(samples)] if samples else [], totals, passes.mark


def _first_rows(factor: Factor) -> dict[Hashable, int]:
    rows = np.full(len(factor.levels) + 1, -1)  # the last is for missing values
    rows[factor.codes[::-1]] = np.arange(len(factor))[::-1]
    return {
        level: row for level, row in zip(factor.levels, rows.tolist(), strict=False) if row >= 0
    }
