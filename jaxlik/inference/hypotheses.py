"""Reads a null hypothesis, in any of its forms, as constraints on the parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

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


def _dropped(problem: Problem, name: str) -> Iterable[int]:
    """The labels that a term, a label or a parameter's name stands for."""
    layout, terms = problem.layout, dict[str, list[int]]()
    for parameter, design in problem.designs.items():
        first = layout.blocks[parameter].labelled.start
        for term, span in design.terms.items():
            labels = [first + column for column in span]
            terms[f"{parameter}.{term}"] = labels
            if parameter in problem.mains:
                terms[term] = terms.get(term, []) + labels
    if not isinstance(name, str):
        raise ModelError(f"A term to drop must be named by text, not {name!r}.")
    if name in layout.position or (name in layout.blocks and name not in terms):
        return layout.positions(name)
    for term, labels in terms.items():
        if _spelling(term) == _spelling(name):
            return labels
    raise ModelError(unknown("term or label", name, dict.fromkeys([*terms, *layout.labels])))


def _spelling(term: str) -> list[str]:
    """What is left of a term without its spaces, backticks and order of factors."""
    return sorted("".join(term.replace("`", "").replace('"', "'").split()).split(":"))
