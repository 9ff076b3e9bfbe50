"""What a saved fit holds: all that it can say without its data."""

from __future__ import annotations

import os
from typing import Any

from jaxlik.data.design import Design
from jaxlik.estimation.estimate import Estimate
from jaxlik.estimation.fitting import Solution
from jaxlik.lazy import pd
from jaxlik.parameters.layout import Block
from jaxlik.parameters.specs import Linear, Spec
from jaxlik.parameters.transforms import Interval
from jaxlik.storage import archive


def save(
    path: str | os.PathLike[str],
    solution: Solution,
    known: dict[str, Any],
    steps: pd.DataFrame | None,
) -> None:
    """`known` are results that would need the data to work out again."""
    problem, estimate, covariance = solution.problem, solution.estimate, solution.covariance
    definition = problem.definition
    content = {
        "title": definition.title,
        "joint": definition.joint,
        "response": definition.response,
        "penalized": definition.penalty is not None,
        "recipe": definition.regression.recipe() if definition.regression else None,
        "precision": definition.regression.precision if definition.regression else None,
        "state": definition.regression.state if definition.regression else (),
        "latent": definition.latent and tuple(solution.latent),
        "parameters": {
            name: parameter_record(definition.specs[name], block)
            for name, block in problem.layout.blocks.items()
        },
        "designs": {name: _design(design) for name, design in problem.designs.items()},
        "nobs": problem.rows.nobs,
        "sampling": problem.rows.sampling,
        "data_notes": problem.notes,
        "response_traits": problem.response_traits,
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
            "cluster_count": covariance.cluster_count,
        },
        "known": known,
        "path": None if steps is None else steps.to_dict("list"),
    }
    archive.write(path, content)


def parameter_record(spec: Spec, block: Block) -> dict[str, Any]:
    transform = block.spec.transform
    return {
        "transform": type(transform).__name__,
        "shape": transform.shape,
        "limits": (transform.low, transform.high) if isinstance(transform, Interval) else (),
        "start": block.spec.start,
        "fixed": block.spec.fixed,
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
        "bounded": estimate.bounded,
        "cause": estimate.cause.name,
        "direction": estimate.direction,
    }
