"""Drives any optax optimizer, on the mean negative log-likelihood in unit-free coordinates."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.optimize.objective import Objective
from jaxlik.optimize.rules import Stop

_PATIENCE = 500  # steps without a better value


class _NeedsFunction(Exception):
    """The optimizer evaluates the function itself, as a line search does."""


def _refuse(*_: Any, **__: Any) -> None:
    raise _NeedsFunction


def _step(optimizer: Any, function: Any, state: Any, at: Array, loss: Array, slope: Array) -> Any:
    import optax

    updates, state = optax.with_extra_args_support(optimizer).update(
        slope, state, at, value=loss, grad=slope, value_fn=function
    )
    return state, at + updates


@lru_cache(maxsize=8)
def _compiled_step(optimizer: Any) -> Callable[..., Any]:
    return jax.jit(lambda *arguments: _step(optimizer, _refuse, *arguments))


def run_optax(
    optimizer: Any, objective: Objective, start: Floats, scale: Floats, count: float, steps: int
) -> tuple[Floats, Stop, int]:
    """The best point seen, why the run ended, and its length.

    `scale` is the root of the information's diagonal, and `count` the number of observations.
    """
    unit = np.sqrt(count) / scale

    def loss_and_slope(at: Any) -> tuple[Any, Floats]:
        with jax.disable_jit(False):
            value, score, _ = objective.expand(start + unit * np.asarray(at), False)
        return np.float64(-value / count), -score * unit / count

    @jax.custom_jvp
    def function(at: Array) -> Array:
        return jnp.asarray(loss_and_slope(at)[0])

    @function.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        loss, slope = loss_and_slope(*primals)
        return jnp.asarray(loss), jnp.dot(slope, tangents[0])

    def uncompiled_step(*arguments: Any) -> Any:
        with jax.disable_jit():  # passes over the data run from Python, on several threads
            return _step(optimizer, function, *arguments)

    step, at = _compiled_step(optimizer), np.zeros(len(start))
    state, best, stop = optimizer.init(jnp.asarray(at)), (np.inf, 0, at), Stop.EXHAUSTED
    for iteration in range(steps + 1):
        loss, slope = loss_and_slope(at)
        if loss < best[0]:
            best = loss, iteration, np.asarray(at)
        if not np.isfinite(loss + slope.sum()) or iteration - best[1] > _PATIENCE:
            stop = Stop.STALLED
            break
        if count * (slope @ slope) < 1e-12:
            stop = Stop.FLAT
            break
        try:
            state, at = step(state, at, loss, slope)
        except _NeedsFunction:
            step = uncompiled_step
            state, at = step(state, jnp.asarray(at), loss, jnp.asarray(slope))
    return start + unit * best[2], stop, iteration
