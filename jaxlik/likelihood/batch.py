"""One likelihood for many members, each with a point of its own and some fields of its own.

A member's rows lie in one segment or, where members differ in size, in several short ones. Compiled
code walks a list of segments, so neither their number nor the members' sizes cause a compile.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import IN_BOUNDS, Floats, Indices, Numbers
from jaxlik.data.source import Block, Field, Form, Source, Stack, aligned
from jaxlik.device import power_of_two, room_for, sized
from jaxlik.likelihood import kernels
from jaxlik.likelihood.likelihood import Likelihood

_FEW_STEPS = 14
_SMALL = 2**12  # rows; a member with more has no room to spare for stored terms


def capacity_for(size: int, rows: int, members: float) -> int:
    """The length of a batch for some members, each of so many parameters and own rows."""
    most = power_of_two(sized(2**21, 2**25) / (rows + 4 * size**2), 1, sized(2**12, 2**16))
    return room_for(members, most)


@dataclass(frozen=True, eq=False)
class Batch:
    likelihood: Likelihood  # each block of its source ends with the own fields, segments by numbers
    own: tuple[int, ...]
    capacity: int  # every array by member has this length
    first: Indices | None = None  # each member's first segment, and the end; None for one each

    @property
    def _room(self) -> int:
        return len(self.likelihood.source.blocks[0].buffers[-1]) if self.own else self.capacity

    @cached_property
    def _tile(self) -> int:
        """A long density keeps many arrays in cache. A short one spends its time on products."""
        plan = self.likelihood.plan
        long = (
            self.own
            and len(plan.graph.steps_for([plan.graph.output], dict(plan.columns))) > _FEW_STEPS
        )
        rows = sized(2**11 if long else 2**14 if self.first is None else 2**12, 2**24)
        return power_of_two(rows / plan.geometry.chunk, 16, 2**16)

    def _segments(self, ids: Indices) -> tuple[Indices, Indices]:
        if self.first is None:
            return ids, ids
        counts = self.first[ids + 1] - self.first[ids]
        return np.repeat(ids, counts), ranges(self.first[ids], counts)

    def run(
        self,
        kernel: Callable[..., Any],
        static: tuple[Any, ...],
        points: Sequence[Numbers],
        ids: Indices,
        by_segment: bool = False,
    ) -> Any:
        """A kernel's results for some members, added over their segments unless `by_segment`."""
        (members, segments), room, source = self._segments(ids), self._room, self.likelihood.source
        count = room if by_segment else self.capacity
        tile = min(self._tile, room)
        work = aligned((3, room), np.int32)
        work[:, len(members) :][:, :tile] = [[members[0]], [segments[0]], [count]]
        work[:, : len(members)] = members, segments, segments if by_segment else members
        compiled = self.likelihood.kernel(kernels.in_batch, kernel, static, self.own, tile, count)
        run = partial(compiled, tuple(points), jax.device_put(work), len(members))
        return run(source.blocks[0]) if len(source.blocks) == 1 else source.sum(run)

    def expand(self, thetas: Numbers, ids: Indices) -> Sequence[Numbers]:
        return self.run(kernels.second_order, (), [thetas], ids)

    def outer_products(self, thetas: Floats, bases: Floats, power: int, ids: Indices) -> Floats:
        return np.asarray(
            self.run(kernels.outer_products, (power,), [thetas, bases.swapaxes(1, 2)], ids)[0]
        )

    def with_data_terms_stored(self, ids: Indices) -> "Batch":
        likelihood, plan = self.likelihood, self.likelihood.plan
        reached = plan.graph.downstream(node for node, field in plan.columns if field in self.own)
        nodes = tuple(node for node in likelihood.data_terms if node in reached)
        if not nodes or plan.joint or not plan.geometry.chunk == plan.geometry.capacity <= _SMALL:
            return self
        more = self.run(
            kernels.node_values, (nodes,), [np.zeros((self.capacity, plan.size))], ids, True
        )
        (block,), count = likelihood.source.blocks, len(plan.geometry.fields)
        geometry = replace(
            plan.geometry, fields=plan.geometry.fields + (Form((), False, np.float64),) * len(nodes)
        )
        buffers: Any = (*block.buffers[:count], *[None] * len(nodes), *block.buffers[count:], *more)
        header = np.append(block.header, np.zeros(len(nodes), np.int32))
        source = replace(
            likelihood.source, geometry=geometry, blocks=(Block(buffers, jax.device_put(header)),)
        )
        numbers = range(count, count + len(nodes))
        plan = replace(
            plan, geometry=geometry, columns=plan.columns + tuple(zip(nodes, numbers, strict=True))
        )
        return replace(
            self,
            likelihood=Likelihood(plan, likelihood.constants, source),
            own=(*self.own, *numbers),
        )


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """Runs of consecutive numbers, end to end."""
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def _with_own(
    likelihood: Likelihood, source: Source, arrays: Callable[[Any], list[Array]]
) -> Likelihood:
    blocks = (
        Block((*block.buffers, *arrays(rows)), block.header)
        for block, rows in zip(source.blocks, source.rows, strict=True)
    )
    return Likelihood(likelihood.plan, likelihood.constants, replace(source, blocks=tuple(blocks)))


@partial(jax.jit, static_argnums=(2, 3))
def _padded_on_device(array: Array, rows: Array, capacity: int, dtype: type) -> Array:
    own = array.at[:, rows].get(**IN_BOUNDS).reshape(len(array), -1)
    return jnp.pad(own.astype(dtype), ((0, capacity - len(array)), (0, 0)))


def side_by_side(likelihood: Likelihood, values: Mapping[int, Numbers], capacity: int) -> Batch:
    """Members that share the likelihood's rows but for some fields, which are members by rows."""
    if not values:
        return Batch(likelihood, (), capacity)
    geometry = likelihood.source.geometry

    def arrays(rows: Any) -> list[Array]:
        length = geometry.chunk * 2 ** math.ceil(math.log2(max(len(rows) / geometry.chunk, 1)))
        whole, parts = len(likelihood.source.blocks) == 1, []
        for field, array in values.items():
            dtype = geometry.fields[field].dtype
            if isinstance(array, Array):
                picks = np.pad(rows, (0, length - len(rows)), "edge")
                parts.append(_padded_on_device(array, picks, capacity, dtype))
                continue
            part = aligned((capacity, length, *array.shape[2:]), dtype)
            part[: len(array), : len(rows)] = array if whole else array.take(rows, axis=1)
            part[: len(array), len(rows) :] = part[: len(array), :1]
            parts.append(jax.device_put(part.reshape(capacity, -1)))
        return parts

    return Batch(_with_own(likelihood, likelihood.source, arrays), tuple(values), capacity)


def end_to_end(
    likelihood: Likelihood, fields: Sequence[Field], sizes: Indices, capacity: int, room: int
) -> Batch:
    """Members whose rows follow each other in `fields`, in at most `room` segments.

    A last segment is filled up with a real row, at weight zero.
    """
    length = likelihood.source.geometry.chunk
    counts, ends = -(-sizes // length), np.cumsum(sizes)
    rows = ranges(ends - sizes, counts * length).reshape(-1, length)
    last = np.repeat(ends - 1, counts)[:, None]
    real, rows = rows <= last, np.minimum(rows, last)

    def array(number: int, field: Field) -> Array:
        if isinstance(field.values, Stack):
            part = aligned((room, *field.shape, length), field.dtype)
            for index, column in enumerate(field.values.columns):
                part[: len(rows), index] = np.asarray(column)[rows]
        else:
            part = aligned((room, length, *field.shape), field.dtype)
            part[: len(rows)] = np.asarray(field.values)[rows]
        if number == likelihood.plan.weights:
            part[: len(rows)] *= real
        return jax.device_put(part.reshape(room, -1))

    arrays = [array(number, field) for number, field in enumerate(fields)]
    return Batch(
        _with_own(likelihood, likelihood.source, lambda _: arrays),
        tuple(range(len(fields))),
        capacity,
        np.r_[0, np.cumsum(counts)],
    )
