"""Moves a start to where the log-likelihood and its derivatives are finite."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.problem import Problem, Streamed
from jaxlik.estimation.target import Target

_ROW_VALUES = 2e8  # the search gives up after about this many, or after _MOST_TRIALS
_MOST_TRIALS = 3000
_MOST_PASSES = 20


def repaired(target: Target, start: Floats) -> Floats:
    """A near point that works, by moves that leave ever fewer rows outside the support."""
    if target.problem.stream:
        return _piece_by_piece(target, target.problem.stream, start)
    constrained = target.problem.layout.constrained
    budget = int(np.clip(_ROW_VALUES / target.problem.source.count, 100, _MOST_TRIALS))
    values = np.atleast_1d(target.likelihood.values(start))
    theta, bad = start, ~np.isfinite(values)
    hopeless, moves = bad, _moves(start, constrained)
    for _ in range(budget):
        trial = next(moves)
        now = ~np.isfinite(np.atleast_1d(target.likelihood.values(trial)))
        hopeless = hopeless & now
        if not now.any() and target.objective.expand(trial, True).finite:
            return trial
        if now.sum() < bad.sum():
            theta, bad = trial, now
            moves = _moves(theta, constrained)
    raise ModelError(_complaint(target, start, values, hopeless))


def _piece_by_piece(target: Target, stream: Streamed, theta: Floats) -> Floats:
    """Each piece mends the start for itself, and the boldest is tried next, until none objects."""
    for _ in range(_MOST_PASSES):

        def mended(part: Problem, theta: Floats = theta) -> list[Any]:
            own = target.on(part)
            if own.objective.expand(theta, True).finite:
                return [[]]
            return [[repaired(own, theta)]]

        if not (points := stream.total(mended)[0]):
            return theta
        theta = max(points, key=lambda point: np.abs(point - theta).sum())
    raise ModelError(
        "No start was found at which the log-density is finite in every row. Pass start=."
    )


def _moves(theta: Floats, constrained: Mask) -> Iterator[Floats]:
    """Trial points, the nearest first: one coordinate at a time, and now and then all."""
    rng, size = np.random.default_rng(0), len(theta)
    magnitude = np.where(theta == 0, 1.0, np.abs(theta))
    while True:
        for level, factor in enumerate([0.01, 0.5, 1, 2, 5, 30, 1e3, 1e6, 1e10]):
            lengths = np.where(
                constrained, factor if level < 5 else 3.0 * (level - 2), factor * magnitude
            )
            yield theta + lengths * rng.uniform(-1, 1, size)
            yield np.where(constrained, theta, theta / (1 + factor) ** 2)
            for index in rng.permutation(size)[:20]:
                for side in 1, -1:
                    yield theta + side * lengths * (np.arange(size) == index)
        for _ in range(100):
            yield theta + np.where(
                constrained, 3, magnitude * 10 ** rng.uniform(-1, 3)
            ) * rng.normal(size=size)
        magnitude = magnitude * 10 ** rng.uniform(-3, 1, size)


def _complaint(target: Target, start: Floats, values: Floats, hopeless: Mask) -> str:
    table, bad = target.problem.rows.table, ~np.isfinite(values)
    advice = (
        "Start the parameters inside the support, and constrain them with jl.positive or "
        "jl.bounded."
    )
    problem = f"the log-density is {values[bad.argmax()]}"
    if not bad.any():
        slopes = ~np.isfinite(np.atleast_2d(target.likelihood.scores(start)))
        if not slopes.any():
            return "At the start and near it, the penalty or a second derivative is not finite."
        names = [b.name for b in target.problem.layout.free if slopes[:, b.raw].any()]
        bad, problem = (
            np.asarray(slopes.any(axis=1)),
            f"the derivative in {listing(names)} is not finite",
        )
        advice = "Look for a logarithm or a norm of zero, and guard its argument with jnp.where."
    if hopeless.any():
        bad, problem = hopeless, f"the log-density is {values[hopeless.argmax()]}"
    if len(values) != len(table):
        return f"At the start, {problem}, and no better start was found. {advice}"
    row = int(bad.argmax())
    scalars = [
        name for name in target.problem.wiring.columns if target.problem.column(name).ndim == 1
    ]
    cells = ", ".join(f"{name} = {target.problem.column(name)[row]:g}" for name in scalars[:6])
    return (
        f"At the start, {problem} in row {table.position(row)}"
        f"{f' ({cells})' if cells else ''}, and no better start was found. Check that the model "
        f"allows that row. {advice}"
    )
