"""Whether one model lies within another, as far as their families and predictors show."""

from collections.abc import Collection

import numpy as np

from jaxlik.data.design import Design
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.problem import Problem
from jaxlik.families.catalogue import NESTED
from jaxlik.parameters.specs import Linear

_ROWS_COMPARED = 2000


def family_limits(small: Problem, large: Problem) -> list[str]:
    """The parameters of the larger family that the smaller one has at a limit."""
    inner, outer = small.definition.regression, large.definition.regression
    if any(regression and regression.firth for regression in (inner, outer)):
        raise ModelError(
            "Each of Firth's fits has a penalty of its own. Use full.test(..., method='lr')."
        )
    spreads = _further_effects(small, large)
    if not (inner and outer):
        return spreads
    if any(step[0] == "mixed" for step in outer.law.steps) and inner.law.steps != outer.law.steps:
        raise ModelError(
            "A test of the number of components has no standard distribution. Compare their BIC."
        )
    roots = inner.law.root, outer.law.root
    if roots[0] != roots[1] and not (inner.law.recipe and outer.law.recipe):
        return spreads  # only their numbers can relate a user's density to another
    steps, more = ([s for s in r.law.steps if s[0] != "fixed"] for r in (inner, outer))
    held, also_held = (
        {i for s in r.law.steps if s[0] == "fixed" for i in s[1].items()} for r in (inner, outer)
    )
    added = [("zero_inflated",)] * (("zero_inflated",) in more and ("zero_inflated",) not in steps)
    related = roots[0] == roots[1] or roots in NESTED
    if not related or steps != [s for s in more if s not in added] or not also_held <= held:
        raise ModelError(
            f"The {inner.law.name} family is not nested in the {outer.law.name} family. Compare "
            "their AIC."
        )
    if (inner.precision is None) != (outer.precision is None):
        raise ModelError("Only one of the fits has precision weights. Compare their AIC.")
    limits = [name for name in (NESTED.get(roots), added and "zero") if name]
    for name in limits:
        if len(large.layout.blocks[name].labels) > 1:
            raise ModelError(
                f"The null has {name!r} at its limit, so the full model must estimate it as one "
                "number. Compare their AIC."
            )
    return limits + spreads


def _further_effects(small: Problem, large: Problem) -> list[str]:
    """The standard deviations of the random effects that the null lacks."""
    inner, outer = (
        {
            label
            for name, block in p.layout.blocks.items()
            if name.endswith(".sd") and p.definition.dependent
            for label in block.labels
        }
        for p in (small, large)
    )
    if not inner <= outer:
        raise ModelError(
            "The null is not nested in the full model, which lacks "
            f"{listing(sorted(inner - outer))}."
        )
    return sorted(outer - inner)


def refuse_cancelling_roots(problem: Problem, zeros: Collection[str]) -> None:
    blocks = problem.layout.blocks
    if problem.definition.system and all(
        n in blocks and blocks[n].labels[-1] in zeros for n in ("ar", "ma")
    ):
        raise ModelError(
            "With an AR and an MA lag both dropped, any two roots that cancel fit the null, so a "
            "test has no standard distribution. Drop one at a time, or compare their AIC."
        )


def vanishing(problem: Problem, zeros: Collection[str]) -> int:
    """How many correlations lose their meaning when these labels are zero."""
    blocks, count = problem.layout.blocks, 0
    for name, block in blocks.items() if problem.definition.dependent else ():
        if name.endswith(".sd") and not set(block.labels).isdisjoint(zeros):
            count += (len(block.labels) - 1) * (f"{name.removesuffix('.sd')}.corr" in blocks)
    return count


def require_nested_predictors(small: Problem, large: Problem) -> None:
    """A predictor that both models have must keep its link, and span less in the null."""
    if small.definition.system and (
        absent := [n for n in small.layout.labels if "[L" in n and n not in large.layout.position]
    ):
        raise ModelError(
            f"The null is not nested in the full model, which lacks {listing(absent)}."
        )
    if large.definition.system:
        refuse_cancelling_roots(large, set(large.layout.labels) - set(small.layout.labels))
    for name in small.designs.keys() & (large.layout.blocks.keys() - large.designs.keys()):
        if len(small.designs[name].names) > len(large.layout.blocks[name].labels):
            raise ModelError(
                f"The null is not nested in the full model, in which {name!r} has no formula."
            )
    pairs = {name: name for name in small.designs.keys() & large.designs.keys()}
    regressions = [r for p in (small, large) if (r := p.definition.regression)]
    if len(regressions) == 2 and small.main and large.main:
        pairs[str(small.main)] = str(large.main)
    for name, other in pairs.items():
        specs = small.definition.specs[name], large.definition.specs[other]
        links = [spec.link.name for spec in specs if isinstance(spec, Linear)]
        links = (
            [r.link for r in regressions] if len(regressions) == 2 and name == small.main else links
        )
        inner, outer = small.designs[name], large.designs[other]
        if links[0] != links[1] and inner.names not in ((), ("Intercept",)):
            raise ModelError(
                f"The models are not nested: their links are {listing(links)}. Compare their AIC."
            )
        if len(outer.names) > _ROWS_COMPARED / 4:
            continue
        if small.stream:  # the two samples are of different rows
            _require_same_terms(inner, outer)
            continue
        count = len(small.rows.table)
        rows = np.unique(np.linspace(0, count - 1, _ROWS_COMPARED).astype(int))
        shift = _offset(small, name, rows) - _offset(large, other, rows)
        wanted = _unit_columns(np.column_stack([inner.rows(rows), shift]))
        offered = _unit_columns(
            np.column_stack([outer.rows(rows), np.full(len(rows), outer.formula.absorbed)])
        )
        left = wanted - offered @ np.linalg.lstsq(offered, wanted, rcond=1e-14)[0]
        if (outside := np.linalg.norm(left, axis=0) > 1e-6).any():
            parts = zip([*inner.names, "the same offset"], outside, strict=True)
            raise ModelError(
                "The null is not nested in the full model, which lacks "
                f"{listing(p for p, lost in parts if lost)}. "
                "Give the smaller model first, or compare their AIC."
            )


def _require_same_terms(inner: Design, outer: Design) -> None:
    own = (
        {*(frozenset(t.factors) for t in d.formula.terms), *d.formula.offsets}
        for d in (inner, outer)
    )
    if not next(own) <= next(own):
        raise ModelError(
            "The null has terms that the full model lacks, and a stream cannot show that it is "
            "nested. Use full.test(..., method='lr'), or compare their AIC."
        )


def _offset(problem: Problem, name: str, rows: np.ndarray) -> np.ndarray:
    field = problem.wiring.predictors[name].offset
    return np.zeros(len(rows)) if field is None else problem.wiring.fields[field].values[rows]


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
