"""Refits a model to many variants of its data, which differ in their weights or their response."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.data.threads import WORKERS, in_parallel
from jaxlik.estimation.estimate import Covariance, Estimate, Spread, Status
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.estimation.regularity import are_definite
from jaxlik.optimize.batch import newton_many
from jaxlik.optimize.rules import Stop
from jaxlik.optimize.trust_region import Settings
from jaxlik.progress import progress

_MOST_AT_ONCE = 256
_CELLS_AT_ONCE = 2**22
_PASSES = 25
_SETTINGS = Settings(tolerance=1e-5)  # a last Newton step follows, which squares it
# A refit that has kept this share of the fit's information in every direction, and has stopped,
# is regular: one that runs off has lost as much of it as of its decrement.
_INFORMATION_KEPT = 3e-3


@dataclass(frozen=True, eq=False)
class Tile:
    """Some variants, and their estimates."""

    solution: Solution
    field: int
    values: Floats  # variants by rows
    thetas: Floats
    objectives: Floats
    informations: Floats  # valid where the estimate is not among `careful`
    careful: dict[int, Estimate]  # of the variants that the batch could not settle
    scores: Floats  # at the original estimate

    def status(self, index: int) -> Status:
        return self.careful[index].status if index in self.careful else Status.CONVERGED

    def estimate(self, index: int) -> Estimate:
        def find_spread() -> Spread:
            basis = np.linalg.inv(np.linalg.cholesky(self.informations[index])).T
            return Spread(basis, np.zeros((len(basis), 0)))

        theta, value = self.thetas[index], self.objectives[index]
        estimate = self.careful.get(index) or replace(
            self.solution.estimate, theta=theta, value=value, find_spread=find_spread
        )
        target = self.solution.target
        return (
            target.varied(self.field, self.values[index]).reported(estimate)
            if target.firth
            else estimate
        )

    def variant(self, index: int) -> Solution:
        """The fit to one variant, for any further question."""
        target = self.solution.target.varied(self.field, self.values[index])
        return replace(
            self.solution, target=target, estimate=self.estimate(index), covariance=Covariance()
        )


def _width(solution: Solution) -> int:
    """How many variants make a tile."""
    rows, size = solution.problem.source.count, solution.problem.layout.size
    return 2 ** int(
        np.log2(np.clip(_CELLS_AT_ONCE / (rows + size**2 + 256 * size), 1, _MOST_AT_ONCE))
    )


def tiles(
    solution: Solution, field: int, draw: Callable[[range], Floats], count: int, what: str
) -> Iterator[Tile]:
    """`draw(numbers)` gives those variants of a field."""
    source, size, width = solution.problem.source, solution.problem.layout.size, _width(solution)
    spans = [range(first, min(first + width, count)) for first in range(0, count, width)]
    threads = WORKERS if len(source.blocks) == 1 else 1  # otherwise the blocks have the threads

    def work(span: range) -> tuple[Tile, Mask]:
        return batch(solution, field, draw(span), np.ones(size, bool))

    with progress(count, what) as bar:
        for first in range(0, len(spans), threads):
            for tile, settled in in_parallel(work, spans[first : first + threads]):
                bar.update(settled.sum())
                for index in np.flatnonzero(~settled).tolist():
                    tile.careful[index] = estimate = carefully(tile, index, np.ones(size, bool))
                    tile.thetas[index], tile.objectives[index] = estimate.theta, estimate.value
                    bar.update()
                yield tile


def batch(solution: Solution, field: int, values: Floats, free: Mask) -> tuple[Tile, Mask]:
    """Newton's method from the estimate in the `free` coordinates, and where it settled."""
    estimate, count, width = solution.estimate, len(values), _width(solution)
    if estimate.status is not Status.CONVERGED:
        points, settled = np.full((count, len(free)), np.nan), np.zeros(count, bool)
        return Tile(
            solution, field, values, points, np.zeros(count), np.zeros(0), {}, points.copy()
        ), settled
    expand_all = solution.target.over_variants(
        field, values[np.minimum(np.arange(width), count - 1)]
    )
    first: list[Floats] = []
    # A held coordinate has no slope, and a curvature of the usual size.
    reference = np.diag(~free / np.sum(estimate.spread.regular**2, axis=1))

    def expand(thetas: Floats) -> list[Numbers]:
        value, score, information = expand_all(thetas if first else thetas[0])
        first.append(score)
        return [value, score * free, information * np.outer(free, free) + reference]

    state = newton_many(expand, np.tile(estimate.theta, (width, 1)), _PASSES, _SETTINGS)
    settled = state.stop[:count] == Stop.FLAT
    basis, informations = estimate.spread.regular, state.information[:count]
    whitened = basis.T @ informations @ basis
    if free.all():
        settled &= are_definite(whitened - _INFORMATION_KEPT * np.eye(len(basis)))
    objectives = (state.value + state.decrement / 2)[:count]
    return Tile(
        solution,
        field,
        values,
        state.trial[:count].copy(),
        objectives,
        informations,
        {},
        first[0][:count],
    ), settled


def carefully(tile: Tile, index: int, free: Mask) -> Estimate:
    solution = tile.solution
    objective = solution.target.varied(tile.field, tile.values[index]).objective
    solve = partial(refit, solution, objective, free=np.flatnonzero(free))
    # From a limit or from far out, a variant's own maximum may be out of sight.
    starts = [solution.estimate.theta, np.where(free, solution.start, solution.estimate.theta)]
    for start in starts if solution.estimate.status is Status.CONVERGED else starts[::-1]:
        if np.isfinite((estimate := solve(start)).value):
            break
    return estimate
