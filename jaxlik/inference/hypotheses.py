"""Reads a null hypothesis, in any of its forms, as constraints on the parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik.data.formula import Term
from jaxlik.data.names import quoted_label
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.estimation.problem import Problem


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`function(p)` is zero under the null. `values`, by label position, if it only sets some."""

    text: str
    function: Callable[[Any], Any]
    values: dict[int, float] | None = None


def read_hypothesis(problem: Problem, hypothesis: Any) -> Hypothesis:
    if callable(hypothesis):
        return Hypothesis("fn(p) = 0", hypothesis)
    layout = problem.layout
    if hasattr(hypothesis, "keys"):
        values = layout.given(hypothesis)
    elif isinstance(hypothesis, Iterable):
        names = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        values = {position: 0.0 for name in names for position in _dropped(problem, name)}
    else:
        raise ModelError(
            f"A hypothesis is a dict, a list of terms or a function, not {hypothesis!r}."
        )
    if not values:
        raise ModelError("The hypothesis is empty.")
    low, high = layout.limits
    for position, value in values.items():
        label = layout.labels[position]
        if not layout.estimated[position]:
            raise ModelError(f"{label!r} is fixed, so it cannot be tested.")
        if not low[position] <= value <= high[position] or not np.isfinite(value):
            raise ModelError(
                f"{label!r} cannot be {value}: its range is {low[position]} to {high[position]}."
            )
    nulls = {layout.labels[position]: value for position, value in values.items()}
    text = listing((f"{label} = {value:g}" for label, value in nulls.items()), 4, quote=False)
    return Hypothesis(text, lambda p: jnp.stack([p[k] - v for k, v in nulls.items()]), values)


def term_name(problem: Problem, parameter: str, term: Term) -> str:
    """The name by which a hypothesis drops this term, even if its column is called `sigma`."""
    prefix = "" if parameter == problem.main else f"{parameter}."
    name = prefix + term.name
    label = problem.layout.position.get(name)
    if label is None:
        clear = bool(prefix) or _prefixed(problem, name) is None
    else:
        clear = [label] == _positions(problem, [parameter], term.name)
    if clear:
        return name
    return prefix + ":".join(quoted_label(f) if f in term.quoted else f for f in term.factors)


def _positions(problem: Problem, parameters: Iterable[str], term: str) -> list[int]:
    return [
        problem.layout.blocks[parameter].labelled.start + column
        for parameter in parameters
        for column in problem.designs[parameter].terms[term]
    ]


def _prefixed(problem: Problem, name: str) -> list[int] | None:
    """The labels of the term that is named as in `sigma.x`."""
    for parameter, design in problem.designs.items():
        term = name.removeprefix(f"{parameter}.")
        if term != name and term in design.terms:
            return _positions(problem, [parameter], term)
    return None


def _dropped(problem: Problem, name: str) -> Iterable[int]:
    """The labels that a label, a term or a parameter's name stands for, in that order."""
    if not isinstance(name, str):
        raise ModelError(f"A term to drop must be named by text, not {name!r}.")
    layout = problem.layout
    if name in layout.position:
        return layout.positions(name)
    if (positions := _prefixed(problem, name)) is not None:
        return positions
    main_terms = problem.designs[problem.main].terms if problem.main else {}
    if name in main_terms:
        return _positions(problem, problem.mains, name)
    if name in layout.blocks:
        return layout.positions(name)
    if problem.main and (term := problem.designs[problem.main].formula.find(name)):
        return _positions(problem, problem.mains, term.name)
    for parameter, design in problem.designs.items():
        text = name.removeprefix(f"{parameter}.")
        if text != name and (term := design.formula.find(text)):
            return _positions(problem, [parameter], term.name)
    prefixed = [f"{p}.{term}" for p, design in problem.designs.items() for term in design.terms]
    choices = dict.fromkeys([*main_terms, *prefixed, *layout.labels])
    raise ModelError(unknown("term or label", name, choices))
