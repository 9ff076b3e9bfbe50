"""A log-likelihood on data, as an objective that an optimizer can expand."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from jax import Array
from jax.extend.core import jaxprs_in_params, primitives

from jaxlik import device
from jaxlik.arrays import Floats, Numbers
from jaxlik.data.source import Source
from jaxlik.errors import ModelError
from jaxlik.likelihood import kernels
from jaxlik.likelihood.graph import Graph, Node
from jaxlik.likelihood.plan import Plan
from jaxlik.likelihood.structure import costly_data_terms
from jaxlik.likelihood.tracing import KEPT
from jaxlik.optimize.objective import Expansion
from jaxlik.parameters.links import Link
from jaxlik.settings import require_jax

_BATCH = 4096
_REORDERING = 1e-13  # bounds the change in a sum that is added in another order, per unit of terms
_CHEAP_WORK = 2e6  # rows times parameters squared; such a pass takes under a millisecond


class Likelihood:
    """Adds a traced density over the rows of a source."""

    def __init__(
        self, plan: Plan, constants: Sequence[Array], source: Source, cheap: bool = True
    ) -> None:
        # JAX cannot run a `while_loop` backwards.
        self.plan = replace(plan, forward=plan.forward or _loops(plan.graph))
        self.constants, self.source = tuple(constants), source
        self.cheap = cheap and source.resident and source.count * (plan.size**2 + 50) <= _CHEAP_WORK
        self.latest: tuple[Floats, bool, float, Floats] | None = None
        self._kernels: dict[Any, Callable[..., Any]] = {}

    def kernel(self, kernel: Callable[..., Any], *static: Any) -> Callable[..., Any]:
        require_jax()
        if (key := (kernel, self.plan.graph, *static)) not in self._kernels:
            self._kernels[key] = kernels.compiled(kernel, self.plan, *static)

        def run(*arguments: Any) -> Any:
            try:
                return self._kernels[key](self.constants, *arguments)
            except (NotImplementedError, ValueError, TypeError) as error:
                raise ModelError(
                    "JAX cannot differentiate this function as often as standard errors need. "
                    "jl.special has incomplete gamma and beta functions that it can. Write it "
                    "without "
                    f"the part that JAX names: {str(error).splitlines()[0]}"
                ) from error

        return run

    def expand(self, theta: Floats, curvature: bool) -> Expansion:
        # For a small fit, compiling a second kernel would cost far more than running this one.
        kernel = kernels.second_order if curvature or self.cheap else kernels.first_order
        value, score, *information = self.source.sum(partial(self.kernel(kernel), theta))
        expansion = Expansion(float(value), score, information[0] if curvature else None)
        self.latest = theta.copy(), curvature, expansion.value, score
        undefined = any(np.isnan(part).any() for part in (score, *information))
        if self.plan.joint and information:
            # Where rows cancel, reverse mode also leaves noise for a parameter that has no effect.
            noise = np.abs(information[0]).sum(axis=0) + np.abs(score)
            undefined |= bool(
                ((np.diag(information[0]) == 0) & (noise > 0) & (np.abs(score) < 1e-8)).any()
            )
        if self.plan.forward or not (undefined and np.isfinite(value)):
            return expansion
        # Reverse mode draws NaN from the unused branch of a `where`, and forward mode does not.
        reverse = self.plan
        self.guard()
        retried = self.expand(theta, curvature)
        if not retried.finite:
            self.plan = reverse
        return retried

    def repeats(self, theta: Floats, curvature: bool, value: float, score: Floats) -> bool:
        """Whether a pass gives this value and score again, as it does if nothing has changed."""
        now = self.expand(theta, curvature)
        if device.on_accelerator():  # its sums by level are added in no fixed order
            noise = _REORDERING * self.source.count
            return bool(np.isclose(now.value, value, _REORDERING, noise, equal_nan=True))
        return np.array_equal([now.value, *now.score], [value, *score], equal_nan=True)

    def guard(self) -> None:
        """From now on, take care where the density's arithmetic saturates. It is slower."""
        self.plan = replace(self.plan, graph=self.plan.graph.guarded, forward=True)

    def _by_direction(self, kernel: Callable[..., Any], theta: Floats, basis: Floats) -> Floats:
        size, count = basis.shape
        # Each width is compiled, so a few serve all.
        width = size if size <= 16 else min(4 ** int(np.ceil(np.log2(max(count, 1)) / 2)), size)
        directions = np.zeros((max(width, count), size))
        directions[:count] = basis.T
        return self.source.sum(partial(self.kernel(kernel), theta, directions))[0][:count].T

    def along(self, theta: Floats, basis: Floats) -> Floats:
        return self._by_direction(kernels.along, theta, basis)

    def slopes(self, theta: Floats, basis: Floats) -> Floats:
        return self._by_direction(kernels.slopes, theta, basis)

    def _by_row(self, kernel: Callable[..., Array]) -> Numbers:
        if self.plan.joint:
            values, count = np.array(kernel(self.source.blocks[0])), self.source.count
            return (
                values[:count]
                if count < self.plan.geometry.chunk and values.ndim and self.by_row
                else values
            )
        return self.source.gather(kernel)

    def values(self, theta: Floats, node: Node | None = None) -> Numbers:
        """The traced function, or one of its nodes, in each row and without weights."""
        kernel = self.kernel(
            kernels.node_values, (self.plan.graph.output if node is None else node,)
        )
        return self._by_row(lambda block: kernel(theta, block)[0])

    def scores(self, theta: Floats) -> Floats:
        return self._by_row(partial(self.kernel(kernels.row_scores), theta))

    def row_slopes(self, theta: Floats, basis: Floats) -> Floats:
        """Rows by columns of the basis, without weights."""
        return self._by_row(partial(self.kernel(kernels.row_slopes), theta, basis.T))

    def outer_products(self, theta: Floats, basis: Floats, power: int) -> Floats:
        return self.source.sum(partial(self.kernel(kernels.outer_products, power), theta, basis.T))[
            0
        ]

    def predictions(
        self, theta: Floats, link: Link, basis: Floats, sums: Floats, reach: float
    ) -> Floats:
        return self._by_row(
            partial(self.kernel(kernels.predictions, link), theta, basis.T, sums, reach)
        )

    def on(self, source: Source, weights: int | None) -> "Likelihood":
        """The same function on a source that has the same fields, or more."""
        plan = replace(self.plan, geometry=source.geometry, weights=weights)
        return Likelihood(plan, self.constants, source, self.cheap)

    @property
    def by_row(self) -> bool:
        """False for a joint density that gives only its total."""
        return not self.plan.joint or bool(self.plan.graph.types[self.plan.graph.output].shape)

    def stray_indices(self, theta: Floats, nodes: tuple[Node, ...]) -> Numbers:
        return self._by_row(partial(self.kernel(kernels.stray_indices, nodes), theta))

    def in_one_column(self, theta: Floats, row: int, node: Node) -> Callable[[Floats], Floats]:
        """One row's value, as a function of what one of its columns holds."""
        block, position = self.source.locate(row)
        inputs = self.kernel(kernels.one_row)(theta, np.int32(position), block)
        kernel = partial(self.kernel(kernels.varying, node), inputs)

        def function(values: Floats) -> Floats:
            batches = np.resize(values, (-(-len(values) // _BATCH), _BATCH))  # one compiled size
            return np.concatenate([kernel(batch) for batch in batches])[: len(values)]

        return function

    def hessian(self, theta: Floats, weights: Floats) -> Floats:
        return self.source.sum(partial(self.kernel(kernels.weighted_hessian), theta, weights))[0]

    def over_points(self, thetas: Floats, slot: int | None = None, values: Any = None) -> Floats:
        """As the kernel, with the points along the first axis."""
        kernel, count = (
            self.kernel(kernels.over_points, slot),
            len(thetas if values is None else values),
        )
        width = 1024 if not self.plan.geometry.fields else 32 if self.source.count < 100_000 else 1
        parts = []
        for picks in np.resize(np.arange(count), (-(-count // width), width)):  # one compiled size
            own = (
                thetas if thetas.ndim == 1 else thetas[picks],
                None if values is None else values[picks],
            )
            parts.append(np.moveaxis(self._by_row(partial(kernel, *own)), -1, 0))
        return np.concatenate(parts)[:count]

    def linearize(self, theta: Floats) -> list[Floats]:
        return self.source.sum(partial(self.kernel(kernels.linearization), theta))

    @property
    def data_terms(self) -> tuple[Node, ...]:
        plan = self.plan
        varied = tuple(node for node, _ in (*plan.slots, *plan.predictors))
        return _data_terms(plan.graph, varied, tuple(node for node, _ in plan.columns))

    def with_data_terms_stored(self) -> "Likelihood":
        """The same likelihood, with costly terms that hold no parameter computed just once."""
        plan, nodes = self.plan, self.data_terms
        if not nodes:
            return self
        kernel = self.kernel(kernels.node_values, nodes)
        source = self.source.extended(partial(kernel, np.zeros(plan.size)))
        stored = tuple((node, len(plan.geometry.fields) + i) for i, node in enumerate(nodes))
        plan = replace(plan, geometry=source.geometry, columns=plan.columns + stored)
        return Likelihood(plan, self.constants, source, self.cheap)


@lru_cache(maxsize=KEPT)
def _data_terms(
    graph: Graph, varied: tuple[Node, ...], columns: tuple[Node, ...]
) -> tuple[Node, ...]:
    return tuple(costly_data_terms(graph, varied, columns)[:4])  # each takes a column of memory


@lru_cache(maxsize=KEPT)
def _loops(graph: Graph) -> bool:
    """Whether there is a `while_loop` to differentiate. One behind a rule of its own is not."""
    return any(_holds_loop(step) for step in graph.steps)


def _holds_loop(step: Any) -> bool:
    """Of a graph's step, or of an equation inside one."""
    if step.primitive in (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p):
        return False
    inner = (equation for jaxpr in jaxprs_in_params(step.params) for equation in jaxpr.eqns)
    return step.primitive is primitives.while_p or any(map(_holds_loop, inner))
