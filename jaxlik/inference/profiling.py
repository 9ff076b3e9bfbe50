"""Where a profile likelihood crosses a level.

Where the likelihood is close to quadratic, Newton's method solves for an end directly (Venzon and
Moolgavkar's equations). Otherwise the path is walked outwards until the end is bracketed.
"""

from collections.abc import Sequence

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.regularity import are_definite
from jaxlik.inference.constrained import require_likelihood
from jaxlik.inference.intervals import critical_value
from jaxlik.inference.paths import Path
from jaxlik.progress import progress

_DIRECT_STEPS = 8
_LAST_STEP = 1e-8  # squared, in standard errors; the error after it is about as large
_AT_ONCE = 32


def end_of(path: Path, side: int, reach: float) -> float:
    """The `t` at which the path's depth is `reach`."""
    if (side, reach) not in path.ends:
        solve_directly(path.solution, [(path, side)], reach)
    if (end := path.ends[side, reach]) is None:
        end = path.ends[side, reach] = path.walk(side, reach)
    return float(end)


def solve_directly(solution: Solution, ends: Sequence[tuple[Path, int]], reach: float) -> None:
    """Newton's method on `score = multiplier * normal` and on the level, for many ends in step.

    It records each end that it reaches near where the Wald limit is, at a maximum.
    """
    top, size = solution.estimate, len(solution.estimate.theta)
    for path, side in ends:
        path.ends[side, reach] = None
    if top.status is not Status.CONVERGED:
        return
    active = [
        (path, side) for path, side in ends if path.sound and np.isfinite(path.expand(top.theta)[0])
    ]
    wald = np.array([side * reach * path.unit for path, side in active])
    thetas = np.array(
        [top.theta + t * path.tangent for t, (path, _) in zip(wald, active, strict=True)]
    )
    multipliers, whitener = -(reach**2) / wald, top.spread.regular
    for _ in range(_DIRECT_STEPS):
        if not active:
            return
        values, scores, informations = _expand_all(solution, thetas)
        ts, normals, bends = zip(
            *(path.expand(theta) for (path, _), theta in zip(active, thetas, strict=True)),
            strict=True,
        )
        units = np.abs(wald) / reach
        normal, score = np.array(normals) @ whitener, scores @ whitener
        if any(isinstance(bend, np.ndarray) for bend in bends):
            informations = informations + np.array(
                [
                    m * np.broadcast_to(b, (size, size))
                    for m, b in zip(multipliers, bends, strict=True)
                ]
            )
        # A multiple of the normal's square changes no solution, and makes the matrix definite.
        unit_normal = normal / units[:, None]
        matrices = (
            whitener.T @ informations @ whitener + unit_normal[:, :, None] * unit_normal[:, None]
        )
        going = (np.abs(np.log(np.array(ts) / wald)) < 0.9) & are_definite(matrices)
        matrices[~going] = np.eye(size)
        across, along = np.linalg.solve(
            matrices, np.stack([score - multipliers[:, None] * normal, normal], -1)
        ).transpose(2, 0, 1)
        change = (values - top.value + reach**2 / 2 + np.vecdot(score, across)) / np.vecdot(
            score, along
        )
        moves = across - change[:, None] * along
        steps = np.vecdot(normal, moves)
        thetas, multipliers = thetas + moves @ whitener.T, multipliers + change + steps / units**2
        done = going & (np.vecdot(moves, moves) < _LAST_STEP) & (wald * multipliers < 0)
        for index in np.flatnonzero(done):
            path, side = active[index]
            path.ends[side, reach] = ts[index] + steps[index]
        going &= ~done
        active = [end for end, kept in zip(active, going, strict=True) if kept]
        thetas, multipliers, wald = thetas[going], multipliers[going], wald[going]


def _expand_all(solution: Solution, thetas: Floats) -> list[Floats]:
    """On small data, one call of one compiled size serves all the points."""
    target, width = solution.target, min(2 * thetas.shape[1], _AT_ONCE)
    if not target.likelihood.cheap:
        return [
            np.array(part)
            for part in zip(*(target.objective.expand(t, True) for t in thetas), strict=True)
        ]
    return [
        part[: len(thetas)]
        for part in target.expand_many(np.resize(thetas, (width, thetas.shape[1])))
    ]


def profile_limits(solution: Solution, paths: Sequence[Path | None], level: float) -> Floats:
    """Paths by the two ends, on the natural scale."""
    require_likelihood(solution)
    reach, limits = critical_value(level), np.full((len(paths), 2), np.nan)
    with progress(len(paths), "Profiling") as bar, np.errstate(all="ignore"):
        ends = [
            (path, side)
            for path in paths
            if path
            for side in (-1, 1)
            if (side, reach) not in path.ends
        ]
        for row, path in zip(limits, paths, strict=True):
            if path is not None:
                if (1, reach) not in path.ends:
                    width = min(2 * len(solution.start), _AT_ONCE)
                    solve_directly(solution, ends[:width], reach)
                    del ends[:width]
                row[:] = [path.natural(end_of(path, side, reach)) for side in (-1, 1)]
                path.warn_of_trouble(reach)
            bar.update()
    return limits
