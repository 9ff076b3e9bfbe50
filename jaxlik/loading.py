"""Opens a saved fit. It has no data, and nothing in its file is run as code."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np
import scipy.sparse

from jaxlik.data.columns import Factor
from jaxlik.data.design import Design
from jaxlik.data.formula import Formula, Term, parse, spell_out_dot
from jaxlik.data.names import Name
from jaxlik.data.rows import Absent, CountedRows
from jaxlik.errors import Error, ModelError, listing
from jaxlik.estimation.definition import Definition, LatentValues
from jaxlik.estimation.estimate import Cause, Covariance, Estimate, Spread, Status, no_spread
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.multistart import End
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import Options
from jaxlik.estimation.target import Target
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
from jaxlik.storage import archive
from jaxlik.storage.allowed import is_allowed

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


_ABSENT = Absent(
    "This needs the data, which a saved fit does not hold. Refit with "
    "model.fit(data, start=fit.params) or, to predict, pass new data."
)
_no_data = _ABSENT.refuse


class _Detached(Target):
    def __init__(self, problem: Problem, has_functions: bool, latent: Any) -> None:
        self.problem, self.has_functions, self.saved = problem, has_functions, latent

    def latent(self, theta: Any) -> LatentValues:
        return LatentValues(*self.saved)

    def __getattr__(self, name: str) -> NoReturn:
        _no_data()

    def verify(self) -> NoReturn:
        _no_data()

    def verify_functions(self) -> None:
        if not self.has_functions:
            raise ModelError(
                "This needs your own functions, which a file does not hold. Use jl.load(path, "
                "model=model)."
            )


@dataclass(frozen=True)
class _SavedOptions(Options):
    def __post_init__(self) -> None:
        """Only the method's name is kept, and "optax" is not one that a user can pass."""


def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """The fit that `Fit.save` wrote. One with your own functions needs its `model` to predict."""
    if not isinstance(model, Model | None):
        raise ModelError(f"model= takes the jl.Model that was fitted, not {type(model).__name__}.")
    content = archive.read(path)
    try:
        return _fit(content, model)
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise archive.damaged(path, error) from error


def _fit(content: dict[str, Any], model: Model | None) -> Fit:
    records = content["parameters"]
    values = {name: _value(record) for name, record in records.items()}
    layout = Layout(values, {name: record["labels"] for name, record in records.items()})
    designs = {name: _design(record) for name, record in content["designs"].items()}
    specs = {
        name: _linear(*r["linear"]) if r["linear"] else values[name] for name, r in records.items()
    }
    definition = _definition(content, specs, model)
    _require_safe(definition, designs, model)
    _require_terms(definition, designs if model else {})
    absent = cast(Any, _ABSENT)
    rows = CountedRows(absent, None, content["sampling"], (), int(content["nobs"]))
    problem = Problem(definition, layout, designs, rows, content["data_notes"], absent, absent)
    problem.__dict__["response_traits"] = content["response_traits"]
    estimate, chosen = _estimate(content["estimate"], layout.size), content["covariance"]
    covariance = Covariance(
        **chosen | {"spread": chosen["spread"] and _spread(chosen["spread"], layout.size)}
    )
    ends = tuple(
        End(_estimate(record, layout.size), start, count)
        for record, start, count in content["ends"]
    )
    target = _Detached(
        problem, model is not None or content["recipe"] is not None, content["latent"]
    )
    solution = Solution(
        target,
        estimate,
        _SavedOptions(content["method"]),
        content["start"],
        content["notes"],
        ends,
        covariance,
    )
    fit = Fit(solution, content["path"] and pd.DataFrame(content["path"]).rename_axis("step"))
    known = content["known"]
    fit.__dict__.update({name: known[name] for name in ("loglik", "bic", "message", "_remarks")})
    fit.__dict__.update({"deviance": known["deviance"]} if "deviance" in known else {})
    return fit


def _value(record: dict[str, Any]) -> Value:
    return Value(
        _TRANSFORMS[record["transform"]](record["shape"], *record["limits"]),
        record["start"],
        record["fixed"],
    )


def _linear(formula: str, link: str, offset: str | None, main: bool) -> Linear:
    return Linear(formula, link_named(link), offset, None, main)


def _design(record: dict[str, Any]) -> Design:
    formula = Formula(
        tuple(
            Term(tuple(Name(f) if f in quoted else f for f in factors), frozenset(quoted))
            for factors, quoted in record["terms"]
        ),
        record["offsets"],
        record["absorbed"],
    )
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
        matrix.check_format()
    return Design(formula, record["names"], spans, (), factors, codings, record["state"])


def _spread(parts: tuple[Any, ...], size: int) -> Spread:
    if len((spread := Spread(*parts)).regular) != size or len(spread.weak) != size:
        raise ValueError("the covariance has the wrong size")
    return spread


def _estimate(record: dict[str, Any], size: int) -> Estimate:
    record = dict(record)
    spread = _spread(record.pop("spread"), size) if "spread" in record else no_spread(size)
    if record["theta"].shape != (size,):
        raise ValueError("the estimate has the wrong size")
    record.update(status=Status(record["status"]), cause=Cause[record["cause"]])
    return Estimate(**record, find_spread=lambda: spread)


def _built_in(recipe: dict[str, Any]) -> Model:
    constructors: Any = {f.__name__: f for f in (glm, cox, mixture, mvnormal, arma, local_level)}
    if "family" in recipe:
        recipe["family"] = from_recipe(recipe["family"])
    return constructors[recipe.pop("call", "glm")](**recipe)


def _definition(content: dict[str, Any], specs: dict[str, Spec], model: Model | None) -> Definition:
    if model is None and content["recipe"] is None:
        penalty = _no_data if content["penalized"] else None
        return Definition(
            _no_data,
            specs,
            content["title"],
            content["joint"],
            content["response"],
            penalty=penalty,
        )
    definition = (model or _built_in(content["recipe"]))._definition
    if content["precision"] is not None and definition.regression is not None:
        definition = definition.regression.with_precision(content["precision"])
    if content["state"] and definition.regression is not None:
        definition = definition.regression.with_state(content["state"])
    different = [
        name
        for name in specs.keys() | definition.specs.keys()
        if _outline(specs.get(name)) != _outline(definition.specs.get(name))
    ]
    if different or list(specs) != list(definition.specs) or definition.joint != content["joint"]:
        raise ModelError(
            f"That is not the model that was saved: it differs in {listing(different or specs)}."
        )
    return replace(definition, title=content["title"])


def _require_terms(definition: Definition, designs: dict[str, Design]) -> None:
    """A model has the saved terms, or more if they were chosen from its own."""
    for name, design in designs.items():
        spec = definition.specs[name]
        if isinstance(spec, Linear) and spell_out_dot(spec.formula, []) == spec.formula:
            known = {term.factors for term in parse(spec.formula).terms}
            if absent := [term.name for term in design.formula.terms if term.factors not in known]:
                raise ModelError(
                    f"That is not the model that was saved: it lacks {listing(absent)}."
                )


def _outline(spec: Spec | None) -> Any:
    """What two specs must share for the same numbers to mean the same."""
    if not isinstance(spec, Value):
        return spec and (spec.link.name, spec.offset)
    limits = [np.ravel(limit).tolist() for limit in spec.transform.limits()]
    return type(spec.transform), spec.transform.shape, limits, spec.fixed and spec.start.tolist()


def _require_safe(definition: Definition, designs: dict[str, Design], model: Model | None) -> None:
    """An expression is Python. Run it only if it is plainly harmless, or the user wrote it."""

    def expressions(source: Definition, formulas: list[Formula]) -> set[str]:
        found = {
            f
            for formula in formulas
            for term in formula.terms
            for f in set(term.factors) - term.quoted
        }
        found |= {offset for formula in formulas for offset in formula.offsets}
        found |= {
            spec.offset
            for spec in source.specs.values()
            if isinstance(spec, Linear) and spec.offset
        }
        return found | {
            *(source.regression.reads if source.regression else ()),
            *(source.latent.keys if source.latent else ()),
        }

    trusted: set[str] = set()
    if model is not None:
        texts = [
            spell_out_dot(s.formula, [])
            for s in model._definition.specs.values()
            if isinstance(s, Linear)
        ]
        trusted = expressions(model._definition, [parse(text) for text in texts])
    found = expressions(definition, [design.formula for design in designs.values()])
    if refused := sorted(e for e in found - trusted if not is_allowed(e)):
        raise ModelError(
            f"The file's model has {listing(refused)}, which is not plain arithmetic, and jaxlik "
            "runs no "
            "code from a file. If the model is yours, pass it: jl.load(path, model=model)."
        )
