"""Finds the structure in a row's density that makes its derivatives cheap.

Parameters usually reach a density through a few numbers per row: `x @ b`, `b[group]`, `sigma`.
Given those cuts, the information is a sum of X'WX products, however the density was spelled.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from jaxlik.arrays import Indices
from jaxlik.likelihood.graph import Graph, Node, Step

_MOST_CUTS = 14  # second derivatives are unrolled, so compile time grows as the square of this
_LEAST_WIDTH = 3  # a sum of fewer parameters is no cheaper than the parameters themselves

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "concatenate", "stack", "broadcast_in_dim"),
    *("slice", "squeeze", "reshape", "transpose", "copy", "convert_element_type"),
}
_COSTLY = {"lgamma", "digamma", "log", "log1p", "pow", "erf", "erfc", "sin", "cos", "bessel_i0e"}


@dataclass(frozen=True, eq=False)
class Cuts:
    """Nodes that hold one number each, and the parameters that get around them all."""

    views: dict[Node, Indices]  # the nodes that only rearrange parameters: their positions
    entries: list[Node]  # one parameter each
    sums: dict[Node, list[Node]]  # linear in these views, with coefficients from the row
    lookups: dict[Node, tuple[Node, Node]]  # a view, indexed by a value from the row
    uncut: Indices


def find_cuts(
    graph: Graph,
    parameters: Mapping[Node, Indices],
    predictors: Collection[Node],
    columns: Collection[Node],
    look_for_sums: bool,
) -> Cuts:
    views = _views(graph, parameters)
    varying, rowwise = graph.downstream([*parameters, *predictors]), graph.downstream(columns)
    linear = _linear_nodes(graph, views, varying) if look_for_sums else {}
    entries, sums, lookups = [], {}, {}
    uncut: set[np.intp] = set()
    pending, seen = [graph.output], set(predictors)
    while pending:
        node = pending.pop()
        if node in seen or node not in varying:
            continue
        seen.add(node)
        if node in views:
            if views[node].size == 1:
                entries.append(node)
            else:
                uncut.update(views[node].flat)
            continue
        step = graph.producer[node]
        sources, root = linear.get(node, ((), None))
        if root == node and node in rowwise and sum(views[s].size for s in sources) >= _LEAST_WIDTH:
            sums[node] = sorted(sources)
        elif _is_lookup(step, views, varying):
            lookups[node] = step.inputs[0], step.inputs[1]
        else:
            pending.extend(step.inputs)
    if len(entries) + len(sums) + len(lookups) > _MOST_CUTS:
        uncut.update(position for view in parameters.values() for position in view.flat)
        entries, sums, lookups = [], {}, {}
    return Cuts(views, sorted(entries), sums, lookups, np.array(sorted(uncut), np.intp))


def _views(graph: Graph, parameters: Mapping[Node, Indices]) -> dict[Node, Indices]:
    views = dict(parameters)
    for step in graph.steps:
        if len(step.inputs) != 1 or step.inputs[0] not in views:
            continue
        source, params = views[step.inputs[0]], step.params
        if step.name == "slice":
            strides = params["strides"] or [1] * source.ndim
            spans = map(slice, params["start_indices"], params["limit_indices"], strides)
            views[step.outputs[0]] = source[tuple(spans)]
        elif step.name == "squeeze" or (step.name == "reshape" and params["dimensions"] is None):
            views[step.outputs[0]] = source.reshape(graph.types[step.outputs[0]].shape)
        elif step.name == "unstack":
            parts = np.moveaxis(source, params["axis"], 0)
            views.update(zip(step.outputs, map(np.asarray, parts), strict=True))
    return views


def _linear_nodes(
    graph: Graph, views: Mapping[Node, Indices], varying: set[Node]
) -> dict[Node, tuple[frozenset[Node], Node | None]]:
    """For each node that is linear in views: those views, and the number it merely rescales."""
    linear = {
        node: (frozenset([node]), None if view.ndim else node) for node, view in views.items()
    }
    for step in graph.steps:
        operands = [node for node in step.inputs if node in varying]
        node = step.outputs[0] if step.outputs else None
        if node is None or node in views or not operands or not set(operands) <= linear.keys():
            continue
        scales = (step.name in ("mul", "dot_general") and len(operands) == 1) or (
            step.name == "div" and step.inputs[1] not in varying
        )
        if (scales or step.name in _LINEAR) and graph.types[node].dtype == np.float64:
            sources = frozenset().union(*(linear[operand][0] for operand in operands))
            roots = {linear[operand][1] for operand in operands}
            root = roots.pop() if len(roots) == 1 else None
            linear[node] = sources, node if root is None and not graph.types[node].shape else root
    return linear


def _is_lookup(step: Step, views: Mapping[Node, Indices], varying: set[Node]) -> bool:
    return (
        step.name == "dynamic_slice"
        and tuple(step.params["slice_sizes"]) == (1,)
        and step.inputs[0] in views
        and step.inputs[1] not in varying
    )


def costly_data_terms(
    graph: Graph, varied: Collection[Node], columns: Collection[Node]
) -> list[Node]:
    """Numbers such as `gammaln(y + 1)`, which are dear and the same in every pass."""
    varying, rowwise = graph.downstream(varied), graph.downstream(columns)
    steps = graph.steps_for([graph.output])
    costly = graph.downstream(
        node
        for step in steps
        for node in step.outputs
        if node in rowwise and (step.name in _COSTLY or step.name == "custom_jvp_call")
    )
    used = {node for step in steps if step.outputs[0] in varying for node in step.inputs}
    return sorted(
        node
        for node in (used & costly) - varying
        if graph.types[node].shape == () and graph.types[node].dtype == np.float64
    )
