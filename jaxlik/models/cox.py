"""Cox's proportional hazards model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.data.columns import as_factor
from jaxlik.data.expressions import columns_read, evaluate, is_column, numbers_by_row, row_numbers
from jaxlik.data.names import masked
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_alike_labels
from jaxlik.errors import DataError, ModelError, listing, unknown
from jaxlik.estimation.definition import AT, ENTRY, Definition, LatentValues, latent_name
from jaxlik.estimation.problem import Problem
from jaxlik.model import Model
from jaxlik.models.observation import Observation
from jaxlik.models.regression import Regression, Structured
from jaxlik.models.risk_sets import RiskSets, risk_sets, slot_of

_TIES = ("efron", "breslow")


def cox(
    formula: str,
    *,
    event: str | None = None,
    entry: str | None = None,
    strata: str | Sequence[str] | None = None,
    ties: str = "efron",
    offset: str | None = None,
) -> Model:
    """A hazard that is an unknown baseline times the exponential of a predictor.

    Args:
        formula: Such as `"time ~ age + C(arm)"`. The baseline stands for its intercept.
        event: True where the event was seen, and false where the time is censored.
        entry: When each row came under observation, as for late entry or (start, stop] rows.
        strata: One column or several, whose combinations each have a baseline of their own.
        ties: "efron" or "breslow".
        offset: Is added to the predictor.
    """
    if ties not in _TIES:
        raise ModelError(unknown("method for ties", ties, _TIES))
    if isinstance(formula, str) and (
        found := re.search(r"\b(Surv|strata|cluster)\(", masked(formula))
    ):
        raise ModelError(
            f"jaxlik has no {found[0]}). Write jl.cox('time ~ x', event=, entry=, strata=), and "
            "fit.with_cov(cluster=)."
        )
    keys = (strata,) if isinstance(strata, str) else tuple(strata or ())
    if not all(isinstance(key, str) for key in keys):
        raise ModelError("strata= takes a column's name, or a list of names.")
    observation = Observation.checked(event, entry, None, None, None)
    return Model._of(
        _Cox(formula, offset=offset, observation=observation, keys=keys, ties=ties).definition()
    )


@dataclass(frozen=True, kw_only=True)
class _Cox(Structured):
    keys: tuple[str, ...]
    ties: str

    kind, size, unimodal = "baseline", 1, True

    def recipe(self) -> dict[str, Any]:
        arguments = {
            "formula": self.formula,
            "strata": self.keys,
            "ties": self.ties,
            "offset": self.offset,
        }
        return {"call": "cox"} | arguments | self.observation.given

    def required(self, table: Table) -> tuple[Table, list[str]]:
        return Regression.required(self, table)

    def prepare(self, table: Table) -> tuple[dict[str, Floats], tuple[str, ...]]:
        time = row_numbers("The time", self.response, table)
        columns, _, notes = self.observation.prepared(self.response, time, self.law, table)
        if not self.exact(columns.__getitem__).any():
            raise DataError(
                "No row has an event, so there is no partial likelihood.",
                table.position(np.arange(len(table))),
            )
        return columns, tuple(notes)

    @property
    def advice_on_leaks(self) -> str:
        return (
            " For an effect that changes with time, split each row into (entry, time] intervals "
            "wherever the term changes."
        )

    def at_earliest(self, table: Table) -> Table | None:
        if self.observation.entry is None or not is_column(self.response, table):
            return None
        time, entry = (
            numbers_by_row("The time", e, table, gaps=True)
            for e in (self.response, self.observation.entry)
        )
        complete = table.complete(n for e in self.reads for n in columns_read(e, table))
        columns = self.prepare(complete)[0]
        events = np.unique(columns[self.response][self.exact(columns.__getitem__)])
        first = np.append(events, np.inf)[np.searchsorted(events, entry, "right")]
        return table.assigned(self.response, np.minimum(first, time))

    def _labels(self, table: Table) -> tuple[Indices, list[tuple[Any, ...]]]:
        """Each row's stratum, and what each stratum is called."""
        if not self.keys:
            return np.zeros(len(table), np.intp), [()]
        columns = {key: evaluate(key, table).values for key in self.keys}
        for key, column in columns.items():
            refuse_alike_labels(key, column)
        factors = [as_factor(column) for column in columns.values()]
        shape = [len(factor.levels) for factor in factors]
        used, codes = np.unique(
            np.ravel_multi_index([f.codes for f in factors], shape), return_inverse=True
        )
        cells = np.transpose(np.unravel_index(used, shape))
        return codes, [
            tuple(f.levels[i] for f, i in zip(factors, cell, strict=True)) for cell in cells
        ]

    def _sets(self, problem: Problem) -> RiskSets:
        rows, entry = problem.rows, problem.column(ENTRY) if self.observation.entry else None
        events, strata = self.exact(problem.column), self._labels(rows.table)[0]
        return risk_sets(
            problem.column(self.response),
            events,
            entry,
            strata,
            rows.weights,
            not rows.sampling,
            self.ties == "efron",
        )

    def solve(self, problem: Problem, theta: Floats) -> LatentValues:
        sets, (codes, labels) = self._sets(problem), self._labels(problem.rows.table)
        function = problem.over_all_rows("The baseline", lambda p, d: sets.baseline(p.mu))
        logs, errors = function.values(theta).reshape(2, -1, 1)
        slopes = function.row_slopes(theta, np.eye(len(theta)))[: len(logs), None]
        last = np.full(len(labels), -np.inf)
        np.maximum.at(last, codes, problem.column(self.response))
        keys = {
            "names": self.keys,
            "labels": labels,
            "strata": sets.strata,
            "times": sets.times,
            "last": last,
        }
        return LatentValues(keys, logs, slopes, errors[..., None])

    def locate(self, keys: Mapping[str, Any], table: Table) -> Indices:
        (codes, labels), known = (
            self._labels(table),
            {label: code for code, label in enumerate(keys["labels"])},
        )
        if unseen := [label for label in labels if label not in known]:
            raise DataError(f"The fitted strata leave out {listing(unseen)}.")
        own, at = (
            np.array([known[label] for label in labels])[codes],
            row_numbers("The time", AT, table),
        )
        return np.where(
            at <= keys["last"][own], slot_of(keys["times"], keys["strata"], at, own), -1
        )

    def definition(self) -> Definition:
        def whole(problem: Problem) -> Any:
            sets = self._sets(problem)
            return lambda p, d: sets.loglik(p.mu)

        def by_unit(problem: Problem) -> Any:
            sets = self._sets(problem)
            return problem.over_all_rows(
                "The density", lambda p, d: sets.by_row(p.mu), weighted=True
            )

        def events(problem: Problem) -> float:
            seen, rows = self.exact(problem.column), problem.rows
            return float(seen.sum() if rows.weights is None else seen @ rows.weights)

        def no_density(p: Any, d: Any) -> Any:
            raise ModelError(
                "A Cox model's baseline is a step function, so it has no density. Predict "
                "'survival'."
            )

        options = self.observation.given | {"strata": ", ".join(self.keys), "offset": self.offset}
        return Definition(
            no_density,
            {"mu": replace(self._main("identity"), absorbed=True)},
            "; ".join(
                [
                    f"Cox regression, {self.ties.capitalize()} ties: {self.formula}",
                    *(f"{k} {v}" for k, v in options.items() if v),
                ]
            ),
            response=self.response,
            logsf=lambda p, d: -jnp.exp(p.mu + d[latent_name(0)]),
            ratios={"hazard": lambda p: 1.0},
            regression=self,
            whole=whole,
            by_unit=by_unit,
            latent=self,
            sample_size=events,
        )
