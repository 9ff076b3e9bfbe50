"""How a response was observed: censored, truncated or in full."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats, Mask
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import evaluate, numbers_by_row, row_numbers
from jaxlik.data.lifetimes import product_limit
from jaxlik.data.names import as_expression, as_name
from jaxlik.data.responses import require
from jaxlik.data.table import Table
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.estimation.definition import ENTRY, LOWER, STOP, UPPER
from jaxlik.families.law import Law, log_between
from jaxlik.families.limiting import Limit, censored, truncated
from jaxlik.special import Pair

_YES, _NO = {"yes", "y", "true", "1"}, {"no", "n", "false", "0"}


@dataclass(frozen=True)
class Observation:
    """The arguments of `glm` that have these names. For a count, every end is included."""

    event: str | None = None
    entry: str | None = None
    upper: str | None = None
    left: float | str | None = None
    right: float | str | None = None

    @classmethod
    def checked(cls, event: Any, entry: Any, upper: Any, left: Any, right: Any) -> "Observation":
        event, entry, upper = (as_expression(as_name(given)) for given in (event, entry, upper))
        for name, given in ("event", event), ("entry", entry), ("upper", upper):
            if not isinstance(given, str | None):
                raise ModelError(
                    f"{name}= takes a column name or an expression, not {type(given).__name__}."
                )
        left, right = _limit("left", left, -np.inf), _limit("right", right, np.inf)
        if isinstance(left, float) and isinstance(right, float) and left >= right:
            raise ModelError(f"left={left:g} must be below right={right:g}.")
        if upper is not None and (event, left, right) != (None,) * 3:
            raise ModelError(
                "With upper=, the two ends say how each row is censored. Leave out event=, left= "
                "and right=."
            )
        if event is not None and right is not None:
            raise ModelError("Pass event= or right=, not both: each says which rows are censored.")
        return cls(event, entry, upper, left, right)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def columns(self) -> dict[str, str]:
        return {f"({name})": value for name, value in self.given.items() if isinstance(value, str)}

    def _limit(self, name: str) -> Limit:
        value = getattr(self, name)
        return (lambda p: p[f"({name})"]) if isinstance(value, str) else value

    def recorded(self, law: Law, entered: bool = False, stopped: bool = False) -> Law:
        """The law within `left` and `right`; also given the entry, and up to each row's stop."""
        if entered and self.entry:
            law = truncated(law, self._limit("entry"), None, strictly=True)
        left, right = (
            self._limit("left"),
            self._limit("event" if stopped and self.event else "right"),
        )
        return law if left is None and right is None else censored(law, left, right)

    def exact(self, y: Floats, column: Callable[[str], Floats]) -> Mask:
        """The rows that are not censored, from the columns of `d`."""
        if self.upper:
            return column(LOWER) == column(UPPER)
        low, high = (
            column(f"({n})") if isinstance(v, str) else v
            for n, v in (
                ("left", self.left),
                ("event", self.event) if self.event else ("right", self.right),
            )
        )
        return (y > (-np.inf if low is None else low)) & (y < (np.inf if high is None else high))

    def prepared(
        self, response: str, y: Floats, law: Law, table: Table
    ) -> tuple[dict[str, Floats], Mask, list[str]]:
        """The columns of `d`; the rows whose response must be in the support; and notes."""
        if not self.given:
            return {response: y}, np.ones((), bool), []
        y = np.asarray(y)
        columns, notes, what = {}, [], f"The response {response!r}"
        checked, counts = np.ones(len(y), bool), {}
        for name, side in ("left", -1), ("right", 1):
            if (limit := getattr(self, name)) is None:
                continue
            if isinstance(limit, str):
                limit = columns[f"({name})"] = numbers_by_row(f"The {name} limit", limit, table)
                if law.discrete:
                    require(
                        limit == np.rint(limit), f"The {name} limit", limit, "a whole number", table
                    )
            counts[f"{name}-censored"] = np.count_nonzero(side * y >= side * limit)
            if (past := side * y > side * limit).any():
                notes.append(
                    f"Taken as censored at the {name} limit, which they pass: {past.sum():,} rows"
                )
                y = np.where(past, limit, y)
        if self.left is not None and self.right is not None:
            low, high = (
                np.broadcast_to(columns.get(f"({n})", getattr(self, n)), len(y))
                for n in ("left", "right")
            )
            require(low < high, "The left limit", low, "below the right limit", table)
        if self.event:
            seen = _events(self.event, table)
            columns[STOP], checked = np.where(seen, np.inf, y), seen | (y != 0)
            counts["right-censored"] = np.count_nonzero(~seen)
        lower = y
        if self.upper:
            lower, upper, y = _interval(what, y, self.upper, law, table)
            columns |= {LOWER: lower, UPPER: upper}
            checked = lower == upper
            from_start = ~checked & ((lower == -np.inf) | (lower == 0) & law.is_nonnegative)
            counts["left-censored"] = np.count_nonzero(from_start & (upper < np.inf))
            counts["right-censored"] = np.count_nonzero(upper == np.inf)
            counts["within intervals"] = np.count_nonzero(~checked & ~from_start & (upper < np.inf))
        if self.entry:
            entry = columns[ENTRY] = row_numbers("The entry", self.entry, table)
            later = (lower > entry) | (self.upper is not None) & ~checked & (lower == entry)
            require(later, what, lower, f"after its entry {self.entry!r}", table)
        if counts:
            parts = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
            ends = "; a censored count includes its ends" * law.discrete
            notes.append(f"Of {len(y):,} rows: {parts}{ends}")
        return {response: y, **columns}, checked, notes


def _limit(name: str, given: Any, open_end: float) -> float | str | None:
    if isinstance(given, str | None):
        return given
    if not isinstance(given, int | float | np.number) or np.isnan(given) or given == -open_end:
        raise ModelError(f"{name}= takes a number, a column name or an expression, not {given!r}.")
    return None if given == open_end else float(given)


def _events(expression: str, table: Table) -> Mask:
    values = evaluate(expression, table).values
    if isinstance(values, Factor):
        # Which of "censored" and "dead", or "died" and "lived", is the event cannot be guessed.
        levels = values.used().levels
        if not all(str(level).strip().lower() in _YES | _NO for level in levels):
            raise DataError(
                f"Say which level of {expression!r} is the event, as in "
                f"event=\"{expression} == '...'\". Its levels are {listing(levels)}."
            )
        values = (
            np.array([str(level).strip().lower() in _YES for level in values.levels])[values.codes]
            * 1.0
        )
    else:
        values = row_numbers("The event", expression, table)
    rule = f"0 or 1; for other codes write a condition, such as '{expression} == {values.max():g}'"
    require((values == 0) | (values == 1), f"The event {expression!r}", values, rule, table)
    return values == 1


def _interval(
    what: str, lower: Floats, expression: str, law: Law, table: Table
) -> tuple[Floats, Floats, Floats]:
    """The two ends, and a response between them for starts and pictures."""
    upper = numbers_by_row("The upper end", expression, table, gaps=True)
    lower, upper = (
        np.where(np.isnan(lower), -np.inf, lower),
        np.where(np.isnan(upper), np.inf, upper),
    )
    require(
        (lower <= upper) & (lower < np.inf),
        what,
        lower,
        f"at most its upper end {expression!r}",
        table,
    )
    require(upper > -np.inf, f"The upper end {expression!r}", upper, "a number, or missing", table)
    for name, end in (what, lower), (f"The upper end {expression!r}", upper):
        if law.support:  # the ends of the support are ends of intervals too
            edge = np.isinf(end) | (end == 0) & (end is lower) | (end == 1) & (end is upper)
            require(edge | law.support(np.where(edge, 1.0, end)), name, end, law.requirement, table)
    with np.errstate(invalid="ignore"):
        middle = np.where(
            np.isinf(upper), lower, np.where(np.isinf(lower), upper, lower / 2 + upper / 2)
        )
    usable = np.isfinite(middle) & ((lower != 0) | (upper < np.inf))
    if not usable.any():
        raise DataError(
            "Every interval is open at both ends, so the data say nothing.",
            table.position(np.arange(len(table))),
        )
    middle = np.where(usable, middle, np.median(middle[usable]))
    return lower, upper, np.floor(middle) if law.discrete else middle


def interval_tails(law: Law, p: Any, d: Any) -> tuple[Pair, Pair]:
    return law.tails_before(d[LOWER], p), law.tails(d[UPPER], p)


def interval_logpdf(law: Law, y: Array, p: Any, d: Any) -> Array:
    return jnp.where(
        d[LOWER] == d[UPPER], law.logpdf(y, p), log_between(*interval_tails(law, p, d))
    )


def drawn_stops(
    column: Callable[[str], Floats], response: str, entered: bool, weights: Floats | None
) -> Mapping[str, Floats]:
    """When each row would have been censored, for simulating the study again.

    A censored row keeps its time. An event's is drawn from the Kaplan-Meier estimate of the
    censoring times, given that it came later (Davison and Hinkley's conditional bootstrap).
    """
    y, stops = column(response), column(STOP)
    lost = np.isfinite(stops)
    times, hazards = product_limit(y, lost, column(ENTRY) if entered else None, weights)
    total = np.r_[0, hazards]
    goals = total[np.searchsorted(times, y, "right")] + np.random.default_rng(0).exponential(
        size=len(y)
    )
    drawn = np.r_[times, np.inf][np.searchsorted(hazards, goals)]
    return {STOP: np.where(lost, stops, drawn)}
