"""Regression with a family: builds a `Model` from a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik import families
from jaxlik.arrays import Floats, Mask
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import evaluate, finite_numbers, row_numbers
from jaxlik.data.formula import response_of, split
from jaxlik.data.responses import event_indicator
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError, unknown
from jaxlik.estimation.definition import Definition, Prepared, RowFunction
from jaxlik.families import Family
from jaxlik.model import Model
from jaxlik.parameters import specs
from jaxlik.parameters.links import link_named
from jaxlik.parameters.views import extended

_TRIALS = "(trials)"  # in `d`, beside the response


def glm(
    formula: str,
    family: str | Family = "normal",
    *,
    link: str | None = None,
    formulas: Mapping[str, str] | None = None,
    offset: str | None = None,
    trials: str | int | None = None,
) -> Model:
    """A regression model.

    Args:
        formula: Such as `"y ~ x + C(g)"`. The response may be transformed, as in `log(y)`.
        family: "normal", "binomial", "poisson", or a `Family`.
        link: For the main parameter, in place of the family's default.
        formulas: Predictors for other parameters, such as `{"sigma": "~ z"}`.
        offset: A column or expression that is added to the main predictor.
        trials: A column, expression or number: the trials that a binomial response counts in.
    """
    if not isinstance(family, Family):
        if not isinstance(family, str) or family not in families.BY_NAME:
            raise ModelError(unknown("family", family, families.BY_NAME))
        family = families.BY_NAME[family]
    if trials is not None and not family.trials:
        raise ModelError(f"The {family.name} family has no trials.")
    if not isinstance(trials, str | int | np.integer | None):
        raise ModelError("trials= takes a column name, an expression or a whole number.")
    regression = _Regression(family, response_of(formula), None if trials is None else str(trials))
    main, *others = family.links
    link = link or family.links[main]
    params: dict[str, Any] = {
        main: replace(specs.linear(split(formula)[1], link, offset), main=True)
    }
    for name in (formulas := dict(formulas or {})):
        if name not in others:
            raise ModelError(
                unknown(f"other parameter of the {family.name} family called", name, others)
            )
    for name in others:
        own = family.links[name]
        params[name] = specs.linear(formulas[name], own) if name in formulas else _constant(own)
    title = f"{family.name.capitalize()} regression, {link} link: {formula}"
    extras = [f"{name} ~ {split(text)[1]}" for name, text in formulas.items()]
    extras += [f"{k} {v}" for k, v in (("offset", offset), ("trials", trials)) if v is not None]
    return Model._of(
        regression.definition(specs.checked_specs(params), "; ".join([title, *extras]))
    )


def _constant(link_name: str) -> Any:
    """The spec of a parameter that has no formula."""
    link = link_named(link_name)
    if link.low == -np.inf:
        return float(link.name != "identity")
    return specs.bounded(1.0 if link.high == np.inf else 0.5, link.low, link.high)


@dataclass(frozen=True)
class _Regression:
    family: Family
    response: str
    trials: str | None

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.response,) if self.trials is None else (self.response, self.trials)

    def prepare(self, table: Table, weights: Floats | None) -> Prepared:
        family, values = self.family, evaluate(self.response, table).values
        notes: tuple[str, ...] = ()
        if isinstance(values, Factor) and family.trials and self.trials is None:
            y, note = event_indicator(self.response, values)
            notes = (note,)
        else:
            y = finite_numbers("The response", self.response, values, table)

        def require(fine: Mask, what: str, shown: Floats, rule: str) -> None:
            if not np.all(fine):
                row = np.argmin(fine)
                raise DataError(
                    f"{what} is {shown[row]:g} in row {table.position(row)}, but must be {rule}."
                )

        what, columns, per_trial = f"The response {self.response!r}", {self.response: y}, y
        if family.trials and self.trials is None:
            require(
                (y == 0) | (y == 1),
                what,
                y,
                "0 or 1; for counts pass trials=, and for two other codes write C(y)",
            )
        elif family.support is not None:
            require(family.support(y), what, y, family.requirement)
        if self.trials is not None:
            columns[_TRIALS] = trials = row_numbers("The number of trials", self.trials, table)
            require(
                (trials >= 0) & (trials == np.rint(trials)),
                f"The number of trials {self.trials!r}",
                trials,
                "a whole number from 0 up",
            )
            require(y <= trials, what, y, f"at most the number of trials {self.trials!r}")
            per_trial = y[trials > 0] / trials[trials > 0]
        typical = dict(family.start(per_trial)) if family.start else {}
        for name in typical.keys() - family.links.keys():
            raise ModelError(unknown("parameter for the family's start called", name, family.links))
        return Prepared(columns, typical, notes)

    def definition(self, params: Mapping[str, specs.Spec], title: str) -> Definition:
        family, response = self.family, self.response

        def known(p: Any, d: Any) -> Any:
            return extended(p, {"trials": d[_TRIALS]}) if self.trials else p

        def of_response(function: Any) -> Any:
            return function and (lambda p, d: function(d[response], known(p, d)))

        mean: Any = family.mean and (lambda p, d: family.mean(known(p, d)))  # type: ignore[misc]
        sample: Any = family.sample and (lambda key, p, d: family.sample(key, known(p, d)))  # type: ignore[misc]

        def gap(p: Any, d: Any) -> Array:
            if not self.trials:
                return d[response] - mean(p, d)
            return jnp.where(d[_TRIALS] > 0, d[response] / d[_TRIALS] - mean(p, d), 0.0)

        def pearson(p: Any, d: Any) -> Array:
            return gap(p, d) / jnp.sqrt(family.variance(known(p, d)))  # type: ignore[misc]

        def deviance(p: Any, d: Any) -> Array:
            size = jnp.sqrt(jnp.maximum(of_response(family.deviance)(p, d), 0))
            return jnp.copysign(size, gap(p, d))

        kinds = {
            "response": (gap, mean),
            "pearson": (pearson, family.variance),
            "deviance": (deviance, family.deviance),
        }
        residuals: dict[str, RowFunction] = {
            k: function for k, (function, needed) in kinds.items() if mean and needed
        }
        return Definition(
            of_response(family.logpdf), params, title, response=response, sample=sample, mean=mean,
            logcdf=of_response(family.logcdf), residuals=residuals, regression=self,
        )  # fmt: skip
