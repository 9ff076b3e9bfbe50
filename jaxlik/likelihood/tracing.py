"""Freezes a user's function as it is now, and recognizes one that was compiled before.

JAX caches a trace by the function object, so it misses a changed global and recompiles a
re-created lambda. Here each use is traced afresh, and compiled code is looked up by what the
trace computes.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from threading import Lock
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlik.likelihood.fingerprint import Fingerprint
from jaxlik.likelihood.graph import Graph
from jaxlik.likelihood.ownership import counting_other_calls, route_of
from jaxlik.likelihood.rules import with_traced_rules
from jaxlik.rewriting import copy_of, detached
from jaxlik.settings import require_jax

KEPT = 128  # how many graphs, and compiled functions of each kind, are remembered

_generation = jax.make_user_context(default_value=None)
_remembering = Lock()


class Traced(NamedTuple):
    graph: Graph
    constants: tuple[Array, ...]  # copies of the arrays that the function closed over


_graphs: OrderedDict[Hashable, Graph] = OrderedDict()
_sealed: OrderedDict[Hashable, Traced] = OrderedDict()
_hiding: OrderedDict[Hashable, bool] = OrderedDict()  # routes on which JAX caches a user's code
_plain: OrderedDict[Hashable, bool] = OrderedDict()  # other routes, each with the key of its trace


def remembered(store: OrderedDict[Hashable, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    value = store.get(key) or make()
    with _remembering:
        store[key] = value
        store.move_to_end(key)
        if len(store) > KEPT:
            store.popitem(last=False)
    return value


def afresh() -> AbstractContextManager[Any]:
    """Inside this, JAX uses none of the traces that it has cached of jitted helpers and loops."""
    return _generation(object())


def trace(
    function: Callable[..., Array],
    arguments: Sequence[jax.ShapeDtypeStruct],
    name: Hashable = None,
    built_in: bool = False,
) -> Traced:
    """A `built_in` function holds no user's code. One with a `name` holds no data either."""
    require_jax()
    if name is not None:
        key = name, *arguments
        return remembered(_sealed, key, lambda: trace(function, arguments, built_in=True))

    def run() -> tuple[Any, Fingerprint]:
        closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
        if not (found := Fingerprint(closed.jaxpr)).opaque or built_in:
            return closed, found
        closed = with_traced_rules(closed)
        return closed, Fingerprint(closed.jaxpr)

    closed, found = run() if built_in else _current(run, route_of(function))
    opaque = found.opaque and not built_in

    def build() -> Graph:
        return Graph(detached(closed.jaxpr), found.key, opaque)

    graph = build() if opaque else remembered(_graphs, found.key, build)
    constants = [copy_of(constant) for constant in closed.consts]
    return Traced(graph, tuple(jax.device_put(constants)) if constants else ())


def _current(run: Callable[[], Any], route: Hashable) -> tuple[Any, Fingerprint]:
    """A trace that is not stale.

    Bypassing JAX's caches triples the cost of tracing, and a jaxpr does not show whether it was
    needed. So the first time, the function is traced both ways. If the same calls are made outside
    JAX, its caches hide nothing that can change, and later traces may use them.
    """
    if route in _hiding:
        with afresh():
            return run()
    closed, found = run()
    if (route, found.key) not in _plain:
        with afresh():
            fresh, all_calls = counting_other_calls(run)
        if all_calls and all_calls != counting_other_calls(run)[1]:
            remembered(_hiding, route, lambda: True)
            return fresh
    remembered(_plain, (route, found.key), lambda: True)
    return closed, found
