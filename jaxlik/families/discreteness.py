"""Tells from a user's functions whether they describe counts, on which composition depends."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError
from jaxlik.parameters.links import link_named
from jaxlik.parameters.views import given_parameters

_POINTS = 4096
_STEP = 0.025  # on the log scale


def is_discrete(
    name: str,
    links: Mapping[str, str],
    logpdf: Callable[[Any, Any], Any],
    tails: Callable[[Any, Any], Any] | None,
) -> bool:
    def chances(function: Callable[[Any, Any], Any], points: Floats) -> Floats:
        def at(y: Any, raw: Any) -> Any:
            values = {n: link_named(link).inverse(raw) for n, link in links.items()}
            return function(y, given_parameters(values))

        with jax.ensure_compile_time_eval():  # the first use may be inside a trace
            logs = np.asarray(jax.jit(jax.vmap(at, (0, None)))(points, np.float64(0.37)))
        return np.exp(np.nan_to_num(logs, nan=-np.inf, posinf=0.0))

    whole = np.arange(float(_POINTS))
    with np.errstate(all="ignore"):
        masses = chances(logpdf, whole)
        if tails is not None:
            steps = np.diff(chances(lambda y, p: tails(y, p)[0], whole))
            return bool(steps.any() and np.allclose(steps, masses[1:], 1e-7, 1e-12))
        if min(abs(masses[first:].sum() - 1) for first in (0, 1)) < 1e-6:
            return True
        grid = np.exp(_STEP * (whole - _POINTS / 2))
        areas = chances(logpdf, np.r_[grid, -grid]) * np.tile(grid, 2) * _STEP
        supports = areas, areas[:_POINTS], areas[: _POINTS // 2]
        if any(abs(part.sum() - 1) < 0.03 for part in supports):
            return False
    raise ModelError(
        f"The density of the {name} family neither sums nor integrates to one, so jaxlik cannot "
        "tell whether it is for counts. Pass discrete=True or discrete=False to jl.Family."
    )
