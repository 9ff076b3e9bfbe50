"""A family and its formulas as a `Definition`, and the way from a table to what it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Mask, library_of
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import (
    columns_read,
    evaluate,
    finite_numbers,
    numbers_by_row,
    row_numbers,
)
from jaxlik.data.formula import response_of, split
from jaxlik.data.names import Number
from jaxlik.data.resident import numbers_in_place
from jaxlik.data.responses import event_indicator, require
from jaxlik.data.table import Table
from jaxlik.errors import ModelError, unknown
from jaxlik.estimation.definition import (
    STOP,
    TRIALS,
    Definition,
    RowFunction,
)
from jaxlik.families import quadrature
from jaxlik.families.law import Law
from jaxlik.models.observation import (
    Observation,
    drawn_stops,
    interval_logpdf,
    interval_tails,
)
from jaxlik.parameters import specs
from jaxlik.parameters.links import link_named
from jaxlik.parameters.views import extended, rescaled

_PRECISION = "(precision)"  # in `d`, beside the response
_CONCAVE = "normal", "negbin", "multinomial", "ordered"  # in the coefficients, at least
_NO_FAMILY = Law("model's", {"mu": "identity"}, lambda y, p: y, counts=False)
FIRTH_FAMILIES = (("binomial",), ("poisson",))


def constant_spec(link_name: str) -> Any:
    """The spec of a parameter that has no formula."""
    link = link_named(link_name)
    if link.low == -np.inf:
        return float(link.name != "identity")
    return specs.bounded(
        1.0 if link.high == np.inf else (link.low + link.high) / 2, link.low, link.high
    )


def checked_trials(law: Law, trials: Any) -> str | None:
    if trials is not None and not law.trials:
        raise ModelError(f"The {law.name} family has no trials.")
    if not isinstance(trials, str | int | np.integer | None):
        raise ModelError("trials= takes a column name, an expression or a whole number.")
    return trials if isinstance(trials, str | None) else Number(trials)


@dataclass(frozen=True)
class Regression:
    formula: str
    law: Law
    link: str
    formulas: dict[str, str]
    offset: str | None
    trials: str | None
    observation: Observation
    firth: bool
    precision: str | None = None
    levels: tuple[Any, ...] = ()  # of a categorical response
    repeating: bool = False  # each row's censoring time is known, so the study can be simulated

    @cached_property
    def response(self) -> str:
        return response_of(self.formula)

    @property
    def columns(self) -> dict[str, str]:
        given = {self.response: self.response, TRIALS: self.trials, _PRECISION: self.precision}
        return {name: e for name, e in given.items() if e is not None} | self.observation.columns

    @property
    def takes_firth(self) -> bool:
        return self.law.recipe in FIRTH_FAMILIES and not self.observation.given and not self.firth

    @property
    def concave(self) -> bool:
        """In the main predictor."""
        known = self.law.recipe in (*FIRTH_FAMILIES, *((name,) for name in _CONCAVE))
        return known and self.observation.entry is None

    @property
    def unimodal(self) -> bool:
        return self.concave and not self.formulas

    @property
    def smooth(self) -> bool:
        """Tail areas keep their slopes in a shape to nine digits or so, and densities to all."""
        limited = any(step[0] in ("censored", "truncated") for step in self.law.steps)
        return self.law.recipe is not None and not limited and not self.observation.given

    @property
    def censored_by_row(self) -> bool:
        return bool(self.observation.event or self.observation.upper)

    @property
    def censoring(self) -> dict[str, Any]:
        return self.observation.given

    def exact(self, column: Callable[[str], Floats]) -> Mask:
        return self.observation.exact(column(self.response), column)

    def recipe(self) -> dict[str, Any] | None:
        names = "formula", "link", "formulas", "offset", "trials", "firth"
        arguments = {name: getattr(self, name) for name in names} | self.observation.given
        return None if self.law.recipe is None else arguments | {"family": self.law.recipe}

    def with_terms(self, right: str) -> Definition:
        return replace(self, formula=f"{split(self.formula)[0]} ~ {right}").definition()

    def with_precision(self, expression: str) -> Definition:
        if self.law.dispersion is None:
            raise ModelError(
                f"The {self.law.name} family has no dispersion for precision_weights to divide."
            )
        return replace(self, precision=expression).definition()

    @property
    def reads(self) -> list[str]:
        return list(self.columns.values())

    @property
    def roles(self) -> list[str]:
        return self.reads

    @property
    def outcomes(self) -> list[str]:
        given = self.response, self.observation.event, self.observation.upper
        return [expression for expression in given if expression is not None]

    @property
    def advice_on_leaks(self) -> str:
        return ""

    def at_earliest(self, table: Table) -> Table | None:
        return None

    @property
    def state(self) -> Any:
        return self.levels

    def with_state(self, state: Any) -> Definition:
        return replace(self, levels=state).definition()

    def state_in(self, table: Table) -> Any:
        return ()

    def required(self, table: Table) -> tuple[Table, list[str]]:
        expressions, names = self.reads, []
        if upper := self.observation.upper:  # an interval is missing only if both its ends are
            ends = [numbers_by_row("The end", e, table, gaps=True) for e in (self.response, upper)]
            names.append(table.unused_name(f"{self.response} or {upper}"))
            table = table.assigned(names[0], np.where(np.isnan(ends).all(axis=0), np.nan, 0.0))
            expressions = [e for e in expressions if e not in (self.response, upper)]
        return table, names + [n for e in expressions for n in columns_read(e, table)]

    def replica(
        self, column: Callable[[str], Floats], weights: Floats | None
    ) -> tuple[Definition, Mapping[str, Floats]]:
        if self.observation.upper:
            raise ModelError(
                "This needs new data drawn from the model, and the intervals that new responses "
                "would fall in are unknown. Resample rows, or use the observed information."
            )
        stops = drawn_stops(column, self.response, bool(self.observation.entry), weights)
        return replace(self, repeating=True).definition(), stops

    def _read_response(self, table: Table) -> tuple[Floats, list[str]]:
        response = self.response
        if self.observation.upper:
            return numbers_by_row("The response", response, table, gaps=True), []
        if table.is_resident(response):
            return numbers_in_place("The response", response, table), []
        values = evaluate(response, table).values
        if isinstance(values, Factor) and self.law.trials and self.trials is None:
            y, note = event_indicator(response, values)
            return y, [note]
        return finite_numbers("The response", response, values, table), []

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        law, what, (y, notes) = (
            self.law,
            f"The response {self.response!r}",
            self._read_response(table),
        )
        columns, checked, more = self.observation.prepared(self.response, y, law, table)
        y = columns[self.response]
        if law.trials and self.trials is None:
            rule = "0 or 1; for counts pass trials=, and for two other codes write C(y)"
            require((y == 0) | (y == 1), what, y, rule, table)
        elif law.support is not None:
            require(law.admits(y) | ~checked, what, y, law.requirement, table)
        if self.trials is not None:
            columns[TRIALS] = trials = row_numbers("The number of trials", self.trials, table)
            whole, counted = (
                (trials >= 0) & (trials == np.rint(trials)),
                f"number of trials {self.trials!r}",
            )
            require(whole, f"The {counted}", trials, "a whole number from 0 up", table)
            require(y <= trials, what, y, f"at most the {counted}", table)
        if self.precision is not None:
            columns[_PRECISION] = weights = row_numbers(
                "The precision weight", self.precision, table
            )
            require(
                weights > 0,
                f"The precision weight {self.precision!r}",
                weights,
                "above zero",
                table,
            )
        return columns, (*notes, *more)

    def unchecked(self, values: dict[str, Any]) -> dict[str, Any]:
        observation, y = self.observation, values[self.response]
        if observation.upper:
            raise ModelError("With upper=, the two ends cannot be traced values. Close over them.")
        y = jnp.clip(
            y, values.get("(left)", observation.left), values.get("(right)", observation.right)
        )
        if observation.event:  # other codes, such as 1 and 2, must not pass for these
            y = jnp.where((values[STOP] == 0) | (values[STOP] == 1), y, jnp.nan)
        stops = {STOP: jnp.where(values[STOP] == 1, jnp.inf, y)} if observation.event else {}
        return values | stops | {self.response: y}

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        y = columns[self.response]
        xp = library_of(y)
        with np.errstate(all="ignore"):  # a start that is not finite gives way to the declared one
            if self.trials is not None:
                y = xp.where(columns[TRIALS] > 0, y / columns[TRIALS], 0.5)
            elif self.observation.event:  # a row may be censored at zero, outside the support
                y = xp.where((y == 0) & (columns[STOP] == 0), y.mean(axis=-1, keepdims=True), y)
            typical = self.law.starts(y)
        for name in typical.keys() - self.law.links.keys():
            raise ModelError(
                unknown("parameter for the family's start called", name, self.law.links)
            )
        return typical

    @property
    def _fixed_terms(self) -> str:
        return split(self.formula)[1]

    def _main(self, link: str) -> specs.Linear:
        return replace(specs.linear(self._fixed_terms, link, self.offset), main=True)

    def _specs(self) -> dict[str, specs.Spec]:
        (main, _), *others = self.law.links.items()
        params: dict[str, Any] = {main: self._main(self.link)}
        for name, link in others:
            params[name] = (
                specs.linear(self.formulas[name], link)
                if name in self.formulas
                else constant_spec(link)
            )
        return specs.checked_specs(params)

    def _title(self) -> str:
        options = {"offset": self.offset, "trials": self.trials, "precision": self.precision}
        name = self.law.name.replace("_", " ")
        return "; ".join(
            [
                f"{name[:1].upper()}{name[1:]} regression, {self.link} link: {self.formula}",
                *(f"{name} ~ {split(text)[1]}" for name, text in self.formulas.items()),
                *(
                    f"{name} {text}"
                    for name, text in (options | self.observation.given).items()
                    if text is not None
                ),
                *["Firth's penalty"] * self.firth,
            ]
        )

    def _known(self, p: Any, d: Any) -> Any:
        """The family's `p`: with this row's trials and limits, and with its own dispersion."""
        if self.precision and self.law.dispersion:
            name, power = self.law.dispersion
            p = rescaled(p, name, lambda: -jnp.log(d[_PRECISION]) / power)
        known = {name: name for name in self.observation.columns}
        known |= {"trials": TRIALS} if self.trials else {}
        return extended(p, {name: partial(d.__getitem__, column) for name, column in known.items()})

    def _of_row(self, function: Any) -> Any:
        """`function(..., p)` as a function of `(..., p, d)`."""
        return function and (lambda *given: function(*given[:-2], self._known(*given[-2:])))

    def _at_response(self, function: Any) -> Any:
        return function and (lambda p, d: function(d[self.response], self._known(p, d)))

    def _residuals(self, law: Law) -> dict[str, RowFunction]:
        by_rule = law.both_tails and law.mean and law.recipe and partial(quadrature.variance, law)
        mean, variance = self._of_row(law.mean), self._of_row(law.variance or by_rule)
        squares: Any = None if self.observation.given else self._at_response(law.deviance)

        def gap(p: Any, d: Any) -> Array:
            y = d[self.response]
            if self.censored_by_row:  # such a row's response is not known
                y = jnp.where(self.exact(d.__getitem__), y, jnp.nan)
            if not self.trials:
                return y - mean(p, d)
            return jnp.where(d[TRIALS] > 0, y / d[TRIALS] - mean(p, d), 0.0)

        def weight(d: Any) -> Any:
            return d[_PRECISION] if self.precision else 1.0

        def pearson(p: Any, d: Any) -> Array:
            return gap(p, d) * jnp.sqrt(weight(d) / variance(p, d))

        def deviance(p: Any, d: Any) -> Array:
            root = jnp.sqrt(jnp.maximum(weight(d) * squares(p, d), 0))
            return jnp.copysign(root, gap(p, d)) if mean else root

        kinds = {
            "response": mean and gap,
            "pearson": mean and variance and pearson,
            "deviance": (mean or self.levels) and squares and deviance,
        }
        return {kind: function for kind, function in kinds.items() if function}

    def _ratios(self) -> dict[str, Any]:
        """They hold under the family's own link, where every row has the same other parameters."""
        own = self.link == next(iter(self.law.links.values())) and not self.formulas
        return dict(self.law.ratios) if own else {}

    def definition(self) -> Definition:
        observation, response = self.observation, self.response
        law = observation.recorded(self.law)  # of a new row
        seen = observation.recorded(self.law, entered=True, stopped=True)
        drawn = observation.recorded(self.law, entered=True, stopped=self.repeating)
        tails = seen.both_tails and self._at_response(law.tails)
        by_rule = seen.both_tails and seen.integrable and partial(quadrature.rule, seen)
        if observation.upper:
            seen.require_tails("intervals")

        def density(p: Any, d: Any) -> Array:
            y, p = d[response], self._known(p, d)
            return interval_logpdf(seen, y, p, d) if observation.upper else seen.logpdf(y, p)

        def bracket(p: Any, d: Any) -> tuple[Array, Array]:
            y, p = d[response], self._known(p, d)
            if observation.upper:
                before, upto = interval_tails(seen, p, d)
                return before[0], upto[0]
            return seen.tails_before(y, p)[0], seen.tails(y, p)[0]

        return Definition(
            density,
            self._specs(),
            self._title(),
            response=response,
            sample=self._of_row(drawn.draw) if drawn.can_draw else None,
            mean=self._of_row(law.mean),
            logcdf=tails and (lambda p, d: tails(p, d)[0]),
            logsf=tails and (lambda p, d: tails(p, d)[1]),
            logpdf=self._at_response(law.logpdf),
            quantile=self._of_row(law.quantile) if law.inverse or law.both_tails else None,
            bracket=bracket if tails else None,
            nodes=self._of_row(seen.nodes or by_rule or None),
            residuals=self._residuals(law),
            ratios=self._ratios(),
            regression=self,
        )


@dataclass(frozen=True)
class Structured(Regression):
    """A built-in model that is no family's regression. Its columns may have gaps."""

    law: Law = _NO_FAMILY
    link: str = "identity"
    formulas: dict[str, str] = field(default_factory=dict)
    offset: str | None = None
    trials: str | None = None
    observation: Observation = field(default_factory=Observation)
    firth: bool = False

    def required(self, table: Table) -> tuple[Table, list[str]]:
        return table, []

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        return {}
