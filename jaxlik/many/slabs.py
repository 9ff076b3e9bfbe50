"""Cuts a cohort into slabs of bounded size, and reads each as a batch."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.data.blocks import choose_geometry, load
from jaxlik.data.design import total_offset
from jaxlik.data.rows import Rows
from jaxlik.data.source import Block, Geometry, Source
from jaxlik.data.table import Table
from jaxlik.data.threads import WORKERS, in_parallel
from jaxlik.device import power_of_two, room_for, sized
from jaxlik.errors import DataError
from jaxlik.estimation.binding import (
    build_designs,
    offsets_of,
    read_fields,
    readings_of,
    rebind,
    select,
)
from jaxlik.estimation.mistakes import lookups_in, refuse_mistakes
from jaxlik.estimation.search import MOST_PARAMETERS
from jaxlik.estimation.settling import Objectives
from jaxlik.estimation.starts import constant_of, typical_entries
from jaxlik.estimation.target import Target
from jaxlik.likelihood.batch import Batch, capacity_for, end_to_end, side_by_side
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import wire_fields
from jaxlik.many.cohort import Cohort, without_unusable
from jaxlik.many.members import Stacks

Result = TypeVar("Result")
_MOST_ROWS = 2**15  # a larger group is fitted by itself, from a subsample's estimate
_MOST_PARAMETERS = 100
_ONE_CHUNK = 4096  # rows
_WORTH_A_THREAD = 20_000  # rows


@dataclass(frozen=True, eq=False)
class Slab:
    ids: Indices  # of the members whose data could be used, in the batch's order
    objectives: Objectives
    sizes: Indices
    nobs: Numbers
    entries: Callable[[], Floats]  # their starts from their data, by label

    @property
    def slots(self) -> Indices:
        return np.arange(len(self.ids))


class Slabs:
    def __init__(self, cohort: Cohort, devices: tuple[Any, ...]) -> None:
        self.cohort, self.target, self.devices = cohort, Target(cohort.template), devices
        template, members = cohort.template, cohort.members
        self.size, self.joint, rows = (
            template.layout.size,
            template.definition.joint,
            len(template.rows.table),
        )
        self.sharing = (
            isinstance(members, Stacks) and rows == members.sizes[0] and not cohort.own_designs
        )
        own = [
            template.wiring.fields[n]
            for c, n in template.wiring.columns.items()
            if c in members.own
        ]
        own_cells = rows * max(sum(math.prod(f.shape) for f in own), 1) if self.sharing else 0
        self.capacity = capacity_for(self.size, own_cells, len(members.keys) / WORKERS)
        # A segment is long enough to outweigh its matrix of sums, and short enough to waste little.
        self.length = power_of_two(max(np.median(members.sizes), 2 * self.size), 8, 256)
        self.width = self.size + sum(math.prod(field.shape) for field in template.wiring.fields)
        self._rows = int(members.sizes.sum())

    def _room(self, length: int) -> int:
        """How many segments of this length make a slab."""
        most = power_of_two(sized(2**22, 2**25) / self.width / length, 16, 2**22)
        return room_for(max(self._rows / WORKERS, _MOST_ROWS) / length, most)

    def cut(self, ids: Indices) -> tuple[list[Indices], Indices]:
        """Slabs of about equal work, and the members that are better fitted one by one."""
        sizes = self.cohort.members.sizes
        unchecked = self.joint and lookups_in(self.target.density)
        definition = self.cohort.template.definition
        structured = definition.whole or definition.arranged or definition.system
        if self.target.firth or structured or unchecked or self.size > _MOST_PARAMETERS:
            return [], ids
        small = (
            np.full(len(ids), True)
            if self.sharing
            else sizes[ids] <= min(_MOST_ROWS, self._room(self.length) * self.length)
        )
        ids, large = ids[small][np.argsort(sizes[ids[small]], kind="stable")], ids[~small]
        # A joint density sees its rows without padding, so each length is a batch of its own.
        parts = np.split(ids, np.flatnonzero(np.diff(sizes[ids])) + 1) if self.joint else [ids]
        return [slab for part in parts if len(part) for slab in self._packed(part)], large

    def _packed(self, ids: Indices) -> Iterator[Indices]:
        sizes = self.cohort.members.sizes[ids]
        length = int(sizes[0]) if self.joint or self.sharing else self.length
        room = self.capacity if self.sharing else self._room(length)
        ends = np.r_[0, np.cumsum(-(-sizes // length))]
        threads = len(self.devices) or (WORKERS if sizes.sum() > _WORTH_A_THREAD else 1)
        count = threads * math.ceil(max(ends[-1] / room, len(ids) / self.capacity) / threads)
        share, first = math.ceil(ends[-1] / count), 0
        while first < len(ids):
            last = np.searchsorted(ends, ends[first] + share, "right") - 1
            last = int(np.clip(last, first + 1, first + self.capacity))
            yield ids[first:last]
            first = last

    def map(
        self, work: Callable[[Slab], Result], parts: list[Indices]
    ) -> Iterator[tuple[Indices, Result | None]]:
        """Each part, and what the work gives on its usable members. A few are in memory at once."""

        def run(number: int) -> tuple[Indices, Result | None]:
            with (
                jax.default_device(self.devices[number % len(self.devices)])
                if self.devices
                else nullcontext()
            ):
                slab = self.read(parts[number])
                return parts[number], None if slab is None else work(slab)

        threads = 1 if self.sharing and len(self._shared.source.blocks) > 1 else WORKERS
        for first in range(0, len(parts), threads):
            yield from in_parallel(run, range(len(parts))[first : first + threads])

    def read(self, ids: Indices) -> Slab | None:
        _, slab, _ = without_unusable(
            self.cohort.members, ids, self._side_by_side if self.sharing else self._end_to_end
        )
        return slab

    @cached_property
    def _shared(self) -> Likelihood:
        """The template's likelihood, with hardly any padding."""
        template, rows = self.cohort.template, len(self.cohort.template.rows.table)
        if self.joint or rows > _ONE_CHUNK:
            return self.target.density
        step = power_of_two(rows / 8, 4, _ONE_CHUNK)
        length = step * math.ceil(rows / step)
        geometry = Geometry(length, length, template.source.geometry.fields, length)
        return self.target.density.on(
            load(template.wiring.fields, geometry, rows), template.wiring.weights
        )

    def _side_by_side(self, table: Table, ids: Indices) -> Slab:
        """Reads only what differs between the members."""
        cohort, template = self.cohort, self.cohort.template
        definition, wiring = template.definition, template.wiring
        readings = {n: r for n, r in readings_of(template).items() if n in cohort.members.own}
        offsets = {name: replace(f, terms=()) for name, f in cohort.formulas.items()}
        rows = select(definition, offsets, readings, table, cohort.weights, cohort.missing)
        if len(rows.table) < len(table):
            return self._end_to_end(table, ids)
        self._check_lookups(table)
        sizes = cohort.members.sizes[ids]
        columns = {
            name: field.values
            for name, field in read_fields(definition, readings, table)[0].items()
        }
        values, shifts = {wiring.columns[name]: column for name, column in columns.items()}, {}
        for name, formula in offsets.items():
            shifts[name] = total_offset(expressions := offsets_of(definition, name, formula), table)
            if cohort.is_own(*expressions):
                values[wiring.predictors[name].offset or 0] = shifts[name]
        if (weights := _by_member(rows, sizes)) is not None:
            values[wiring.weights or 0] = weights
        stacked = {n: v.reshape(len(ids), sizes[0], *v.shape[1:]) for n, v in values.items()}  # type: ignore[union-attr]
        return self._slab(
            ids, side_by_side(self._shared, stacked, self.capacity), sizes, rows, columns, shifts
        )

    def _end_to_end(self, table: Table, ids: Indices) -> Slab:
        cohort, template = self.cohort, self.cohort.template
        definition, rows, sizes = template.definition, cohort.rows(table), cohort.members.sizes[ids]
        if len(rows.table) < len(table):
            owners = cohort.members.owners(ids, rows.table.position(np.arange(len(rows.table))))
            left = np.bincount(owners, minlength=len(cohort.members.keys))[ids]
            if self.joint:  # a member that has lost rows has another length than this batch
                lost = np.flatnonzero(np.repeat(left < sizes, sizes))
                raise DataError("Rows were dropped.", table.position(lost))
            ids, sizes = ids[left > 0], left[left > 0]
        self._check_lookups(table)
        fields, _ = read_fields(definition, readings_of(template), rows.table)
        learned = {design.formula: design for design in template.designs.values()}
        designs = build_designs(
            definition, cohort.formulas, rows.table, MOST_PARAMETERS, learned, "dense"
        )
        weights = _by_member(rows, sizes)
        if weights is None and not self.joint:
            weights = np.broadcast_to(1.0, len(rows.table))
        wiring, length = (
            wire_fields(fields, designs, weights),
            int(sizes[0]) if self.joint else self.length,
        )
        geometry = choose_geometry(wiring.fields, length, self.size, whole=True)
        header = jax.device_put(np.array([length, *[0] * len(wiring.fields)], np.int32))
        nothing: Any = (None,) * len(wiring.fields)
        source = Source(geometry, (Block(nothing, header),), (range(length),), False)
        likelihood = replace(template, wiring=wiring, source=source).over_rows(
            "The density", definition.density
        )
        room = max(
            self._room(length), power_of_two(2 * int(np.sum(-(-sizes // length))) - 1, 1, 2**30)
        )
        batch = end_to_end(likelihood, wiring.fields, sizes, self.capacity, room)
        columns, shifts = (
            {n: f.values for n, f in fields.items()},
            {n: o for n, (_, o) in designs.items()},
        )
        return self._slab(ids, batch, sizes, rows, columns, shifts)

    def _check_lookups(self, table: Table) -> None:
        """JAX would clamp an index that is out of range in any member's rows."""
        template = self.cohort.template
        if lookups_in(self.target.density):
            problem = rebind(template, self.cohort.rows(table))
            refuse_mistakes(
                problem,
                problem.over_rows("The density", template.definition.density),
                template.layout.start(),
            )

    def _slab(
        self,
        ids: Indices,
        batch: Batch,
        sizes: Indices,
        rows: Rows,
        columns: Mapping[str, Numbers],
        offsets: Mapping[str, Floats | None],
    ) -> Slab:
        template, firsts = self.cohort.template, np.cumsum(sizes) - sizes

        def entries() -> Floats:
            result = np.tile(template.layout.completed({}), (len(ids), 1))
            for size in np.unique(sizes).tolist() if template.definition.regression else ():
                which = np.flatnonzero(sizes == size)
                picked = (firsts[which, None] + np.arange(size)) if len(which) < len(ids) else None

                def by_member(values: Any, picked: Any = picked) -> Any:
                    return (
                        values
                        if values is None
                        else values.reshape(len(ids), -1)
                        if picked is None
                        else np.asarray(values)[picked]
                    )

                result[which] = typical_entries(
                    template.definition,
                    template.layout,
                    self._constants,
                    {name: by_member(column) for name, column in columns.items()},
                    {name: by_member(offset) for name, offset in offsets.items()},
                    by_member(rows.weights),
                )
            return result

        nobs = (
            sizes
            if rows.weights is None or rows.sampling
            else np.add.reduceat(rows.weights, firsts).astype(int)
        )
        batch = batch.with_data_terms_stored(np.arange(len(ids)))
        return Slab(ids, Objectives(batch, self.target.penalty or None), sizes, nobs, entries)

    @cached_property
    def _constants(self) -> dict[str, Floats]:
        template = self.cohort.template
        return {
            name: constant_of(design, len(template.rows.table))
            for name, design in template.designs.items()
        }


def _by_member(rows: Rows, sizes: Indices) -> Floats | None:
    """Sampling weights have a mean of one in each member."""
    if rows.weights is None or not rows.sampling:
        return rows.weights
    return rows.weights / np.repeat(
        np.add.reduceat(rows.weights, np.cumsum(sizes) - sizes) / sizes, sizes
    )
