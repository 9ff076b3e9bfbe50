"""L-BFGS: optax supplies the direction, and a weak Wolfe search the length of each step."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Numbers
from jaxlik.optimize import rules

_MEMORY = 30
_FLATTER = 0.9  # a step must cut the slope to this share, which keeps the curvature positive


class State(NamedTuple):
    theta: Numbers
    value: Numbers
    score: Numbers
    scale: Numbers
    history: Any
    direction: Numbers
    bracket: Numbers  # step lengths: one too short, the trial's, and one too long
    trial: Numbers
    decrement: Numbers
    first_value: Numbers
    accepted: Numbers
    stop: Numbers


@cache
def _directions() -> Any:
    import optax

    return optax.scale_by_lbfgs(memory_size=_MEMORY)


def begin(theta: Floats, scale: Floats) -> State:
    """`scale` times the parameters should have about unit curvature."""
    shapes = jax.eval_shape(_directions().init, theta)
    history = jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), shapes)
    zeros, nothing = np.zeros(len(theta)), np.float64(-np.inf)
    return State(
        theta=theta,
        value=nothing,
        score=zeros,
        scale=scale,
        history=history,
        direction=zeros,
        bracket=np.array([0, 1, np.inf]),
        trial=theta,
        decrement=np.float64(np.inf),
        first_value=nothing,
        accepted=np.False_,
        stop=np.int64(rules.Stop.RUNNING),
    )


@jax.jit
def update(state: State, value: Array, score: Array, tolerance: Array) -> State:
    short, length, long = state.bracket
    first, finite = state.value == -jnp.inf, jnp.isfinite(value + score.sum())
    floor = rules.resolution(state.theta, state.scale**2)
    before, after = state.score @ state.direction, score @ state.direction
    # Where the function is a parabola with its top at the trial, the gain is half the slope's.
    predicted, slopes = length * before / 2, length * (before + after) / 2
    ratio = rules.gain_ratio(state.value, value, slopes, predicted, floor)
    gained = finite & (ratio > rules.SUFFICIENT)
    first_value = jnp.where(first, value, state.first_value)
    runaway = rules.stop_reason(jnp.inf, tolerance, False, value, first_value) > 0
    accepted = finite & (first | (gained & ((after <= _FLATTER * before) | runaway)))

    def advance() -> State:
        descent, history = _directions().update(
            -score / state.scale, state.history, state.trial * state.scale
        )
        direction = -descent / state.scale
        # optax's first direction is of unit length at most, whatever the slope.
        direction = jnp.where(first, score / state.scale**2 / len(score) ** 0.5, direction)
        return state._replace(
            theta=state.trial,
            value=value,
            score=score,
            history=history,
            direction=direction,
            bracket=jnp.array([0, 1, jnp.inf]),
            decrement=jnp.abs(score @ direction),
        )

    def search() -> State:
        low, high = jnp.where(gained, length, short), jnp.where(gained, long, length)
        between = low + (high - low) * jnp.where(low > 0, 0.5, 0.25)
        return state._replace(
            bracket=jnp.array([low, jnp.where(jnp.isinf(high), 4 * low, between), high])
        )

    new = jax.lax.cond(accepted, advance, search)
    short, length, _ = new.bracket
    trial = new.theta + length * new.direction
    reach = (length - short) * jnp.linalg.norm(new.direction * new.scale)
    stuck = ~(reach > rules.SHORTEST_STEP) | jnp.all(trial == state.trial)
    stop = rules.stop_reason(
        new.decrement, jnp.maximum(tolerance, floor), stuck, new.value, first_value
    )
    return new._replace(trial=trial, first_value=first_value, accepted=accepted, stop=stop)
