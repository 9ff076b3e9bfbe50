"""Tells the code of JAX and jaxlik, which never changes, from any other, which may.

What counts is the module in whose namespace a function runs. A function's name and file are only
labels: `jax.vmap(f)` and `functools.wraps` hand them on, and anyone may choose the same ones.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

from jax.extend.core import Primitive

# JAX, jaxlik, and what JAX calls as it traces. One that is missing here costs only time.
_SETTLED = frozenset(
    {"jax", "jaxlib", "jaxlik", "numpy", "ml_dtypes", "opt_einsum"}
    | {"abc", "collections", "contextlib", "dataclasses", "enum", "functools", "importlib"}
    | {"inspect", "logging", "re", "threading", "types", "typing", "weakref"}
    | {"_collections_abc", "_frozen_importlib", "_weakrefset"}
)


def is_settled(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the very globals of one of those packages' modules."""
    if namespace.get("_tuple_new") is tuple.__new__:  # a named tuple's constructor has its own
        return True
    name = getattr(namespace.get("__spec__"), "name", "")
    module = sys.modules.get(name)
    return name.partition(".")[0] in _SETTLED and getattr(module, "__dict__", None) is namespace


def is_settled_type(kind: type) -> bool:
    module = sys.modules.get(kind.__module__.partition(".")[0])
    return module is not None and is_settled(vars(module))


@lru_cache(maxsize=1024)
def is_primitive_of_jax(primitive: Primitive) -> bool:
    """Any other has derivative and batching rules that a trace does not show."""
    modules = [m for name, m in sys.modules.copy().items() if name.partition(".")[0] == "jax"]
    return any(value is primitive for module in modules for value in vars(module).copy().values())


def closure_of(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def route_of(function: Any) -> Hashable:
    """Which code a function leads to, whatever numbers it holds. A re-created lambda's is equal."""
    route: list[Any] = []
    pending, seen = [function], set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            named = map(value.__globals__.get, value.__code__.co_names)
            route += [
                value.__code__,
                *(getattr(f, "__code__", id(f)) for f in named if callable(f)),
            ]
            pending += closure_of(value).values()
        elif isinstance(value, partial):
            pending += [value.func, *value.args]
        elif isinstance(value, MethodType):
            pending.append(value.__func__)
        elif is_dataclass(value) and is_settled_type(type(value)):  # such as a model's definition
            pending += [getattr(value, field.name) for field in fields(value)]
        elif callable(value):
            route.append(id(value))
    return tuple(route)


def counting_other_calls(work: Callable[[], Any]) -> tuple[Any, Counter[CodeType]]:
    """The result, and how often each function that may change was called on the way to it."""
    calls: Counter[CodeType] = Counter()
    settled: dict[int, bool] = {}

    def note(frame: FrameType, event: str, _: Any) -> None:
        namespace = id(frame.f_globals)
        if namespace not in settled:
            settled[namespace] = is_settled(frame.f_globals)
        if not settled[namespace]:
            calls[frame.f_code] += 1

    debugger = sys.gettrace()
    sys.settrace(note)
    try:
        return work(), calls
    finally:
        sys.settrace(debugger)
