"""Copies a jaxpr with some of its parts replaced, however deep in loops and calls they lie."""

from collections.abc import Callable
from operator import is_
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr


def rewritten(
    jaxpr: Any,
    constant: Callable[[Any], Any] = lambda value: value,
    parameter: Callable[[str, Any], Any] = lambda name, value: value,
    step: Callable[[Any], Any] = lambda equation: equation,
) -> Any:
    """A part in which nothing is replaced stays the same object, so JAX's caches still know it."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            if id(value) not in done:
                done[id(value)] = closed(value) if isinstance(value, ClosedJaxpr) else bare(value)
            return done[id(value)]
        if not isinstance(value, tuple) or _same(parts := list(map(visit, value)), value):
            return value
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)

    def closed(value: ClosedJaxpr) -> ClosedJaxpr:
        inner, constants = bare(value.jaxpr), list(map(constant, value.consts))
        same = inner is value.jaxpr and _same(constants, value.consts)
        return value if same else ClosedJaxpr(inner, constants)

    def bare(value: Jaxpr) -> Jaxpr:
        equations = list(map(equation, value.eqns))
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)

    def equation(value: Any) -> Any:
        params = {name: parameter(name, visit(part)) for name, part in value.params.items()}
        same = _same(params.values(), value.params.values())
        return step(value if same else value.replace(params=params))

    return visit(jaxpr)


def _same(first: Any, second: Any) -> bool:
    return all(map(is_, first, second))


def copy_of(constant: Any) -> Any:
    """Even a JAX array may be a view of the caller's NumPy array, or be deleted."""
    if isinstance(constant, jax.core.Tracer):  # left in a branch by JAX, and never read
        return constant
    if isinstance(constant, Array):
        return jax.device_put(constant, may_alias=False)
    return np.array(constant)


def detached(jaxpr: Jaxpr) -> Jaxpr:
    """With its own copy of each array that a jitted helper inside it closes over."""
    return rewritten(jaxpr, constant=copy_of)
