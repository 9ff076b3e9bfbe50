"""Checks each size that a file states against what the file really holds, before any is used."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxlik.data.formula import split, split_random
from jaxlik.data.operations import MOST_BASIS_COLUMNS, MOST_DEGREE
from jaxlik.estimation.search import MOST_FOR_A_MATRIX, MOST_PARAMETERS
from jaxlik.storage import probes

# The entries of one parameter, where the cost of its derivatives grows with their square or cube
_MOST_ENTRIES = dict.fromkeys(("Simplex", "Ordered", "Covariance"), MOST_FOR_A_MATRIX)
_MOST_ENTRIES |= dict.fromkeys(("Stationary", "Invertible", "Correlation"), 500)
_MOST_KNOTS = MOST_BASIS_COLUMNS + 2 * (MOST_DEGREE + 1)
_MOST_COMPOSED = 8  # steps of a family, each of which can double the cost of tracing it
_MOST_SUBSETS = 2**16  # of factors in interactions, all of which coding them looks at
_MOST_FACTORS = 10  # in one interaction
_LONGEST_TEXT = 10**6  # characters, as of a formula that lists every column
_LONGEST_RANDOM_TERMS = 10**4


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} has the wrong size or type")


def require_bounded(content: dict[str, Any]) -> None:
    parameters = content["parameters"]
    for name, record in parameters.items():
        _parameter(record, f"the parameter {name!r}")
    labels = sum(len(record["labels"]) for record in parameters.values())
    _require(labels <= MOST_PARAMETERS, "the list of labels")
    for name, record in content["designs"].items():
        _design(record, len(parameters[name]["labels"]), f"the design of {name!r}")
    known = content["known"]
    notes = (*content["notes"], *content["data_notes"], *known["_remarks"])
    _texts([content["title"], content["method"], known["message"], *notes], "the summary")
    for name in "joint", "penalized", "sampling":
        _require(isinstance(content[name], bool), name)
    figures = [known["loglik"], known["bic"], known.get("deviance", 0.0)]
    figures += [content["covariance"][name] for name in ("inflation", "dof", "cluster_count")]
    figures.append(content["estimate"]["value"])
    _require(all(isinstance(figure, int | float) for figure in figures), "a figure of the summary")
    _require(isinstance(content["nobs"], int) and 0 <= content["nobs"] < 2**63, "nobs")
    _require(len(content["state"]) <= labels + 1, "the response's levels")
    if content["recipe"] is not None:
        _recipe(content["recipe"], labels)
    if content["probes"] is not None and content["probes"]["values"] is not None:
        _probes(content["probes"])


def _texts(texts: Iterable[Any], what: str) -> None:
    _require(all(isinstance(text, str) and len(text) <= _LONGEST_TEXT for text in texts), what)


def _parameter(record: dict[str, Any], what: str) -> None:
    shape, start = record["shape"], record["start"]
    _require(start.shape == shape and start.dtype.kind == "f", what)
    _require(isinstance(record["fixed"], bool), what)
    square = record["transform"] == "Covariance"
    _require(not square or shape == (shape[0], shape[0]), what)
    entries = shape[0] * (shape[0] + 1) // 2 if square else start.size
    _require(len(record["labels"]) == entries, what)
    _texts(record["labels"], what)
    _require(entries <= _MOST_ENTRIES.get(record["transform"], MOST_PARAMETERS), what)
    _require(np.broadcast_shapes(shape, *map(np.shape, record["limits"])) == shape, what)


def _design(record: dict[str, Any], width: int, what: str) -> None:
    _require(len(record["names"]) == width and isinstance(record["absorbed"], bool), what)
    _require(len(record["terms"]) == len(record["spans"]) <= 2 * width + 1, what)
    covered = 0
    for start, stop in record["spans"].values():
        _require(start == covered <= stop, what)
        covered = stop
    _require(covered == width, what)
    levels = record["levels"]
    _require(all(len(set(each)) == len(each) for each in levels.values()), what)
    # Only contrasts that are written out have fewer columns than levels.
    _require(all(len(each) <= max(width + 2, MOST_BASIS_COLUMNS) for each in levels.values()), what)
    coded = [sum(factor in levels for factor in factors) for factors, _ in record["terms"]]
    _require(max(coded, default=0) <= _MOST_FACTORS, what)
    _require(sum(2**count for count in coded if count > 1) <= _MOST_SUBSETS, what)
    for name, (*_, (rows, columns)) in record["codings"].items():
        _require(rows == len(levels[name]) and columns <= width, what)
    for name, value in _leaves(record["state"]):
        shape = np.shape(value)
        _require(len(shape) <= 1 or (name == "constraints" and len(shape) == 2), what)
        most = _MOST_KNOTS if name in ("knots", "constraints") else max(width, _MOST_KNOTS)
        _require(max(shape, default=0) <= most, what)
    knots = sum(len(value) for name, value in _leaves(record["state"]) if name == "knots")
    _require(knots <= 10 * (width + _MOST_KNOTS), what)


def _leaves(state: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for name, value in state.items():
        yield from _leaves(value) if isinstance(value, dict) else [(name, value)]


def _recipe(recipe: dict[str, Any], labels: int) -> None:
    _require(len(recipe.get("family", ())) <= 1 + _MOST_COMPOSED, "the family")
    _require(sum(recipe.get("order", ())) <= labels, "the order")
    _require(len(recipe.get("columns", ())) <= math.isqrt(2 * labels), "the list of columns")
    formula = recipe.get("formula", "")
    _texts([formula], "the formula")
    random_terms = split_random(split(formula)[1])[1]
    _require(sum(len(t) + 1 for t, *_ in random_terms) <= _LONGEST_RANDOM_TERMS, "the formula")


def _probes(record: dict[str, Any]) -> None:
    inputs = [*record["columns"].values(), *record["predictors"].values()]
    _require(all(len(values) == probes.ROWS for values in inputs), "a probe")
    rows = record["rows"]
    _require(isinstance(rows, int) and rows > 0, "a probe")
    _require(rows == probes.ROWS or probes.cells(record) <= probes.MOST_CELLS, "a probe")


def require_fitting(content: dict[str, Any], size: int) -> None:
    """The arrays that must agree with the number of parameters."""
    estimates = [content["estimate"], *(record for record, *_ in content["ends"])]
    for record in estimates:
        _require(record["theta"].shape == (size,), "the estimate")
        _require(record["direction"] is None or record["direction"].shape == (size,), "a direction")
        _require(isinstance(record["rank"], int) and record["rank"] <= size, "the rank")
        _require(isinstance(record["bounded"], bool), "the estimate")
    _require(content["start"].shape == (size,), "the start")
    for spread in content["estimate"]["spread"], content["covariance"]["spread"]:
        if spread is not None:
            regular, weak, at_limit = spread
            for root in regular, weak:
                _require(root.ndim == 2 and len(root) == size, "the covariance")
                _require(root.shape[1] <= 2 * size + 1, "the covariance")
            _require(at_limit.ndim == 1 and len(at_limit) <= size, "the covariance")
            _require(((at_limit >= 0) & (at_limit < size)).all(), "the covariance")
    if content["latent"] is not None:
        _, values, slopes, roots = content["latent"]
        count, effects = values.shape
        _require(slopes.shape == (count, effects, size), "the latent values' slopes")
        _require(roots.shape == (count, effects, effects), "the latent values' covariance")
