"""The estimate as a pure JAX function, differentiated through the equation that it solves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import TRIALS, Definition
from jaxlik.estimation.firth import row_information, traced_penalty
from jaxlik.estimation.mistakes import refuse_by_trace
from jaxlik.estimation.regularity import PROBE, agrees, is_clear_of_limits, is_plain, random_signs
from jaxlik.estimation.starts import lay_out, typical_entries
from jaxlik.estimation.traced_data import TracedData, traced_data
from jaxlik.implicit import as_root, opened
from jaxlik.likelihood import audit
from jaxlik.likelihood.calling import call, one_number
from jaxlik.likelihood.graph import Graph
from jaxlik.likelihood.tracing import afresh
from jaxlik.optimize import definite, trust_region
from jaxlik.optimize.definite import inverse_root
from jaxlik.optimize.rules import Stop
from jaxlik.optimize.trust_region import Settings, State
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.views import Parameters, TracedValues, labelled_parameters
from jaxlik.record import Record
from jaxlik.settings import require_jax

Function = Callable[[Array], Array]
_FEW = 4
_RIDGE = 1e-12  # of the diagonal; it lets a collinear design have a start


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solved:
    """A pytree of JAX arrays. Unless `converged`, the rest means nothing and has no gradient."""

    params: TracedValues
    se: TracedValues
    loglik: Array
    converged: Array


def solve(
    definition: Definition, given: Any, start: Mapping[str, Any] | None, weights: Any, max_iter: int
) -> Solved:
    require_jax()
    if definition.whole or definition.system or definition.arranged:
        raise ModelError(
            "solve does not take random effects, or the Cox, series, mixture and mvnormal "
            "models. Use fit."
        )
    data = traced_data(definition, given, weights)
    layout = lay_out(
        data.definition, {n: (design, None) for n, design in data.designs.items()}, {}, None
    )
    if not layout.size:
        raise ModelError("There is nothing to estimate. For the value alone, call model.loglik.")
    first, entries = lax.stop_gradient(_start(data, layout, start)), partial(_entries, layout)
    with afresh():
        parts, enclosed = opened(
            lambda at: (_loglik(data, layout, at), _penalty(data, layout, at)), first
        )

    def functions(gate: Callable[[Array], Array]) -> tuple[Function, Function, Function]:
        """The log-likelihood, objective and score, which read each traced value through a gate."""
        read = [gate(c) if isinstance(c, jax.core.Tracer) else c for c in enclosed]
        both = partial(parts, read)

        def objective(theta: Array) -> Array:
            return jnp.add(*both(theta))

        # Forward mode survives the unused branch of a `where`, and costs little for few parameters.
        slope = jax.jacfwd if layout.size <= _FEW else jax.grad
        return lambda theta: both(theta)[0], objective, slope(objective)

    def by_matrix(linear: Function, vector: Array) -> Array:
        root = inverse_root(-jax.jacfwd(linear)(vector))
        return -root @ (vector @ root)

    loglik, objective, score = functions(lax.stop_gradient)
    reached = _climb(objective, score, first, max_iter)
    converged = (
        _is_regular(score, reached, layout.constraints.limited)
        & jnp.isfinite(loglik(reached))
        & _indexes_in_range(data, layout, reached)
    )
    # A failed fit's NaN, times a cotangent of zero, would spoil the gradient that others share.
    loglik, objective, score = functions(lambda c: jnp.where(converged, c, lax.stop_gradient(c)))
    theta = as_root(score, reached, by_matrix)
    firth = data.definition.regression and data.definition.regression.firth
    basis = inverse_root(-jax.jacfwd(jax.grad(loglik) if firth else score)(theta))
    squares = jnp.sum((jax.jacfwd(entries)(theta) @ basis) ** 2, axis=1)
    squares *= _inflation(data)
    errors = jnp.where(layout.estimated, jnp.sqrt(jnp.where(layout.estimated, squares, 1.0)), 0.0)
    return Solved(
        TracedValues(layout, entries(theta)),
        TracedValues(layout, jnp.where(converged, errors, jnp.nan)),
        loglik(theta),
        converged,
    )


def _inflation(data: TracedData) -> Numbers:
    """The n/(n-k) that a fit's covariance has by default."""
    if not data.definition.single_scale(data.designs):
        return 1.0
    nobs = data.rows if data.weights is None else data.weights.sum()
    spare = nobs - len(data.designs["mu"].names)
    return nobs / jnp.where(spare > 0, spare, jnp.nan)


def _is_regular(score: Function, theta: Array, limited: Mask) -> Array:
    slope, information = score(theta), -jax.jacfwd(score)(theta)
    basis, move = inverse_root(information), PROBE * random_signs(len(theta))
    return (
        is_plain(theta, slope, information, basis)
        & is_clear_of_limits(basis, limited)
        & agrees(move, slope - score(theta + basis @ move), basis)
    )


def _inputs(layout: Layout, theta: Array) -> dict[str, Array]:
    return {
        name: jnp.asarray(b.spec.start)
        if b.spec.fixed
        else theta[b.raw].reshape(b.spec.transform.raw_shape)
        for name, b in layout.blocks.items()
    }


def _predictors(data: TracedData, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return {
        n: matrix @ inputs[n] + (0.0 if data.offsets[n] is None else data.offsets[n])
        for n, matrix in data.matrices.items()
    }


def _density(
    definition: Definition,
    shared: dict[str, Array],
    predictors: dict[str, Array],
    row: dict[str, Array],
) -> Array:
    p, d = Parameters(definition.specs, shared | predictors), Record("column", row, row.__getitem__)
    value = call("The density", definition.density, p, d, by_row=not definition.joint)
    return value.sum() if definition.joint else one_number("The density", value)


def _arguments(data: TracedData, layout: Layout, theta: Array) -> tuple[dict[str, Array], ...]:
    inputs = _inputs(layout, theta)
    shared = {name: value for name, value in inputs.items() if name not in data.matrices}
    return (
        shared,
        _predictors(data, inputs),
        {name: jnp.asarray(c) for name, c in data.columns.items()},
    )


def _over_rows(
    data: TracedData, function: Callable[..., Array], arguments: tuple[Any, ...]
) -> Array:
    return (
        function(*arguments)
        if data.definition.joint
        else jax.vmap(function, (None, 0, 0), axis_size=data.rows)(*arguments)
    )


def _loglik(data: TracedData, layout: Layout, theta: Array) -> Array:
    values = _over_rows(data, partial(_density, data.definition), _arguments(data, layout, theta))
    if data.weights is None:
        return values.sum()
    return jnp.where(jnp.isfinite(values) | (data.weights != 0), values, 0) @ data.weights


def _indexes_in_range(data: TracedData, layout: Layout, theta: Array) -> Array:
    """Also refuses the mistakes that the density's trace shows by itself."""
    definition, arguments = data.definition, lax.stop_gradient(_arguments(data, layout, theta))
    example = (
        arguments
        if definition.joint
        else (arguments[0], *jax.tree.map(lambda a: a[0], arguments[1:]))
    )
    traced = jax.make_jaxpr(partial(_density, definition))(*example)
    graph = Graph(traced.jaxpr, object())
    shared, predictors, columns = (
        tuple(part.values())
        for part in jax.tree.unflatten(
            jax.tree.structure(arguments), graph.inputs[len(traced.consts) :]
        )
    )
    refuse_by_trace(graph, None if definition.joint else predictors + columns, data.rows)
    free = tuple(
        node
        for node, name in zip(shared, sorted(arguments[0]), strict=True)
        if not layout.blocks[name].spec.fixed
    )
    nodes = audit.lookups(graph, columns, predictors + free, definition.joint)

    def strays(*values: Any) -> Array:
        known = dict(
            zip(
                graph.inputs,
                lax.stop_gradient([*traced.consts, *jax.tree.leaves(values)]),
                strict=True,
            )
        )
        return jnp.array([audit.stray_index(graph, node, known)[0] >= 0 for node in nodes], bool)

    return ~_over_rows(data, strays, arguments).any()


def _penalty(data: TracedData, layout: Layout, theta: Array) -> Array:
    definition, inputs = data.definition, _inputs(layout, theta)
    if definition.penalty:
        return one_number(
            "The penalty",
            call("The penalty", definition.penalty, labelled_parameters(layout, inputs, False)),
        )
    if not (regression := definition.regression) or not regression.firth:
        return jnp.zeros(())
    matrix, counts = (
        data.matrices["mu"],
        data.columns.get(TRIALS, 1.0) * (1.0 if data.weights is None else data.weights),
    )
    information = row_information(regression.law, regression.link)
    return traced_penalty(information, matrix, counts, _predictors(data, inputs)["mu"])


def _climb(objective: Function, score: Function, start: Array, steps: int) -> Array:
    settings = np.array(Settings())

    def advance(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, count = carry
        at = state.trial
        state = trust_region.update(
            state, objective(at), score(at), -jax.jacfwd(score)(at), settings
        )
        unbent = state.stop == trust_region.UNBENT
        return lax.cond(
            unbent, lambda: trust_region.bend(state, settings), lambda: state
        ), count + 1

    blank = trust_region.blank(start, np.zeros((len(start),) * 2))
    state, _ = lax.while_loop(
        lambda c: (c[0].stop == 0) & (c[1] <= steps), advance, (blank, jnp.zeros((), int))
    )
    return jnp.where(state.stop == Stop.FLAT, state.trial, state.theta)


def _entries(layout: Layout, theta: Array) -> Array:
    p = labelled_parameters(layout, _inputs(layout, theta), False)
    return jnp.concatenate([b.spec.transform.entries(p[name]) for name, b in layout.blocks.items()])


def _start(data: TracedData, layout: Layout, given: Mapping[str, Any] | None) -> Array:
    entries = jnp.asarray(layout.completed({}))
    if data.definition.regression and not (given and set(dict(given)) >= set(layout.blocks)):
        entries = _typical(data, layout)
    for name, value in dict(given or {}).items():
        positions, value = layout.positions(name), jnp.asarray(value, float)
        if name not in layout.position and value.ndim:
            value = layout.blocks[name].spec.transform.entries(value)
        entries = entries.at[positions.start : positions.stop].set(value)
    parts = [
        b.spec.transform.unconstrain(b.spec.transform.from_entries(entries[b.labelled]), jnp)
        for b in layout.free
    ]
    return jnp.concatenate([part.ravel() for part in parts])


def _typical(data: TracedData, layout: Layout) -> Array:
    """A user's family gives its starts by NumPy code, so those come by a callback."""
    constants = {name: _constant(data, name) for name in data.designs}
    arguments: Any = lax.stop_gradient((constants, data.columns, data.offsets, data.weights))
    entries: Callable[..., Numbers] = partial(typical_entries, data.definition, layout)
    assert data.definition.regression is not None
    if data.definition.regression.law.recipe:
        return entries(*jax.tree.map(jnp.asarray, arguments), jnp)

    def on_host(*given: Any) -> Floats:
        return entries(*jax.tree.map(np.asarray, given))

    shape = jax.ShapeDtypeStruct((len(layout.labels),), np.float64)
    return jax.pure_callback(on_host, shape, *arguments, vmap_method="broadcast_all")


def _constant(data: TracedData, name: str) -> Numbers:
    """The coefficients that come nearest to making a predictor one in every row."""
    intercept = np.array([column == "Intercept" for column in data.designs[name].names], float)
    if intercept.any() or not intercept.size:
        return intercept
    matrix = lax.stop_gradient(jnp.asarray(data.matrices[name], float))
    squares = matrix.T @ matrix
    ridge = jnp.diag(_RIDGE * jnp.diag(squares) + 1e-300)
    return definite.solve(squares + ridge, matrix.sum(axis=0))
