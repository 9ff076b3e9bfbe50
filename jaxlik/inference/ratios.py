"""Exponentiated coefficients: odds, rate and hazard ratios."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from jaxlik.data.names import as_name
from jaxlik.data.syntax import coded_column
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.inference.delta import covariance_root, standard_errors
from jaxlik.inference.intervals import critical_value
from jaxlik.lazy import pd
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.parameters.specs import Linear, numbers

_LINKS = {"odds": ("logit",), "rate": ("log",), "hazard": ("cloglog", "log")}
_ONE_SIGMA = "In a Weibull or log-logistic model they need one sigma for all rows. "
Contrasts = dict[str, dict[str, float]]  # each row's name, and its weights by label


def ratios(solution: Solution, kind: str, per: Any, reference: Any, level: float) -> pd.DataFrame:
    problem, layout, theta = solution.problem, solution.problem.layout, solution.estimate.theta
    for option, given in ("per", per), ("reference", reference):
        if not isinstance(given, Mapping | None):
            raise ModelError(f"{option}= takes a dict, such as {{'x': {given!r}}}.")
    contrasts: Contrasts = {}
    factor = problem.definition.ratios.get(kind)
    for name in problem.mains if factor else _predictors(problem, kind):
        columns = zip(layout.blocks[name].labels, problem.designs[name].names, strict=True)
        contrasts |= {
            label: {label: 1.0} for label, column in columns if column != "Intercept"
        }  # odds, not a ratio
    for term, base in (reference or {}).items():
        contrasts = _against(problem, contrasts, as_name(term), base)
    for given, step in (per or {}).items():
        name = as_name(given)
        labels = [name] if name in contrasts else [f"{main}.{name}" for main in problem.mains]
        if not labels or labels[0] not in contrasts:
            raise ModelError(unknown("coefficient", name, contrasts))
        step = float(numbers(step, f"The increment of {name!r}"))
        for label in labels:
            contrasts[label] = {key: step * weight for key, weight in contrasts[label].items()}
    matrix = scipy.sparse.dok_array((len(contrasts), len(layout.labels)))
    for row, weights in enumerate(contrasts.values()):
        for label, weight in weights.items():
            matrix[row, layout.position[label]] = weight
    centre, slopes = matrix @ layout.entries(theta), matrix @ layout.jacobian(theta)
    if factor:
        times, gradient = of_parameters("The ratio", factor, layout).linearize(theta)
        centre, slopes = times * centre, times * slopes + np.outer(centre, gradient)
    reach = critical_value(level, solution.covariance.dof) * standard_errors(
        covariance_root(solution, slopes)
    )
    with np.errstate(over="ignore"):
        return pd.DataFrame(
            np.exp(np.column_stack([centre, centre - reach, centre + reach])),
            list(contrasts),
            ["estimate", "lower", "upper"],
        )


def _predictors(problem: Problem, kind: str) -> list[str]:
    """In a built-in, a log link elsewhere than on the mean is a scale, and no rate."""
    regression = problem.definition.regression
    names = [
        name
        for name, spec in problem.definition.specs.items()
        if isinstance(spec, Linear)
        and spec.link.name in _LINKS[kind]
        and not (
            regression
            and spec.link.name == "log"
            and not (spec.main and problem.discrete and kind == "rate")
        )
    ]
    if kind == "hazard" and not regression:  # a Weibull's log scale would point the other way
        names = [
            n
            for n in names
            if "hazard" in n.lower() or "rate" in n.lower() or _is_cloglog(problem, n)
        ]
        if not names:
            raise ModelError(
                "Hazard ratios need the cloglog link, or a log-linked parameter that is the hazard "
                "and has 'hazard' or 'rate' in its name. For a scale, use fit.derive."
            )
    if not names:
        links = "cloglog" if regression and kind == "hazard" else " or ".join(_LINKS[kind])
        raise ModelError(
            f"{kind.capitalize()} ratios need a predictor with the {links} "
            f"link{' for a count' * (kind == 'rate' and bool(regression))}. "
            f"{_ONE_SIGMA * (kind != 'rate')}For another coefficient, use fit.derive(lambda p: "
            "jnp.exp(p.b))."
        )
    return names


def _is_cloglog(problem: Problem, name: str) -> bool:
    spec = problem.definition.specs[name]
    return isinstance(spec, Linear) and spec.link.name == "cloglog"


def _against(problem: Problem, contrasts: Contrasts, term: str, base: Any) -> Contrasts:
    """The contrasts, with one factor's rows replaced by its other levels against `base`."""
    for parameter, design in problem.designs.items():
        labels = problem.layout.blocks[parameter].labels
        prefix = f"{parameter}." * all(label.startswith(f"{parameter}.") for label in labels)
        for name, factor in design.factors.items():
            spellings = {name, coded_column(name)} - {None}
            if name not in design.terms or term not in spellings | {
                f"{prefix}{s}" for s in spellings
            }:
                continue
            own = [problem.layout.blocks[parameter].labels[column] for column in design.terms[name]]
            if not own or own[0] not in contrasts:
                continue
            if any(name in t.factors and len(t.factors) > 1 for t in design.formula.terms):
                raise ModelError(
                    f"{name!r} is in an interaction, whose other terms depend on its base. Refit "
                    f"with C(..., Treatment({base!r}))."
                )
            if base not in factor.levels:
                raise ModelError(
                    f"{name!r} has no level {base!r}. Its levels are {listing(factor.levels)}."
                )
            coding = design.codings[name].toarray()
            rows = coding - coding[factor.levels.index(base)]
            new = {
                f"{prefix}{name}[T.{level}]": dict(zip(own, row, strict=True))
                for level, row in zip(factor.levels, rows, strict=True)
                if level != base
            }
            merged: Contrasts = {}
            for label, weights in contrasts.items():
                merged |= new if label in own else {label: weights}
            contrasts = merged
            if parameter not in problem.mains[:-1] or term not in spellings:
                return contrasts
    raise ModelError(f"There is no factor {term!r} among the terms that have such ratios.")
