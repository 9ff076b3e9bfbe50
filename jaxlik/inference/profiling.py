"""Where a profile likelihood crosses a level.

Where the likelihood is close to quadratic, Newton's method solves for an end directly (Venzon and
Moolgavkar's equations). Otherwise the path is walked outwards until the end is bracketed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.estimation import regularity
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.inference.constrained import require_likelihood
from jaxlik.inference.paths import Path
from jaxlik.inference.scale import scale_law_of
from jaxlik.inference.small_sample import ratio_law_of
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
    """Records each end that `direct_ends` finds."""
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

    def expand(points: Floats, which: Indices) -> Any:
        each = (active[i][0].expand(theta) for i, theta in zip(which, points, strict=True))
        ts, normals, bends = zip(*each, strict=True)
        curved = any(isinstance(bend, np.ndarray) for bend in bends)
        matrices = np.array([np.broadcast_to(b, (size, size)) for b in bends]) if curved else None
        return *_expand_all(solution, points), np.array(ts), np.array(normals), matrices

    whiteners = np.broadcast_to(top.spread.regular, (len(active), size, size))
    found = direct_ends(expand, np.full(len(active), top.value), thetas, whiteners, wald, reach)
    for (path, side), end in zip(active, found, strict=True):
        path.ends[side, reach] = None if np.isnan(end) else end


def direct_ends(
    expand: Callable[[Floats, Indices], Any],
    tops: Floats,
    thetas: Floats,
    whiteners: Floats,
    wald: Floats,
    reach: Numbers,
) -> Floats:
    """Newton's method on `score = multiplier * normal` and on the level, for many ends in step.

    An end counts if it is a maximum near the Wald limit, and is otherwise NaN. For some of them,
    `expand(points, which)` gives the objective's value, score and information, then the path's
    position, its gradient, and its Hessian or None.
    """
    found = np.full(len(wald), np.nan)
    active = np.arange(len(wald))
    multipliers = -(reach**2) / wald
    floors = tops - reach**2 / 2
    scales = np.abs(wald) / reach
    for _ in range(_DIRECT_STEPS):
        if not len(active):
            break
        values, scores, informations, ts, normals, bends = expand(thetas, active)
        whitener, limit, units = whiteners[active], wald[active], scales[active]
        normal, score = ((a[:, None] @ whitener)[:, 0] for a in (normals, scores))
        if bends is not None:
            informations = informations + multipliers[:, None, None] * bends
        # A multiple of the normal's square changes no solution, and makes the matrix definite.
        unit_normal = normal / units[:, None]
        matrices = (
            whitener.mT @ informations @ whitener + unit_normal[:, :, None] * unit_normal[:, None]
        )
        roots = regularity.whiteners(matrices)
        across, along = np.moveaxis(
            roots @ (roots.mT @ np.stack([score - multipliers[:, None] * normal, normal], -1)), 2, 0
        )
        change = (values - floors[active] + np.vecdot(score, across)) / np.vecdot(score, along)
        moves = across - change[:, None] * along
        steps, lengths = np.vecdot(normal, moves), np.vecdot(moves, moves)
        thetas, multipliers = (
            thetas + (whitener @ moves[..., None])[..., 0],
            multipliers + change + steps / units**2,
        )
        going = (np.abs(np.log(ts / limit)) < 0.9) & np.isfinite(lengths)
        done = going & (lengths < _LAST_STEP) & (limit * multipliers < 0)
        found[active[done]] = (ts + steps)[done]
        active, thetas, multipliers = (a[going & ~done] for a in (active, thetas, multipliers))
    return found


def _expand_all(solution: Solution, thetas: Floats) -> list[Floats]:
    """On small data, one call of one compiled size serves all the points."""
    target = solution.target
    if not target.likelihood.cheap:
        return [
            np.array(part)
            for part in zip(*(target.objective.expand(t, True) for t in thetas), strict=True)
        ]
    return list(target.many(min(2 * thetas.shape[1], _AT_ONCE)).at(thetas, np.arange(len(thetas))))


def scale_ends(path: Path, level: float) -> list[float] | None:
    """The `t` at a scale's own limits, if the path's quantity is monotone in that scale alone."""
    law = scale_law_of(path.solution)
    if not (law and np.isfinite(law.dof)):
        return None
    theta = path.solution.estimate.theta
    unit = np.eye(1, len(theta), law.scale.coordinate)[0]
    sense = np.sign(path.expand(theta)[1])
    if not np.array_equal(np.abs(sense), unit):
        return None
    ends = [path.expand(theta + step * unit) for step in law.steps(level)]
    if not all(np.array_equal(np.sign(slope), sense) for _, slope, _ in ends):
        return None
    return sorted(t for t, _, _ in ends)


def profile_limits(
    solution: Solution,
    paths: Sequence[Path | None],
    level: float,
    positions: Sequence[int] | None = None,
) -> Floats:
    """Paths by the two ends, on the natural scale."""
    require_likelihood(solution, positions)
    reach = ratio_law_of(solution).reach(level)
    limits = np.full((len(paths), 2), np.nan)
    with progress(len(paths), "Profiling") as bar, np.errstate(all="ignore"):
        known = {path: exact for path in paths if path and (exact := scale_ends(path, level))}
        ends = [
            (path, side)
            for path in paths
            if path and path not in known
            for side in (-1, 1)
            if (side, reach) not in path.ends
        ]
        for row, path in zip(limits, paths, strict=True):
            if path in known:
                row[:] = [path.natural(t) for t in known[path]]
            elif path is not None:
                if (1, reach) not in path.ends:
                    width = min(2 * len(solution.start), _AT_ONCE)
                    solve_directly(solution, ends[:width], reach)
                    del ends[:width]
                row[:] = [path.natural(end_of(path, side, reach)) for side in (-1, 1)]
                path.warn_of_trouble(reach)
            bar.update()
    return limits
