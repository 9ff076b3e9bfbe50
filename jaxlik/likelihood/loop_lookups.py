"""Finds out whether an index is out of range inside a loop or a branch, where JAX clamps it.

Such a lookup has no node of its own to examine. So a twin of the density is made, in which it
gives a wrong entry. If the twin's values differ, an index was out of range and it mattered.
"""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlik.likelihood.audit import disturbed, out_of_range
from jaxlik.likelihood.graph import Graph, Node, Step
from jaxlik.likelihood.tracing import KEPT
from jaxlik.rewriting import rewritten


@lru_cache(maxsize=KEPT)
def twin_of(graph: Graph, columns: tuple[Node, ...]) -> Graph | None:
    """None unless something is looked up in a loop or branch that is given codes from the data."""
    from_data = graph.downstream(columns)

    def twin(step: Step) -> Step:
        codes = [node for node in step.inputs if graph.types[node].dtype in (jnp.int32, jnp.int64)]
        if step.name not in ("scan", "while", "cond") or from_data.isdisjoint(codes):
            return step
        params = {name: rewritten(part, step=_twin_step) for name, part in step.params.items()}
        same = all(params[name] is part for name, part in step.params.items())
        return step if same else step._replace(params=params)

    steps = list(map(twin, graph.steps))
    same = all(new is old for new, old in zip(steps, graph.steps, strict=True))
    return None if same else graph.with_steps(steps, "lookups disturbed")


def _twin_step(equation: Any) -> Any:
    name, params = equation.primitive.name, equation.params
    clamped_on_purpose = params.get("mode") is lax.GatherScatterMode.CLIP
    if name not in ("dynamic_slice", "gather") or clamped_on_purpose:
        return equation
    lookup = jax.jit(partial(_lookup, equation.primitive, params))
    (call,) = jax.make_jaxpr(lookup)(*(var.aval for var in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _lookup(primitive: Any, params: dict[str, Any], table: Array, *indices: Array) -> Array:
    stray, _ = out_of_range(primitive.name, params, table, indices)
    return disturbed(primitive.bind(table, *indices, **params), stray)
