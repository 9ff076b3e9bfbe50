"""Chooses the shape of a source's blocks, and fills them: with views where it can."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxlik import device
from jaxlik.arrays import Indices, Numbers
from jaxlik.data.source import (
    ALIGNMENT,
    BLOCK_CELLS,
    SLACK,
    Block,
    Field,
    Form,
    Geometry,
    Source,
    Stack,
    copied,
    in_place,
    is_viewable,
)
from jaxlik.data.threads import WORKERS, in_parallel
from jaxlik.settings import require_jax

_SMALL_ROWS = 4096
_ROWS_PER_WORKER = 8192  # fewer are not worth waking a thread for
# An accelerator's block is long enough to hide the cost of launching its kernels. What a density
# computes for each row has to fit beside it.
_ACCELERATOR_CELLS = 2**26
_ACCELERATOR_ROWS = 2**20


def choose_geometry(fields: Sequence[Field], rows: int, parameters: int, whole: bool) -> Geometry:
    """`whole` asks for one chunk with all rows, as a joint density needs."""
    shapes = tuple(Form(f.shape, isinstance(f.values, Stack), f.dtype) for f in fields)
    if whole:
        return Geometry(rows, rows, shapes, rows)
    width = max(sum(math.prod(field.shape) for field in fields), 1)
    if device.on_accelerator():  # there is no cache to fit, and a loop waits on the host each turn
        most = device.power_of_two(
            _ACCELERATOR_CELLS / max(width, parameters), 256, _ACCELERATOR_ROWS
        )
        length = device.power_of_two(2 * rows - 1, min(_SMALL_ROWS, most), most)
        return Geometry(length, length, shapes, length)
    if rows <= _SMALL_ROWS and width * _SMALL_ROWS <= BLOCK_CELLS:
        return Geometry(256, _SMALL_ROWS, shapes, 256)
    chunk = 2048 if width <= 8 else 1024 if width <= 16 else 512
    # Every block returns a parameter-by-parameter matrix, which must be little beside it.
    cells = max(BLOCK_CELLS, min(8 * parameters**2, 2 * rows * width))
    capacity = max(2 ** int(math.log2(max(cells // max(width, 16), 1))), chunk)
    return Geometry(chunk, capacity, shapes, chunk)


def load(
    fields: Sequence[Field], geometry: Geometry, count: int, devices: tuple[Any, ...] = ()
) -> Source:
    """All the rows. Vectors must be the fit's own; a matrix may belong to the caller."""
    # A view starts a little before its rows and ends a little after, so the ends are copied.
    if len(devices) > 1:
        shares = len(devices) * math.ceil(count / geometry.capacity / len(devices))
        return _source(
            fields, geometry, np.array_split(np.arange(count), min(shares, count)), False, devices
        )
    room, spans = count - 2 * SLACK, []
    if room >= geometry.capacity:
        threads = device.sized(WORKERS, 1)
        blocks = threads * math.ceil(room / geometry.capacity / threads)
        edges = SLACK + geometry.chunk * (
            np.arange(blocks + 1) * (room // geometry.chunk) // blocks
        )
        spans = [range(*pair) for pair in pairwise(edges.tolist()) if pair[0] < pair[1]]
    rest = np.r_[:SLACK, spans[-1].stop : count] if spans else np.arange(count)
    viewed = bool(spans) and any(is_viewable(field) and field.shape for field in fields)
    shared = viewed and not device.on_accelerator()  # which is sent a copy
    return _source(fields, geometry, [*spans, *_divide(rest, geometry)], shared, devices)


def one_block(fields: Sequence[Field], geometry: Geometry, count: int) -> Source:
    """A copy of all the rows, for code that loops over passes itself. Few are a single chunk."""
    step = device.power_of_two(count / 8, 8, 2**30)
    capacity = step * math.ceil(count / step)
    whole = count <= 2 * _SMALL_ROWS or device.on_accelerator()
    chunk = capacity if whole else min(geometry.chunk, step)
    geometry = Geometry(chunk, capacity, geometry.fields, chunk)
    return _source(fields, geometry, [np.arange(count)], borrowed=False)


def piece(
    fields: Sequence[Field], geometry: Geometry, count: int, devices: tuple[Any, ...]
) -> Source:
    """A copy of some of a stream's rows, in as few blocks as will hold them."""
    firsts = range(0, count, geometry.capacity)
    spans = [range(first, min(first + geometry.capacity, count)) for first in firsts]
    return _source(fields, geometry, spans, False, devices, views=False)


def subsample(fields: Sequence[Field], geometry: Geometry, count: int, size: int) -> Source:
    """One random row from each of `size` stretches: spread out, and in step with no cycle."""
    edges = np.linspace(0, count, size + 1).astype(np.intp)
    rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return _source(fields, geometry, _divide(rows, geometry), borrowed=False)


def _divide(rows: Indices, geometry: Geometry) -> list[Indices]:
    threads = device.sized(min(WORKERS, max(len(rows) // _ROWS_PER_WORKER, 1)), 1)
    if geometry.chunk == geometry.capacity >= len(rows):
        threads = 1
    return np.array_split(rows, threads * math.ceil(len(rows) / geometry.capacity / threads))


def _source(
    fields: Sequence[Field],
    geometry: Geometry,
    rows: Sequence[range | Indices],
    borrowed: bool,
    devices: tuple[Any, ...] = (),
    views: bool = True,
) -> Source:
    require_jax()

    def buffer(field: Field, own: range | Indices) -> tuple[Any, int]:
        if views and field.is_resident and len(devices) < 2:
            return in_place(field, own, geometry.capacity), 0
        if views and isinstance(own, range) and is_viewable(field):
            return _view(field, own, geometry.capacity)
        return copied(field, own, geometry)

    def block(number: int) -> Block:
        own, place = rows[number], devices[number % len(devices)] if devices else None
        parts = [buffer(field, own) for field in fields]
        header = np.array([len(own), *(start for _, start in parts)], np.int32)
        result = Block(tuple(values for values, _ in parts), header)  # type: ignore[arg-type]
        # A CPU reads a small block where it is, at less cost than placing it.
        stays = geometry.capacity == _SMALL_ROWS and not (devices or device.on_accelerator())
        return result if stays else jax.device_put(result, place)

    return Source(
        geometry, tuple(in_parallel(block, range(len(rows)))), tuple(rows), borrowed, devices
    )


def _view(field: Field, rows: range, capacity: int) -> tuple[Numbers, int]:
    """A buffer of the full size that holds these rows somewhere, and where they begin."""
    values: Numbers = field.values
    width = math.prod(field.shape)
    first = min(rows.start, len(values) - SLACK - capacity) * width
    first -= (values.ctypes.data + first * values.itemsize) % ALIGNMENT // values.itemsize
    return values.reshape(-1)[first:][: capacity * width + SLACK], rows.start * width - first
