"""Finds, in a traced density, the mistakes that JAX lets pass in silence."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.likelihood.graph import Graph, Node, Step
from jaxlik.likelihood.tracing import KEPT

_STATISTICS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod"}
_ORDERINGS = {"sort", "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"}


@lru_cache(maxsize=KEPT)
def treats_a_row_as_a_column(graph: Graph, by_row: tuple[Node, ...], rows: int) -> bool:
    """`d.x.mean()` of one row is just `d.x`, so such a density runs, and is wrong."""
    rowwise = graph.downstream(by_row)
    for step in graph.steps_for([graph.output]):
        if not step.inputs or step.inputs[0] not in rowwise:
            continue
        if step.name in _ORDERINGS and graph.types[step.inputs[0]].size == 1:
            return True
        if _rolls_one_value(graph, step):
            return True
        if (
            step.name in _STATISTICS
            and not step.params["axes"]
            and not graph.types[step.inputs[0]].shape
        ):
            if _is_inner_product(graph, step, by_row):
                continue
            # A needless sum of the terms is harmless, unless n was counted in by hand as well.
            counted = rows > 4 and not {rows, rows / 2}.isdisjoint(map(abs, graph.numbers))
            if counted or step.name != "reduce_sum" or not _only_added(graph, step, rowwise):
                return True
    return False


def _rolls_one_value(graph: Graph, step: Step) -> bool:
    """A roll joins two slices of an array, or takes a moving slice of two copies of it."""
    if step.name == "concatenate" and len(step.inputs) == 2:
        first, second = (_unsliced(graph, node) for node in step.inputs)
        sizes = sorted(graph.types[node].size for node in step.inputs)
        return sizes == [0, 1] and first == second
    joined = graph.producer.get(step.inputs[0]) if step.name == "dynamic_slice" else None
    if joined is None or joined.name != "concatenate":
        return False
    return len(set(joined.inputs)) == 1 and graph.types[joined.inputs[0]].size == 1


def _unsliced(graph: Graph, node: Node) -> Node:
    step = graph.producer.get(node)
    return step.inputs[0] if step and step.name == "slice" else node


def _is_inner_product(graph: Graph, step: Step, columns: Collection[Node]) -> bool:
    """`sum(p.b * d.x)` with one covariate. A mean would go on to divide."""
    terms = graph.producer.get(step.inputs[0])
    if step.name != "reduce_sum" or terms is None or terms.name != "mul":
        return False
    averaged = any(s.name == "div" and s.inputs[0] == step.outputs[0] for s in graph.steps)
    return not averaged and len(graph.downstream(columns) & set(terms.inputs)) == 1 == len(
        set(columns) & set(terms.inputs)
    )


def _only_added(graph: Graph, total: Step, rowwise: Collection[Node]) -> bool:
    reached = graph.downstream(total.outputs)
    for step in graph.steps_for([graph.output]):
        if step is total or step.outputs[0] not in reached:
            continue
        scales = step.name in ("mul", "div") and sum(node in rowwise for node in step.inputs) == 1
        scales = scales and (step.name == "mul" or step.inputs[0] in reached)
        if not scales and step.name not in (
            "add",
            "sub",
            "neg",
            "convert_element_type",
            "reshape",
            "reduce_sum",
        ):
            return False
    return True


@lru_cache(maxsize=KEPT)
def lookups(
    graph: Graph, by_row: tuple[Node, ...], varied: tuple[Node, ...], joint: bool
) -> tuple[Node, ...]:
    """The results of indexing that could be out of range, which JAX would clamp or wrap."""
    rowwise, varying = graph.downstream(by_row), graph.downstream(varied)
    found = []
    for step in graph.steps_for([graph.output]):
        if step.name in ("dynamic_slice", "gather") and varying.isdisjoint(step.inputs[1:]):
            if joint or step.name == "dynamic_slice" or not rowwise.isdisjoint(step.inputs[1:]):
                found.append(step.outputs[0])
        elif _wraps_negative_index(graph, step) and step.inputs[0] in rowwise - varying:
            found.append(step.outputs[0])
    return tuple(found)


def _wraps_negative_index(graph: Graph, step: Step) -> bool:
    """JAX's `where(i < 0, i + n, i)`, by which a code of -1 for missing picks the last entry."""
    if step.name != "select_n" or not jnp.issubdtype(
        graph.types[step.outputs[0]].dtype, jnp.integer
    ):
        return False
    test, shifted = (graph.producer.get(step.inputs[i]) for i in (0, -1))
    return bool(
        test
        and shifted
        and (test.name, shifted.name) == ("lt", "add")
        and test.inputs[0] == step.inputs[1]
    )


def out_of_range(
    name: str, params: Mapping[str, Any], table: Array, indices: Sequence[Array]
) -> tuple[Array, Array]:
    """Which of the lookups of a `gather` or a `dynamic_slice` are, and their indices."""
    axes = params["dimension_numbers"].start_index_map if name == "gather" else range(table.ndim)
    starts = indices[0] if name == "gather" else jnp.stack(indices)
    last = np.array([table.shape[axis] - params["slice_sizes"][axis] for axis in axes])
    outside = (starts < 0) | (starts > jnp.broadcast_to(last, starts.shape))
    return outside.any(axis=-1), jnp.where(outside, starts, 0).sum(axis=-1)


def disturbed(result: Array, stray: Array) -> Array:
    """The result of some lookups, with other values in place of the stray ones."""
    aligned = result.shape[: stray.ndim] == stray.shape
    where = (
        stray.reshape(stray.shape + (1,) * (result.ndim - stray.ndim)) if aligned else stray.any()
    )
    if result.dtype == bool:
        return result ^ where
    return jnp.where(
        where, result - 1 if result.dtype.kind in "iu" else result * 0.9 + 0.037, result
    )


def stray_index(graph: Graph, node: Node, known: Mapping[Node, Any]) -> tuple[Array, Array]:
    """Where a lookup is out of range and its result matters, and the index there."""
    step = graph.producer[node]
    result, table, *indices = graph.evaluate([node, *step.inputs], known)
    if step.name == "select_n":
        stray, index = table, indices[0]
    else:
        stray, index = out_of_range(step.name, step.params, table, indices)
    # An index behind a `where`, as at the last cut point of an ordinal model, does no harm.
    (before,), (after,) = (
        graph.evaluate([graph.output], {**known, node: x})
        for x in (result, disturbed(result, stray))
    )
    stray = (stray & jnp.any(before != after)).reshape(-1)
    return jnp.where(stray.any(), stray.argmax(), -1), index.reshape(-1)[stray.argmax()]


@lru_cache(maxsize=KEPT)
def works_on_bits(graph: Graph) -> bool:
    """`~` flips an integer's bits, so that both 0 and 1 come out true, and `^` is no power."""
    return any(
        s.name in ("not", "xor") and graph.types[s.outputs[0]].dtype == np.int64
        for s in graph.steps
    )
