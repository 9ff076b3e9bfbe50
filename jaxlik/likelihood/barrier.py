"""Finds the edges of a density's support in its trace, and builds a barrier that falls at them."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.tracing import trace

_ROOTS = ("log", "log1p", "sqrt", "rsqrt", "pow")  # their first operand has a least value
_COMPARISONS = ("lt", "le", "gt", "ge")


def barrier_of(likelihood: Likelihood) -> Likelihood | None:
    """The sum of the logs of the distances to whatever could be an edge, or None if nothing is."""
    plan, graph = likelihood.plan, likelihood.plan.graph
    varying = graph.downstream(node for node, _ in (*plan.slots, *plan.predictors))
    guarded = not np.isfinite(graph.numbers).all()  # some branch gives minus infinity or NaN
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
            first, *others = graph.evaluate(step.inputs, known)
            gap = (
                jnp.abs(first - others[0])
                if step.name in _COMPARISONS
                else first + (step.name == "log1p")
            )
            usable = (gap > 0) & jnp.isfinite(gap)  # an unused branch may be past its edge
            total += jnp.log(jnp.where(usable, gap, 1.0)).sum()
        return total

    types = [jax.ShapeDtypeStruct(graph.types[n].shape, graph.types[n].dtype) for n in graph.inputs]
    new, constants = trace(barrier, types)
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
