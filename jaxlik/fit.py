"""The result of fitting a model."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from jaxlik.arrays import Floats
from jaxlik.errors import Error, ModelError
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.explanation import explain
from jaxlik.estimation.fitting import Solution
from jaxlik.inference import delta, intervals, ratios, residuals, tests
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.views import Values
from jaxlik.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates, their uncertainty, and the verdict on them. Made by `Model.fit`; immutable."""

    _solution: Solution

    @property
    def _layout(self) -> Layout:
        return self._solution.problem.layout

    @cached_property
    def _entries(self) -> Floats:
        return self._layout.entries(self._solution.estimate.theta)

    def _root(self) -> Floats:
        return delta.covariance_root(
            self._solution, self._layout.jacobian(self._solution.estimate.theta)
        )

    @cached_property
    def _errors(self) -> Floats:
        return delta.standard_errors(self._root())

    @property
    def labels(self) -> list[str]:
        """The name of every scalar, in the order of `cov` and `table`."""
        return list(self._layout.labels)

    @cached_property
    def params(self) -> Values:
        """The estimates on the natural scale, by parameter or by label."""
        return Values(self._layout, self._entries, tuple(self._solution.problem.designs.values()))

    @cached_property
    def se(self) -> Values:
        """Standard errors, laid out as `params`: NaN where flagged, and 0 where fixed."""
        return Values(self._layout, self._errors)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates, from the observed information."""
        root = self._root()
        return pd.DataFrame(root @ root.T, self.labels, self.labels)

    @property
    def objective(self) -> float:
        """The value that was maximized: the log-likelihood plus any penalty."""
        return float(self._solution.estimate.value)

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, without the penalty."""
        return self._solution.target.loglik(self._solution.estimate.theta, self.objective)

    @property
    def nobs(self) -> int:
        """The number of observations: the rows used, or the sum of their frequency weights."""
        return self._solution.problem.rows.nobs

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts the free parameters that the data identify."""
        return 2 * self._solution.estimate.rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `nobs` as its n. NaN if the density reads no data."""
        if not self._solution.problem.wiring.fields:
            return math.nan
        return math.log(self.nobs) * self._solution.estimate.rank - 2 * self.loglik

    @property
    def iterations(self) -> int:
        """The optimizer's accepted steps on the full data."""
        return self._solution.estimate.iterations

    @property
    def status(self) -> str:
        """The verdict: "converged", or the way in which the point is not a regular maximum."""
        return self._solution.estimate.status.value

    @property
    def converged(self) -> bool:
        """Whether this is a regular local maximum, whose standard errors can be believed."""
        return self.status == Status.CONVERGED

    @property
    def flagged(self) -> list[str]:
        """The labels at fault when the fit has not converged."""
        return (
            []
            if self.converged
            else [self._layout.labels[i] for i in np.flatnonzero(np.isnan(self._errors))]
        )

    @cached_property
    def message(self) -> str:
        """The verdict in words: its likely cause, and what to try."""
        return "A regular maximum." if self.converged else explain(self._solution, self.flagged)

    @property
    def maxima(self) -> pd.DataFrame:
        """The distinct points at which the starts ended, this fit's first.

        The columns are `objective`, `status`, `starts` (how many ended there), and the labels.
        """
        rows = [
            [
                end.estimate.value,
                end.estimate.status.value,
                end.count,
                *self._layout.entries(end.estimate.theta),
            ]
            for end in self._solution.ends
        ]
        return pd.DataFrame(rows, columns=["objective", "status", "starts", *self.labels])

    @cached_property
    def deviance(self) -> float:
        """A family's deviance, unscaled: for the normal, the residual sum of squares."""
        return residuals.deviance(self._solution)

    def residuals(self, kind: str = "response") -> pd.Series:
        """ "response", "pearson" or "deviance" residuals by row of the data; NaN in unused rows."""
        return residuals.by_given_row(
            self._solution.problem, residuals.residuals(self._solution, kind)
        )

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """By label: `estimate`, `se`, `z`, `pvalue`, and the Wald limits `lower` and `upper`."""
        estimate, se, (low, high) = self._entries, self._errors, self._layout.limits
        testable = (low < 0) & (high > 0) & (se > 0)
        z = np.divide(estimate, se, out=np.full(len(se), np.nan), where=testable)
        lower, upper = intervals.wald_limits(estimate, se, level, low, high)
        pvalue = 2 * scipy.special.ndtr(-np.abs(z))
        columns = {
            "estimate": estimate,
            "se": se,
            "z": z,
            "pvalue": pvalue,
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns, self.labels)

    def confint(
        self, labels: str | Iterable[str] | None = None, level: float = 0.95, method: str = "wald"
    ) -> pd.DataFrame:
        """`lower` and `upper` for some labels or parameters, or for all."""
        intervals.require_wald(method)
        if labels is not None and not isinstance(labels, Iterable):
            raise ModelError(f"confint takes labels first. For a level, write level={labels!r}.")
        limits = self.table(level)[["lower", "upper"]]
        if labels is None:
            return limits
        names = [labels] if isinstance(labels, str) else labels
        return limits.iloc[[i for name in names for i in self._layout.positions(name)]]

    def derive(self, fn: Callable[[Any], Any]) -> delta.Derived:
        """The estimate and delta-method standard error of any scalar or array `fn(p)`."""
        return delta.derive(self._solution, fn)

    def test(self, hypothesis: Any, method: str = "wald") -> tests.TestResult:
        """A "wald" or "lr" test.

        The hypothesis is `{label: value}`, a list of terms or labels to set to zero, or a
        function `fn(p)` that is zero under the null.
        """
        return tests.run_test(self._solution, hypothesis, method)

    def odds_ratios(
        self, per: Mapping[str, float] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` for each logit coefficient; `per` sets increments."""
        return ratios.odds_ratios(self._solution.problem, self.table(level), per)

    @cached_property
    def _against_intercept(self) -> tuple[str, ...]:
        problem = self._solution.problem
        terms = (
            list(problem.designs[problem.main].terms)
            if problem.definition.regression and problem.main
            else []
        )
        if "Intercept" not in terms or len(terms) == 1:
            return ()
        try:
            outcome = self.test(
                [f"{problem.main}.{term}" for term in terms if term != "Intercept"], "lr"
            ).outcome
        except Error as error:
            outcome = f"not available. {error}"
        return (f"LR test against the intercept alone: {outcome}",)

    def summary(self, level: float = 0.95) -> Summary:
        """The verdict, the table and the measures of fit, for `print` or a notebook."""
        solution, problem = self._solution, self._solution.problem
        verdict = f"Status: {self.status} ({solution.options.name}, {self.iterations} iterations)"
        above = (verdict,) if self.converged else (verdict, self.message)
        measures = (
            f"Observations {self.nobs:,}; log-likelihood {self.loglik:.6f}; AIC {self.aic:.3f}; "
            f"BIC {self.bic:.3f}"
        )
        covariance = "observed information"
        if problem.definition.penalty:
            measures += f"; with the penalty {self.objective:.6f}"
            covariance += ", the penalty's included"
        below = (
            measures,
            f"Covariance: {covariance}; {100 * level:g}% Wald limits",
            *self._against_intercept,
        )
        fixed = frozenset(np.array(self.labels)[~self._layout.estimated].tolist())
        return Summary(
            problem.definition.title,
            (*above, *problem.notes, *solution.notes),
            self.table(level),
            fixed,
            below,
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def lr_test(null: Fit, full: Fit) -> tests.TestResult:
    """The likelihood-ratio test of a fit against one of a larger model, on the same data."""
    if not (isinstance(null, Fit) and isinstance(full, Fit)):
        raise ModelError("lr_test compares two fits. Call .fit(data) on each model first.")
    return tests.compare_fits(null._solution, full._solution)
