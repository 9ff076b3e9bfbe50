"""Whether a density sums or integrates to one in its response.

A density need not say where its support is, so every support that the data and the function's
constants suggest is tried. It passes if one of them gives one in all the rows and at all the
points that are examined.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.checking.mass import LogDensity, Mass, by_integrating, by_summing
from jaxlik.checking.report import Finding
from jaxlik.errors import listing
from jaxlik.estimation.target import Target

CHECK = "normalization"
TOLERANCE = 2e-3
_ROWS = 6


@dataclass(frozen=True, eq=False)
class Attempt:
    """One column, taken as the response with one support. Totals are points by rows."""

    column: str
    discrete: bool
    low: float
    high: float
    masses: list[list[Mass]]
    totals: Floats

    @property
    def normalized(self) -> Numbers:
        """By row. A total that could not be computed counts neither way."""
        known = ~np.isnan(self.totals)
        return known.any(axis=0) & ((np.abs(self.totals - 1) < TOLERANCE) | ~known).all(axis=0)

    @property
    def error(self) -> float:
        logs = np.abs(np.log(self.totals[~np.isnan(self.totals)] + 1e-300))
        return float(logs.mean()) if logs.size else np.inf

    def __str__(self) -> str:
        verb = "sums" if self.discrete else "integrates"
        return f"Over {self.column!r} from {self.low:g} to {self.high:g}, the density {verb} to"


def sample_rows(target: Target) -> Indices:
    """Rows spread through the data, with both values of each 0/1 column among them."""
    count = len(target.problem.rows.table)
    rows = set(np.linspace(0, count - 1, _ROWS).astype(int))
    for indicator in _indicators(target).values():
        rows |= {indicator.argmin(), indicator.argmax()}
    return np.array(sorted(rows))[: 2 * _ROWS]


def _indicators(target: Target) -> dict[str, Floats]:
    columns = {name: target.problem.column(name) for name in target.problem.wiring.columns}
    return {name: c for name, c in columns.items() if c.ndim == 1 and set(np.unique(c)) == {0, 1}}


def check_normalization(
    target: Target, points: Mapping[str, Floats], rows: Indices, support: tuple[float, float] | None
) -> tuple[Finding, list[Attempt]]:
    """Also returns the ways it passed in: a smooth density can both sum and integrate to one."""
    problem = target.problem
    if problem.definition.at_once:
        return Finding(CHECK, "skipped", "A joint density cannot be integrated row by row."), []
    response = problem.definition.response
    names = [
        name
        for name in ([response] if response else problem.wiring.columns)
        if problem.column(name).ndim == 1
    ]
    names.sort(key=lambda name: name != "y")  # the likeliest first, since a pass ends the search
    best = {}
    for name in names:
        attempts = _attempts(target, name, list(points.values()), rows, support)
        best[name] = attempt = min(attempts, key=lambda a: (-a.normalized.sum(), a.error))
        if attempt.normalized.all():
            return Finding(
                CHECK, "passed", f"{attempt} one, in {len(rows)} rows at {len(points)} points."
            ), [a for a in attempts if a.normalized.all()]
    for attempt, (name, indicator) in product(best.values(), _indicators(target).items()):
        for value in (0, 1) if name != attempt.column else ():
            if np.array_equal(attempt.normalized, indicator[rows] == value):
                detail = (
                    f"{attempt} one where {name!r} is {value}. The other rows look censored, and "
                    "cannot be checked."
                )
                return Finding(CHECK, "skipped", detail), []
    possible = (
        list(best.values())
        if response
        else _modelled(target, list(best.values()), points["the start"], rows[0])
    )
    for attempt in possible:
        if limit := _limiting_column(target, attempt.column, list(points.values()), rows):
            detail = f"The density integrates to one over {attempt.column!r}, cut off at {limit!r}."
            return Finding(CHECK, "passed", detail), []
    finite = [attempt for attempt in possible if np.isfinite(attempt.error)]
    if not response and (len(finite) > 1 or not possible):
        choices = listing([a.column for a in finite] or problem.wiring.columns)
        return Finding(
            CHECK,
            "skipped",
            f"The response may be a matrix, or any of {choices}. Pass response=.",
        ), []
    if not names:
        return Finding(CHECK, "skipped", "The density has no scalar response."), []
    return Finding(CHECK, "failed", _failure(finite, [a.column for a in possible])), []


def _limiting_column(target: Target, name: str, points: list[Floats], rows: Indices) -> str | None:
    """A column at which the response is truncated, row by row, if that makes its total one."""
    y = target.problem.column(name) * 1.0

    def total(theta: Floats, row: int, limit: float, below: bool) -> float:
        mass = by_integrating(_in_column(target, theta, row, name), y, [limit])
        return mass.total(limit, np.inf) if below else mass.total(-np.inf, limit)

    for other in target.problem.wiring.columns:
        limits = target.problem.column(other)
        if (
            other != name
            and limits.ndim == 1
            and ((below := (limits <= y).all()) or (limits >= y).all())
        ):
            totals = (total(theta, row, limits[row], below) for theta, row in product(points, rows))
            if all(abs(value - 1) < TOLERANCE for value in totals):
                return other
    return None


def _failure(possible: list[Attempt], names: list[str]) -> str:
    if not possible:
        return (
            f"The density has no finite total over {listing(names)}. Look for a missing term such "
            "as -gammaln(y + 1), a wrong sign, or a density returned in place of its logarithm."
        )
    least, most = np.nanmin(possible[0].totals), np.nanmax(possible[0].totals)
    if most < least * (1 + TOLERANCE):
        return (
            f"{possible[0]} {least:.4g}, not one. That leaves estimates and standard errors right, "
            "but not the log-likelihood or AIC. If the support is another, pass support=(low, "
            "high)."
        )
    return (
        f"{possible[0]} between {least:.4g} and {most:.4g}, not one. A normalizing term is wrong "
        "or "
        "missing, which can bias the estimates. If the support is another, pass support=(low, "
        "high)."
    )


def _modelled(target: Target, attempts: list[Attempt], theta: Floats, row: int) -> list[Attempt]:
    """A covariate drops out when its coefficients are zero, and a response does not.

    A binary response does, since it then has an even chance, so those come second.
    """
    theta = np.where(target.problem.layout.constrained, theta, 0.0)

    def matters(name: str) -> bool:
        return (
            np.ptp(
                _in_column(target, theta, row, name)(
                    np.unique(target.problem.column(name))[:50] * 1.0
                )
            )
            != 0
        )

    if len(target.problem.wiring.columns) == 1:
        return attempts
    if any(matters(attempt.column) for attempt in attempts):
        return [attempt for attempt in attempts if matters(attempt.column)]
    return [attempt for attempt in attempts if attempt.column in _indicators(target)]


def _in_column(target: Target, theta: Floats, row: int, name: str) -> LogDensity:
    return target.density.in_one_column(theta, row, target.problem.node(target.density, name))


def _attempts(
    target: Target,
    name: str,
    points: list[Floats],
    rows: Indices,
    support: tuple[float, float] | None,
) -> list[Attempt]:
    values, definition = target.problem.column(name), target.problem.definition
    exact_type, values = values.dtype.kind != "f", values.astype(float)
    densities = [[_in_column(target, theta, row, name) for row in rows] for theta in points]
    attempts: list[Attempt] = []
    for discrete in (True, False) if (values == np.rint(values)).all() else (False,):
        passed = any(attempt.normalized.all() for attempt in attempts)
        if (exact_type and not discrete) or (
            passed and not (definition.logcdf or definition.sample)
        ):
            break
        lows, highs = (
            ([support[0]], [support[1]])
            if support
            else _limits(values, target.density.plan.graph.numbers, discrete)
        )
        cuts = [limit for limit in (*lows, *highs) if np.isfinite(limit)]
        masses = [
            [
                by_summing(density, values[row])
                if discrete
                else by_integrating(density, values, [*cuts, *values[[row]]])
                for density, row in zip(by_row, rows, strict=True)
            ]
            for by_row in densities
        ]
        for low, high in product(lows, highs):
            totals = np.array([[mass.total(low, high) for mass in by_row] for by_row in masses])
            attempts.append(Attempt(name, discrete, low, high, masses, totals))
            if attempts[-1].normalized.all():
                break
            # Values heaped on a limit may have a probability of their own, as in a tobit model.
            heaps = [
                v
                for v in (values.min(), values.max())
                if v in (low, high) and (values == v).sum() > 1
            ]
            if definition.regression and 0 in definition.regression.law.atoms(None):
                heaps = list({*heaps, 0.0})
            if heaps and not discrete:
                atoms = [
                    [np.exp(density(np.array(heaps))).sum() for density in by_row]
                    for by_row in densities
                ]
                attempts.append(Attempt(name, False, low, high, [], totals + atoms))
    return attempts


def _limits(
    values: Floats, constants: list[float], discrete: bool
) -> tuple[list[float], list[float]]:
    """Ends that the support could have, the widest first."""
    least, most = values.min(), values.max()
    if discrete:
        lows, highs = [0, 1, least], [most, most + 1, most + 2] if most > 1 else [1]
    else:
        unit = 10 ** np.floor(np.log10(most - least or 1))
        lows = [
            0,
            -1,
            -np.pi,
            -180,
            np.floor(least / unit) * unit,
            np.floor(least * 10 / unit) * unit / 10,
        ]
        highs = [
            0,
            1,
            np.pi,
            2 * np.pi,
            24,
            180,
            360,
            np.ceil(most / unit) * unit,
            np.ceil(most * 10 / unit) * unit / 10,
        ]
        lows += [least] * int((values == least).sum() > 1)
        highs += [most] * int((values == most).sum() > 1)
    written = sorted({sign * c for c in constants for sign in (1, -1) if np.isfinite(c)})
    lows += [c for c in written if 0 <= least - c <= (most - least) / 5][-2:]
    highs += [c for c in written if 0 <= c - most <= (most - least) / 5][:2]
    return (
        sorted({-np.inf, *(float(low) for low in lows if low <= least)}),
        sorted({np.inf, *(float(high) for high in highs if high >= most)}, reverse=True),
    )
