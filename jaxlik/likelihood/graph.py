"""A traced function as a flat list of steps, any part of which can be run by itself."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxlik.likelihood import guards

Node = int


class Step(NamedTuple):
    primitive: Any
    params: dict[str, Any]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.primitive.name


class Graph:
    """Two graphs are equal if they compute the same, whichever Python objects made them.

    The inputs are the function's closed-over arrays, then its arguments. An `opaque` graph holds
    code that its `key` does not show, such as a user's derivative rule, so it equals no other.
    """

    def __init__(self, jaxpr: Any, key: Hashable, opaque: bool = False) -> None:
        self.opaque = opaque
        self._key = object() if opaque else key
        self._hash = hash(self._key)
        self._guarded = False
        self._known: dict[Hashable, list[Node]] = {}
        self.steps: list[Step] = []
        self.types: list[Any] = []  # the shape and dtype of each node
        self._literals: dict[Node, Any] = {}
        self.inputs = [self._node(var.aval) for var in (*jaxpr.constvars, *jaxpr.invars)]
        (self.output,) = self._add(jaxpr, self.inputs)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._key == other._key

    def _node(self, aval: Any) -> Node:
        self.types.append(aval)
        return len(self.types) - 1

    def _literal(self, value: Any, aval: Any) -> Node:
        self._literals[node := self._node(aval)] = value
        return node

    def _add(self, jaxpr: Any, inputs: Sequence[Node]) -> list[Node]:
        nodes = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(var: Any) -> Node:
            return self._literal(var.val, var.aval) if isinstance(var, Literal) else nodes[var]

        for equation in jaxpr.eqns:
            operands = [read(var) for var in equation.invars]
            if equation.primitive.name == "jit":
                inner = equation.params["jaxpr"]
                constants = zip(inner.consts, inner.jaxpr.constvars, strict=True)
                closure = [self._literal(value, var.aval) for value, var in constants]
                results = self._add(inner.jaxpr, closure + operands)
            else:
                results = self._step(equation, tuple(operands))
            nodes.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]

    def _step(self, equation: Any, operands: tuple[Node, ...]) -> list[Node]:
        """A repeated step, such as a second `d.X @ p.b`, gives the same nodes as the first."""
        try:
            key = (equation.primitive, operands, *equation.params.items())
            known = None if equation.effects else self._known.get(key)
        except TypeError:  # a parameter that cannot be hashed
            key, known = (object(),), None
        if known is None:
            known = self._known[key] = [self._node(var.aval) for var in equation.outvars]
            self.steps.append(Step(equation.primitive, equation.params, operands, tuple(known)))
        return known

    @cached_property
    def producer(self) -> dict[Node, Step]:
        return {node: step for step in self.steps for node in step.outputs}

    @cached_property
    def numbers(self) -> list[float]:
        """The constants that are written in the function."""
        scalars = (v for node, v in self._literals.items() if not self.types[node].shape)
        return [float(v) for v in scalars if np.asarray(v).dtype.kind in "if"]

    @cached_property
    def guarded(self) -> "Graph":
        """The same function, with the limits that floating point turns into NaN put back."""
        if self._guarded:
            return self
        graph = copy.copy(self)
        graph._key, graph._guarded = (self._key, "guarded"), True
        return graph

    def with_steps(self, steps: list[Step], change: str) -> "Graph":
        """A variant with the same nodes. Equal graphs with the same `change` must stay equal."""
        graph = copy.copy(self)
        graph.steps = steps
        graph._key = self._key, change
        for cached in "producer", "guarded":
            graph.__dict__.pop(cached, None)
        return graph

    def downstream(self, sources: Iterable[Node]) -> set[Node]:
        """These nodes, and all that depend on them."""
        reached = set(sources)
        for step in self.steps:
            if not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return reached

    def steps_for(self, wanted: Iterable[Node], known: Iterable[Node] = ()) -> list[Step]:
        """The steps that lead to the wanted nodes, going no further back than the known ones."""
        known = set(known)
        needed, steps = set(wanted) - known, []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                steps.append(step)
                needed.update(node for node in step.inputs if node not in known)
        return steps[::-1]

    def _softplus_of(self, step: Step) -> Node:
        """The x of `log(1 + exp(x))`, whose second derivative JAX loses past 354; else -1."""
        inner = self.producer.get(step.inputs[0]) if step.name in ("log", "log1p") else None
        if inner and step.name == "log":
            others = [node for node in inner.inputs if np.any(self._literals.get(node) != 1)]
            inner = (
                self.producer.get(others[0]) if (inner.name, len(others)) == ("add", 1) else None
            )
        return inner.inputs[0] if inner and inner.name == "exp" else -1

    def evaluate(self, wanted: Sequence[Node], known: Mapping[Node, Any]) -> list[Any]:
        values = {**self._literals, **known}
        for step in self.steps_for(wanted, known):
            operands = [values[node] for node in step.inputs]
            bind = partial(step.primitive.bind, **step.primitive.get_bind_params(step.params))
            guard = guards.BY_PRIMITIVE.get(step.name) if self._guarded else None
            results: Any
            if self._guarded and (exponent := self._softplus_of(step)) in values:
                results = jax.nn.softplus(values[exponent])
            else:
                results = guard(bind, *operands) if guard else bind(*operands)
            results = results if step.primitive.multiple_results else [results]
            for node, result in zip(step.outputs, results, strict=True):
                values.setdefault(node, result)
        if self._guarded and self.output in values:
            values[self.output] = guards.certainty(values[self.output])
        return [values[node] for node in wanted]
