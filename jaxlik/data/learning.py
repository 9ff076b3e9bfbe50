"""Makes what a transform learned from some rows into what it would learn from all of them.

All the rows are those of a stream, or those that a table's frequency weights stand for.
"""

import ast
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.data.distinct import Passing, Summary, distinct_quantiles
from jaxlik.data.expressions import evaluate
from jaxlik.data.names import Code, name_or_code
from jaxlik.data.rows import Rows
from jaxlik.data.syntax import called, parse_expression
from jaxlik.data.table import Table
from jaxlik.errors import DataError

State = dict[str, Any]
Total = Callable[[Callable[[Rows], list[Any]]], list[Any]]  # adds some work over the pieces
_WIDENING = 8  # of a bracket that missed its quantile, as it can when the weights are uneven


@dataclass(frozen=True)
class _Sampled:
    """A transform as it stands on the sample."""

    state: State
    values: Floats  # of its argument
    given: dict[str, ast.expr]  # its arguments, by name
    rows: int  # in all, each as often as it occurred

    def has(self, name: str, value: Any) -> bool:
        return isinstance(node := self.given.get(name), ast.Constant) and node.value == value

    @property
    def bounds(self) -> tuple[float, float]:
        """A spline's, if they were given."""
        low = self.state["lower_bound"] if "lower_bound" in self.given else -np.inf
        high = self.state["upper_bound"] if "upper_bound" in self.given else np.inf
        return low, high

    def ends(self, least: float, greatest: float) -> tuple[float, float]:
        low, high = self.bounds
        return float(low if np.isfinite(low) else least), float(
            high if np.isfinite(high) else greatest
        )


def _scale(sampled: _Sampled) -> Passing[State]:
    state = sampled.state
    sample = sampled.values
    centre = 0.0 if state["center"] is None else state["center"]
    centred = np.allclose(centre, sample.mean(axis=0), 1e-13, 0) and state["center"] is not None
    spread = np.sqrt(((sample - centre) ** 2).sum(axis=0) / (len(sample) - state["ddof"]))
    scaled = state["scale"] is not None and np.allclose(state["scale"], spread, 1e-13, 0)
    gaps, squares = yield lambda x, counts: [counts @ (x - centre), counts @ (x - centre) ** 2]
    shift = gaps / sampled.rows if centred else 0.0
    learned = {"center": centre + shift} if centred else {}
    if scaled:
        learned["scale"] = np.sqrt((squares - shift * gaps) / (sampled.rows - state["ddof"]))
    return learned


def _poly(sampled: _Sampled) -> Passing[State]:
    """The recurrence is the Jacobi matrix, found in the sample's nearly orthogonal basis."""
    from formulaic.transforms import poly

    degree = len(sampled.state["alpha"])
    centre = sampled.state["alpha"][0]

    def moments(x: Floats, counts: Floats) -> list[Any]:
        constant = np.full(len(x), len(sampled.values) ** -0.5)
        basis = np.column_stack([constant, np.asarray(poly(x, degree, _state=sampled.state))])
        return [basis.T * counts @ basis, basis.T * (counts * (x - centre)) @ basis]

    products, weighted = yield moments
    inverse = np.linalg.inv(np.linalg.cholesky(products))
    jacobi = inverse @ weighted @ inverse.T
    norms = sampled.rows * np.cumprod(np.r_[1, np.diag(jacobi, 1) ** 2])
    return {
        "alpha": dict(enumerate(centre + np.diag(jacobi)[:-1])),
        "norms2": dict(enumerate(norms)),
    }


def _b_spline(sampled: _Sampled) -> Passing[State]:
    low, high = sampled.bounds
    # formulaic places these knots among all the values, unless those outside are set aside.
    if sampled.has("extrapolation", "extend"):
        low, high = -np.inf, np.inf
    knots = np.array(sampled.state["knots"])
    repeats = min((knots == knots[0]).sum(), (knots == knots[-1]).sum())
    inner = knots[repeats:-repeats].tolist()
    chances = np.linspace(0, 1, len(inner) + 2 if "df" in sampled.given else 2)
    least, *found, greatest = yield from _quantiles(sampled.values, chances, low, high)
    inner = found or inner
    first, last = sampled.ends(least, greatest)
    padded = [first] * repeats + inner + [last] * repeats
    return {"lower_bound": first, "upper_bound": last, "knots": padded}


def _quantiles(sample: Floats, chances: Floats, low: float, high: float) -> Passing[list[float]]:
    """Of the values from `low` to `high`, interpolated as by `np.quantile`.

    Each lies in a narrow bracket around the sample's, whose values are all kept.
    """
    sample = np.sort(sample[(low <= sample) & (sample <= high)])
    margin = 3 / np.sqrt(len(sample))  # six standard errors
    while True:
        ends = chances[:, None] + [-margin, margin]
        picks = sample[(ends.clip(0, 1) * (len(sample) - 1)).astype(int)]
        brackets = np.where(np.abs(ends - 0.5) < 0.5, picks, [-np.inf, np.inf])
        count, below, *inside = yield _bracketed(brackets, low, high)
        ranks = chances * (count - 1)
        found = list(map(_at_rank, ranks, below, inside))
        if not np.isnan(found).any():
            return found
        margin *= _WIDENING


def _bracketed(brackets: Floats, low: float, high: float) -> Summary:
    def tally(x: Floats, counts: Floats, kept: Mask) -> list[tuple[Floats, Any]]:
        values, which = np.unique(x[kept], return_inverse=True)
        return [(values, np.bincount(which, counts[kept]))]

    def summary(x: Floats, counts: Floats) -> list[Any]:
        kept = (low <= x) & (x <= high)
        x, counts = x[kept], counts[kept]
        below = np.array([counts[x < a].sum() for a, _ in brackets])
        return [counts.sum(), below, *(tally(x, counts, (a <= x) & (x <= b)) for a, b in brackets)]

    return summary


def _at_rank(rank: float, below: float, parts: list[tuple[Floats, Floats]]) -> float:
    """From a bracket's values and their counts. NaN if the rank is outside it."""
    values, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    wanted = np.array([np.floor(rank), np.ceil(rank)]) - below
    if wanted[0] < 0 or wanted[1] >= counts.sum():
        return np.nan
    order = np.argsort(values)
    before, after = values[order][np.searchsorted(np.cumsum(counts[order]), wanted, "right")]
    return float(before + rank % 1 * (after - before))


def _cubic_spline(sampled: _Sampled) -> Passing[State]:
    """Its knots are quantiles of the distinct values, and it may be centred on its own mean."""
    from formulaic.transforms import natural_cubic_spline

    inner = sampled.state["knots"][1:-1]
    if "df" in sampled.given:
        chances = np.linspace(0, 1, len(inner) + 2)
        least, *inner, greatest = yield from distinct_quantiles(
            chances, *sampled.bounds, sampled.rows
        )
    else:
        lows, highs = yield lambda x, _: [[x.min()], [x.max()]]
        least, greatest = min(lows), max(highs)
    first, last = sampled.ends(least, greatest)
    knots = [first, *map(float, inner), last]
    learned: State = {"lower_bound": first, "upper_bound": last, "knots": knots}
    if sampled.has("constraints", "center"):
        free = sampled.state | learned | {"constraints": None}  # it says whether it is cyclic
        beyond = "clip" if sampled.has("extrapolation", "clip") else "extend"

        def sums(x: Floats, counts: Floats) -> list[Any]:
            columns = natural_cubic_spline(x, extrapolation=beyond, _state=free)
            return [np.array([counts @ column for column in columns.values()])]

        learned["constraints"] = (yield sums)[0][None] / sampled.rows
    return learned


_RULES: dict[str, Callable[[_Sampled], Passing[State]]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _scale),
    **dict.fromkeys(("cr", "cs", "cc"), _cubic_spline),
    "poly": _poly,
    "bs": _b_spline,
}


def _argument(call: ast.Call, table: Table, state: State) -> Floats:
    return np.asarray(evaluate(name_or_code(ast.unparse(call.args[0])), table, state).values, float)


def _rule(key: str, call: ast.Call, state: State, sample: Table, rows: int) -> Passing[State]:
    """It learns from the sample again, since a transform inside it may have moved."""
    from formulaic.transforms import TRANSFORMS

    function = str(called(call))
    given = dict(zip(inspect.signature(TRANSFORMS[function]).parameters, call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    given = {name: node for name, node in given.items() if ast.unparse(node) != "None"}
    del state[key]
    evaluate(Code(key), sample, state)
    if any(isinstance(own, dict) and isinstance(name, int) for name, own in state[key].items()):
        raise DataError(f"With a stream or weights, compute the argument of {key} beforehand.")
    return _RULES[function](_Sampled(state[key], _argument(call, sample, state), given, rows))


def settled(
    expressions: Iterable[str], learned: State, sample: Table, total: Total, rows: int
) -> State:
    """The state for all the `rows`. Transforms share a pass, unless one is inside another."""
    calls = {key: call for e in expressions for key, call in parse_expression(e).learners.items()}
    state = dict(learned)
    left = {key for key in calls if learned[key]}

    def summaries(questions: dict[str, Summary], piece: Rows) -> list[Any]:
        return [
            tuple(ask(_argument(calls[key], piece.table, state), piece.counts))
            for key, ask in questions.items()
        ]

    while ready := sorted(key for key in left if not any(k in key for k in left - {key})):
        rules = {key: _rule(key, calls[key], state, sample, rows) for key in ready}
        questions = {key: next(rule) for key, rule in rules.items()}
        while questions:
            totals = total(partial(summaries, dict(questions)))
            for key, answer in zip(list(questions), totals, strict=True):
                try:
                    questions[key] = rules[key].send(answer)
                except StopIteration as finished:
                    state[key] = state[key] | finished.value
                    del questions[key]
        left -= set(ready)
    return state
