"""Whether a model's `mean`, `logcdf` and `sample` describe the same law as its density."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxlik.arrays import Floats, Indices
from jaxlik.checking.normalization import TOLERANCE, Attempt
from jaxlik.checking.report import Finding
from jaxlik.estimation.definition import ENTRY, TRIALS
from jaxlik.estimation.problem import Problem

# A family's mean is per trial, and its draws come after each row's entry.
_EXCUSED = {"mean": TRIALS, "sample": ENTRY}
_DRAWS = 4000
_SAMPLING_ERROR = 0.04  # five standard errors of a proportion of that many


def check_companions(
    problem: Problem, attempt: Attempt | None, points: Mapping[str, Floats], rows: Indices
) -> Iterator[Finding]:
    definition = problem.definition

    def share_at_or_below(p: Any, d: Any) -> Any:
        assert attempt is not None
        assert definition.sample is not None
        keys = jax.random.split(jax.random.key(0), _DRAWS)
        return (
            jax.vmap(definition.sample, (0, None, None))(keys, p, d) <= d[attempt.column]
        ).mean()

    functions = {
        "mean": definition.mean,
        "logcdf": definition.logcdf,
        "sample": definition.sample and share_at_or_below,
    }
    for name, function in functions.items():
        if function is None or _EXCUSED.get(name) in problem.wiring.columns:
            continue
        if attempt is None or not attempt.masses:
            yield Finding(
                name, "skipped", "It is compared with a density that has integrated to one."
            )
            continue
        likelihood, y = (
            problem.over_rows(f"The function given as {name}=", function),
            problem.column(attempt.column),
        )
        node = problem.node(likelihood, attempt.column)
        given = np.array(
            [
                [likelihood.in_one_column(theta, row, node)(y[[row]] * 1.0)[0] for row in rows]
                for theta in points.values()
            ]
        )
        implied = np.array(
            [
                [
                    mass.total(attempt.low, *((attempt.high, 1) if name == "mean" else (y[row], 0)))
                    for mass, row in zip(by_row, rows, strict=True)
                ]
                for by_row in attempt.masses
            ]
        )
        given = np.exp(given) if name == "logcdf" else given
        tolerance = {
            "mean": TOLERANCE * (np.abs(implied) + np.std(y)),
            "logcdf": TOLERANCE,
            "sample": _SAMPLING_ERROR,
        }[name]
        if len(
            wrong := np.argwhere(np.isfinite(implied) & ~(np.abs(given - implied) <= tolerance))
        ):
            point, row = wrong[0]
            what = (
                "the mean"
                if name == "mean"
                else "the chance of a response at or below the observed one"
            )
            yield Finding(
                name,
                "failed",
                f"In row {problem.rows.table.position(rows[row])} at {list(points)[point]}, it "
                f"puts {what} at "
                f"{given[point, row]:.4g}, and the density puts it at {implied[point, row]:.4g}.",
            )
        else:
            yield Finding(name, "passed", "It agrees with the density.")
