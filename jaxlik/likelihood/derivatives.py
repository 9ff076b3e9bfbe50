"""The score and information of one chunk of rows, by automatic differentiation."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.likelihood.graph import Node
from jaxlik.likelihood.pieces import ORDER, Coded, Dense, Piece, Single
from jaxlik.likelihood.plan import Chunk
from jaxlik.likelihood.structure import Cuts, find_cuts

Product = tuple[Piece, Piece, Array, bool]  # A, B, the W of A'WB, and whether A is B

_MOST_PREDICTORS = 9
_CELLS_AT_ONCE = 2**17  # rows times directions, which bounds the memory of a batch of them


def _value_and_gradient(function: Callable[[Any], Array], forward: bool) -> Callable[[Any], Any]:
    if not forward:
        return jax.value_and_grad(function)
    both = jax.jacfwd(lambda x: (value := function(x), value), has_aux=True)
    return lambda x: both(x)[::-1]


def value_and_score(chunk: Chunk, theta: Array) -> tuple[Array, Array]:
    return _value_and_gradient(chunk.total, chunk.plan.forward)(theta)


def hessian_times(chunk: Chunk, theta: Array, directions: Array) -> Array:
    """The Hessian times each row of `directions`."""
    _, times = jax.linearize(lambda at: value_and_score(chunk, at)[1], theta)
    return _in_batches(chunk, times, directions)


def score_times(chunk: Chunk, theta: Array, directions: Array) -> Array:
    return _in_batches(chunk, lambda d: jax.jvp(chunk.total, (theta,), (d,))[1], directions)


def row_slopes(chunk: Chunk, theta: Array, directions: Array) -> Array:
    """Directions by rows."""
    return _in_batches(chunk, lambda d: jax.jvp(chunk.values, (theta,), (d,))[1], directions)


def _in_batches(chunk: Chunk, function: Callable[[Array], Array], directions: Array) -> Array:
    batch = max(_CELLS_AT_ONCE // chunk.plan.geometry.chunk, 4)
    if len(directions) <= batch:
        return jax.vmap(function)(directions)
    return lax.map(function, directions, batch_size=batch)


def _by_products(chunk: Chunk) -> bool:
    """A joint density's rows interact, and many predictors would take too long to unroll."""
    return not chunk.plan.joint and len(chunk.plan.predictors) <= _MOST_PREDICTORS


def cuts_of(chunk: Chunk) -> Cuts:
    plan = chunk.plan
    if not _by_products(chunk):
        return Cuts({}, [], {}, {}, np.arange(plan.size))
    return find_cuts(
        plan.graph,
        {node: slot.positions for node, slot in plan.slots},
        [node for node, _ in plan.predictors],
        [node for node, _ in plan.columns],
        # Forward mode is in use because some value is NaN, and a NaN in X would spoil X'WX.
        look_for_sums=not plan.forward,
    )


def hessian_products(chunk: Chunk, theta: Array, cuts: Cuts) -> list[Product]:
    """The A'WB that add up to the Hessian in the parameters that pass through the cuts."""
    if not _by_products(chunk):
        return []
    designs: dict[Node, list[Piece]] = {
        node: list(chunk.pieces(predictor)) for node, predictor in chunk.plan.predictors
    }
    designs |= {node: [Single([cuts.views[node].item()])] for node in cuts.entries}
    designs |= {node: [_sum_design(chunk, theta, cuts, node)] for node in cuts.sums}
    designs |= {node: [_lookup_design(chunk, theta, cuts, node)] for node in cuts.lookups}
    nodes = list(designs)
    curvatures = chunk.map(lambda known: _row_hessian(chunk, nodes, known), theta)
    products = []
    for (i, j), curvature in curvatures.items():
        weights = chunk.weighted(curvature)
        for (m, a), (n, b) in product(enumerate(designs[nodes[i]]), enumerate(designs[nodes[j]])):
            if i != j or m <= n:
                first, second = sorted((a, b), key=lambda piece: ORDER.index(type(piece)))
                products.append((first, second, weights, (i, m) == (j, n)))
    return products


def _row_hessian(
    chunk: Chunk, nodes: list[Node], known: Mapping[Node, Array]
) -> dict[tuple[int, int], Array]:
    """One triangle of a row's second derivatives in the cuts.

    Unrolled entry by entry, they compile to plain loops over rows, with known zeros left out.
    """
    graph = chunk.plan.graph
    at = [jnp.asarray(value) for value in graph.evaluate(nodes, known)]

    def density(values: list[Array]) -> Array:
        return graph.evaluate([graph.output], {**known, **dict(zip(nodes, values, strict=True))})[0]

    entries = {}
    for i, value in enumerate(at):

        def slopes(moved: Array, i: int = i) -> list[Array]:
            values = [*at[:i], moved, *at[i + 1 :]]
            return _value_and_gradient(density, chunk.plan.forward)(values)[1][: i + 1]

        for j, entry in enumerate(jax.jvp(slopes, (value,), (jnp.ones_like(value),))[1]):
            entries[i, j] = entry.reshape(())
    return entries


def _sum_design(chunk: Chunk, theta: Array, cuts: Cuts, node: Node) -> Dense:
    graph, views = chunk.plan.graph, cuts.sums[node]

    def coefficients(known: Mapping[Node, Array]) -> list[Array]:
        def total(values: list[Array]) -> Array:
            return graph.evaluate([node], {**known, **dict(zip(views, values, strict=True))})[0]

        return [part.reshape(-1) for part in jax.grad(total)(graph.evaluate(views, known))]

    parts = chunk.map(coefficients, theta)
    positions = np.concatenate([cuts.views[view].reshape(-1) for view in views]).tolist()
    if len(parts) == len(positions):
        return Dense(positions, jnp.stack([part[:, 0] for part in parts]), row_axis=1)
    return Dense(positions, jnp.concatenate(parts, axis=1), row_axis=0)


def _lookup_design(chunk: Chunk, theta: Array, cuts: Cuts, node: Node) -> Coded:
    view, index = cuts.lookups[node]
    positions = cuts.views[view].tolist()
    (codes,) = chunk.nodes([index], theta)
    return Coded(positions, jnp.clip(codes, 0, len(positions) - 1)[None])
