"""Runs the checks on a density, at its start, around it, and at its estimate."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.checking.companions import check_companions
from jaxlik.checking.differences import check_derivatives
from jaxlik.checking.normalization import check_normalization, sample_rows
from jaxlik.checking.report import Finding, Report
from jaxlik.data.table import read_table
from jaxlik.errors import ModelError
from jaxlik.estimation import fitting
from jaxlik.estimation.binding import bind
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.regularity import scale_of
from jaxlik.estimation.search import MOST_FOR_A_MATRIX, Options
from jaxlik.estimation.target import Target


def check(
    definition: Definition, data: Any, start: Any, missing: str, support: tuple[float, float] | None
) -> Report:
    try:
        problem = bind(definition, read_table(data), None, missing, MOST_FOR_A_MATRIX)
        solution = fitting.fit(problem, start, Options(max_iter=200), None, 0)
    except ModelError as error:
        others = (
            Finding(name, "skipped", "The density must run first.")
            for name in ("derivatives", "normalization")
        )
        return Report((Finding("evaluation", "failed", str(error)), *others))
    detail = " ".join(
        [*(f"{note}." for note in solution.notes), "The density runs, and is finite in every row."]
    )
    target, points = solution.target, _points(solution)
    law = (
        None if problem.definition.at_once else problem.definition.logpdf
    )  # a censored row's likelihood is no density
    problem = (
        replace(problem, definition=replace(problem.definition, density=law)) if law else problem
    )
    rows = sample_rows(target)
    with np.errstate(all="ignore"):
        normalization, passes = check_normalization(
            Target(problem) if law else target, points, rows, support
        )
        derivatives = check_derivatives(target, points)
        ways: list[Any] = [*passes] or [None]
        verdicts = [tuple(check_companions(problem, way, points, rows)) for way in ways]
    companions = min(verdicts, key=lambda findings: len(Report(findings).failed))
    return Report(
        (Finding("evaluation", "passed", detail), derivatives, normalization, *companions)
    )


def _points(solution: fitting.Solution) -> dict[str, Floats]:
    """A start such as sigma = 1 hides a wrong power of sigma, so it is never the only point."""
    objective, layout = solution.target.objective, solution.problem.layout
    points, centre, name = {"the start": solution.start}, solution.start, "the start"
    if solution.estimate.status is Status.CONVERGED:
        points["the estimate"] = centre = solution.estimate.theta
        name = "the estimate"
    information = objective.expand(centre, True).information
    assert information is not None
    unit = np.sqrt(len(solution.problem.rows.table) / layout.size) / scale_of(information, centre)
    unit = np.where(
        layout.constrained, 0.5, np.minimum(unit, np.where(centre == 0, np.inf, np.abs(centre))) / 2
    )
    move = (
        unit
        * np.random.default_rng(0).choice([-1, 1], layout.size)
        * np.linspace(0.6, 1, layout.size)
    )
    for side, label in (1, "a point"), (-1, "another point"):
        trials = (centre + side * move / 3**shrink for shrink in range(6))
        if (
            theta := next((t for t in trials if objective.expand(t, True).finite), None)
        ) is not None:
            points[f"{label} near {name}"] = theta
    return points
