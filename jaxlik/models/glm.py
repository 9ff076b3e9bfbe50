"""Regression with a family: builds a `Model` from a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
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
from jaxlik.parameters.views import extended, rescaled

_TRIALS, _PRECISION = "(trials)", "(precision)"  # in `d`, beside the response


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
    main, *others = family.links
    for name in set(formulas or ()) - set(others):
        raise ModelError(
            unknown(f"other parameter of the {family.name} family called", name, others)
        )
    count = None if trials is None else str(trials)
    return Model._of(
        _Regression(
            formula, family, link or family.links[main], dict(formulas or {}), offset, count
        ).definition()
    )


def _constant(link_name: str) -> Any:
    """The spec of a parameter that has no formula."""
    link = link_named(link_name)
    if link.low == -np.inf:
        return float(link.name != "identity")
    return specs.bounded(1.0 if link.high == np.inf else 0.5, link.low, link.high)


@dataclass(frozen=True)
class _Regression:
    formula: str
    family: Family
    link: str
    formulas: dict[str, str]
    offset: str | None
    trials: str | None
    precision: str | None = None

    @property
    def response(self) -> str:
        return response_of(self.formula)

    @property
    def columns(self) -> dict[str, str]:
        given = {self.response: self.response, _TRIALS: self.trials, _PRECISION: self.precision}
        return {name: expression for name, expression in given.items() if expression is not None}

    def recipe(self) -> dict[str, Any] | None:
        built_in = families.BY_NAME.get(self.family.name) is self.family
        arguments = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "precision"}
        return arguments | {"family": self.family.name} if built_in else None

    def with_terms(self, right: str) -> Definition:
        return replace(self, formula=f"{split(self.formula)[0]} ~ {right}").definition()

    def with_precision(self, expression: str) -> Definition:
        if self.family.dispersion is None:
            raise ModelError(
                f"The {self.family.name} family has no dispersion for precision_weights to divide."
            )
        return replace(self, precision=expression).definition()

    def prepare(self, table: Table) -> Prepared:
        family, response = self.family, self.response
        values, notes = evaluate(response, table).values, []
        if isinstance(values, Factor) and family.trials and self.trials is None:
            y, note = event_indicator(response, values)
            notes.append(note)
        else:
            y = finite_numbers("The response", response, values, table)

        def require(fine: Mask, what: str, shown: Floats, rule: str) -> None:
            if not np.all(fine):
                row = np.argmin(fine)
                raise DataError(
                    f"{what} is {shown[row]:g} in row {table.position(row)}, but must be {rule}."
                )

        what, columns, per_trial = f"The response {response!r}", {response: y}, y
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
            whole = (trials >= 0) & (trials == np.rint(trials))
            require(
                whole, f"The number of trials {self.trials!r}", trials, "a whole number from 0 up"
            )
            require(y <= trials, what, y, f"at most the number of trials {self.trials!r}")
            per_trial = y[trials > 0] / trials[trials > 0]
        if self.precision is not None:
            columns[_PRECISION] = weights = row_numbers(
                "The precision weight", self.precision, table
            )
            require(weights > 0, f"The precision weight {self.precision!r}", weights, "above zero")
        typical = dict(family.start(per_trial)) if family.start else {}
        for name in typical.keys() - family.links.keys():
            raise ModelError(unknown("parameter for the family's start called", name, family.links))
        return Prepared(columns, typical, tuple(notes))

    def _specs(self) -> dict[str, specs.Spec]:
        main, *others = self.family.links
        params: dict[str, Any] = {
            main: replace(specs.linear(split(self.formula)[1], self.link, self.offset), main=True)
        }
        for name in others:
            link = self.family.links[name]
            params[name] = (
                specs.linear(self.formulas[name], link)
                if name in self.formulas
                else _constant(link)
            )
        return specs.checked_specs(params)

    def _title(self) -> str:
        options = {"offset": self.offset, "trials": self.trials, "precision": self.precision}
        return "; ".join(
            [
                f"{self.family.name.capitalize()} regression, {self.link} link: {self.formula}",
                *(f"{name} ~ {split(text)[1]}" for name, text in self.formulas.items()),
                *(f"{name} {text}" for name, text in options.items() if text is not None),
            ]
        )

    def _known(self, p: Any, d: Any) -> Any:
        """The family's `p`: with this row's trials, and with its own dispersion."""
        if self.precision and self.family.dispersion:
            name, power = self.family.dispersion
            p = rescaled(p, name, lambda: -jnp.log(d[_PRECISION]) / power)
        return extended(p, "trials", lambda: d[_TRIALS]) if self.trials else p

    def _row_function(self, function: Any, of_response: bool) -> Any:
        if function is None or not of_response:
            return function and (lambda p, d: function(self._known(p, d)))
        return lambda p, d: function(d[self.response], self._known(p, d))

    def _residuals(self) -> dict[str, RowFunction]:
        mean, variance = (
            self._row_function(f, False) for f in (self.family.mean, self.family.variance)
        )
        squares = self._row_function(self.family.deviance, True)

        def gap(p: Any, d: Any) -> Array:
            if not self.trials:
                return d[self.response] - mean(p, d)
            return jnp.where(d[_TRIALS] > 0, d[self.response] / d[_TRIALS] - mean(p, d), 0.0)

        def weight(d: Any) -> Any:
            return d[_PRECISION] if self.precision else 1.0

        def pearson(p: Any, d: Any) -> Array:
            return gap(p, d) * jnp.sqrt(weight(d) / variance(p, d))

        def deviance(p: Any, d: Any) -> Array:
            return jnp.copysign(jnp.sqrt(jnp.maximum(weight(d) * squares(p, d), 0)), gap(p, d))

        kinds = {
            "response": (gap, mean),
            "pearson": (pearson, variance),
            "deviance": (deviance, squares),
        }
        return {kind: function for kind, (function, needed) in kinds.items() if mean and needed}

    def definition(self) -> Definition:
        family, response = self.family, self.response
        draw: Any = family.sample
        return Definition(
            self._row_function(family.logpdf, True),
            self._specs(),
            self._title(),
            response=response,
            sample=draw and (lambda key, p, d: draw(key, self._known(p, d))),
            mean=self._row_function(family.mean, False),
            logcdf=self._row_function(family.logcdf, True),
            nodes=self._row_function(family.nodes, False),
            residuals=self._residuals(),
            regression=self,
        )
