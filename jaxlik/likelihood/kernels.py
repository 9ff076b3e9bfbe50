"""The compiled passes over one block of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik import lapack
from jaxlik.arrays import IN_BOUNDS
from jaxlik.data.source import Block
from jaxlik.likelihood import audit, derivatives, executables, pieces
from jaxlik.likelihood.graph import Node
from jaxlik.likelihood.plan import Chunk, Plan
from jaxlik.likelihood.tracing import KEPT
from jaxlik.parameters.links import Link

Constants = Sequence[Array]

_FIRST = np.int32(0)


@lru_cache(maxsize=KEPT)
def compiled(kernel: Callable[..., Any], plan: Plan, *static: Any) -> Callable[..., Any]:
    # Do not ask XLA for 512-bit vectors here: they are faster, but its arctan is then wrong.
    return executables.jit(lapack.unbatched(partial(kernel, plan, *static)), plan.graph)


def _chunk(plan: Plan, constants: Constants, block: Block, index: Any = _FIRST) -> Chunk:
    return Chunk(plan, constants, *plan.geometry.read(block, index))


def _fold(
    plan: Plan, constants: Constants, block: Block, step: Callable[[Any, Chunk], Any], initial: Any
) -> Any:
    if plan.geometry.chunk == plan.geometry.capacity:
        return step(initial, _chunk(plan, constants, block))
    return lax.fori_loop(
        _FIRST,
        plan.geometry.chunk_count(block),
        lambda index, total: step(total, _chunk(plan, constants, block, index)),
        initial,
    )


def _add_score(total: Sequence[Array], chunk: Chunk, theta: Array) -> tuple[Array, Array]:
    value, score = derivatives.value_and_score(chunk, theta)
    return total[0] + value, total[1] + score


def first_order(
    plan: Plan, constants: Constants, theta: Array, block: Block
) -> tuple[Array, Array]:
    """The log-likelihood and score."""
    plan = replace(plan, geometry=plan.geometry.narrowed())
    zero = jnp.zeros(()), jnp.zeros(plan.size)
    return _fold(plan, constants, block, partial(_add_score, theta=theta), zero)


def second_order(
    plan: Plan, constants: Constants, theta: Array, block: Block
) -> tuple[Array, Array, Array]:
    """The log-likelihood, score and information."""
    # This chunk gives the shapes of the running sums. Nothing reads its values, so it is not run.
    template = _chunk(plan, constants, block)
    cuts = derivatives.cuts_of(template)
    pairs = [(a, b, same) for a, b, _, same in derivatives.hessian_products(template, theta, cuts)]
    directions = (cuts.uncut[:, None] == jnp.arange(plan.size)).astype(float)

    def step(total: Any, chunk: Chunk) -> Any:
        first, sums, rows = total
        products = derivatives.hessian_products(chunk, theta, cuts)
        sums = [pieces.add_product(s, *product) for s, product in zip(sums, products, strict=True)]
        if len(directions):
            rows += derivatives.hessian_times(chunk, theta, directions)
        return _add_score(first, chunk, theta), sums, rows

    zero = jnp.zeros(()), jnp.zeros(plan.size)
    initial = zero, [pieces.zero_product(*pair) for pair in pairs], jnp.zeros_like(directions)
    (value, score), sums, rows = _fold(plan, constants, block, step, initial)
    half = jnp.zeros((plan.size, plan.size))
    for total, pair in zip(sums, pairs, strict=True):
        half = pieces.place_product(half, total, *pair)
    if len(directions) == plan.size:
        half = rows / 2
    elif len(directions):
        half = half.at[:, cuts.uncut].set(rows.T / 2).at[cuts.uncut].set(rows / 2)
    return value, score, -(half + half.T)


def in_batch(
    plan: Plan,
    kernel: Callable[..., Any],
    static: tuple[Any, ...],
    own: tuple[int, ...],
    tile: int,
    results: int,
    constants: Constants,
    points: tuple[Array, ...],
    work: Array,
    count: Array,
    block: Block,
) -> Any:
    """Another kernel, for the first `count` columns of `work`, a tile of them at a time.

    A column says which of the points to use, which segment of the `own` fields, and to which of the
    results to add. Whatever the members share, which may be the point, is computed once a tile.
    """
    fields, same = len(plan.geometry.fields), points[0].ndim == 1
    header = jnp.where(np.isin(np.arange(fields + 1) - 1, own), 0, block.header)

    @jax.jit
    def one(point: tuple[Array, ...], values: tuple[Array, ...]) -> Any:
        buffers = dict(enumerate(block.buffers[:fields])) | dict(zip(own, values, strict=True))
        return kernel(plan, *static, constants, *point, Block(tuple(buffers.values()), header))

    def take(arrays: Any, rows: Any) -> Any:
        return jax.tree.map(lambda a: a.at[rows].get(**IN_BOUNDS), arrays)

    def step(index: Array, totals: Any) -> Any:
        members, segments, places = lax.dynamic_slice_in_dim(work, index * tile, tile, axis=1)
        given = points if same else take(points, members)
        parts = jax.vmap(one, (None if same else 0, 0))(
            given, take(block.buffers[fields:], segments)
        )
        return jax.tree.map(
            lambda total, part: total.at[places].add(part, mode="drop"), totals, parts
        )

    shapes = one.eval_shape(points if same else take(points, 0), take(block.buffers[fields:], 0))
    zeros = jax.tree.map(lambda s: jnp.zeros((results, *s.shape), s.dtype), shapes)
    return lax.fori_loop(0, (count + tile - 1) // tile, step, zeros)


def along(
    plan: Plan, constants: Constants, theta: Array, directions: Array, block: Block
) -> tuple[Array]:
    """The information times each row of `directions`, without forming the information."""

    def step(total: Array, chunk: Chunk) -> Array:
        return total - derivatives.hessian_times(chunk, theta, directions)

    return (_fold(plan, constants, block, step, jnp.zeros_like(directions)),)


def slopes(
    plan: Plan, constants: Constants, theta: Array, directions: Array, block: Block
) -> tuple[Array]:
    """The score times each row of `directions`, combined within rows before it is summed."""

    def step(total: Array, chunk: Chunk) -> Array:
        return total + derivatives.score_times(chunk, theta, directions)

    return (_fold(plan, constants, block, step, jnp.zeros(len(directions))),)


def _by_row(
    plan: Plan, constants: Constants, block: Block, function: Callable[[Chunk], Any]
) -> Any:
    if plan.joint:
        return function(_chunk(plan, constants, block))
    size, capacity = plan.geometry.chunk, plan.geometry.capacity

    def step(total: Any, chunk: Chunk) -> Any:
        start, results = total
        write = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return start + size, jax.tree.map(write, results, function(chunk))

    shapes = jax.eval_shape(lambda: function(_chunk(plan, constants, block)))
    empty = jax.tree.map(lambda s: jnp.zeros((capacity, *s.shape[1:]), s.dtype), shapes)
    return _fold(plan, constants, block, step, (0, empty))[1]


def node_values(
    plan: Plan, nodes: tuple[Node, ...], constants: Constants, theta: Array, block: Block
) -> list[Array]:
    """Some of the graph's nodes, by row."""
    return _by_row(plan, constants, block, lambda chunk: chunk.nodes(nodes, theta))


def linearization(
    plan: Plan, constants: Constants, theta: Array, block: Block
) -> tuple[Array, Array]:
    """The value and Jacobian of a function that reads no data."""
    values = _chunk(plan, constants, block).values
    jacobian = jax.jacfwd if plan.forward or plan.size <= 64 else jax.jacrev
    return values(theta), jacobian(values)(theta)


def weighted_hessian(
    plan: Plan, constants: Constants, theta: Array, weights: Array, block: Block
) -> tuple[Array]:
    """The Hessian of a weighted sum of the entries of a function that reads no data."""
    values = _chunk(plan, constants, block).values
    return (jax.hessian(lambda at: values(at).ravel() @ weights)(theta),)


def over_points(
    plan: Plan, slot: int | None, constants: Constants, thetas: Array, values: Any, block: Block
) -> Array:
    """By row, the function at each of the thetas, with each value in one constant's place.

    One theta may stand for all.
    """

    def columns(chunk: Chunk) -> Array:
        def one(theta: Array, value: Array) -> Array:
            own = [value if index == slot else c for index, c in enumerate(constants)]
            return replace(chunk, constants=own).values(theta)

        return jax.vmap(one, (0 if thetas.ndim > 1 else None, 0), -1)(thetas, values)

    return _by_row(plan, constants, block, columns)


def row_scores(plan: Plan, constants: Constants, theta: Array, block: Block) -> Array:
    return _by_row(plan, constants, block, lambda chunk: jax.jacfwd(chunk.values)(theta))


def stray_indices(
    plan: Plan, nodes: tuple[Node, ...], constants: Constants, theta: Array, block: Block
) -> Array:
    """By row and lookup: the position of an index that is out of range (or -1), and that index."""

    def strays(known: Any) -> Array:
        return jnp.array([audit.stray_index(plan.graph, node, known) for node in nodes])

    return _by_row(plan, constants, block, lambda chunk: chunk.map(strays, theta))


def one_row(
    plan: Plan, constants: Constants, theta: Array, row: Array, block: Block
) -> dict[Node, Array]:
    """The graph's inputs in one row of a block."""
    inputs = _chunk(plan, constants, block, row // plan.geometry.chunk).map(dict, theta)
    return {node: values[row % plan.geometry.chunk] for node, values in inputs.items()}


def varying(
    plan: Plan, node: Node, _: Constants, inputs: dict[Node, Array], values: Array
) -> Array:
    """The function at these inputs, with one of them taking each of the values in turn."""
    graph, values = plan.graph, values.astype(inputs[node].dtype)
    return jax.vmap(lambda value: graph.evaluate([graph.output], inputs | {node: value})[0])(values)


def row_slopes(
    plan: Plan, constants: Constants, theta: Array, directions: Array, block: Block
) -> Array:
    """Each row's derivative along each of the directions."""
    return _by_row(
        plan, constants, block, lambda chunk: derivatives.row_slopes(chunk, theta, directions).T
    )


def outer_products(
    plan: Plan, power: int, constants: Constants, theta: Array, directions: Array, block: Block
) -> tuple[Array]:
    """The sum over rows of those derivatives' products, times a power of the weight."""

    def step(total: Array, chunk: Chunk) -> Array:
        slopes = derivatives.row_slopes(chunk, theta, directions)
        return (
            total
            + (slopes * (1.0 if plan.joint and plan.weights is None else chunk.weights**power))
            @ slopes.T
        )

    return (_fold(plan, constants, block, step, jnp.zeros((len(directions),) * 2)),)


def predictions(
    plan: Plan,
    link: Link,
    constants: Constants,
    theta: Array,
    directions: Array,
    sums: Array,
    reach: Array,
    block: Block,
) -> Array:
    """By row: the inverse link of the function, its standard error, and its two limits.

    The rows of `sums` weight the squared slopes along the directions. The first gives the
    variance; where the second gives more than zero, there is none.
    """

    def columns(chunk: Chunk) -> Array:
        centre, squares = chunk.values(theta), derivatives.row_slopes(chunk, theta, directions) ** 2
        variance, excess = sums @ squares
        se = jnp.where(excess <= 0, jnp.sqrt(variance), jnp.nan)
        value, spread = jax.jvp(link.inverse, (centre,), (se,))
        ends = link.inverse(centre - reach * se), link.inverse(centre + reach * se)
        parts = [value, jnp.abs(spread), jnp.minimum(*ends), jnp.maximum(*ends)]
        # Fused into the stack, their arithmetic would not be vectorized.
        return jnp.stack(lax.optimization_barrier(parts), axis=-1)

    return _by_row(plan, constants, block, columns)
