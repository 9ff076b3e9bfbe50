"""A model: a log-density and its parameters, with no data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from jaxlik import fits
from jaxlik.checking.check import check
from jaxlik.checking.report import Report
from jaxlik.device import first_of
from jaxlik.errors import ModelError
from jaxlik.estimation import pure, random_effects, refinement
from jaxlik.estimation.definition import Definition, RowFunction
from jaxlik.estimation.search import Options
from jaxlik.fit import Fit, announced
from jaxlik.inference.covariances import default_choice, with_choice
from jaxlik.inference.evaluation import Evaluation
from jaxlik.lazy import pd
from jaxlik.many.request import fit_many
from jaxlik.parameters.specs import Random, checked_specs
from jaxlik.settings import entry_points, working_on
from jaxlik.streaming.opening import devices_for_many, in_step, open_problem


def _weights(*given: Any) -> dict[str, Any]:
    return dict(zip(("weights", "sampling_weights", "precision_weights"), given, strict=True))


@entry_points()
class Model:
    """A log-density `fn(p, d)` of one observation or, with `joint=True`, of whole columns.

    Args:
        fn: Reads parameters from `p` and columns from `d`, by attribute or by bracket.
        params: Each parameter's start, or a spec such as `jl.positive(1.0)`.
        joint: `fn` sees all rows, and returns their total or a vector of contributions.
        response: The name of the modelled column.
        sample: `sample(key, p, d)` draws the response.
        mean: `mean(p, d)` is the response's expected value.
        logcdf: `logcdf(p, d)` is the log of its distribution function.
        penalty: `penalty(p)` is added once to the log-likelihood, so it is usually negative.
        quadrature: Points for each `jl.random` effect. 1 is Laplace; by default, enough.
    """

    def __init__(
        self,
        fn: RowFunction,
        params: Mapping[str, Any],
        *,
        joint: bool = False,
        response: str | None = None,
        sample: Callable[[Any, Any, Any], Any] | None = None,
        mean: RowFunction | None = None,
        logcdf: RowFunction | None = None,
        penalty: Callable[[Any], Any] | None = None,
        quadrature: int | None = None,
    ) -> None:
        if not callable(fn):
            raise ModelError(f"A model's first argument is a function fn(p, d), not {fn!r}.")
        optional = {"sample": sample, "mean": mean, "logcdf": logcdf, "penalty": penalty}
        for name, given in optional.items():
            if given is not None and not callable(given):
                raise ModelError(f"{name}= takes a function, not {given!r}.")
        if not isinstance(response, str | None):
            raise ModelError("response= takes the name of a column.")
        name = getattr(fn, "__name__", "<lambda>")
        title = ("Joint model" if joint else "Model") + ("" if name == "<lambda>" else f" {name}")
        residuals = {"response": lambda p, d: d[response] - mean(p, d)} if response and mean else {}
        self._definition = Definition(
            fn,
            checked_specs(params),
            title,
            joint,
            response,
            sample,
            mean,
            logcdf,
            penalty,
            residuals=residuals,
        )
        if any(isinstance(spec, Random) for spec in params.values()):
            self._definition = random_effects.from_declarations(
                self._definition, params, quadrature
            )
        elif quadrature is not None:
            raise ModelError("quadrature= goes with a jl.random parameter.")

    @classmethod
    def _of(cls, definition: Definition) -> Model:
        model = object.__new__(cls)
        model._definition = definition
        return model

    def __repr__(self) -> str:
        return f"{self._definition.title}; parameters {', '.join(self._definition.specs)}"

    def fit(
        self,
        data: Any,
        *,
        start: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        precision_weights: Any = None,
        method: Any = "newton",
        missing: str = "raise",
        max_iter: int | None = None,
        starts: int | Iterable[Any] | None = None,
        seed: int = 0,
        devices: Any = None,
        callback: Callable[[pd.Series], Any] | None = None,
    ) -> Fit:
        """Maximize the likelihood. Warns with `FitWarning` unless the fit has converged.

        Args:
            data: A mapping of arrays, a pandas, polars or Arrow table, or a `jl.stream`.
            start: Natural-scale values by name or label, in place of the declared ones.
            weights: How often each row occurred: a column name, an expression or an array.
            sampling_weights: Inverse chances of being sampled. They bring sandwich errors.
            precision_weights: Divide a family's dispersion, as in weighted least squares.
            method: "newton", "scoring", "bfgs", "lbfgs", "em" or an optax optimizer.
            missing: "raise", or "drop" to leave out incomplete rows. A joint density can "keep".
            max_iter: The most steps to take.
            starts: How many starts to try in all, or a list of further ones. See `Fit.maxima`.
            seed: For drawing those starts.
            devices: A list of JAX's devices, or a count, among which to deal the rows.
            callback: Is called with each better point, by label, which `start=` can resume from.
        """
        options, kinds = (
            Options(method, max_iter, callback),
            _weights(weights, sampling_weights, precision_weights),
        )
        with in_step(devices), working_on(first_of(devices)):
            problem = open_problem(
                self._definition, data, kinds, missing, options.most_parameters, devices
            )
            solution = refinement.fit(problem, start, options, starts, seed)
        return announced(Fit(with_choice(solution, default_choice(problem))))

    def fit_many(
        self,
        data: Any = None,
        by: Any = None,
        *,
        each: Mapping[str, Any] | None = None,
        start: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        precision_weights: Any = None,
        method: Any = "newton",
        missing: str = "raise",
        max_iter: int | None = None,
        devices: Any = None,
    ) -> fits.Fits:
        """Fit each group of a long table, or each row of some arrays. Failures share one warning.

        Args:
            data: As for `fit`. With `each`, the columns that all the fits share.
            by: The column that names each row's group, a list of such, or an array.
            each: Columns with a leading axis for the fits, such as `{"y": Y}`.
            start: As for `fit`. A value with one more axis has a row for each fit.
            missing: With "raise", a fit that has a gap is `invalid`; "drop" leaves out the row.
            devices: A list of this process's devices, or a count, among which to deal the fits.
        """
        kinds = _weights(weights, sampling_weights, precision_weights)
        options = Options(method, max_iter)
        own = devices_for_many(devices)
        with working_on(first_of(devices)):
            solutions = fit_many(
                self._definition, data, by, each, start, kinds, options, missing, own
            )
        choice = default_choice(solutions.cohort.template)
        return fits.announced(fits.Fits(solutions).with_cov(*choice))

    def solve(
        self, arrays: Any, *, start: Any = None, weights: Any = None, max_iter: int = 200
    ) -> pure.Solved:
        """The estimate as a pure function, for use under `jit`, `vmap`, `grad` and `hessian`.

        It has `params`, `se`, `loglik` and `converged`, and never warns: look at the last.

        Args:
            arrays: A dict of columns, any of which may be traced. So may `start`, `weights`, and
                whatever the model's functions close over.
            start: Natural-scale values by name or label.
            weights: Any numbers that multiply the rows' log-densities, or a column's name.
            max_iter: The most points to try.
        """
        return pure.solve(self._definition, arrays, start, weights, max_iter)

    def check(
        self,
        data: Any,
        *,
        start: Any = None,
        missing: str = "raise",
        support: tuple[float, float] | None = None,
    ) -> Report:
        """Test the density: that it runs, that its derivatives are right, and that it totals one.

        `support` gives the response's range, where the data and the density do not suggest it.
        """
        return check(self._definition, data, start, missing, support)

    def _at(self, params: Any, data: Any, weights: Any, missing: str, devices: Any) -> Evaluation:
        return Evaluation(
            partial(
                open_problem, self._definition, data, {"weights": weights}, missing, devices=devices
            ),
            params,
        )

    def loglik(
        self,
        params: Any,
        data: Any,
        *,
        weights: Any = None,
        missing: str = "raise",
        per_row: bool = False,
        devices: Any = None,
    ) -> float | pd.Series:
        """The log-likelihood, without any penalty, at natural-scale `params`."""
        return self._at(params, data, weights, missing, devices).loglik(per_row)

    def score(
        self,
        params: Any,
        data: Any,
        *,
        weights: Any = None,
        missing: str = "raise",
        per_row: bool = False,
        devices: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The gradient of `loglik` in the labels that are not fixed."""
        return self._at(params, data, weights, missing, devices).score(per_row)

    def information(
        self,
        params: Any,
        data: Any,
        *,
        weights: Any = None,
        missing: str = "raise",
        devices: Any = None,
    ) -> pd.DataFrame:
        """The observed information: minus the Hessian of `loglik` in those labels."""
        return self._at(params, data, weights, missing, devices).information()
