"""The delta method: standard errors for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Spread
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.intervals import critical_value, is_profile
from jaxlik.inference.paths import FunctionPath
from jaxlik.inference.profiling import profile_limits
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.parameters.layout import Layout
from jaxlik.settings import entry_points


def covariance_root(solution: Solution, jacobian: Any) -> Floats:
    """R with R R' the covariance of some functions. One that has none gets a row of NaN."""
    return marked_root(solution.spread, jacobian)


def marked_root(spread: Spread, jacobian: Any) -> Floats:
    root, unsound = spread.of(jacobian)
    root = root if root.shape[1] else np.zeros((len(root), 1))
    root[unsound] = np.nan
    return root


def standard_errors(root: Floats) -> Floats:
    return np.sqrt(np.vecdot(root, root))


@entry_points(lambda derived: derived._solution.place)
@dataclass(frozen=True, eq=False, repr=False)
class Derived:
    """A function of the parameters at the estimate. `estimate` and `se` have its shape."""

    estimate: Any
    se: Any
    _root: Floats
    _solution: Solution
    _function: Likelihood

    @property
    def cov(self) -> Floats:
        """The covariance of the flattened values."""
        return self._root @ self._root.T

    def confint(self, level: float = 0.95, method: str = "wald") -> tuple[Any, Any]:
        """The lower and upper limits, by "wald" or "profile"."""
        if not is_profile(method):
            reach = critical_value(level, self._solution.covariance.dof) * self.se
            return self.estimate - reach, self.estimate + reach
        paths = [
            FunctionPath(self._solution, self._function, entry) for entry in range(len(self._root))
        ]
        limits = profile_limits(self._solution, paths, level).T.reshape(2, *np.shape(self.estimate))
        return (limits[0], limits[1]) if limits.ndim > 1 else (float(limits[0]), float(limits[1]))

    def __repr__(self) -> str:
        estimate, se, lower, upper = (
            np.array2string(np.asarray(x), formatter={"float_kind": "{:.6g}".format})
            for x in (self.estimate, self.se, *self.confint())
        )
        return f"estimate {estimate}, SE {se}, 95% interval {lower} to {upper}"


def traced(function: Callable[[Any], Any], layout: Layout) -> Likelihood:
    if not callable(function):
        raise ModelError(
            "derive takes a function of the parameters, such as lambda p: p.a / p.b, not "
            f"{function!r}."
        )
    return of_parameters("The derived function", function, layout)


def derive(solution: Solution, function: Callable[[Any], Any]) -> Derived:
    return at_estimate(solution, traced(function, solution.problem.layout))


def at_estimate(solution: Solution, compiled: Likelihood) -> Derived:
    value, jacobian = compiled.linearize(solution.estimate.theta)
    root = covariance_root(solution, jacobian.reshape(value.size, -1))
    se = np.where(np.isfinite(value), standard_errors(root).reshape(value.shape), np.nan)
    numbers = (np.array(value), se) if value.ndim else (float(value), float(se))
    return Derived(numbers[0], numbers[1], root, solution, compiled)
