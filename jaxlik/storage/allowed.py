"""The expressions that a file may have jaxlik evaluate."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from jaxlik.data.design import Design
from jaxlik.data.formula import Formula, parse, spell_out_dot
from jaxlik.data.names import Name
from jaxlik.data.operations import MOST_BASIS_COLUMNS, basis_columns, has_dense_contrast, is_closed
from jaxlik.data.syntax import Expression, NotPython, parse_expression
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.definition import Definition
from jaxlik.parameters.specs import Linear

_MOST_CONTRASTED = 2000  # levels, where coding them takes a matrix of their square


def require_allowed(
    definition: Definition, designs: Mapping[str, Design], own: Definition | None
) -> None:
    """An expression is Python. It must be in the closed set, or in the user's `own` model too."""
    trusted = set()
    if own is not None:
        texts = [spec.formula for spec in own.specs.values() if isinstance(spec, Linear)]
        formulas = [parse(spell_out_dot(text, [])) for text in texts]
        trusted = {each.text for each in _parsed(expressions(own, formulas))}
    found = _parsed(expressions(definition, [design.formula for design in designs.values()]))
    strange = {each.text: each for each in found if each.text not in trusted}
    if refused := sorted(text for text, each in strange.items() if not is_closed(each)):
        raise ModelError(
            f"The file's model has {listing(text[:80] for text in refused)}, which is not plain "
            "arithmetic of a bounded size, and jaxlik runs no code from a file. If the model is "
            "yours, pass it: jl.load(path, model=model)."
        )
    width = sum(len(design.names) for design in designs.values())
    levels = [
        len(factor.levels)
        for design in designs.values()
        for text, factor in design.factors.items()
        if any(each.text in strange and has_dense_contrast(each) for each in _parsed([text]))
    ]
    spline_columns = sum(map(basis_columns, strange.values()))
    if spline_columns > width + MOST_BASIS_COLUMNS or max(levels, default=0) > _MOST_CONTRASTED:
        raise ModelError(
            "The file's model has larger splines or contrasts than jaxlik builds on a file's word. "
            "If the model is yours, pass it: jl.load(path, model=model)."
        )


def expressions(definition: Definition, formulas: Iterable[Formula]) -> Iterator[str]:
    """All that a model evaluates on a table."""
    for formula in formulas:
        yield from (factor for term in formula.terms for factor in term.factors)
        yield from formula.offsets
    for spec in definition.specs.values():
        if isinstance(spec, Linear) and spec.offset is not None:
            yield spec.offset
    yield from definition.regression.reads if definition.regression else ()
    yield from definition.latent.keys if definition.latent else ()


def _parsed(texts: Iterable[str]) -> Iterator[Expression]:
    for text in texts:
        if not isinstance(text, Name):
            with suppress(NotPython):
                yield parse_expression(text)
