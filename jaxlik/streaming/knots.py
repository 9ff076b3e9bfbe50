"""Makes what a transform learned from a sample into what it would learn from all the rows."""

import ast
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.expressions import evaluate
from jaxlik.data.names import Code, name_or_code
from jaxlik.data.rows import Rows
from jaxlik.data.syntax import called, parse_expression
from jaxlik.data.table import Table
from jaxlik.streaming.passes import Passes

State = dict[str, Any]
# What to add up over the pieces, from the transform's argument; and the state, from those totals
Rule = tuple[Callable[[Floats], list[Any]], Callable[..., State]]


def _scale(state: State, sample: Floats, _: set[str]) -> Rule:
    centre = 0.0 if state["center"] is None else state["center"]
    centred = np.allclose(centre, sample.mean(axis=0), 1e-13, 0) and state["center"] is not None
    spread = np.sqrt(((sample - centre) ** 2).sum(axis=0) / (len(sample) - state["ddof"]))
    scaled = state["scale"] is not None and np.allclose(state["scale"], spread, 1e-13, 0)

    def finish(count: int, gaps: Floats, squares: Floats) -> State:
        shift = centred * gaps / count
        scale = np.sqrt((squares - shift * gaps) / (count - state["ddof"]))
        return ({"center": centre + shift} if centred else {}) | (
            {"scale": scale} if scaled else {}
        )

    return lambda x: [len(x), (x - centre).sum(axis=0), ((x - centre) ** 2).sum(axis=0)], finish


def _poly(state: State, sample: Floats, _: set[str]) -> Rule:
    """The recurrence is the Jacobi matrix, found in the sample's nearly orthogonal basis."""
    from formulaic.transforms import poly

    degree, centre = len(state["alpha"]), state["alpha"][0]

    def moments(x: Floats) -> list[Any]:
        basis = np.column_stack(
            [np.full(len(x), len(sample) ** -0.5), np.asarray(poly(x, degree, _state=state))]
        )
        return [len(x), basis.T @ basis, basis.T * (x - centre) @ basis]

    def finish(count: int, products: Floats, weighted: Floats) -> State:
        inverse = np.linalg.inv(np.linalg.cholesky(products))
        jacobi = inverse @ weighted @ inverse.T
        norms = count * np.cumprod(np.r_[1, np.diag(jacobi, 1) ** 2])
        return {
            "alpha": dict(enumerate(centre + np.diag(jacobi)[:-1])),
            "norms2": dict(enumerate(norms)),
        }

    return moments, finish


def _spline(state: State, sample: Floats, given: set[str]) -> Rule:
    """Each quantile lies in a narrow bracket around the sample's, whose values are all kept."""
    low, high = (
        state[end] if end in given else side * np.inf
        for end, side in (("lower_bound", -1), ("upper_bound", 1))
    )
    sample, knots = sample[(low <= sample) & (sample <= high)], np.array(state["knots"])
    repeats = min((knots == knots[0]).sum(), (knots == knots[-1]).sum())
    chances = (
        np.linspace(0, 1, len(knots) - 2 * repeats + 2)[1:-1] if "df" in given else np.zeros(0)
    )
    margins = chances[:, None] + np.array([-3, 3]) / np.sqrt(len(sample))  # six standard errors
    brackets = np.where(
        np.abs(margins - 0.5) < 0.5,
        np.sort(sample)[(margins.clip(0, 1) * (len(sample) - 1)).astype(int)],
        [-np.inf, np.inf],
    )

    def summary(x: Floats) -> list[Any]:
        x = x[(low <= x) & (x <= high)]
        inside = [[np.unique(x[(a <= x) & (x <= b)], return_counts=True)] for a, b in brackets]
        below = np.array([(x < a).sum() for a, _ in brackets])
        return [len(x), [x.min(initial=np.inf), x.max(initial=-np.inf)], below, *inside]

    def finish(count: int, ends: list[float], below: Floats, *inside: Any) -> State:
        inner = [] if "df" in given else knots[repeats:-repeats].tolist()
        for rank, before, parts in zip(chances * (count - 1), below, inside, strict=True):
            values, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
            order, wanted = np.argsort(values), np.floor(rank) + np.arange(2) - before
            pair = values[order][
                np.searchsorted(np.cumsum(counts[order]), wanted, "right").clip(max=len(order) - 1)
            ]
            inner.append(float(pair[0] + rank % 1 * (pair[1] - pair[0])))
        first, last = (
            float(end if np.isfinite(end) else seen)
            for end, seen in ((low, min(ends[::2])), (high, max(ends[1::2])))
        )
        return {
            "lower_bound": first,
            "upper_bound": last,
            "knots": [first] * repeats + inner + [last] * repeats,
        }

    return summary, finish


_RULES = {"center": _scale, "scale": _scale, "standardize": _scale, "poly": _poly, "bs": _spline}


def _argument(call: ast.Call, table: Table, state: State) -> Floats:
    first = call.args[0] if call.args else call.keywords[0].value
    return np.asarray(evaluate(name_or_code(ast.unparse(first)), table, state).values, float)


def _rule(key: str, call: ast.Call, state: State, sample: Table) -> Rule:
    """It learns from the sample again, since a transform inside it may have moved."""
    from formulaic.transforms import TRANSFORMS

    function = str(called(call))
    names = list(inspect.signature(TRANSFORMS[function]).parameters)
    given = {*names[: len(call.args)], *(str(keyword.arg) for keyword in call.keywords)}
    del state[key]
    evaluate(Code(key), sample, state)
    return _RULES[function](state[key], _argument(call, sample, state), given)


def settled(
    expressions: Iterable[str], learned: State, sample: Table, passes: Passes
) -> tuple[State, list[str]]:
    """The state for all the rows, and the transforms that keep the sample's.

    Transforms share a pass, unless one is inside another.
    """
    calls = {key: call for e in expressions for key, call in parse_expression(e).learners.items()}
    state = dict(learned)
    left = {key: call for key, call in calls.items() if learned[key] and called(call) in _RULES}
    rough = [key for key, own in learned.items() if own and key not in left]
    while ready := [key for key in left if not any(other in key for other in left if other != key)]:
        rules = {key: _rule(key, left[key], state, sample) for key in ready}

        def summaries(rows: Rows, _: int, rules: dict[str, Rule] = rules) -> list[Any]:
            return [
                tuple(rule[0](_argument(calls[key], rows.table, state)))
                for key, rule in rules.items()
            ]

        for (key, rule), total in zip(rules.items(), passes.total(summaries), strict=True):
            state[key] = state[key] | rule[1](*total)
            del left[key]
    return state, rough
