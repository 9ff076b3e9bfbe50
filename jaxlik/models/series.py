"""Time series in state-space form: ARMA errors around a regression, and the local level."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats
from jaxlik.data.expressions import numbers_with_gaps
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import Definition, Named
from jaxlik.estimation.problem import Problem
from jaxlik.kalman import StateSpace
from jaxlik.model import Model
from jaxlik.models.regression import Structured
from jaxlik.parameters import specs
from jaxlik.parameters.transforms import Invertible, Stationary

_TIME = "(time)"


def arma(formula: str, order: tuple[int, int] = (1, 0)) -> Model:
    """A regression whose errors are a stationary and invertible ARMA(p, q) process.

    The rows are equally spaced times, in order. NaN in the response is a gap.
    """
    if np.shape(order) != (2,) or not all(
        isinstance(k, int | np.integer) and k >= 0 for k in order
    ):
        raise ModelError(
            f"order= takes two whole numbers (p, q), not {order!r}. Difference a series beforehand."
        )
    return Model._of(_Arma(formula, order=(int(order[0]), int(order[1]))).definition())


def local_level(column: str) -> Model:
    """A random walk that is seen with noise. NaN is a gap."""
    if not isinstance(column, str):
        raise ModelError("local_level takes the name of a column.")
    return Model._of(_LocalLevel("", column=column).definition())


@dataclass(frozen=True)
class _Series(Structured):
    def system(self, p: Any) -> StateSpace:
        raise NotImplementedError

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        y = numbers_with_gaps("The response", self.response, table)
        if (gaps := int(np.isnan(y).sum())) > len(y) - 2:
            raise DataError(
                f"The series {self.response!r} has fewer than two values.",
                table.position(np.arange(len(y))),
            )
        return {self.response: y, _TIME: np.arange(float(len(y)))}, (
            f"{gaps:,} of the {len(y):,} times are gaps",
        ) * bool(gaps)

    def _centred(self, p: Any, d: Any) -> Array:
        """The rows that pad a series to its compiled length are gaps."""
        return jnp.where(_real(d), d[self.response] - (p.mu if "mu" in p else 0.0), jnp.nan)

    def _sample(self, key: Array, p: Any, d: Any) -> Array:
        """With the same gaps. A diffuse level starts at the first value that was seen."""
        system, y = self.system(p), d[self.response]
        first, second, third = jax.random.split(key, 3)

        def draws(key: Array, cov: Any, *shape: int) -> Array:
            return jax.random.multivariate_normal(
                key, jnp.zeros(len(cov)), cov, shape, method="svd"
            )

        def step(state: Array, shock: Array) -> tuple[Array, Array]:
            return jnp.asarray(system.transition) @ state + shock, state[0]

        start = draws(first, system.first_cov()) + (
            y[jnp.argmin(jnp.isnan(y))] if system.diffuse else 0.0
        )
        signal = lax.scan(step, start, draws(second, system.shock_cov, len(y)))[1]
        noise = jnp.sqrt(system.noise_var) * jax.random.normal(third, y.shape)
        return jnp.where(jnp.isnan(y), jnp.nan, signal + noise + (p.mu if "mu" in p else 0.0))

    def _definition(self, params: dict[str, Any], title: str, diffuse: int) -> Definition:
        def innovations(p: Any, d: Any) -> tuple[Array, Array]:
            return self.system(p).innovations(self._centred(p, d))

        def observed(problem: Problem) -> float:
            return float(np.count_nonzero(~np.isnan(problem.column(self.response))) - diffuse)

        return Definition(
            lambda p, d: self.system(p).loglik(self._centred(p, d)),
            specs.checked_specs(params),
            title,
            joint=True,
            response=self.response,
            sample=self._sample,
            residuals={
                "response": lambda p, d: innovations(p, d)[0],
                "pearson": lambda p, d: (pair := innovations(p, d))[0] / jnp.sqrt(pair[1]),
            },
            regression=self,
            sample_size=observed,
            system=self.system,
        )


@dataclass(frozen=True, kw_only=True)
class _LocalLevel(_Series):
    column: str

    @property
    def response(self) -> str:
        return self.column

    def recipe(self) -> dict[str, Any]:
        return {"call": "local_level", "column": self.column}

    def system(self, p: Any) -> StateSpace:
        return StateSpace(
            np.ones((1, 1)),
            np.ones(1),
            jnp.reshape(p.var_level, (1, 1)),
            p.var_observation,
            diffuse=True,
        )

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        y = columns[self.response]
        return dict.fromkeys(
            ["var_observation", "var_level"], np.mean(np.diff(y[~np.isnan(y)]) ** 2) / 3
        )

    def definition(self) -> Definition:
        return self._definition(
            {"var_observation": specs.positive(), "var_level": specs.positive()},
            f"Local level: {self.column}",
            1,
        )


@dataclass(frozen=True, kw_only=True)
class _Arma(_Series):
    order: tuple[int, int]

    def recipe(self) -> dict[str, Any]:
        return {"call": "arma", "formula": self.formula, "order": self.order}

    def _lags(self, p: Any) -> tuple[Array, Array]:
        """The AR coefficients and the MA ones, each of which begins with 1, at one length."""
        size = max(self.order[0], self.order[1] + 1)
        ar, ma = (p[name] if name in p else jnp.zeros(0) for name in ("ar", "ma"))
        return jnp.pad(ar, (0, size - len(ar))), jnp.pad(
            jnp.append(1.0, ma), (0, size - len(ma) - 1)
        )

    def system(self, p: Any) -> StateSpace:
        ar, ma = self._lags(p)
        first = np.eye(len(ar))[0]
        return StateSpace(
            np.eye(len(ar), k=1) + jnp.outer(ar, first), first, p.sigma**2 * jnp.outer(ma, ma)
        )

    def _without_gaps(self, p: Any, d: Any) -> Array:
        """The filter's total, with no loop over time.

        The shocks are found as if all before the start were zero. What the past adds to the first
        few values is then integrated out.
        """
        system, (ar, ma), w = self.system(p), self._lags(p), d[self.response] - p.mu
        size, real = len(ar), _real(d)
        moving = w - sum(ar[k] * _delayed(w, k + 1) for k in range(self.order[0]))
        shocks, pulse = _undone(
            ma[1 : self.order[1] + 1], jnp.stack([moving, np.eye(1, len(w))[0]])
        )
        shocks, reach = real * shocks, real * jnp.stack([_delayed(pulse, k) for k in range(size)])
        past = (system.first_cov() - jnp.asarray(system.shock_cov)) / p.sigma**2
        matrix, overlap = np.eye(size) + past @ (reach @ reach.T), reach @ shocks
        squares = shocks @ shocks - overlap @ jnp.linalg.solve(matrix, past @ overlap)
        return (
            -(
                real.sum() * jnp.log(2 * math.pi * p.sigma**2)
                + jnp.linalg.slogdet(matrix)[1]
                + squares / p.sigma**2
            )
            / 2
        )

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        """Hannan and Rissanen's: a long autoregression's residuals stand in for the shocks."""
        y, (p, q) = columns[self.response], self.order
        w = np.nan_to_num(y - np.nanmean(y))

        def lagged(values: Floats, count: int) -> Floats:
            return np.reshape(
                [np.r_[np.zeros(k), values][: len(w)] for k in range(1, count + 1)], (count, len(w))
            ).T

        def regress(matrix: Floats) -> tuple[Floats, Floats]:
            coefficients = np.linalg.lstsq(matrix.T @ matrix, matrix.T @ w)[0]
            return coefficients, w - matrix @ coefficients

        shocks = regress(lagged(w, min(len(w) // 5, 10 + 2 * (p + q)) if q else 0))[1]
        coefficients, rest = regress(np.hstack([lagged(w, p), lagged(shocks, q)]))
        return {
            "mu": np.nanmean(y),
            "ar": _tamed(coefficients[:p]),
            "ma": -_tamed(-coefficients[p:]),
            "sigma": np.std(rest),
        }

    def definition(self) -> Definition:
        params: dict[str, Any] = {"mu": self._main("identity")}
        for name, transform, count in zip(
            ("ar", "ma"), (Stationary, Invertible), self.order, strict=True
        ):
            if count:
                spec = (
                    specs.bounded([0.0], -1, 1)
                    if count == 1
                    else specs.Value(transform((count,)), np.zeros(count))
                )
                params[name] = replace(
                    spec, labels=tuple(f"{name}[L{lag + 1}]" for lag in range(count))
                )
        title = f"Regression with ARMA{self.order} errors: {self.formula}"
        definition = self._definition(params | {"sigma": specs.positive()}, title, 0)
        return replace(
            definition,
            mean=lambda p, d: p.mu,
            whole=lambda problem: (
                definition.density
                if np.isnan(problem.column(self.response)).any()
                else Named(self._without_gaps, "no gaps")
            ),
            by_unit=lambda problem: problem.over_rows("The density", definition.density),
        )


def _real(d: Any) -> Array:
    return d[_TIME] == lax.iota(float, len(d[_TIME]))  # padding repeats the last row


def _tamed(coefficients: Floats) -> Floats:
    """An autoregression whose roots are moved, if need be, to where it is plainly stationary."""
    largest = np.abs(np.roots(np.r_[1, -coefficients])).max(initial=0)
    return coefficients * (0.95 / max(largest, 0.95)) ** np.arange(1, len(coefficients) + 1)


def _delayed(values: Array, lag: int) -> Array:
    """Along the last axis, with zeros before the start."""
    return jnp.pad(values, [*[(0, 0)] * (values.ndim - 1), (lag, 0)])[..., : values.shape[-1]]


def _undone(ma: Array, values: Array) -> Array:
    """The shocks whose moving average is each row of `values`, in log n steps.

    Times the same polynomial in minus the lag, a polynomial has only even powers. So the lags left
    to undo double at each step, until they reach past the start or their weights vanish.
    """
    count, signs = values.shape[-1], (-1.0) ** np.arange(len(ma) + 1)

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return (state[2] < count) & (jnp.abs(state[1][1:]).sum() > 1e-18)

    def double(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (values, polynomial, lag), mirrored = state, state[1] * signs
        padded = jnp.pad(values, ((0, 0), (count, 0)))
        for k in range(1, len(signs)):
            first = jnp.maximum(count - k * lag, 0)
            values += mirrored[k] * lax.dynamic_slice_in_dim(padded, first, count, 1)
        return values, jnp.convolve(polynomial, mirrored)[::2], 2 * lag

    def solve(_: Any, values: Array) -> Array:
        return lax.while_loop(unfinished, double, (values, jnp.append(1.0, ma), jnp.ones((), int)))[
            0
        ]

    def average(shocks: Array) -> Array:
        return shocks + sum(ma[k] * _delayed(shocks, k + 1) for k in range(len(ma)))

    # A derivative is then one more solve, and no step's values are kept for it.
    return lax.custom_linear_solve(
        average, values, solve, lambda _, values: solve(_, values[:, ::-1])[:, ::-1]
    )
