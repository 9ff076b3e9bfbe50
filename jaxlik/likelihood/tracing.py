"""Freezes a user's function as it is now, and recognizes one that was compiled before.

JAX caches a trace by the function object, so it misses a changed global and recompiles a
re-created lambda. Here each use is traced afresh, and compiled code is looked up by what the
trace computes.
"""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxlik.arrays import require_float64
from jaxlik.likelihood.graph import Graph

KEPT = 128  # how many graphs, and compiled functions of each kind, are remembered

_LIBRARIES = tuple(
    f" at {folder}{os.sep}"
    for folder in (os.path.dirname(jax.__file__), os.path.dirname(os.path.dirname(__file__)))
)
_graphs: OrderedDict[Hashable, Graph] = OrderedDict()
_generation = jax.make_user_context(default_value=None)


class Traced(NamedTuple):
    graph: Graph
    constants: tuple[Array, ...]  # copies of the arrays that the function closed over


_sealed: OrderedDict[Hashable, Traced] = OrderedDict()


def remembered(store: OrderedDict[Hashable, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    value = store[key] = store.pop(key, None) or make()
    if len(store) > KEPT:
        store.popitem(last=False)
    return value


def trace(
    function: Callable[..., Array], arguments: Sequence[jax.ShapeDtypeStruct], name: Hashable = None
) -> Traced:
    """A function with a `name` holds no user's code, so it cannot change and is traced once."""
    require_float64()
    if name is not None:
        return remembered(_sealed, (name, *arguments), lambda: trace(function, arguments))
    closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
    reader = _Reader()
    key = reader.key(closed.jaxpr)
    if reader.met_users_function:
        # A scan body or a jitted helper has a cache of its own, which a new context bypasses.
        with _generation(object()):
            closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
        key = reader.key(closed.jaxpr)
    graph = remembered(_graphs, key, lambda: Graph(closed.jaxpr, key))
    constants = [c if isinstance(c, Array) else np.array(c) for c in closed.consts]
    return Traced(graph, tuple(jax.device_put(constants)) if constants else ())


def _in_library(function: Any) -> bool:
    return any(folder in function.debug_info.func_src_info for folder in _LIBRARIES)


class _Reader:
    """Builds a key that two jaxprs share only if they and their derivatives are the same."""

    def __init__(self, differentiate: bool = True) -> None:
        self.differentiate = differentiate
        self.met_users_function = False

    def key(self, jaxpr: Any) -> Hashable:
        numbers: dict[Any, int] = {}

        def name(var: Any) -> Hashable:
            if isinstance(var, Literal):
                return _type(var), np.asarray(var.val).tobytes()
            return numbers.setdefault(var, len(numbers))

        inputs = tuple((name(var), _type(var)) for var in (*jaxpr.constvars, *jaxpr.invars))
        equations = tuple(
            (e.primitive, tuple(map(name, e.invars)), tuple(map(name, e.outvars)), self._params(e))
            for e in jaxpr.eqns
        )
        return inputs, equations, tuple(map(name, jaxpr.outvars))

    def _params(self, equation: Any) -> Hashable:
        params = equation.params
        if equation.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
            return tuple((name, self._value(value)) for name, value in params.items())
        rule = params.get("jvp_jaxpr_fun")
        if rule is not None and _in_library(rule):
            return self._value(params["call_jaxpr"]), rule.debug_info.func_src_info
        return self._value(params["call_jaxpr"]), self.differentiate and _derivative_key(equation)

    def _value(self, value: Any) -> Hashable:
        if hasattr(value, "eqns"):
            jaxpr = getattr(value, "jaxpr", value)
            self.met_users_function |= not _in_library(jaxpr)
            return self.key(jaxpr), self._value(list(getattr(value, "consts", ())))
        if isinstance(value, tuple | list):
            return tuple(map(self._value, value))
        if isinstance(value, np.ndarray | Array) or hasattr(value, "__array__"):
            array = np.asarray(value)
            return array.shape, array.dtype, array.tobytes()
        try:
            hash(value)
        except TypeError:
            return object()  # equal to nothing, so this is compiled afresh
        return value


def _type(var: Any) -> Hashable:
    return var.aval.shape, var.aval.dtype


def _derivative_key(equation: Any) -> Hashable:
    """Two functions with the same value may have different hand-written derivatives."""
    types = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in equation.invars]
    closed_over = equation.params.get("num_consts", 0)
    varied = [
        i for i, t in enumerate(types) if i >= closed_over and jnp.issubdtype(t.dtype, jnp.floating)
    ]

    def total(*operands: Array) -> Any:
        params = equation.primitive.get_bind_params(equation.params)
        return sum(jnp.sum(x * 1.0) for x in equation.primitive.bind(*operands, **params))

    try:
        second = jax.make_jaxpr(jax.hessian(total, varied))(*types)
    except Exception:  # a rule may cover only the operands that parameters reach
        return object()
    return _Reader(differentiate=False)._value(second)
