"""Reads a jaxpr into a key, and says whether that key tells all that the jaxpr will compute.

It does not if the jaxpr holds Python code that JAX runs later: a derivative rule, a batching rule
or a callback. The rules of JAX and jaxlik never change, so they are keyed by their code and by what
they close over. Any other makes the jaxpr *opaque*.
"""

import enum
from collections.abc import Hashable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.extend.linear_util import WrappedFun
from jax.sharding import Mesh

from jaxlik.likelihood.ownership import closure_of, is_primitive_of_jax, is_settled, is_settled_type

_ATOMS = (type(None), bool, int, str, bytes, range, enum.Enum, np.dtype, type, CodeType, Mesh)
_UNREADABLE = "unreadable"
# What JAX's wrappers of a rule remember between calls. It does not change what the rule does.
_BOOKKEEPING = ("cells", "sentinel", "out_store")


class TracedRule:
    """Stands where JAX keeps the function that would trace a derivative rule."""

    parts: tuple[Any, ...]

    def __call__(self, *_: bool) -> tuple[Any, ...]:
        return self.parts


class Fingerprint:
    """Two jaxprs with the same `key`, and not `opaque`, agree in all their derivatives."""

    def __init__(self, code: Jaxpr | WrappedFun) -> None:
        self.opaque = False
        self._seen: dict[int, tuple[int, Any]] = {}
        self._in_code = False
        self.key = self._jaxpr(code) if isinstance(code, Jaxpr) else self._value(code)

    def _jaxpr(self, jaxpr: Jaxpr) -> Hashable:
        numbers: dict[Any, int] = {}

        def name(var: Any) -> Hashable:
            if isinstance(var, Literal):
                return _type(var), np.asarray(var.val).tobytes()
            return numbers.setdefault(var, len(numbers))

        inputs = tuple((name(var), _type(var)) for var in (*jaxpr.constvars, *jaxpr.invars))
        equations = tuple(
            (tuple(map(name, e.invars)), tuple(map(name, e.outvars)), self._operation(e))
            for e in jaxpr.eqns
        )
        return inputs, equations, tuple(map(name, jaxpr.outvars))

    def _operation(self, equation: Any) -> Hashable:
        self.opaque |= not is_primitive_of_jax(equation.primitive) or "callback" in equation.params
        params = tuple((name, self._value(value)) for name, value in equation.params.items())
        return equation.primitive, params

    def _value(self, value: Any) -> Hashable:
        if isinstance(value, _ATOMS):
            return type(value), value
        if isinstance(value, tuple | list):
            return tuple(map(self._value, value))
        if isinstance(value, dict):
            return self._value(list(value.items()))
        if isinstance(value, ClosedJaxpr):
            # An array that code holds cannot be swapped for a copy, so its owner may yet change it.
            self.opaque |= self._in_code and bool(value.consts)
            return self._jaxpr(value.jaxpr), self._value(value.consts)
        if isinstance(value, Jaxpr):
            return self._jaxpr(value)
        if isinstance(value, jax.core.Tracer):
            return self._unreadable()
        if isinstance(value, float | complex | np.generic | np.ndarray | Array):
            array = _on_host(value)
            return array.shape, array.dtype, array.tobytes()
        if (parts := _parts(value)) is not None:
            return self._code(value, parts)
        if callable(value) or not is_settled_type(type(value)) or not isinstance(value, Hashable):
            return self._unreadable()
        if type(value).__eq__ is object.__eq__:  # a marker such as UNSPECIFIED, unless it has state
            return self._unreadable() if getattr(value, "__dict__", None) else type(value)
        return value

    def _code(self, value: Any, parts: list[Any]) -> Hashable:
        """A rule refers to its own function, so code that was met before is keyed by its number."""
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        before = self._in_code
        self._in_code = not isinstance(value, TracedRule)
        key = self._value(parts)
        self._in_code = before
        return key

    def _unreadable(self) -> Hashable:
        self.opaque = True
        return _UNREADABLE


def _parts(value: Any) -> list[Any] | None:
    """All that settles what a piece of code does, or None if it is no code that can be read."""
    if isinstance(value, WrappedFun):
        return [value.f, value.transforms, value.params]
    if isinstance(value, TracedRule):
        return list(value.parts)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, jax.custom_jvp):
        return [value.fun, value.jvp, value.nondiff_argnums]
    if isinstance(value, jax.custom_batching.custom_vmap):
        return [value.fun, value.vmap_rule]
    if isinstance(value, FunctionType):
        return _function_parts(value) if is_settled(value.__globals__) else None
    if not is_settled_type(type(value)):
        return None
    if hasattr(value, "__wrapped__"):  # by `jax.jit`, `functools.cache` or `def_vmap`
        return [value.__wrapped__]
    if getattr(value, "__slots__", None) == ["val"]:  # JAX's box for a static argument
        return [value.val]
    return None


def plain_rule_of(thunk: WrappedFun) -> Hashable:
    """The user's rule and the form of its arguments, if JAX has done no more than flatten those."""
    tracer = closure_of(thunk.f).get("fn") if isinstance(thunk.f, FunctionType) else None
    rule = closure_of(tracer).get("jvp") if tracer else None
    if rule is None or len(rule.transforms) != 1:
        return None
    ((_, arguments),) = rule.transforms
    return id(rule.f), *(form for form in arguments if isinstance(form, jax.tree_util.PyTreeDef))


def _function_parts(function: FunctionType) -> list[Any]:
    enclosed = [
        value
        for name, value in closure_of(function).items()
        if name not in _BOOKKEEPING and not isinstance(value, jax.core.Trace)
    ]
    return [function.__code__, enclosed, function.__defaults__, function.__kwdefaults__]


def _type(var: Any) -> Hashable:
    return var.aval.shape, var.aval.dtype


def _on_host(array: Any) -> np.ndarray:
    is_key = isinstance(array, Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def same_array(first: Any, second: Any) -> bool:
    return np.array_equal(_on_host(first), _on_host(second), equal_nan=True)
