"""Newton's method and BFGS as one trust-region iteration.

`update` takes the expansion at the last trial point and names the next. Given the information,
the iteration is Newton's; without it, the matrix in hand gets a BFGS update.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from jax import lax

from jaxlik.arrays import Floats, Numbers, library_of
from jaxlik.optimize import definite, rules
from jaxlik.optimize.rules import pick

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


def begin(theta: Floats, information: Floats | None = None) -> State:
    """A state whose first trial is `theta`, with a guess at the information if there is one."""
    return blank(theta, np.zeros((len(theta),) * 2) if information is None else information)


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


def _length(vector: Numbers) -> Numbers:
    return library_of(vector).sqrt(vector @ vector)


def update(
    state: State, value: Numbers, score: Numbers, information: Numbers | None, settings: Numbers
) -> State:
    """`settings` may be an array. If the new state is `UNBENT`, call `bend` on it."""
    (tolerance, outer_floor, memory, reach, _), xp = settings, library_of(state.trial)
    step, first = state.trial - state.theta, state.value == -np.inf
    finite = xp.isfinite(value + score.sum() + (0 if information is None else information.sum()))
    slopes = (state.score + score) @ step / 2
    ratio = rules.gain_ratio(state.value, value, slopes, state.predicted, state.floor)
    accepted = finite & (first | (ratio > rules.SUFFICIENT))

    length = _length(state.scale * step)
    radius = pick(ratio > 0.75, xp.maximum(state.radius, 2 * length), state.radius)
    radius = pick(finite & (ratio >= 0.25), radius, length / 4)
    radius = pick(first, state.radius, radius)
    # A first step may promise some multiple of the value itself; more is a wild guess.
    radius = pick(radius == np.inf, reach * xp.sqrt(1 + abs(value)), radius)

    exact = information is not None
    if information is None:
        information = _bfgs(state.information, step, state.score - score)
    theta, value, score, matrix, exact = pick(
        accepted,
        (state.trial, value, score, information, exact),
        (state.theta, state.value, state.score, state.information, state.exact),
    )
    curvatures = matrix.diagonal()
    scale = xp.maximum(xp.sqrt(abs(curvatures)), pick(accepted, memory, 1.0) * state.scale)
    # With no curvature, the slope sets the unit, and with no slope either, the value does.
    for fallback in abs(score), 1 / xp.maximum(abs(theta), 1):
        scale = xp.where(scale > 1e-150, scale, fallback)

    # The nudge lets a matrix that is singular, but for rounding, take this cheap road.
    nudged = matrix + xp.diag(curvatures * (len(theta) * 1e-15) + 1e-300)
    newton = definite.solve(nudged, score)
    decrement, share = score @ newton, xp.minimum(1, radius / _length(scale * newton))
    easy = xp.isfinite(decrement) & ((share == 1) | (len(theta) > _LARGEST_EIGENPROBLEM))
    state = state._replace(
        theta=theta,
        value=value,
        score=score,
        information=matrix,
        exact=exact,
        scale=scale,
        radius=radius,
        floor=outer_floor + rules.resolution(theta, curvatures),
        first_value=pick(state.first_value == -np.inf, value, state.first_value),
        accepted=accepted,
    )
    state = _aimed(state, share * newton, share * (1 - share / 2) * decrement, decrement, tolerance)
    return state._replace(stop=pick(easy | (first & ~finite), state.stop, np.int64(UNBENT)))


def _aimed(
    state: State, move: Numbers, predicted: Numbers, decrement: Numbers, tolerance: Numbers
) -> State:
    trial, xp, unstarted = state.theta + move, library_of(move), state.value == -np.inf
    stuck = (
        (state.radius < rules.SHORTEST_STEP)
        | (trial == state.theta).all()
        | ~xp.isfinite(predicted)
    )
    decrement = pick(unstarted, np.float64(np.inf), decrement)
    stop = rules.stop_reason(
        decrement,
        xp.maximum(tolerance, state.floor),
        stuck | unstarted,
        state.value,
        state.first_value,
    )
    return state._replace(trial=trial, predicted=predicted, decrement=decrement, stop=stop)


def _bfgs(matrix: Numbers, step: Numbers, change: Numbers) -> Numbers:
    """Powell's damping keeps the matrix positive definite where the function is not concave."""
    expected, xp = matrix @ step, library_of(step)
    assumed, seen = step @ expected, step @ change
    share = pick(seen >= 0.2 * assumed, 1.0, 0.8 * assumed / (assumed - seen))
    change = share * change + (1 - share) * expected
    updated = (
        matrix + xp.outer(change, change / (step @ change)) - xp.outer(expected, expected / assumed)
    )
    return pick((assumed > 0) & xp.isfinite(updated.sum()), updated, matrix)


def bend(state: State, settings: Numbers) -> State:
    """The exact trust-region step on absolute eigenvalues, which always points uphill.

    It stands apart from `update` because it is dear to compile and to run, and often not needed.
    """
    tolerance, scale, radius, xp = settings[0], state.scale, state.radius, library_of(state.scale)
    matrix, score = state.information / scale / scale[:, None], state.score / scale
    signed, vectors = definite.eigen(matrix)
    largest = abs(signed).max()
    values = xp.maximum(abs(signed), _LEAST_EIGENVALUE * largest + 1e-100)
    slopes = score @ vectors

    def improve(_: int, shift: Numbers) -> Numbers:
        """Newton's method on 1 / length, which rises to the root without passing it."""
        length = _length(move := slopes / (values + shift))
        change = (length / radius - 1) / ((move / length) ** 2 / (values + shift)).sum()
        return shift + pick(change > 0, change, 0.0)

    shift = (
        reduce(lambda s, k: improve(k, s), range(12), 0.0)
        if xp is np
        else lax.fori_loop(0, 12, improve, 0.0)
    )
    move, decrement = slopes / (values + shift), (slopes**2 / values).sum()
    # At a saddle the slope is no guide, but the negative curvature is.
    saddle = (signed[0] < -1e-7 * largest) & (decrement < xp.maximum(state.floor, 1e-6))
    escape = (np.arange(len(move)) == 0) * pick(slopes[0] < 0, -radius, radius) * settings[-1]
    move = pick(saddle, escape, move)
    predicted = slopes @ move - pick(saddle, signed, values) @ move**2 / 2
    decrement = pick(xp.isfinite(state.decrement), state.decrement, decrement)
    return _aimed(
        state,
        vectors @ move / scale,
        predicted,
        pick(saddle, np.float64(np.inf), decrement),
        tolerance,
    )
