"""The Kalman filter and smoother, for use inside a joint density."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlik.errors import ModelError

_RESOLVED = 1e-9  # what is left of a diffuse variance of one, through rounding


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
        (transition, shock), given = self._matrices(), jnp.asarray(y, float)
        size, series = len(shock), given.reshape(len(given), -1)
        loading = jnp.asarray(self.loading, float)
        loading = loading[:, None] if given.ndim == 1 and loading.ndim == 2 else loading
        loadings, noises = (
            jnp.broadcast_to(loading, (*series.shape, size)),
            jnp.broadcast_to(self.noise_var, series.shape[1]),
        )
        unknown = np.diag(np.broadcast_to(np.asarray(self.diffuse, float), size))

        def step(state: Any, row: Any) -> Any:
            (mean, cov, vague), parts = state, []
            for value, weights, noise in zip(*row, noises, strict=True):
                seen, reach, far = ~jnp.isnan(value), cov @ weights, vague @ weights
                error, variance, vagueness = (
                    jnp.nan_to_num(value) - weights @ mean,
                    weights @ reach + noise,
                    weights @ far,
                )
                fixes = (
                    seen & (vagueness > _RESOLVED * (weights @ weights)) if unknown.any() else False
                )
                counts = seen & ~jnp.asarray(fixes)
                divisor = jnp.where(counts, variance, 1.0)
                gain = jnp.where(
                    fixes, far / jnp.where(fixes, vagueness, 1.0), counts * reach / divisor
                )
                mean = mean + gain * error
                cov = cov + jnp.outer(gain, gain * variance - reach) - jnp.outer(reach, gain)
                vague = vague - jnp.where(fixes, jnp.outer(gain, far), 0.0)
                term = -(error**2 / divisor + jnp.log(divisor) + math.log(2 * math.pi)) / 2
                scaling = -jnp.log(jnp.where(fixes, vagueness, 1.0)) / 2
                parts.append(
                    (jnp.where(counts, term, scaling), jnp.where(counts, error, jnp.nan), variance)
                )
            terms, errors, variances = (jnp.stack(each) for each in zip(*parts, strict=True))
            known = jnp.abs(vague).max() < _RESOLVED
            ahead = (
                transition @ mean,
                transition @ cov @ transition.T + shock,
                jnp.where(known, 0.0, transition @ vague @ transition.T),
            )
            shape = given.shape[1:]
            return ahead, {
                "loglik": terms.sum(),
                "error": errors.reshape(shape),
                "variance": variances.reshape(shape),
                "mean": mean,
                "cov": cov,
                "known": known,
            }

        first = (
            jnp.broadcast_to(jnp.asarray(self.start_mean, float), size),
            self.first_cov(),
            jnp.asarray(unknown),
        )
        return lax.scan(step, first, (series, loadings))[1]

    def loglik(self, y: ArrayLike) -> Array:
        """Each time's log-density, given the times before it."""
        return self._filter(y)["loglik"]

    def innovations(self, y: ArrayLike) -> tuple[Array, Array]:
        """Each forecast's error and variance. The error is NaN at gaps and diffuse starts."""
        steps = self._filter(y)
        return steps["error"], steps["variance"]

    def smooth(self, y: ArrayLike) -> tuple[Array, Array]:
        """Each state's mean and covariance, given all of `y`. Append gaps to forecast.

        They are NaN until the observations have fixed every diffuse state.
        """
        (transition, shock), steps = self._matrices(), self._filter(y)

        def back(later: Any, filtered: Any) -> Any:
            mean, cov = filtered
            ahead = transition @ cov @ transition.T + shock
            scale = jnp.sqrt(
                jnp.where(
                    jnp.diagonal(ahead) > 1e-24 * jnp.trace(ahead), jnp.diagonal(ahead), jnp.inf
                )
            )
            gain = (
                cov
                @ transition.T
                @ (
                    jnp.linalg.pinv(ahead / jnp.outer(scale, scale), 1e-11, hermitian=True)
                    / jnp.outer(scale, scale)
                )
            )
            smoothed = (
                mean + gain @ (later[0] - transition @ mean),
                cov + gain @ (later[1] - ahead) @ gain.T,
            )
            return smoothed, smoothed

        mean, cov = steps["mean"][-1], steps["cov"][-1]
        beyond = transition @ mean, transition @ cov @ transition.T + shock
        means, covs = lax.scan(back, beyond, (steps["mean"], steps["cov"]), reverse=True)[1]
        return jnp.where(steps["known"][:, None], means, jnp.nan), jnp.where(
            steps["known"][:, None, None], covs, jnp.nan
        )
