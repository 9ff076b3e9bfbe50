"""The result of fitting a model. Every method hands its work to `inference`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.bayes.density import LogPosterior, log_posterior
from jaxlik.bayes.posterior import Posterior, posterior
from jaxlik.errors import Error, ModelError, warn
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.explanation import explain
from jaxlik.estimation.fitting import Solution
from jaxlik.inference import (
    covariances,
    criteria,
    curves,
    delta,
    forecasting,
    intervals,
    latent,
    pictures,
    prediction,
    profiling,
    ratios,
    residuals,
    selection,
    tests,
)
from jaxlik.inference.bootstrap import Bootstrap, bootstrap
from jaxlik.inference.coverage import Coverage, coverage
from jaxlik.inference.effects import marginal_effects
from jaxlik.inference.influence import influence
from jaxlik.inference.outcome import TestResult
from jaxlik.inference.paths import label_paths
from jaxlik.inference.scale import scale_law_of
from jaxlik.inference.simulation import Simulation, simulate
from jaxlik.lazy import pd
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.views import Values
from jaxlik.settings import entry_points
from jaxlik.storage.saving import save
from jaxlik.summary import Summary, remarks, summarize


@entry_points(lambda result: result._solution.place)
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates, their uncertainty, and the verdict on them. Made by `Model.fit`; immutable."""

    _solution: Solution
    _path: pd.DataFrame | None = None

    @property
    def _layout(self) -> Layout:
        return self._solution.problem.layout

    @cached_property
    def _entries(self) -> Floats:
        return self._layout.entries(self._solution.estimate.theta)

    def _root(self) -> Floats:
        layout, theta = self._layout, self._solution.estimate.theta
        # Building a sparse matrix takes longer than a small fit's whole climb.
        jacobian = (
            layout.jacobians_of_many(theta[None])[0]
            if layout.size < 100
            else layout.jacobian(theta)
        )
        root = delta.covariance_root(self._solution, jacobian)
        if not self.converged:  # an estimate that has underflowed is not thereby certain
            root[self._layout.estimated & ~root.any(axis=1)] = np.nan
        return root

    @cached_property
    def _errors(self) -> Floats:
        return delta.standard_errors(self._root())

    @property
    def labels(self) -> list[str]:
        """The name of every scalar, in the order of `cov` and `table`."""
        return list(self._layout.labels)

    @property
    def terms(self) -> list[str]:
        """The terms of the main predictor (without one, of all), other than the intercept."""
        return list(selection.selected_terms(self._solution.problem))

    @cached_property
    def params(self) -> Values:
        """The estimates on the natural scale, by parameter or by label."""
        problem = self._solution.problem
        return Values(
            self._layout,
            self._entries,
            tuple(problem.designs.values()),
            problem.definition.regression.state if problem.definition.regression else (),
        )

    @cached_property
    def se(self) -> Values:
        """Standard errors, laid out as `params`: NaN where flagged, and 0 where fixed."""
        return Values(self._layout, self._errors)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates. See `with_cov`."""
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
        """Akaike's criterion, over the free parameters that the data identify."""
        solution = self._solution
        return float(criteria.aic(solution.problem, self.loglik, solution.estimate.rank))

    @cached_property
    def bic(self) -> float:
        """Schwarz's criterion. Its n is `nobs`, a Cox model's events, or a series' known values."""
        problem = self._solution.problem
        rank = self._solution.estimate.rank
        return float(criteria.bic(problem, self.loglik, rank, problem.sample_size))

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
        """Where the starts ended, this fit first: `objective`, `status`, `starts`, the labels."""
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

    @property
    def path(self) -> pd.DataFrame:
        """The steps by which `jl.backward` reached this fit."""
        if self._path is None:
            raise AttributeError("Only a fit from jl.backward has a path.")
        return self._path.copy()

    @cached_property
    def deviance(self) -> float:
        """A family's deviance, unscaled: for the normal, the residual sum of squares."""
        return residuals.deviance(self._solution)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """By label: `estimate`, `se`, `z`, `pvalue`, the Wald limits `lower` and `upper`, and `df`.

        `z` is a t statistic on `df` degrees of freedom, or a normal one where `df` is infinite.
        """
        return pd.DataFrame(self._columns(level), self.labels)

    def _columns(self, level: float) -> dict[str, Floats]:
        covariance = self._solution.covariance
        columns = intervals.wald_columns(
            self._entries, self._errors, self._layout.limits, level, covariance.dof
        )
        if law := scale_law_of(self._solution):
            columns["lower"], columns["upper"] = law.amended(
                (columns["lower"], columns["upper"]), self._entries, level, covariance.kind
            )
        return columns

    def confint(
        self, labels: str | Iterable[str] | None = None, level: float = 0.95, method: str = "wald"
    ) -> pd.DataFrame:
        """`lower` and `upper`, by "wald" or "profile", for some labels or parameters, or all."""
        positions = intervals.positions_of(self._layout, labels)
        if not intervals.is_profile(method):
            return self.table(level).iloc[positions][["lower", "upper"]]
        chosen = [self._layout.labels[i] for i in positions]
        ends = profiling.profile_limits(
            self._solution, label_paths(self._solution, chosen), level, positions
        )
        ends = np.where(
            self._layout.estimated[positions, None], ends, self._entries[positions, None]
        )
        return pd.DataFrame(ends, chosen, ["lower", "upper"])

    def profile(self, target: Any, level: float = 0.95) -> curves.Profile | curves.Contour:
        """The profile curve of a label or a function `fn(p)`, or the contours of two labels."""
        return curves.profile(self._solution, target, level)

    def derive(self, fn: Callable[[Any], Any]) -> delta.Derived:
        """The estimate, standard error and intervals of any scalar or array `fn(p)`."""
        return delta.derive(self._solution, fn)

    def test(self, hypothesis: Any, method: str = "wald") -> TestResult:
        """A "wald", "lr" or "score" test.

        The hypothesis is `{label: value}`, a list of terms or labels to set to zero, or a
        function `fn(p)` that is zero under the null.
        """
        return tests.run_test(self._solution, hypothesis, method)

    def test_terms(self, method: str = "wald") -> pd.DataFrame:
        """`statistic`, `df` and `pvalue` for each term, after all that do not contain it."""
        return selection.term_table(self._solution, method)

    def with_cov(
        self, kind: str | None = None, cluster: Any = None, small_sample: bool | None = None
    ) -> Fit:
        """This fit with the "observed", "expected", "opg" or "sandwich" covariance.

        An argument that is None keeps what the fit has, which at first is the model's default.

        Args:
            kind: Used in every Wald-type result, and in the score test. `cluster` implies the
                sandwich, and any other kind drops the clusters.
            cluster: A column of the fitted data, or an array of labels. With G clusters, t and F
                distributions have G - 1 degrees of freedom.
            small_sample: Multiply by n/(n-k), or with clusters by (n-1)/(n-k), and use t and F
                distributions. It is the default for uncensored normal, gamma and inverse Gaussian
                regressions with one scale, whose LR tests and profiles it also puts in F form.
        """
        solution = self._solution
        clusters = covariances.read_clusters(solution, cluster)
        choice = covariances.choice_of(solution).amended(kind, clusters, small_sample)
        chosen = covariances.with_choice(solution, choice)
        if small_sample and np.isnan(chosen.covariance.inflation):
            raise ModelError("small_sample needs more observations than coefficients.")
        fit = replace(self, _solution=chosen)
        fit.__dict__.update(
            {
                k: v
                for k, v in self.__dict__.items()
                if k in ("loglik", "bic", "message", "deviance")
            }
        )
        return fit

    def predict(
        self,
        new: Any = None,
        what: Any = "mean",
        at: Any = None,
        level: float = 0.95,
        effects: str = "modes",
    ) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` for each row of new data, or of the fitted data.

        Args:
            new: A table. Rows that lack a value which is needed give NaN.
            what: "mean", "link", a parameter's name, a function `fn(p, d)`, or one of
                "quantile", "survival" and "probability".
            at: For the last three: a number, one for each row, or a column's name.
            level: Of the limits.
            effects: Random effects are at their "modes", at "zero", or in the "average".
        """
        return prediction.predict(self._solution, new, what, at, level, effects)

    def prediction_interval(self, new: Any = None, level: float = 0.95) -> pd.DataFrame:
        """For a new observation in each row: its median as `estimate`, `lower` and `upper`."""
        return prediction.prediction_interval(self._solution, new, level)

    def marginal_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each variable's average effect on the mean: a slope, or a difference between levels."""
        return marginal_effects(self._solution, level)

    def random_effects(self) -> pd.DataFrame:
        """By group and effect: the conditional `mode`, and its `sd` given the parameters."""
        return latent.random_effects(self._solution)

    def baseline_hazard(self) -> pd.DataFrame:
        """A Cox model's cumulative `hazard`, its `se`, and `survival`, at a predictor of zero."""
        return latent.baseline_hazard(self._solution)

    def membership(self, new: Any = None) -> pd.DataFrame:
        """Each row's chance of being from each of a mixture's components, given its response."""
        return prediction.membership(self._solution, new)

    def forecast(self, ahead: Any, level: float = 0.95) -> pd.DataFrame:
        """A series' next values: so many steps, or one for each row of a table of regressors."""
        return forecasting.forecast(self._solution, ahead, level)

    def smooth(self, level: float = 0.95) -> pd.DataFrame:
        """A series without its noise and with its gaps filled, given all its values."""
        return forecasting.smooth(self._solution, level)

    def odds_ratios(
        self,
        per: Mapping[str, float] | None = None,
        reference: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """For logit coefficients. `per` sets increments, and `reference` a factor's base level."""
        return ratios.ratios(self._solution, "odds", per, reference, level)

    def rate_ratios(
        self,
        per: Mapping[str, float] | None = None,
        reference: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """As `odds_ratios`, for the log link of a count's mean or of your own density."""
        return ratios.ratios(self._solution, "rate", per, reference, level)

    def hazard_ratios(
        self,
        per: Mapping[str, float] | None = None,
        reference: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """As `odds_ratios`, for the cloglog link, or a log-linked hazard or rate of yours."""
        return ratios.ratios(self._solution, "hazard", per, reference, level)

    def residuals(self, kind: str = "response", seed: int = 0) -> pd.Series:
        """By row of the data: "response", "pearson", "deviance" or "quantile" residuals."""
        return self._solution.problem.rows.table.aligned(
            residuals.residuals(self._solution, kind, seed)
        )

    def influence(self) -> pd.DataFrame:
        """By row: how far one observation moves each label's estimate, and `cooks_distance`."""
        return influence(self._solution)

    def simulate(self, n: int = 1, seed: int = 0) -> Simulation:
        """`n` new responses for each fitted row, drawn at the estimate."""
        return simulate(self._solution, n, seed)

    def bootstrap(
        self, n: int = 1000, kind: str | None = None, seed: int = 0, cluster: Any = None
    ) -> Bootstrap:
        """`n` refits to "row" or "cluster" resamples, or to "parametric" simulations."""
        return bootstrap(self._solution, n, kind, seed, cluster)

    def coverage(
        self, n: int = 1000, level: float = 0.95, method: str = "wald", seed: int = 0
    ) -> Coverage:
        """How often `confint` covers these estimates, in `n` data sets simulated from them."""
        return coverage(self._solution, n, level, method, seed)

    def posterior(
        self,
        prior: Callable[[Any], Any] | None = None,
        draws: int = 4000,
        seed: int = 0,
        *,
        method: str | None = None,
        chains: int = 4,
        warmup: int = 500,
        acceptance: float = 0.9,
    ) -> Posterior:
        """Draws from the posterior. Warns with `FitWarning` if the chains are in doubt.

        Args:
            prior: `prior(p)` is a log-density on the natural scale. The summary states the default.
            draws: In all the chains together.
            seed: The same one gives the same draws.
            method: "exact" where it applies, and otherwise "nuts"; or "normal", an approximation.
            chains: For NUTS, as are the next two.
            warmup: Each chain's steps of tuning, which are not kept.
            acceptance: The rate to tune for. A higher one takes shorter steps.
        """
        return posterior(self._solution, prior, draws, seed, method, chains, warmup, acceptance)

    def log_posterior(self, prior: Callable[[Any], Any] | None = None) -> LogPosterior:
        """A pure JAX function of an unconstrained vector, for any other sampler."""
        return log_posterior(self._solution, prior)

    def plot_coefficients(
        self, labels: str | Iterable[str] | None = None, level: float = 0.95, ax: Any = None
    ) -> Any:
        """Estimates with their Wald intervals."""
        return plotting.coefficients(ax, self.table(level).loc[self.confint(labels).index], level)

    def plot_fit(self, x: str | None = None, level: float = 0.95, ax: Any = None) -> Any:
        """The mean against the variable `x` or, without one, the density, over the data."""
        return (
            pictures.plot_density(self._solution, level, ax)
            if x is None
            else pictures.plot_curve(self._solution, x, level, ax)
        )

    def plot_residuals(self, seed: int = 0, ax: Any = None) -> Any:
        """Quantile residuals against normal quantiles."""
        return plotting.quantiles(ax, residuals.residuals(self._solution, "quantile", seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its data, for `jl.load`."""
        known = {
            "loglik": self.loglik,
            "bic": self.bic,
            "message": self.message,
            "_remarks": self._remarks,
        }
        if "deviance" in self.__dict__ or "deviance" in self._solution.problem.definition.residuals:
            with suppress(Error):  # it may need data that are gone
                known["deviance"] = self.deviance
        save(path, self._solution, known, self._path)

    @cached_property
    def _remarks(self) -> tuple[str, ...]:
        return remarks(self._solution)

    def summary(self, level: float = 0.95) -> Summary:
        """The verdict, the table and the measures of fit, for `print` or a notebook."""
        measures = {"log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic}
        return summarize(
            self._solution, self._columns(level), level, self.message, measures, self._remarks
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def announced(fit: Fit) -> Fit:
    """The fit, after a warning to the caller's caller unless it has converged."""
    if not fit.converged:
        warn(f"Status '{fit.status}'. {fit.message}")
    return fit
