"""Whether the model that is passed to `jl.load` is declared as the saved one was."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlik.data.design import Design
from jaxlik.data.formula import parse, spell_out_dot
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.definition import Definition
from jaxlik.parameters.specs import Linear, Spec, Value

# Terms are compared one by one, and the number of points changes no prediction.
_FREE_TO_DIFFER = ("formula", "formulas", "quadrature")


def _refuse(reason: str) -> ModelError:
    return ModelError(f"That is not the model that was saved: {reason}.")


def require_same_parameters(definition: Definition, specs: Mapping[str, Spec], joint: bool) -> None:
    different = [
        name
        for name in {**specs, **definition.specs}
        if _outline(specs.get(name)) != _outline(definition.specs.get(name))
    ]
    if different or list(specs) != list(definition.specs) or definition.joint != joint:
        raise _refuse(f"it differs in {listing(different or specs)}")


def _outline(spec: Spec | None) -> Any:
    """What two specs must share for the same numbers to mean the same."""
    if not isinstance(spec, Value):
        return spec and (spec.link.name, spec.offset)
    limits = [np.ravel(limit).tolist() for limit in spec.transform.limits()]
    return type(spec.transform), spec.transform.shape, limits, spec.fixed and spec.start.tolist()


def require_same_built_in(definition: Definition, saved: Definition) -> None:
    assert saved.regression is not None
    recipe = definition.regression.recipe() if definition.regression else None
    if recipe is None:
        raise _refuse("that was a built-in one, which needs no model=")
    then = {**(saved.regression.recipe() or {}), "response": saved.response}
    now = {**recipe, "response": definition.response}
    different = [n for n in then | now if n not in _FREE_TO_DIFFER and then.get(n) != now.get(n)]
    if different:
        raise _refuse(f"it differs in {listing(different)}")


def require_terms(definition: Definition, designs: Mapping[str, Design]) -> None:
    """A model has the saved terms, or more if they were chosen from its own."""
    for name, design in designs.items():
        spec = definition.specs[name]
        if isinstance(spec, Linear) and spell_out_dot(spec.formula, []) == spec.formula:
            formula = parse(spec.formula)
            known = {term.factors for term in formula.terms}
            if absent := [term.name for term in design.formula.terms if term.factors not in known]:
                raise _refuse(f"it lacks {listing(absent)}")
            if different := set(formula.offsets) ^ set(design.formula.offsets):
                raise _refuse(f"it differs in {listing(sorted(different))}")
