"""A fit's summary, as text and as HTML."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import Error
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.small_sample import correction, correction_of, single_scale
from jaxlik.inference.tests import run_test

_MOST_ROWS = 200
_NOTABLE_WIDENING = 0.05  # about what t on 25 degrees of freedom adds


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and shows as a table in a notebook."""

    title: str
    above: tuple[str, ...]
    labels: Sequence[str]
    columns: Mapping[str, Floats]
    statistic: str
    fixed: frozenset[str]
    below: tuple[str, ...]

    def _cells(self) -> list[list[str]]:
        rows = [["", "estimate", "se", self.statistic, "p", "lower", "upper"]]
        for row, label in enumerate(self.labels[:_MOST_ROWS]):
            cells = [_number(values[row], column) for column, values in self.columns.items()]
            rows.append(
                [
                    str(label),
                    *(cells if label not in self.fixed else [cells[0], "fixed", *[""] * 4]),
                ]
            )
        if len(self.labels) > _MOST_ROWS:
            rows.append([f"... and {len(self.labels) - _MOST_ROWS:,} more in table()", *[""] * 6])
        return rows

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        above, below = (
            [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
            for lines in (self.above, self.below)
        )
        return "\n\n".join("\n".join(part) for part in ([self.title, *above], table, below) if part)

    def _repr_html_(self) -> str:
        def paragraph(lines: tuple[str, ...]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"

        rows = [
            f'<tr><th style="text-align: left">{html.escape(row[0])}</th>'
            + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row[1:])
            + "</tr>"
            for number, row in enumerate(self._cells())
            for tag in ["td" if number else "th"]
        ]
        table = (
            f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
            if rows
            else ""
        )
        # The classes stop a notebook from reading the $ in a name as the start of a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{paragraph(self.above)}{table}{paragraph(self.below)}</div>"
        )


def _number(value: float, column: str) -> str:
    if np.isnan(value):
        return "" if column in ("z", "pvalue") else "NaN"
    if column == "pvalue":
        return "<1e-16" if value < 1e-16 else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"
    return f"{value:.2f}" if column == "z" and abs(value) < 1e6 else f"{value:#.6g}".rstrip(".")


def summarize(
    solution: Solution,
    columns: Mapping[str, Floats],
    level: float,
    message: str,
    measures: dict[str, float],
    remarks: tuple[str, ...],
) -> Summary:
    problem, estimate, covariance = solution.problem, solution.estimate, solution.covariance
    above = [
        f"Status: {estimate.status} ({solution.options.name}, {estimate.iterations} iterations)"
    ]
    above += [message] * (estimate.status is not Status.CONVERGED)
    figures = [
        f"{name} {value:.{3 if name.isupper() else 6}f}"
        for name, value in measures.items()
        if not np.isnan(value)
    ]
    description = covariance.description
    if problem.definition.penalty:
        figures.append(f"with the penalty {estimate.value:.6f}")
        description += ", the penalty's included"
    elif problem.definition.regression and problem.definition.regression.firth:
        figures.append(f"with the penalty {estimate.value:.6f}")
    below = (
        "; ".join([f"Observations {problem.rows.nobs:,}", *figures]),
        f"Covariance: {description}; {100 * level:g}% Wald limits",
        *_singular_sandwich(solution, columns["se"]),
        *_residual_deviation(solution),
        *remarks,
    )
    fixed = frozenset(compress(problem.layout.labels, ~problem.layout.estimated))
    statistic = "z" if covariance.dof == np.inf else "t"
    return Summary(
        problem.definition.title,
        (*above, *problem.notes, *solution.notes),
        problem.layout.labels,
        {name: values for name, values in columns.items() if name != "df"},  # stated once, below
        statistic,
        fixed,
        below,
    )


def _singular_sandwich(solution: Solution, errors: Floats) -> tuple[str, ...]:
    converged = solution.estimate.status is Status.CONVERGED
    if converged and solution.covariance.kind == "sandwich" and np.isnan(errors).any():
        return ("An error is NaN where the sandwich has no variance: too few units inform it",)
    return ()


def _residual_deviation(solution: Solution) -> tuple[str, ...]:
    """The table's sigma is that of maximum likelihood, and least squares reports another."""
    problem = solution.problem
    inflation, dof = correction_of(solution)
    plain = single_scale(problem) == "sigma" and "sigma" not in problem.designs
    if not (plain and solution.estimate.bounded and 0 < dof < np.inf):
        return ()
    sigma = problem.layout.entries(solution.estimate.theta)[problem.layout.position["sigma"]]
    return (f"Residual standard error, with the divisor n-k: {sigma * np.sqrt(inflation):#.6g}",)


def remarks(solution: Solution) -> tuple[str, ...]:
    return (*_against_intercept(solution), *_small_sample_advice(solution))


def _against_intercept(solution: Solution) -> tuple[str, ...]:
    problem = solution.problem
    if not problem.definition.regression or not problem.main:
        return ()
    design = problem.designs[problem.main]
    terms = [
        f"{name}.{term}" for name in problem.mains for term in design.terms if term != "Intercept"
    ]
    if not terms or not (design.formula.absorbed or "Intercept" in design.terms):
        return ()
    # A likelihood ratio would assume what a sandwich was chosen to doubt, and read a stream again.
    method = (
        "Wald"
        if solution.covariance.kind == "sandwich" or problem.definition.reml or problem.stream
        else "LR"
    )
    try:
        outcome = run_test(
            solution,
            terms,
            method.lower(),
        ).outcome
    except Error as error:
        outcome = f"not available. {error}"
    return (f"{method} test against the intercept alone: {outcome}",)


def _small_sample_advice(solution: Solution) -> tuple[str, ...]:
    """It matters where a scale is estimated, or the scores' own spread is used."""
    problem = solution.problem
    covariance = solution.covariance
    scaled = (
        problem.main is not None
        and len(problem.layout.free) > 1
        and not problem.definition.levels
        and not problem.definition.dependent
    )
    if covariance.dof < np.inf or not (scaled or covariance.kind == "sandwich"):
        return ()
    inflation, dof = correction(problem, problem.rows.nobs, solution.estimate.rank, True)
    widening = critical_value(0.95, dof) / critical_value(0.95) * np.sqrt(inflation) - 1
    if widening > _NOTABLE_WIDENING:
        return (f"with_cov(..., small_sample=True) would widen the intervals by {widening:.0%}",)
    return ()
