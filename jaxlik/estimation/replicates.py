"""Refits a model to many variants of its data, which differ in their weights or their response."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.data.threads import WORKERS, in_parallel
from jaxlik.device import power_of_two
from jaxlik.estimation.estimate import Covariance, Estimate, Status
from jaxlik.estimation.estimates import Estimates
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.estimation.settling import Objectives, settle
from jaxlik.progress import progress

_TOLERANCE = 1e-5  # a last Newton step follows, which squares it
_MOST_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Tile:
    """Some variants of a fit's data."""

    solution: Solution
    field: int
    values: Floats  # variants by rows
    objectives: Objectives

    def in_bulk(self, free: Mask | None = None) -> Estimates:
        """The refits in the `free` coordinates, as far as the batch can settle them."""
        solution, count = self.solution, len(self.values)
        whole = solution.problem.definition.whole and self.field == solution.problem.wiring.weights
        if solution.estimate.status is not Status.CONVERGED or whole:  # that has read its weights
            return Estimates.invalid(count, len(solution.start))
        problem, starts = solution.problem, np.tile(solution.estimate.theta, (count, 1))
        return settle(
            self.objectives,
            starts,
            np.arange(count),
            problem.layout.constraints,
            problem.definition.unimodal,
            free,
            _TOLERANCE,
        )

    def carefully(self, index: int, free: Mask) -> Estimate:
        solution = self.solution
        objective = solution.target.varied(self.field, self.values[index]).objective
        solve = partial(refit, solution, objective, free=np.flatnonzero(free))
        # From a limit or from far out, a variant's own maximum may be out of sight.
        starts = [solution.estimate.theta, np.where(free, solution.start, solution.estimate.theta)]
        for start in starts if solution.estimate.status is Status.CONVERGED else starts[::-1]:
            if np.isfinite((estimate := solve(start)).value):
                break
        return estimate

    def scores(self) -> Floats:
        """Of each variant, at the original estimate."""
        count = len(self.values)
        return self.objectives.at(
            np.tile(self.solution.estimate.theta, (count, 1)), np.arange(count)
        ).score

    def variant(self, index: int, estimate: Estimate) -> Solution:
        """The fit to one variant, for any further question."""
        target = self.solution.target.varied(self.field, self.values[index])
        return replace(
            self.solution,
            target=target,
            estimate=target.reported(estimate),
            covariance=Covariance(),
        )


def tiles(
    solution: Solution, field: int, draw: Callable[[range], Floats], count: int, what: str
) -> Iterator[tuple[Tile, Estimates]]:
    """`draw(numbers)` gives those variants of a field."""
    source, size = solution.problem.source, solution.problem.layout.size
    # The same on every device, because a seed's draws depend on it.
    width = power_of_two(2**22 / (source.count + size**2 + 256 * size), 1, _MOST_AT_ONCE)
    spans = [range(first, min(first + width, count)) for first in range(0, count, width)]
    threads = WORKERS if len(source.blocks) == 1 else 1  # otherwise the blocks have the threads

    def work(span: range) -> tuple[Tile, Estimates]:
        values = draw(span)
        tile = Tile(solution, field, values, solution.target.many(width, {field: values}))
        return tile, tile.in_bulk()

    with progress(count, what) as bar:
        for first in range(0, len(spans), threads):
            for tile, estimates in in_parallel(work, spans[first : first + threads]):
                left = np.flatnonzero(estimates.has(Status.INVALID)).tolist()
                bar.update(len(estimates) - len(left))
                for index in left:
                    estimates[index] = tile.carefully(index, np.ones(size, bool))
                    bar.update()
                yield tile, estimates
