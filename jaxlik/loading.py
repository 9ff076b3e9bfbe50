"""Opens a saved fit. It has no data, and nothing in its file is run as code."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import scipy.sparse

from jaxlik.data.columns import Factor
from jaxlik.data.design import Design
from jaxlik.data.formula import Formula, Term
from jaxlik.data.rows import CountedRows
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.estimate import Cause, Covariance, Estimate, Spread, Status, no_spread
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.multistart import End
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import Options
from jaxlik.families.catalogue import from_recipe
from jaxlik.fit import Fit
from jaxlik.lazy import pd
from jaxlik.model import Model
from jaxlik.models.cox import cox
from jaxlik.models.glm import glm
from jaxlik.models.mixture import mixture
from jaxlik.models.multivariate import mvnormal
from jaxlik.models.series import arma, local_level
from jaxlik.parameters import transforms
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.links import link_named
from jaxlik.parameters.specs import Linear, Spec, Value
from jaxlik.settings import entry_point
from jaxlik.storage import archive
from jaxlik.storage.allowed import require_allowed
from jaxlik.storage.detached import NO_DATA, Detached
from jaxlik.storage.limits import require_bounded, require_fitting
from jaxlik.storage.matching import require_same_built_in, require_same_parameters, require_terms
from jaxlik.storage.migrations import upgraded

_TRANSFORMS = {
    kind.__name__: kind
    for kind in (
        transforms.Transform,
        transforms.Interval,
        transforms.Simplex,
        transforms.Ordered,
        transforms.Covariance,
        transforms.Correlation,
        transforms.Stationary,
        transforms.Invertible,
    )
}


@dataclass(frozen=True)
class _SavedOptions(Options):
    def __post_init__(self) -> None:
        """Only the method's name is kept, and "optax" is not one that a user can pass."""


@entry_point
def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """The fit that `Fit.save` wrote. One with your own functions needs its `model` to predict."""
    if not isinstance(model, Model | None):
        raise ModelError(f"model= takes the jl.Model that was fitted, not {type(model).__name__}.")
    content, version = archive.read(path)
    with archive.reporting_damage(path):
        return _fit(upgraded(content, version), model)


def _fit(content: dict[str, Any], model: Model | None) -> Fit:
    require_bounded(content)
    problem = _problem(content, model)
    size = problem.layout.size
    require_fitting(content, size)
    target = Detached(problem, model is not None or content["recipe"] is not None, content)
    if model is not None:
        target.match_functions()
    chosen = content["covariance"]
    solution = Solution(
        target,
        _estimate(content["estimate"], size),
        _SavedOptions(content["method"]),
        content["start"],
        content["notes"],
        tuple(End(_estimate(end, size), start, count) for end, start, count in content["ends"]),
        Covariance(**chosen | {"spread": chosen["spread"] and Spread(*chosen["spread"])}),
    )
    fit = Fit(solution, content["path"] and pd.DataFrame(content["path"]).rename_axis("step"))
    known = content["known"]
    fit.__dict__.update({name: known[name] for name in ("loglik", "bic", "message", "_remarks")})
    fit.__dict__.update({"deviance": known["deviance"]} if "deviance" in known else {})
    return fit


def _problem(content: dict[str, Any], model: Model | None) -> Problem:
    records = content["parameters"]
    values = {name: _value(record) for name, record in records.items()}
    layout = Layout(values, {name: record["labels"] for name, record in records.items()})
    designs = {name: _design(record) for name, record in content["designs"].items()}
    specs = {
        name: _linear(*r["linear"]) if r["linear"] else values[name] for name, r in records.items()
    }
    definition = _definition(content, specs, model)
    require_allowed(definition, designs, model._definition if model else None)
    if model is not None:
        require_terms(definition, designs)
    absent = cast(Any, NO_DATA)
    columns = content["columns"] and frozenset(content["columns"])
    rows = CountedRows(absent, None, content["sampling"], (), content["nobs"], columns)
    problem = Problem(definition, layout, designs, rows, content["data_notes"], absent, absent)
    problem.__dict__["response_traits"] = content["response_traits"]
    return problem


def _value(record: dict[str, Any]) -> Value:
    return Value(
        _TRANSFORMS[record["transform"]](record["shape"], *record["limits"]),
        record["start"],
        record["fixed"],
    )


def _linear(formula: str, link: str, offset: str | None, main: bool) -> Linear:
    return Linear(formula, link_named(link), offset, None, main)


def _design(record: dict[str, Any]) -> Design:
    terms = (Term(factors, frozenset(quoted)) for factors, quoted in record["terms"])
    formula = Formula(tuple(terms), record["offsets"], record["absorbed"])
    spans = {name: range(*span) for name, span in record["spans"].items()}
    factors = {
        name: Factor(np.zeros(0, np.int32), levels, True)
        for name, levels in record["levels"].items()
    }
    codings = {
        name: scipy.sparse.csr_array(parts[:3], parts[3])
        for name, parts in record["codings"].items()
    }
    for matrix in codings.values():
        matrix.check_format(full_check=True)
    return Design(formula, record["names"], spans, (), factors, codings, record["state"])


def _estimate(record: dict[str, Any], size: int) -> Estimate:
    record = dict(record)
    spread = Spread(*record.pop("spread")) if "spread" in record else no_spread(size)
    record.update(status=Status(record["status"]), cause=Cause[record["cause"]])
    return Estimate(**record, find_spread=lambda: spread)


def _built_in(recipe: dict[str, Any]) -> Definition:
    constructors: Any = {f.__name__: f for f in (glm, cox, mixture, mvnormal, arma, local_level)}
    arguments = dict(recipe)
    if "family" in arguments:
        arguments["family"] = from_recipe(arguments["family"])
    return constructors[arguments.pop("call", "glm")](**arguments)._definition


def _definition(content: dict[str, Any], specs: dict[str, Spec], model: Model | None) -> Definition:
    if content["recipe"] is not None:
        definition = _built_in(content["recipe"])
        if model is not None:
            require_same_built_in(model._definition, definition)
            definition = model._definition
    elif model is not None:
        definition = model._definition
    else:
        return Definition(
            NO_DATA.refuse,
            specs,
            content["title"],
            content["joint"],
            content["response"],
            penalty=NO_DATA.refuse if content["penalized"] else None,
        )
    if content["precision"] is not None and definition.regression is not None:
        definition = definition.regression.with_precision(content["precision"])
    if content["state"] and definition.regression is not None:
        definition = definition.regression.with_state(content["state"])
    require_same_parameters(definition, specs, content["joint"])
    return replace(definition, title=content["title"])
