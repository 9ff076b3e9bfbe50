"""Newton's method and BFGS as one trust-region iteration.

`update` takes the expansion at the last trial point and names the next. Given the information,
the iteration is Newton's; without it, the matrix in hand gets a BFGS update.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Numbers
from jaxlik.optimize import definite, rules

UNBENT = -1  # as a state's `stop`: its step is still to be found

_LARGEST_EIGENPROBLEM = 400
_LEAST_EIGENVALUE = 1e-15  # as a share of the largest


class State(NamedTuple):
    theta: Numbers
    value: Numbers
    score: Numbers
    information: Numbers
    exact: Numbers  # the information is the true one at theta
    scale: Numbers  # steps are measured as the length of scale * step
    radius: Numbers
    floor: Numbers  # the decrement that rounding the parameters amounts to
    trial: Numbers
    predicted: Numbers  # the gain that the trial should bring
    decrement: Numbers
    first_value: Numbers
    accepted: Numbers
    stop: Numbers


class Settings(NamedTuple):
    tolerance: float = rules.TOLERANCE
    floor: float = 0.0  # the resolution of coordinates that this optimizer does not see
    memory: float = 0.5  # the most that a scale may shrink in one step
    reach: float = 10.0  # sets the first radius
    side: float = 1.0  # -1 leaves a saddle by its other side


def padded(array: Floats) -> Floats:
    """Extend a small vector with zeros, or a matrix with ones on its diagonal.

    The extra coordinates sit at their maximum. They let models of many sizes share one compile.
    """
    size = len(array)
    room = next((room for room in (8, 16, 32) if size <= room), size)
    if room == size:
        return array
    result = np.zeros(room) if array.ndim == 1 else np.eye(room)
    result[(slice(size),) * array.ndim] = array
    return result


def begin(theta: Floats, information: Floats | None = None) -> State:
    """A state whose first trial is `theta`, with a guess at the information if there is one."""
    theta = padded(theta)
    return blank(theta, np.zeros((len(theta),) * 2) if information is None else padded(information))


def blank(theta: Numbers, information: Numbers) -> State:
    size, nothing = len(theta), np.float64(-np.inf)
    return State(
        theta=theta,
        value=nothing,
        score=np.zeros(size),
        information=information,
        exact=np.False_,
        scale=np.zeros(size),
        radius=np.float64(np.inf),
        floor=np.float64(0),
        trial=theta,
        predicted=np.float64(1),
        decrement=np.float64(np.inf),
        first_value=nothing,
        accepted=np.False_,
        stop=np.int64(rules.Stop.RUNNING),
    )


def revisit(state: State) -> State:
    """A state that expands its own point again, to replace a guessed information."""
    return state._replace(
        trial=state.theta, value=np.float64(-np.inf), stop=np.int64(rules.Stop.RUNNING)
    )


@jax.jit
def update(
    state: State, value: Array, score: Array, information: Array | None, settings: Array
) -> State:
    """`settings` is a `Settings` as an array. If the new state is `UNBENT`, call `bend` on it."""
    tolerance, outer_floor, memory, reach, _ = settings
    step, first = state.trial - state.theta, state.value == -jnp.inf
    finite = jnp.isfinite(value + score.sum() + (0 if information is None else information.sum()))
    slopes = (state.score + score) @ step / 2
    ratio = rules.gain_ratio(state.value, value, slopes, state.predicted, state.floor)
    accepted = finite & (first | (ratio > rules.SUFFICIENT))

    length = jnp.linalg.norm(state.scale * step)
    radius = jnp.where(ratio > 0.75, jnp.maximum(state.radius, 2 * length), state.radius)
    radius = jnp.where(finite & (ratio >= 0.25), radius, length / 4)
    radius = jnp.where(first, state.radius, radius)
    # A first step may promise some multiple of the value itself; more is a wild guess.
    radius = jnp.where(jnp.isinf(radius), reach * jnp.sqrt(1 + jnp.abs(value)), radius)

    exact = information is not None
    if information is None:
        information = _bfgs(state.information, step, state.score - score)
    theta, value, score, information, exact = jax.tree.map(
        lambda new, old: jnp.where(accepted, new, old),
        (state.trial, value, score, information, exact),
        (state.theta, state.value, state.score, state.information, state.exact),
    )
    curvatures = jnp.diagonal(information)
    scale = jnp.maximum(jnp.sqrt(jnp.abs(curvatures)), jnp.where(accepted, memory, 1) * state.scale)
    # With no curvature, the slope sets the unit, and with no slope either, the value does.
    for fallback in jnp.abs(score), 1 / jnp.maximum(jnp.abs(theta), 1):
        scale = jnp.where(scale > 1e-150, scale, fallback)

    # The nudge lets a matrix that is singular, but for rounding, take this cheap road.
    nudged = information + jnp.diag(curvatures * (len(theta) * 1e-15) + 1e-300)
    newton = definite.solve(nudged, score)
    decrement, share = score @ newton, jnp.minimum(1, radius / jnp.linalg.norm(scale * newton))
    easy = jnp.isfinite(decrement) & ((share == 1) | (len(theta) > _LARGEST_EIGENPROBLEM))
    state = state._replace(
        theta=theta,
        value=value,
        score=score,
        information=information,
        exact=exact,
        scale=scale,
        radius=radius,
        floor=outer_floor + rules.resolution(theta, curvatures),
        first_value=jnp.where(state.first_value == -jnp.inf, value, state.first_value),
        accepted=accepted,
    )
    state = _aimed(state, share * newton, share * (1 - share / 2) * decrement, decrement, tolerance)
    return state._replace(stop=jnp.where(easy | (first & ~finite), state.stop, np.int64(UNBENT)))


def _aimed(
    state: State, move: Array, predicted: Array, decrement: Array, tolerance: Array
) -> State:
    trial = state.theta + move
    stuck = (
        (state.radius < rules.SHORTEST_STEP)
        | jnp.all(trial == state.theta)
        | ~jnp.isfinite(predicted)
    )
    decrement = jnp.where(state.value == -jnp.inf, jnp.inf, decrement)
    stop = rules.stop_reason(
        decrement,
        jnp.maximum(tolerance, state.floor),
        stuck | (state.value == -jnp.inf),
        state.value,
        state.first_value,
    )
    return state._replace(trial=trial, predicted=predicted, decrement=decrement, stop=stop)


def _bfgs(matrix: Array, step: Array, change: Array) -> Array:
    """Powell's damping keeps the matrix positive definite where the function is not concave."""
    expected = matrix @ step
    assumed, seen = step @ expected, step @ change
    share = jnp.where(seen >= 0.2 * assumed, 1.0, 0.8 * assumed / (assumed - seen))
    change = share * change + (1 - share) * expected
    updated = (
        matrix
        + jnp.outer(change, change / (step @ change))
        - jnp.outer(expected, expected / assumed)
    )
    return jnp.where((assumed > 0) & jnp.isfinite(updated.sum()), updated, matrix)


@jax.jit
def bend(state: State, settings: Array) -> State:
    """The exact trust-region step on absolute eigenvalues, which always points uphill.

    It stands apart from `update` because it is dear to compile and to run, and often not needed.
    """
    tolerance, scale, radius = settings[0], state.scale, state.radius
    matrix, score = state.information / scale / scale[:, None], state.score / scale
    signed, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    largest = jnp.abs(signed).max()
    values = jnp.maximum(jnp.abs(signed), _LEAST_EIGENVALUE * largest + 1e-100)
    slopes = score @ vectors

    def improve(_: int, shift: Array) -> Array:
        """Newton's method on 1 / length, which rises to the root without passing it."""
        move = slopes / (values + shift)
        length = jnp.linalg.norm(move)
        change = (length / radius - 1) / jnp.sum((move / length) ** 2 / (values + shift))
        return shift + jnp.where(change > 0, change, 0)

    move = slopes / (values + lax.fori_loop(0, 12, improve, 0.0))
    decrement = jnp.sum(slopes**2 / values)
    # At a saddle the slope is no guide, but the negative curvature is.
    saddle = (signed[0] < -1e-7 * largest) & (decrement < jnp.maximum(state.floor, 1e-6))
    escape = (
        jnp.zeros_like(move).at[0].set(jnp.where(slopes[0] < 0, -radius, radius) * settings[-1])
    )
    move = jnp.where(saddle, escape, move)
    predicted = slopes @ move - jnp.where(saddle, signed, values) @ move**2 / 2
    decrement = jnp.where(jnp.isfinite(state.decrement), state.decrement, decrement)
    return _aimed(
        state, vectors @ move / scale, predicted, jnp.where(saddle, jnp.inf, decrement), tolerance
    )
