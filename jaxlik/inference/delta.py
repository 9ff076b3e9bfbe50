"""The delta method: standard errors for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.intervals import critical_value, require_wald
from jaxlik.likelihood.wiring import of_parameters


def covariance_root(solution: Solution, jacobian: Any) -> Floats:
    """R with R R' the covariance of some functions. One that has none gets a row of NaN."""
    root, unsound = solution.estimate.spread.of(jacobian)
    root = root if root.shape[1] else np.zeros((len(root), 1))
    root[unsound] = np.nan
    return root


def standard_errors(root: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", root, root))


@dataclass(frozen=True, eq=False)
class Derived:
    """A function of the parameters at the estimate. `estimate` and `se` have its shape."""

    estimate: Any
    se: Any
    _root: Floats

    @property
    def cov(self) -> Floats:
        """The covariance of the flattened values."""
        return self._root @ self._root.T

    def confint(self, level: float = 0.95, method: str = "wald") -> tuple[Any, Any]:
        """The lower and upper limits."""
        require_wald(method)
        reach = critical_value(level) * self.se
        return self.estimate - reach, self.estimate + reach

    def __repr__(self) -> str:
        estimate, se, lower, upper = (
            np.array2string(np.asarray(x), formatter={"float_kind": "{:.6g}".format})
            for x in (self.estimate, self.se, *self.confint())
        )
        return f"estimate {estimate}, SE {se}, 95% interval {lower} to {upper}"


def derive(solution: Solution, function: Callable[[Any], Any]) -> Derived:
    if not callable(function):
        raise ModelError(
            "derive takes a function of the parameters, such as lambda p: p.a / p.b, not "
            f"{function!r}."
        )
    traced = of_parameters("The derived function", function, solution.problem.layout)
    value, jacobian = traced.linearize(solution.estimate.theta)
    root = covariance_root(solution, jacobian.reshape(value.size, -1))
    se = np.where(np.isfinite(value), standard_errors(root).reshape(value.shape), np.nan)
    return Derived(value, se, root) if value.ndim else Derived(float(value), float(se), root)
