"""Newton's method and BFGS as one trust-region iteration.

`update` takes the expansion at the last trial point and names the next. Given the information,
the iteration is Newton's; without it, the matrix in hand gets a BFGS update.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxlik.arrays import Floats, Numbers
from jaxlik.optimize import rules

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
    first_radius: float = np.inf


def begin(theta: Floats, information: Floats | None = None) -> State:
    """A state whose first trial is `theta`, with a guess at the information if there is one."""
    size, nothing = len(theta), np.float64(-np.inf)
    return State(
        theta=theta,
        value=nothing,
        score=np.zeros(size),
        information=np.zeros((size, size)) if information is None else information,
        exact=np.False_,
        scale=np.zeros(size),
        radius=np.float64(np.inf),
        trial=theta,
        predicted=np.float64(1),
        decrement=np.float64(np.inf),
        first_value=nothing,
        accepted=np.False_,
        stop=np.int64(rules.Stop.RUNNING),
    )


def revisit(state: State) -> State:
    """A state that expands its own point again, to replace a guessed information."""
    return state._replace(trial=state.theta, value=np.float64(-np.inf))


@jax.jit
def update(
    state: State, value: Array, score: Array, information: Array, exact: Array, settings: Array
) -> State:
    """`information` is ignored unless it is `exact`. `settings` is a `Settings` as an array."""
    tolerance, outer_floor, memory, first_radius = settings
    step, first = state.trial - state.theta, state.value == -jnp.inf
    floor = outer_floor + rules.resolution(state.theta, jnp.diag(state.information))
    finite = jnp.isfinite(value + score.sum() + jnp.where(exact, information.sum(), 0))
    slopes = (state.score + score) @ step / 2
    ratio = rules.gain_ratio(state.value, value, slopes, state.predicted, floor)
    accepted = finite & (first | (ratio > rules.SUFFICIENT))

    length = jnp.linalg.norm(state.scale * step)
    radius = jnp.where(ratio > 0.75, jnp.maximum(state.radius, 2 * length), state.radius)
    radius = jnp.where(finite & (ratio >= 0.25), radius, length / 4)
    radius = jnp.where(first, jnp.minimum(state.radius, first_radius), radius)

    secant = _bfgs(state.information, step, state.score - score)
    information = jnp.where(exact, information, jnp.where(first, state.information, secant))
    theta, value, score, information, exact = jax.tree.map(
        lambda new, old: jnp.where(accepted, new, old),
        (state.trial, value, score, information, exact),
        (state.theta, state.value, state.score, state.information, state.exact),
    )
    curvatures = jnp.abs(jnp.diag(information))
    scale = jnp.maximum(jnp.sqrt(curvatures), jnp.where(accepted, memory, 1) * state.scale)
    scale = jnp.where(scale > 1e-150, scale, 1 / jnp.maximum(jnp.abs(theta), 1))

    tolerance = jnp.maximum(tolerance, outer_floor + rules.resolution(theta, curvatures))
    scaled = information / scale / scale[:, None]
    move, predicted, decrement, radius = _propose(scaled, score / scale, radius, value, tolerance)
    trial = theta + move / scale
    stuck = (radius < rules.SHORTEST_STEP) | jnp.all(trial == theta) | (first & ~finite)
    first_value = jnp.where(state.first_value == -jnp.inf, value, state.first_value)
    decrement = jnp.where(first & ~finite, jnp.inf, decrement)
    stop = rules.stop_reason(
        decrement, tolerance, stuck | ~jnp.isfinite(predicted), value, first_value
    )
    return State(
        theta, value, score, information, exact, scale, radius,
        trial, predicted, decrement, first_value, accepted, stop,
    )  # fmt: skip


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


def _propose(
    matrix: Array, score: Array, radius: Array, value: Array, tolerance: Array
) -> tuple[Array, Array, Array, Array]:
    """A step within the radius, its predicted gain, the decrement, and the radius used."""
    size = len(score)
    # The nudge lets a matrix that is singular, but for rounding, take this cheap road.
    nudged = matrix + jnp.diag(jnp.diag(matrix) * (size * 1e-15) + 1e-300)
    factor = lax.linalg.cholesky(nudged, symmetrize_input=False)
    newton = cho_solve((factor, True), score)
    decrement, length = score @ newton, jnp.linalg.norm(newton)
    definite = jnp.isfinite(decrement)
    # A first step may promise a few times the value itself; beyond that it is a wild guess.
    radius = jnp.where(jnp.isinf(radius), 10 * jnp.sqrt(1 + jnp.abs(value)), radius)

    def shortened() -> tuple[Array, Array, Array]:
        share = jnp.minimum(1, radius / length)
        return share * newton, share * (1 - share / 2) * decrement, decrement

    def bent() -> tuple[Array, Array, Array]:
        move, predicted, estimate = _solve_in_eigenbasis(matrix, score, radius, tolerance)
        return move, predicted, jnp.where(definite, decrement, estimate)

    easy = definite & ((length <= radius) | (size > _LARGEST_EIGENPROBLEM))
    return *lax.cond(easy, shortened, bent), radius


def _solve_in_eigenbasis(
    matrix: Array, score: Array, radius: Array, tolerance: Array
) -> tuple[Array, Array, Array]:
    """The exact trust-region step on absolute eigenvalues, which always points uphill."""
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
    saddle = (signed[0] < -1e-7 * largest) & (decrement < jnp.maximum(tolerance, 1e-6))
    escape = jnp.zeros_like(move).at[0].set(jnp.where(slopes[0] < 0, -radius, radius))
    move = jnp.where(saddle, escape, move)
    predicted = slopes @ move - jnp.where(saddle, signed, values) @ move**2 / 2
    return vectors @ move, predicted, jnp.where(saddle, jnp.inf, decrement)
