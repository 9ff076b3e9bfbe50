"""Reuses compiled code for a graph whose rules or callbacks its trace does not show.

Each kernel of such a graph is traced and lowered anew, which runs the rules to whatever order that
kernel needs. Only the compile, the dearest part, is spared, and only for the very same program.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from threading import Condition, Lock
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from jaxlik.likelihood.graph import Graph
from jaxlik.likelihood.tracing import afresh, remembered
from jaxlik.rewriting import rewritten

Callbacks = list[Callable[..., Any]]

_programs: OrderedDict[Hashable, "_Program"] = OrderedDict()


class _Program:
    """Compiled code that calls back whichever functions its present caller has brought."""

    executable: Callable[..., Any]

    def __init__(self) -> None:
        self._callbacks: Callbacks = []
        self._running = 0
        self._turn = Condition()

    def call_back(self, index: int, *arguments: Any) -> Any:
        return self._callbacks[index](*arguments)

    def run(self, callbacks: Callbacks, *arguments: Any) -> Any:
        if not callbacks:
            return self.executable(*arguments)
        with self._turn:  # threads that bring the same callbacks run together
            self._turn.wait_for(lambda: not self._running or self._callbacks is callbacks)
            self._callbacks = callbacks
            self._running += 1
        try:
            return jax.block_until_ready(self.executable(*arguments))
        finally:
            with self._turn:
                self._running -= 1
                self._turn.notify_all()


def jit(function: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    """As `jax.jit`, for a function that evaluates this graph and is called with arrays."""
    if not graph.opaque:
        return jax.jit(function)
    by_signature: dict[Hashable, Callable[..., Any]] = {}
    building = Lock()

    def run(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *((jax.typeof(x), getattr(x, "sharding", None)) for x in leaves)
        with building:
            if signature not in by_signature:
                by_signature[signature] = _compiled(function, arguments, signature)
        return by_signature[signature](*arguments)

    return run


def _compiled(
    function: Callable[..., Any], arguments: Any, signature: Hashable
) -> Callable[..., Any]:
    with afresh():  # a rule may call a jitted helper
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = jax.tree.structure(shapes)
    program = _Program()
    callbacks: Callbacks = []

    def redirect(name: str, value: Any) -> Any:
        if name != "callback":
            return value
        callbacks.append(value)
        return partial(program.call_back, len(callbacks) - 1)

    flat = jaxpr_as_fun(rewritten(closed, parameter=redirect))

    def redirected(*given: Any) -> Any:
        return jax.tree.unflatten(results, flat(*jax.tree.leaves(given)))

    lowered = jax.jit(redirected).lower(*arguments)

    def build() -> _Program:
        program.executable = lowered.compile()
        return program

    text = hashlib.sha256(lowered.as_text().encode()).digest()
    return partial(remembered(_programs, (text, signature, results), build).run, callbacks)
