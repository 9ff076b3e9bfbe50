"""Exponentiated coefficients."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.problem import Problem
from jaxlik.parameters.specs import Linear, numbers


def odds_ratios(
    problem: Problem, table: pd.DataFrame, per: Mapping[str, float] | None
) -> pd.DataFrame:
    """An intercept gives odds and not a ratio, so it is left out."""
    names = [
        name
        for name, spec in problem.definition.specs.items()
        if isinstance(spec, Linear) and spec.link.name == "logit"
    ]
    if not names:
        raise ModelError(
            "Odds ratios need a predictor with the logit link. For a coefficient in your own "
            "density, use fit.derive(lambda p: jnp.exp(p.b))."
        )
    labels = [
        label
        for name in names
        for label, column in zip(
            problem.layout.blocks[name].labels, problem.designs[name].names, strict=True
        )
        if column != "Intercept"
    ]
    if not isinstance(per, Mapping | None):
        raise ModelError(f"per= takes a dict of increments by label, such as {{'x': {per!r}}}.")
    steps = pd.Series(1.0, labels)
    for label, step in (per or {}).items():
        if label not in steps.index:
            raise ModelError(unknown("coefficient", label, labels))
        steps[label] = float(numbers(step, f"The increment of {label!r}"))
    with np.errstate(over="ignore"):
        ratios = np.exp(table.loc[labels, ["estimate", "lower", "upper"]].mul(steps, axis=0))
    ratios[["lower", "upper"]] = np.sort(
        ratios[["lower", "upper"]], axis=1
    )  # a step may be negative
    return ratios
