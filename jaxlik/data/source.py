"""Rows in memory, cut into blocks of one shape, so that their number never causes a compile.

A thread hands compiled code one block at a time, and that code walks through the block in
chunks small enough to stay in cache. Where it can, a block is a view of the caller's array. On
an accelerator a block is one chunk, and an array that is already there is read in place.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik import device
from jaxlik.arrays import IN_BOUNDS, Indices, Numbers, selector
from jaxlik.data.threads import WORKERS, in_parallel

ALIGNMENT = 64  # bytes; JAX shares a NumPy array's memory only if it is aligned like this
SLACK = 16  # spare numbers in a buffer, so that it can start at an aligned address
BLOCK_CELLS = 2**21


@dataclass(frozen=True, eq=False)
class Stack:
    """Separate columns that stand for one matrix. A chunk of it is columns by rows."""

    columns: tuple[Numbers, ...]

    def __getitem__(self, rows: Any) -> Numbers:
        return np.column_stack([column[rows] for column in self.columns])


class Field(NamedTuple):
    """An array with one entry per row, and the type in which compiled code reads it."""

    values: Numbers | Stack
    dtype: type = np.float64

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's entry."""
        return (
            (len(self.values.columns),) if isinstance(self.values, Stack) else self.values.shape[1:]
        )

    @property
    def arrays(self) -> tuple[Numbers, ...]:
        return self.values.columns if isinstance(self.values, Stack) else (self.values,)

    @property
    def is_resident(self) -> bool:
        return all(map(device.is_resident, self.arrays))

    @property
    def storage(self) -> np.dtype:
        """A large, narrow matrix stays narrow, and is widened one chunk at a time."""
        own = np.result_type(*(array.dtype for array in self.arrays))
        large = len(self.arrays[0]) * math.prod(self.shape) > BLOCK_CELLS
        return (
            own if large and own.itemsize < np.dtype(self.dtype).itemsize else np.dtype(self.dtype)
        )


class Form(NamedTuple):
    shape: tuple[int, ...]
    stacked: bool
    dtype: type


class InPlace(NamedTuple):
    """Stands for the buffer of a field whose arrays are in an accelerator's memory."""

    arrays: tuple[Array, ...]
    rows: Array  # those of the block, with the last repeated to fill it


class Block(NamedTuple):
    buffers: tuple[Any, ...]  # one for each field: a flat array, or `InPlace`
    header: Array  # the number of rows, then where each buffer's rows begin


@dataclass(frozen=True)
class Geometry:
    """All that compiled code needs to know about a source."""

    chunk: int
    capacity: int
    fields: tuple[Form, ...]
    tile: int  # a Stack is stored as matrices of columns by this many rows

    def narrowed(self) -> "Geometry":
        """Shorter chunks, for a pass that reads each twice and has no matrix product to feed."""
        width = sum(math.prod(form.shape) for form in self.fields)
        if self.chunk == self.capacity or width <= 40:
            return self
        return replace(self, chunk=min(self.chunk, 128 if width > 96 else 256))

    def chunk_count(self, block: Block) -> Array:
        return (block.header[0] + self.chunk - 1) // self.chunk

    def read(self, block: Block, index: Array) -> tuple[list[Array], Array]:
        """One chunk of each field, and which of its rows are real and not padding."""
        arrays = []
        start: list[Any]
        for number, (shape, stacked, dtype) in enumerate(self.fields):
            buffer, width, row = block.buffers[number], math.prod(shape), index * self.chunk
            if isinstance(buffer, InPlace):
                rows = _slice(buffer.rows, [row], [self.chunk])
                parts = [part.at[rows].get(**IN_BOUNDS) for part in buffer.arrays]
                array = jnp.stack(parts) if stacked else parts[0]
            elif stacked:
                start = [row // self.tile, np.int32(0), row % self.tile]
                array = _slice(buffer.reshape(-1, width, self.tile), start, [1, width, self.chunk])[
                    0
                ]
            else:
                start = [block.header[number + 1] + row * width]
                array = _slice(buffer, start, [self.chunk * width]).reshape(self.chunk, *shape)
            arrays.append(array.astype(dtype))
        return arrays, lax.iota(np.int32, self.chunk) < block.header[0] - index * self.chunk


_slice = partial(lax.dynamic_slice, allow_negative_indices=False)


@dataclass(frozen=True, eq=False)
class Source:
    geometry: Geometry
    blocks: tuple[Block, ...]
    rows: tuple[range | Indices, ...]  # the rows of each block
    borrowed: bool  # some blocks are views of arrays that the caller can still change
    devices: tuple[Any, ...] = ()  # among which the blocks are dealt, if the user chose any
    resident = True

    @property
    def count(self) -> int:
        return sum(map(len, self.rows))

    def locate(self, row: int) -> tuple[Block, int]:
        """The block that holds a row, and its position there."""
        block, rows = next(
            pair for pair in zip(self.blocks, self.rows, strict=True) if row in pair[1]
        )
        return block, int(np.searchsorted(rows, row))

    def sum(self, kernel: Callable[[Block], Sequence[Array]]) -> list[Numbers]:
        """Add a kernel's results over blocks, always in the same order."""
        if len(self.blocks) == 1:
            return [np.asarray(term) for term in kernel(self.blocks[0])]

        def add(parts: Any) -> list[Numbers]:
            total = [np.asarray(term) for term in next(parts)]
            with np.errstate(all="ignore"):
                for part in parts:
                    total = [a + np.asarray(b) for a, b in zip(total, part, strict=True)]
            return total

        shares = [self.blocks[first::WORKERS] for first in range(min(WORKERS, len(self.blocks)))]
        totals = in_parallel(lambda share: add(map(kernel, share)), shares)
        return totals[0] if len(totals) == 1 else add(iter(totals))

    def gather(self, kernel: Callable[[Block], Array]) -> Numbers:
        """Put a kernel's results, one for each row of a block, in the order of the rows."""
        parts = in_parallel(lambda block: np.asarray(kernel(block)), self.blocks)
        result = np.empty((self.count, *parts[0].shape[1:]), parts[0].dtype)
        for rows, part in zip(self.rows, parts, strict=True):
            result[selector(rows)] = part[: len(rows)]
        return result

    def with_field(self, number: int, field: Field) -> "Source":
        """The source with a vector in place of one field, or after the last."""

        def put(block: Block, rows: range | Indices) -> Block:
            buffer, _ = copied(field, rows, self.geometry)
            old = np.asarray(block.header)
            header = np.r_[old[: number + 1], 0, old[number + 2 :]]
            buffers = (
                *block.buffers[:number],
                jax.device_put(buffer, block.header.device if self.devices else None),
                *block.buffers[number + 1 :],
            )
            return Block(buffers, jax.device_put(header.astype(np.int32)))

        forms = self.geometry.fields
        geometry = replace(
            self.geometry,
            fields=(*forms[:number], Form((), False, field.dtype), *forms[number + 1 :]),
        )
        return replace(self, geometry=geometry, blocks=tuple(map(put, self.blocks, self.rows)))

    def extended(self, kernel: Callable[[Block], Sequence[Array]]) -> "Source":
        """The source with more fields: a kernel's results, one number each for every row."""

        def extend(block: Block) -> Block:
            more = tuple(jax.block_until_ready(kernel(block)))
            header = np.append(block.header, np.zeros(len(more), np.int32))
            return Block(block.buffers + more, jax.device_put(header))

        blocks = tuple(in_parallel(extend, self.blocks))
        added = len(blocks[0].buffers) - len(self.geometry.fields)
        fields = self.geometry.fields + (Form((), False, np.float64),) * added
        return replace(self, geometry=replace(self.geometry, fields=fields), blocks=blocks)


def is_viewable(field: Field) -> bool:
    values = field.values
    if not isinstance(values, np.ndarray) or values.dtype != field.storage or values.itemsize < 4:
        return False
    return bool(values.flags.c_contiguous and values.flags.aligned)


@partial(jax.jit, static_argnums=2)
def _row_numbers(first: int, last: int, capacity: int) -> Array:
    return jnp.minimum(first + lax.iota(np.int64, capacity), last)


def in_place(field: Field, rows: range | Indices, capacity: int) -> InPlace:
    if isinstance(rows, range):
        return InPlace(field.arrays, _row_numbers(rows[0], rows[-1], capacity))
    return InPlace(field.arrays, jax.device_put(np.pad(rows, (0, capacity - len(rows)), "edge")))


def aligned(shape: tuple[int, ...], dtype: Any) -> Numbers:
    """An empty array that JAX can share. Pages that stay unused cost nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def copied(field: Field, rows: range | Indices, geometry: Geometry) -> tuple[Numbers, int]:
    width, chunks = math.prod(field.shape), math.ceil(len(rows) / geometry.chunk)
    slack = 0 if isinstance(field.values, Stack) else SLACK
    buffer = aligned((geometry.capacity * width + slack,), field.storage)
    used = buffer[: chunks * geometry.chunk * width]
    if padding := chunks * geometry.chunk - len(rows):
        # A real row at weight zero: a row of zeros could make derivatives NaN.
        rows = np.append(rows, np.full(padding, rows[-1]))
    values, own = field.values, selector(rows)
    if isinstance(values, Stack):
        target = used.reshape(chunks, width, geometry.chunk)
        for number, column in enumerate(values.columns):
            target[:, number] = np.asarray(column)[own].reshape(chunks, -1)
    elif is_viewable(field) and not isinstance(rows, range):
        np.take(values, rows, axis=0, out=used.reshape(len(rows), *field.shape), mode="clip")
    else:
        used.reshape(len(rows), *field.shape)[:] = np.asarray(values)[own]
    return buffer, 0
