"""Any function of a row and the parameters, with its standard error and interval."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import Column, as_factor
from jaxlik.data.expressions import columns_read, numbers_by_row
from jaxlik.data.table import Table, read_table
from jaxlik.errors import DataError, ModelError, listing, unknown
from jaxlik.estimation.attaching import are_new_rows, attach, require_own_rows
from jaxlik.estimation.definition import AT, Named, RowFunction, latent_name
from jaxlik.estimation.estimate import SHARE
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference import latent, ranges
from jaxlik.inference.distribution import (
    at_value,
    density_of,
    logcdf_of,
    logsf_of,
    quantile_function,
)
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.ranges import WHOLE_LINE, Range
from jaxlik.inference.small_sample import correction_of, single_scale
from jaxlik.lazy import pd
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.parameters.links import LINKS, Link
from jaxlik.parameters.specs import Linear
from jaxlik.record import UnknownName

COLUMNS = ["estimate", "se", "lower", "upper"]
NEED_A_VALUE = ("quantile", "survival", "probability")


def predict(
    solution: Solution, new: Any, what: Any, at: Any, level: float, effects: str = "modes"
) -> pd.DataFrame:
    problem, table = solution.problem, table_of(solution, new)
    if levels := problem.definition.levels:
        names = {str(each): each for each in levels}
        if what == "link" and len(problem.mains) > 1:
            links = {names[n]: partial(_parameter, problem, n, True) for n in problem.mains}
            return pd.concat(
                {k: predict(solution, new, f, at, level, effects) for k, f in links.items()}, axis=1
            )
        if what in ("mean", "probability") and at is None:
            return pd.concat(
                {
                    k: predict(solution, new, "probability", [k] * len(table), level, effects)
                    for k in levels
                },
                axis=1,
            )
        if what in problem.mains and what in names and at is None:
            what, at = "probability", [names[what]] * len(table)
    if (at is None) == (isinstance(what, str) and what in NEED_A_VALUE):
        raise ModelError(
            "at= goes with what='quantile', 'survival' or 'probability', and they need it."
        )
    if at is not None:
        if np.ndim(at) and len(at) != len(table):
            raise DataError(
                f"at= takes one value, or one for each of the {len(table):,} rows. For a curve, "
                "repeat the row."
            )
        named = isinstance(at, str) and at not in levels and (not levels or at in table.names)
        table = table.assigned(AT, table[at]) if named else table.joined(AT, at)
        if levels and what != "quantile":
            table = table.assigned(AT, _codes(table[AT], levels))
        table = table.assigned(AT, numbers_by_row("The argument", AT, table, gaps=True))
        if what == "quantile" and not np.all((table[AT] > 0) & (table[AT] < 1)):
            raise ModelError("A quantile is at a probability between 0 and 1.")
    function, bounds = function_of(problem, what)
    function = Named(function, ("predict", what)) if isinstance(what, str) else function
    if what == "quantile" and effects == "average":
        raise ModelError(
            "An average of quantiles is no quantile. Predict 'survival' at several values."
        )
    function, reach = (
        latent.under(problem, function, effects),
        critical_value(level, solution.covariance.dof),
    )
    table, values = evaluate(solution, function, table, reach, bounds)
    if what == "quantile" and problem.discrete:
        values[:, 1:] = np.nan  # a step function of the parameters has no delta method
    result = table.aligned(values, COLUMNS)
    return _as_levels(problem, result, ["estimate"]) if what == "quantile" else result


def _codes(column: Column, levels: tuple[Any, ...]) -> Floats:
    codes = (
        as_factor(column).with_levels(levels, f"The response's levels, {listing(levels)},").codes
    )
    return np.where(codes < 0, np.nan, codes)


def _as_levels(problem: Problem, frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    for name in columns if problem.definition.levels else ():
        codes = frame[name].fillna(-1).astype(int)
        frame[name] = pd.Categorical.from_codes(codes, problem.definition.levels, ordered=True)
    return frame


def table_of(solution: Solution, new: Any) -> Table:
    solution.target.verify_functions()
    return solution.table() if new is None else read_table(new)


def function_of(problem: Problem, what: Any) -> tuple[RowFunction, Range]:
    """What to evaluate, and the range that its limits must keep to."""
    definition = problem.definition
    if callable(what):
        return lambda p, d: what(definition.view(p, d), d), WHOLE_LINE
    if what == "mean":
        return definition.require("predicting the mean", "mean"), ranges.range_of_mean(problem)
    if what == "quantile":
        return quantile_function(problem, "a quantile"), ranges.range_of_response(problem)
    if what == "survival":
        logsf = at_value(problem, logsf_of(problem))
        return lambda p, d: jnp.exp(logsf(p, d)), (0.0, 1.0)
    if what == "probability":
        # Only a CDF can tell counts from measurements that were rounded.
        density = density_of(problem)
        discrete = problem.discrete and definition.logcdf is not None
        return (
            lambda p, d: jnp.where(
                discrete & (d[AT] != jnp.floor(d[AT])), 0.0, jnp.exp(density(p, d))
            ),
            (0.0, 1.0 if discrete else np.inf),
        )
    if what == "link":
        if problem.main is None:
            raise ModelError(
                "what='link' needs a main predictor. For one of several, pass lambda p, d: "
                "p.raw.name."
            )
        return partial(_parameter, problem, problem.main, True), WHOLE_LINE
    if what not in definition.specs:
        raise ModelError(
            unknown(
                "thing to predict called", what, ["mean", "link", *NEED_A_VALUE, *definition.specs]
            )
        )
    return partial(_parameter, problem, what, False), ranges.range_of_parameter(problem, what)


def evaluate(
    solution: Solution,
    function: RowFunction,
    table: Table,
    reach: float,
    bounds: Range = WHOLE_LINE,
) -> tuple[Table, Floats]:
    """The rows that have what the function needs, and `COLUMNS` for each."""
    problem = solution.problem
    hidden, rows = problem.definition.latent, None
    attachment = attach(
        problem,
        function,
        latent.with_values(table, np.zeros((len(table), hidden.size))) if hidden else table,
    )
    if hidden and latent_name(0) in attachment.readings:
        table, rows = _located(
            solution, table, [name for name in attachment.columns(table) if name in table.names]
        )
    if not len(table := attachment.complete(table)):
        if not len(table.origin):
            raise DataError("The data have no rows.")
        return table, np.empty((0, len(COLUMNS)))
    traced = partial(attachment.loaded(table).over_rows, "The function")
    link = None
    likelihood = traced(function)
    if problem.definition.joint:
        shape = likelihood.plan.graph.types[likelihood.plan.graph.output].shape
        if shape not in ((), (len(table),)):
            raise ModelError(
                f"A prediction needs one value for each of the {len(table)} rows, not {shape[0]}."
            )
    # A predictor's own value gets its limits on the link scale.
    for name in attachment.predictors if len(attachment.predictors) == 1 else ():
        with suppress(
            UnknownName
        ):  # with its effects, the parameter may read more than the function
            if (
                traced(
                    Named(partial(_parameter, problem, name, False), ("predict", name, False))
                ).plan.graph
                == likelihood.plan.graph
            ):
                function, link = (
                    Named(partial(_parameter, problem, name, True), ("predict", name, True)),
                    _link(problem, name),
                )
                likelihood = traced(function)
    power = ranges.POWERS.get(link.name) if link else None
    inner = link if link and not power else LINKS["identity"]
    if rows is None:
        values = _by_delta_method(solution, likelihood, inner, reach)
    else:
        values = latent.conditional(solution, traced, function, inner, rows, reach)
    if values.ndim == 1:
        values = np.tile(values, (len(table), 1))
    if power:
        values = ranges.through_power(values, power)
    elif link and bounds[0] <= link.low and link.high <= bounds[1]:
        return table, values  # the link has kept them in range
    return table, ranges.kept_within(values, bounds, reach, on_link_scale=link is not None)


def _by_delta_method(
    solution: Solution, likelihood: Likelihood, link: Link, reach: float
) -> Floats:
    regular, weak, at_limit = solution.spread
    basis = np.column_stack([regular, weak, np.eye(len(regular))[:, at_limit] * 1e100])
    firm = np.arange(basis.shape[1]) < regular.shape[1]
    return likelihood.predictions(
        solution.estimate.theta, link, basis, np.array([firm, np.where(firm, -SHARE, 1.0)]), reach
    )


def _located(solution: Solution, table: Table, names: list[str]) -> tuple[Table, Indices]:
    """The complete rows that have latent values, with those values, and their places."""
    hidden = solution.problem.definition.latent
    assert hidden is not None
    if absent := [key for key in hidden.keys if not columns_read(key, table)]:
        advice = " For a new group, pass effects='zero' or effects='average'." * (
            hidden.kind == "effects"
        )
        raise DataError(f"There is no column {listing(absent)}.{advice}")
    key_columns = [name for key in hidden.keys for name in columns_read(key, table)]
    if are_new_rows(solution.problem, table, key_columns):
        require_own_rows(solution.problem, table, (), hidden.keys)
    table = table.complete([*names, *key_columns, *[AT] * (AT in table.names)])
    rows = hidden.locate(solution.latent.keys, table) if len(table) else np.zeros(0, np.intp)
    return latent.with_values(
        table.subset(rows >= 0), solution.latent.values[rows[rows >= 0]]
    ), rows[rows >= 0]


def _parameter(problem: Problem, name: str, raw: bool, p: Any, d: Any) -> Any:
    p = problem.definition.view(p, d)
    return (p.raw if raw else p)[name]


def _link(problem: Problem, name: str) -> Link:
    spec = problem.definition.specs[name]
    assert isinstance(spec, Linear)
    return spec.link


def prediction_interval(solution: Solution, new: Any, level: float) -> pd.DataFrame:
    """Quantiles of the fitted law, moved outwards by the uncertainty in the CDF at them.

    On the normal-score scale a new observation has variance one, plus that uncertainty. For a
    linear model, this is the textbook t interval.
    """
    problem, covariance, table = solution.problem, solution.covariance, table_of(solution, new)
    quantile, logcdf = (
        Named(quantile_function(problem, "a prediction interval"), ("predict", "quantile")),
        at_value(problem, logcdf_of(problem, "")),
    )
    reach = critical_value(level, covariance.dof)
    table, middle = evaluate(solution, quantile, table.assigned(AT, np.full(len(table), 0.5)), 0.0)

    def at(function: RowFunction, values: Any) -> Floats:
        return evaluate(
            solution, function, table.assigned(AT, np.broadcast_to(values, len(table)) * 1.0), 0.0
        )[1]

    def score(p: Any, d: Any) -> Any:
        return jax.scipy.special.ndtri(jnp.clip(jnp.exp(logcdf(p, d)), 1e-15, 1 - 1e-15))

    median = middle[:, 0]
    regression = problem.definition.regression
    normal = regression and single_scale(problem) and regression.law.recipe == ("normal",)

    def at_score(scores: Any) -> Floats:
        if normal:  # with few degrees of freedom a score is so large that its chance rounds to one
            return median + scores * (at(quantile, scipy.special.ndtr(1.0))[:, 0] - median)
        return at(quantile, np.clip(scipy.special.ndtr(scores), 1e-300, 1 - 1e-16))[:, 0]

    inflation, dof = correction_of(solution)
    limits = []
    for side in -1, 1:
        # The t distribution already allows for the uncertain scale, which the tails add.
        plain = median if dof < np.inf else at_score(side * reach)
        doubt = at(Named(score, "normal score"), plain)[:, 1]
        scores = side * reach * np.sqrt(inflation + doubt**2)
        limits.append(np.where(np.isnan(scores), np.nan, at_score(np.nan_to_num(scores))))
    columns = ["estimate", "lower", "upper"]
    return _as_levels(problem, table.aligned(np.column_stack([median, *limits]), columns), columns)


def membership(solution: Solution, new: Any) -> pd.DataFrame:
    if not (functions := solution.problem.definition.memberships):
        raise ModelError("Only a mixture has components to be a member of.")
    table = table_of(solution, new)
    results = [
        evaluate(solution, Named(f, ("member", k)), table, 0.0) for k, f in enumerate(functions)
    ]
    chances = np.column_stack([values[:, 0] for _, values in results])
    return results[0][0].aligned(chances, [f"c{k}" for k in range(len(results))])
