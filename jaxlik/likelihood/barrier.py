"""Finds the edges of a density's support in its trace, and builds a barrier that falls at them."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.likelihood.graph import Graph
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.tracing import trace

_ROOTS = ("log", "log1p", "sqrt", "rsqrt", "pow")  # their first operand has a least value
_COMPARISONS = ("lt", "le", "gt", "ge")
# A start on a wall counts as this far inside it, and as worse than any point that really is.
_ON_THE_WALL = 1e-7
_LOG_ON_THE_WALL = -50.0


def _may_have_a_wall(graph: Graph) -> bool:
    """It shows as a number that is not finite, unless it is in a branch or is the log of a test."""
    tests = graph.downstream(
        step.outputs[0]
        for step in graph.steps
        if step.name == "convert_element_type" and graph.types[step.inputs[0]].dtype == bool
    )
    return not np.isfinite(graph.numbers).all() or any(
        step.name == "cond" or (step.name == "log" and step.inputs[0] in tests)
        for step in graph.steps
    )


def _log_gaps(name: str, first: Array, *others: Array) -> Array:
    if name not in _COMPARISONS:
        return _log_where_usable(first + (name == "log1p"))
    # Where the two sides are equal, the gap grows in the direction that keeps the outcome.
    signed = others[0] - first if name in ("le", "gt") else first - others[0]
    gap = jnp.where(signed >= 0, signed, -signed)
    on_the_wall = _LOG_ON_THE_WALL + jnp.log1p(jnp.where(gap == 0, gap, 0) / _ON_THE_WALL)
    return jnp.where(gap == 0, on_the_wall, _log_where_usable(gap))


def _log_where_usable(gap: Array) -> Array:
    usable = (gap > 0) & jnp.isfinite(gap)  # an unused branch may be past its edge
    return jnp.log(jnp.where(usable, gap, 1.0))


def barrier_of(likelihood: Likelihood, every_comparison: bool = False) -> Likelihood | None:
    """The sum of the logs of the distances to whatever could be an edge, or None if nothing is.

    A comparison counts if some branch gives minus infinity or NaN, or with `every_comparison`.
    """
    plan, graph = likelihood.plan, likelihood.plan.graph
    varying = graph.downstream(node for node, _ in (*plan.slots, *plan.predictors))
    guarded = every_comparison or _may_have_a_wall(graph)
    steps = [
        step
        for step in graph.steps_for([graph.output])
        if (step.name in _ROOTS and step.inputs[0] in varying)
        or (guarded and step.name in _COMPARISONS and step.outputs[0] in varying)
    ]
    if not steps:
        return None

    def barrier(*inputs: Array) -> Array:
        known, total = dict(zip(graph.inputs, inputs, strict=True)), jnp.zeros(())
        for step in steps:
            total += _log_gaps(step.name, *graph.evaluate(step.inputs, known)).sum()
        return total

    types = [jax.ShapeDtypeStruct(graph.types[n].shape, graph.types[n].dtype) for n in graph.inputs]
    new, constants = trace(barrier, types, built_in=not graph.opaque)
    nodes = dict(zip(graph.inputs, new.inputs[len(constants) :], strict=True))

    def moved(pairs: Any) -> Any:
        return tuple((nodes[node], source) for node, source in pairs)

    more = tuple(
        zip(
            new.inputs,
            range(len(likelihood.constants), len(likelihood.constants) + len(constants)),
            strict=False,
        )
    )
    plan = replace(
        plan,
        graph=new,
        constants=moved(plan.constants) + more,
        slots=moved(plan.slots),
        predictors=moved(plan.predictors),
        columns=moved(plan.columns),
    )
    return Likelihood(plan, (*likelihood.constants, *constants), likelihood.source)
