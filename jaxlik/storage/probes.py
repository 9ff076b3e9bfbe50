"""A few values of the user's functions, by which a file knows them again without holding them.

They are taken on made-up rows: rounded quantiles of each column, which are no one's data.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.blocks import choose_geometry, load
from jaxlik.data.origin import Origin
from jaxlik.data.rows import Rows
from jaxlik.data.source import Field
from jaxlik.data.table import Table
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.definition import latent_name
from jaxlik.estimation.problem import Problem
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.wiring import of_parameters, wire_fields

ROWS = 32
MOST_CELLS = 10**7  # of a joint density that takes only as many rows as it was fitted to
_SAMPLED = 2000  # rows, for the quantiles
_TAIL = 0.01
_OF_A_ROW = ("density", "mean", "logcdf", "logsf")
_TOLERANCE = 1e-6  # lets the same function be written another way, or run on another machine
_UNDERFLOWING = -25.0  # below this, one way of writing a log may give -inf where another does not


def take_probes(problem: Problem, theta: Floats) -> dict[str, Any]:
    """`problem` has its rows in memory."""
    count = len(problem.rows.table)
    sample = np.linspace(0, count - 1, min(count, _SAMPLED)).astype(np.intp)
    rng = np.random.default_rng(0)

    def made_up(values: Any) -> np.ndarray:
        quantiles = _rounded_quantiles(np.asarray(values, float))
        if problem.definition.joint:  # times must stay in order
            return quantiles
        # Columns that rise together keep such rules as y <= n, and shuffled ones tell x from z.
        return np.concatenate([quantiles[::2], rng.permuted(quantiles[1::2], axis=0)])

    fields = {name: problem.wiring.fields[n] for name, n in problem.wiring.columns.items()}
    probes: dict[str, Any] = {
        "columns": {
            name: made_up(field.values[_with_extremes(sample, field)]).astype(field.dtype)
            for name, field in fields.items()
        },
        "predictors": {
            name: made_up(design.times(theta[problem.layout.blocks[name].raw], sample))
            for name, design in problem.designs.items()
        },
        "numbers": problem.numbers,
        "rows": ROWS,
    }
    functions = [name for name in (*_OF_A_ROW, "penalty") if getattr(problem.definition, name)]
    try:
        values = {name: _values(problem, theta, probes, name) for name in functions}
    except ModelError:
        if not problem.definition.joint:
            raise
        # It takes only so many rows: it closes over an array of that length, say.
        if cells(probes | {"rows": count}) > MOST_CELLS:
            return probes | {"values": {}}
        probes["rows"] = count
        values = {name: _values(problem, theta, probes, name) for name in functions}
    return probes | {"values": values}


def cells(probes: dict[str, Any]) -> int:
    inputs = [*probes["columns"].values(), *probes["predictors"].values()]
    return probes["rows"] * max(sum(values[0].size for values in inputs), 1)


def _with_extremes(sample: Indices, field: Field) -> Indices:
    """A sample may miss the few rows in which an indicator is on."""
    if field.shape:
        return sample
    (values,) = field.arrays
    return np.append(sample, [values.argmin(), values.argmax()])


def _rounded_quantiles(values: Floats) -> Floats:
    """Of a column's distinct values, so that a rare one counts as much as a common one.

    They have two digits of their own size or of the column's spread, whichever is finer.
    """
    ordered = np.sort(values, axis=0)
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    ordered.sort(axis=0)  # gaps come last
    known = np.count_nonzero(~np.isnan(ordered), axis=0)
    chances = np.linspace(_TAIL, 1 - _TAIL, ROWS).reshape(-1, *[1] * (values.ndim - 1))
    ranks = np.rint(chances * np.maximum(known - 1, 0)).astype(np.intp)
    quantiles = np.take_along_axis(ordered, ranks, axis=0)
    with np.errstate(all="ignore"):
        spread = quantiles[-1] - quantiles[0]
        size = np.fmin(np.abs(quantiles), np.where(spread > 0, spread, np.inf))
        step = 10 ** (np.floor(np.log10(size)) - 1)
        step = np.where(quantiles == np.rint(quantiles), np.maximum(step, 1), step)
        rounded = np.rint(quantiles / step) * step
    return np.where(np.isfinite(rounded), rounded, quantiles)


def _values(problem: Problem, theta: Floats, probes: dict[str, Any], name: str) -> Floats:
    """At the estimate, and at a point beside it, since standard errors depend on the slopes."""
    definition = problem.definition
    function = getattr(definition, name)
    points = theta, theta * (1 + 0.02 * np.cos(np.arange(len(theta))))
    if name == "penalty":
        penalty = of_parameters("The penalty", function, problem.layout, _one_penalty)
        return np.array([penalty.expand(point, False).value for point in points])
    count = probes["rows"]
    rows = np.arange(count) * ROWS // count
    columns = {n: Field(values[rows], values.dtype.type) for n, values in probes["columns"].items()}
    for index in range(definition.latent.size if definition.latent else 0):
        columns[latent_name(index)] = Field(np.sin((index + 1.0) * rows))
    # Each predictor is all offset.
    predictors = {
        n: (replace(problem.designs[n], pieces=()), values[rows])
        for n, values in probes["predictors"].items()
    }
    wiring = wire_fields(columns, predictors, None)
    source = load(wiring.fields, choose_geometry(wiring.fields, count, 0, definition.joint), count)
    table = Table(Origin(columns, lambda name: columns[name].values, numbers=probes["numbers"]))
    probed = replace(problem, rows=Rows(table), wiring=wiring, source=source)
    traced = probed.over_rows("The function", function)
    values = [np.ravel(traced.values(point)) for point in points]
    # A joint density may give its total, or any number of contributions.
    return np.array([each.sum(keepdims=True) for each in values] if definition.joint else values)


def _one_penalty(result: Any) -> Any:
    return one_number("The penalty", result)


def require_same_functions(problem: Problem, theta: Floats, probes: dict[str, Any]) -> None:
    """A function that only one side has, such as a `mean=` added later, is not compared."""
    if probes["values"] is None:
        raise ModelError(
            "The density had been changed, through a global or an array that it reads, when this "
            "fit was saved. No model can be matched with it, so fit again."
        )
    different = []
    for name in (*_OF_A_ROW, "penalty"):
        if name in probes["values"] and getattr(problem.definition, name):
            try:
                now = _values(problem, theta, probes, name)
            except ModelError as error:
                raise ModelError(f"That is not the model that was saved. {error}") from error
            if not _agree(probes["values"][name], now):
                different.append(name)
    if different:
        raise ModelError(
            f"That is not the model that was saved: its {listing(different, quote=False)} gives "
            "other values. Has a function been edited, or a global that it reads?"
        )


def _agree(then: Floats, now: Floats) -> bool:
    if then.shape != now.shape:
        return False
    finite = np.isfinite(then) & np.isfinite(now)
    typical = np.median(np.abs(then[finite])) if finite.any() else 0.0
    close = np.isclose(now, then, _TOLERANCE, _TOLERANCE * typical, equal_nan=True)
    impossible = ~(then > _UNDERFLOWING) & ~(now > _UNDERFLOWING)  # NaN counts too
    return bool((close | (impossible & ~finite)).all())
