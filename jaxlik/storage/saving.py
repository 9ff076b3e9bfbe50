"""What a saved fit holds: all that it can say without its data."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from jaxlik.data.design import Design
from jaxlik.data.expressions import columns_read, is_column
from jaxlik.data.names import Code, Name, Number
from jaxlik.errors import ModelError
from jaxlik.estimation.estimate import Estimate
from jaxlik.estimation.fitting import Solution
from jaxlik.lazy import pd
from jaxlik.parameters.layout import Block
from jaxlik.parameters.specs import Linear, Spec
from jaxlik.parameters.transforms import Interval
from jaxlik.storage import archive
from jaxlik.storage.allowed import expressions
from jaxlik.storage.detached import Detached
from jaxlik.storage.probes import take_probes

# The arguments of built-in models that take a column's name or an expression
_ARGUMENTS = ("offset", "trials", "event", "entry", "upper", "left", "right", "column")
_LISTS = ("strata", "columns")


def save(
    path: str | os.PathLike[str],
    solution: Solution,
    known: dict[str, Any],
    steps: pd.DataFrame | None,
) -> None:
    """`known` are results that would need the data to work out again."""
    estimate = solution.estimate
    covariance = solution.covariance
    target = solution.target
    # A loaded fit may lack its model, so it passes on what its own file said of that.
    model = target.content if isinstance(target, Detached) else _model(solution)
    content = model | {
        "method": solution.options.name,
        "notes": solution.notes,
        "start": solution.start,
        "estimate": _estimate(estimate) | {"spread": tuple(estimate.spread)},
        "ends": [(_estimate(end.estimate), end.start, end.count) for end in solution.ends],
        "covariance": {
            "kind": covariance.kind,
            "description": covariance.description,
            "spread": covariance.spread and tuple(covariance.spread),
            "inflation": covariance.inflation,
            "dof": covariance.dof,
            "small_sample": covariance.small_sample,
            "cluster_count": covariance.cluster_count,
        },
        "known": known,
        "path": None if steps is None else steps.to_dict("list"),
    }
    archive.write(path, content)


def _model(solution: Solution) -> dict[str, Any]:
    problem = solution.problem
    definition = problem.definition
    regression = definition.regression
    recipe = regression.recipe() if regression else None
    table = problem.held.rows.table
    read = expressions(definition, [design.formula for design in problem.designs.values()])
    content = {
        "title": definition.title,
        "joint": bool(definition.joint),
        "response": definition.response,
        "penalized": definition.penalty is not None,
        "recipe": recipe,
        "probes": None if recipe else _probes(solution),
        "precision": regression.precision if regression else None,
        "state": regression.state if regression else (),
        "latent": definition.latent and tuple(solution.latent),
        "columns": sorted(
            {n for e in read for n in columns_read(e, table)} & set(table.origin.names)
        ),
        "parameters": {
            name: parameter_record(definition.specs[name], block)
            for name, block in problem.layout.blocks.items()
        },
        "designs": {name: _design(design) for name, design in problem.designs.items()},
        "nobs": problem.rows.nobs,
        "sampling": bool(problem.rows.sampling),
        "data_notes": problem.notes,
        "response_traits": problem.response_traits,
    }

    def marked(text: str) -> str:
        if isinstance(text, Number):
            return text
        # Precision weights that came as an array are no column of the user's.
        return Name(text) if is_column(text, table) and text in table.origin.names else Code(text)

    with_arguments(content, marked)
    return content


def with_arguments(content: dict[str, Any], change: Callable[[str], str]) -> None:
    """Changes each text in the content that is either a column's name or an expression."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    recipe = content["recipe"] or {}
    recipe |= {name: changed(recipe[name]) for name in _ARGUMENTS if name in recipe}
    recipe |= {name: tuple(map(change, recipe[name])) for name in _LISTS if name in recipe}
    content["precision"] = changed(content["precision"])
    for record in content["parameters"].values():
        if record["linear"]:
            formula, link, offset, main = record["linear"]
            record["linear"] = formula, link, changed(offset), main


def _probes(solution: Solution) -> dict[str, Any]:
    try:
        solution.target.verify_functions()
    except ModelError:  # the estimates are still worth keeping
        return {"values": None}
    return take_probes(solution.problem.held, solution.estimate.theta)


def parameter_record(spec: Spec, block: Block) -> dict[str, Any]:
    transform = block.spec.transform
    return {
        "transform": type(transform).__name__,
        "shape": transform.shape,
        "limits": (transform.low, transform.high) if isinstance(transform, Interval) else (),
        "start": block.spec.start,
        "fixed": bool(block.spec.fixed),
        "labels": block.labels,
        "linear": (spec.formula, spec.link.name, spec.offset, spec.main)
        if isinstance(spec, Linear)
        else None,
    }


def _design(design: Design) -> dict[str, Any]:
    return {
        "terms": [(term.factors, sorted(term.quoted)) for term in design.formula.terms],
        "offsets": design.formula.offsets,
        "absorbed": design.formula.absorbed,
        "names": design.names,
        "spans": {name: (span.start, span.stop) for name, span in design.terms.items()},
        "levels": {name: factor.levels for name, factor in design.factors.items()},
        "codings": {
            name: (m.data, m.indices, m.indptr, m.shape) for name, m in design.codings.items()
        },
        "state": design.state,
    }


def _estimate(estimate: Estimate) -> dict[str, Any]:
    return {
        "theta": estimate.theta,
        "value": estimate.value,
        "status": estimate.status.value,
        "iterations": estimate.iterations,
        "rank": estimate.rank,
        "bounded": bool(estimate.bounded),
        "cause": estimate.cause.name,
        "direction": estimate.direction,
    }
