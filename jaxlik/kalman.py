"""The Kalman filter and smoother, for use inside a joint density."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlik.errors import ModelError
from jaxlik.recurrence import recur, times
from jaxlik.settings import entry_points

_RESOLVED = 1e-9  # what is left of a diffuse variance of one, through rounding


@entry_points()
@dataclass(frozen=True, eq=False)
class StateSpace:
    """`y[t] = loading @ state[t] + noise`, and `state[t + 1] = transition @ state[t] + shock`.

    Any of these may depend on parameters. NaN in `y` is a gap.

    Args:
        transition: States by states.
        loading: By state or, for several series, series by states. With one more leading axis than
            `y` has columns, it varies in time.
        shock_cov: States by states.
        noise_var: One number, or one for each series. Their noises are independent.
        start_mean: Of the first state.
        start_cov: Of the first state. By default the stationary one, unless it is diffuse.
        diffuse: True, or true for some states, where nothing is known of the start. The first
            observations then fix those states, and add nothing to the log-likelihood.
    """

    transition: ArrayLike
    loading: ArrayLike
    shock_cov: ArrayLike
    noise_var: ArrayLike = 0.0
    start_mean: ArrayLike = 0.0
    start_cov: ArrayLike | None = None
    diffuse: ArrayLike = False

    def _matrices(self) -> tuple[Array, Array]:
        transition, shock = (
            jnp.atleast_2d(jnp.asarray(m, float)) for m in (self.transition, self.shock_cov)
        )
        if transition.shape != shock.shape or transition.shape != (len(transition),) * 2:
            raise ModelError(
                f"transition and shock_cov must be square and alike, not {transition.shape} and "
                f"{shock.shape}."
            )
        return transition, shock

    def first_cov(self) -> Array:
        transition, shock = self._matrices()
        if self.start_cov is not None:
            return jnp.atleast_2d(jnp.asarray(self.start_cov, float))
        known = ~np.broadcast_to(np.asarray(self.diffuse, bool), len(shock))
        power, total = (m * np.outer(known, known) for m in (transition, shock))

        def double(sums: tuple[Array, Array], _: None) -> Any:
            power, total = sums
            return (power @ power, total + power @ total @ power.T), None

        # The series has no sum unless the states are stationary, and the result is then NaN.
        (power, total), _ = lax.scan(double, (power, total), length=50 * int(known.any()))
        return jnp.where(jnp.abs(power).max() < 1e-3, total, jnp.nan)

    def _filter(self, y: ArrayLike) -> dict[str, Array]:
        """What is vague, what is uncertain and the mean each depend only on those before them."""
        (transition, shock), given = self._matrices(), jnp.asarray(y, float)
        size, series = len(shock), given.reshape(len(given), -1)
        loading, seen = jnp.asarray(self.loading, float), ~jnp.isnan(series)
        loading = loading[:, None] if given.ndim == 1 and loading.ndim == 2 else loading
        loadings = jnp.broadcast_to(loading, (*series.shape, size))
        unknown = np.broadcast_to(np.asarray(self.diffuse, float), size)
        if unknown.any():
            vague, (fixes, vagueness, pulls) = _vague(transition, unknown, seen, loadings)
        else:
            vague, fixes, vagueness, pulls = (
                jnp.zeros((len(seen), size, size)),
                seen & False,
                1.0,
                0 * loadings,
            )
        counts, noises = seen & ~fixes, jnp.broadcast_to(self.noise_var, series.shape[1])

        def update(cov: Array, series: int, row: Any) -> Any:
            weights, counts, pull = row
            variance = times(weights, reach := times(cov, weights)) + noises[series]
            gain = pull + counts * reach / jnp.where(counts, variance, 1.0)
            cov += jnp.outer(gain, gain * variance - reach) - jnp.outer(reach, gain)
            return cov, (variance, gain)

        cov, (variances, gains) = _covariances(
            update, transition, shock, self.first_cov(), (loadings, counts, pulls)
        )

        def step(mean: Array, rows: Any) -> Any:
            errors = []
            for value, weights, gain in zip(*rows, strict=True):
                errors.append(value - times(weights, mean))
                mean += gain * errors[-1]
            return times(transition, mean), (mean, jnp.stack(errors))

        first = jnp.broadcast_to(jnp.asarray(self.start_mean, float), size)
        mean, errors = recur(step, first, (jnp.where(seen, series, 0.0), loadings, gains))
        divisors = jnp.where(counts, variances, vagueness)
        terms = jnp.log(divisors) + counts * (errors**2 / divisors + math.log(2 * math.pi))
        return {
            "loglik": -terms.sum(axis=1) / 2,
            "error": jnp.where(counts, errors, jnp.nan).reshape(given.shape),
            "variance": variances.reshape(given.shape),
            "mean": mean,
            "cov": cov,
            "vague": vague,
        }

    def loglik(self, y: ArrayLike) -> Array:
        """Each time's log-density, given the times before it."""
        return self._filter(y)["loglik"]

    def innovations(self, y: ArrayLike) -> tuple[Array, Array]:
        """Each forecast's error and variance. The error is NaN at gaps and diffuse starts."""
        steps = self._filter(y)
        return steps["error"], steps["variance"]

    def filter(self, y: ArrayLike) -> tuple[Array, Array]:
        """Each state's mean and covariance, given `y` up to its time. NaN while it is diffuse."""
        steps = self._filter(y)
        unknown = jnp.where(steps["vague"].any(axis=(1, 2)), jnp.nan, 0.0)[:, None]
        return steps["mean"] + unknown, steps["cov"] + unknown[:, None]

    def smooth(self, y: ArrayLike) -> tuple[Array, Array]:
        """Each state's mean and covariance, given all of `y`. Append gaps to forecast.

        They are NaN if the observations leave some diffuse state unknown.
        """
        (transition, shock), steps = self._matrices(), self._filter(y)
        identity = np.eye(len(shock))

        def back(later: Any, filtered: Any) -> Any:
            mean, cov, vague = filtered
            ahead, from_vague, firm = transition @ cov @ transition.T + shock, 0 * shock, identity
            if np.any(self.diffuse):  # the next state first tells what is vague, and then the rest
                sizes, axes = jnp.linalg.eigh(transition @ vague @ transition.T)
                inverses = jnp.where(sizes > _RESOLVED, 1 / sizes, 0.0)
                from_vague = vague @ transition.T @ (axes * inverses) @ axes.T
                firm = (axes * (inverses == 0)) @ axes.T
            inverse = firm @ _inverse(firm @ ahead @ firm, 1e-24 * jnp.trace(ahead)) @ firm
            gain = from_vague + (cov @ transition.T - from_vague @ ahead) @ inverse
            kept = identity - gain @ transition
            smoothed = (
                kept @ mean + gain @ later[0],
                kept @ cov @ kept.T + gain @ (shock + later[1]) @ gain.T,
            )
            return smoothed, smoothed

        mean, cov, vague = (steps[name][-1] for name in ("mean", "cov", "vague"))
        unknown = jnp.where(vague.any(), jnp.nan, 0.0)
        beyond = transition @ mean + unknown, transition @ cov @ transition.T + shock + unknown
        filtered = steps["mean"], steps["cov"], steps["vague"]
        return lax.scan(back, beyond, filtered, reverse=True)[1]


def _covariances(
    update: Callable[..., Any], transition: Array, shock: Any, first: Any, rows: Any
) -> tuple[Array, Any]:
    """By time: a matrix after `update(matrix, series, row)` for each series, and its outputs."""
    upper, position = np.triu_indices(len(first)), np.zeros(first.shape, int)
    position[upper] = position.T[upper] = np.arange(len(upper[0]))

    def step(entries: Array, row: Any) -> Any:
        cov, outputs = _picked(entries, position), []
        for series, own in enumerate(zip(*row, strict=True)):
            cov, output = update(cov, series, own)
            outputs.append(output)
        ahead = times(times(transition, cov), transition.T) + shock
        stacked = [jnp.stack(each) for each in zip(*outputs, strict=True)]
        return _picked(ahead.ravel(), np.ravel_multi_index(upper, first.shape)), (cov, stacked)

    return recur(step, jnp.asarray(first)[upper], rows)


def _picked(values: Array, places: Any) -> Array:
    """A few are taken one by one, since slices fuse where a gather does not."""
    if places.size > 16:
        return values[places]
    return jnp.stack([values[place] for place in places.ravel().tolist()]).reshape(places.shape)


def _vague(transition: Array, unknown: Any, seen: Array, loadings: Array) -> tuple[Array, Any]:
    """The infinite part of the covariance; and which values shrink it, by how much and where."""

    def update(vague: Array, _: int, row: Any) -> Any:
        seen, weights = row
        vagueness = times(weights, far := times(vague, weights))
        fixes = seen & (vagueness > _RESOLVED * times(weights, weights))
        pull = fixes * far / (vagueness := jnp.where(fixes, vagueness, 1.0))
        vague -= jnp.outer(pull, far)
        return jnp.where(jnp.abs(vague).max() < _RESOLVED, 0.0, vague), (fixes, vagueness, pull)

    return _covariances(update, transition, 0.0, np.diag(unknown), (seen, loadings))


def _inverse(cov: Array, negligible: Array) -> Array:
    """A generalized inverse, whatever the units of the states."""
    scale = jnp.sqrt(jnp.where(jnp.diagonal(cov) > negligible, jnp.diagonal(cov), jnp.inf))
    scales = jnp.outer(scale, scale)
    return jnp.linalg.pinv(cov / scales, 1e-11, hermitian=True) / scales
