"""Quantiles from nothing but tail areas."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.parameters.views import frozen
from jaxlik.special import Pair

_STEEPEST = 1e100  # of a log tail area, whose curvature is about its slope squared
_FARTHEST = int(np.float64(1e150).view(np.int64))


def _number(rank: Array) -> Array:
    """Floats are in the order of their bits, so 64 halvings find one in any units."""
    return jnp.sign(rank) * lax.bitcast_convert_type(jnp.abs(rank), np.float64)


def invert(
    tails: Callable[[Any, Any], Pair],
    p: Any,
    below: Any,
    above: Any,
    centre: Any,
    discrete: bool,
    logpdf: Callable[[Any, Any], Any] | None = None,
) -> Array:
    """The least y with these chances below and above it, and its first two derivatives.

    `centre` is any point inside the support, outside which a user's tails may be NaN. A `logpdf`
    that is known to match the tails saves differentiating them.
    """
    still, goal = frozen(p), jnp.log(jnp.minimum(below, above))

    held = lax.stop_gradient(goal)

    def excess(y: Array, parameters: Any = still, goal: Array = held) -> Array:
        lower, upper = tails(y, parameters)
        return jnp.where(below <= above, lower - goal, goal - upper)

    def is_wide(ends: Pair) -> Array:
        low, high = ends
        return jnp.any(_number(high) - _number(low) >= 1 if discrete else high > low + 1)

    def halve(ends: Pair) -> Pair:
        low, high = ends
        middle = low // 2 + high // 2 + (low % 2 + high % 2) // 2
        value = excess(_number(middle))
        reached = jnp.where(jnp.isnan(value), _number(middle) > centre, value >= -1e-14 * discrete)
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    edge = jnp.full(jax.eval_shape(excess, jnp.zeros(jnp.shape(goal))).shape, _FARTHEST)
    y = _number(lax.while_loop(is_wide, halve, (-edge, edge))[1])
    if discrete:
        known = (jnp.abs(y) < 1e149) & ~jnp.isnan(logpdf(jnp.ones_like(y), still) if logpdf else y)
        return jnp.where(known, jnp.floor(y) + 0.0, jnp.nan)
    # A Newton step that changes nothing carries the implicit derivative. A lump has none.
    moving = excess(y, p, goal)
    value = lax.stop_gradient(moving)
    if logpdf is None:
        slope = jax.jvp(excess, (y,), (jnp.ones_like(y),))[1]
    else:
        slope = jnp.exp(logpdf(y, still) - held)
    smooth = (slope > 0) & jnp.isfinite(slope) & (jnp.abs(value) < 1e-4)
    step = jnp.where(smooth, (moving - value) / jnp.where(smooth, slope, 1.0), 0.0)
    # A second step puts the second derivatives right, unless they would overflow.
    tame = smooth & (slope < _STEEPEST) & (slope > 1 / _STEEPEST)
    rest = excess(jnp.where(tame, y - step, lax.stop_gradient(centre)), p, goal)
    step += jnp.where(tame, (rest - lax.stop_gradient(rest)) / jnp.where(tame, slope, 1.0), 0.0)
    return jnp.where(jnp.isnan(value), jnp.nan, y - step)
