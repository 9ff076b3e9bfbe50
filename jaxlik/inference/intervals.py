"""Wald intervals that respect a parameter's range."""

from collections.abc import Iterable

import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Numbers
from jaxlik.errors import ModelError, unknown
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.transforms import Interval


def critical_value(level: float, dof: Numbers = np.inf) -> Numbers:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ModelError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    if np.isinf(dof).all():
        return -scipy.special.ndtri(tail)
    if not np.ndim(dof):
        return -scipy.special.stdtrit(dof, tail)
    distinct, which = np.unique(dof, return_inverse=True)  # many fits share few, and each is slow
    return -scipy.special.stdtrit(distinct, tail)[which]


def wald_columns(
    estimate: Floats, se: Floats, limits: tuple[Floats, Floats], level: float, dof: Numbers
) -> dict[str, Floats]:
    """Those of a fit's table. Labels are along the last axis."""
    low, high = limits
    z = np.divide(
        estimate, se, out=np.full(se.shape, np.nan), where=(low < 0) & (high > 0) & (se > 0)
    )
    tail = (
        scipy.special.ndtr(-np.abs(z))
        if np.isinf(dof).all()
        else scipy.special.stdtr(dof, -np.abs(z))
    )
    lower, upper = wald_limits(estimate, se, critical_value(level, dof), low, high)
    return {
        "estimate": estimate,
        "se": se,
        "z": z,
        "pvalue": 2 * tail,
        "lower": lower,
        "upper": upper,
        "df": np.full(se.shape, dof, float),
    }


def positions_of(layout: Layout, labels: str | Iterable[str] | None) -> list[int]:
    """Of the labels or parameters that `confint` was asked for."""
    if labels is not None and not isinstance(labels, Iterable):
        raise ModelError(f"confint takes labels first. For a level, write level={labels!r}.")
    names = layout.labels if labels is None else [labels] if isinstance(labels, str) else labels
    return [position for name in names for position in layout.positions(name)]


def wald_limits(
    estimate: Floats, se: Floats, reach: Numbers, low: Numbers, high: Numbers
) -> tuple[Floats, Floats]:
    """Symmetric on the scale on which the range from `low` to `high` is the whole line."""
    transform = Interval(estimate.shape, np.asarray(low), np.asarray(high))
    with np.errstate(all="ignore"):
        raw = transform.unconstrain(estimate)
        half = reach * se / transform.slopes(raw)
        lower, upper = transform.constrain(raw - half), transform.constrain(raw + half)
    still = (se == 0) | (np.isinf(raw) & np.isfinite(se))  # fixed, or rounded to a limit
    return np.where(still, estimate, lower), np.where(still, estimate, upper)


def is_profile(method: str) -> bool:
    if method not in ("wald", "profile"):
        raise ModelError(unknown("kind of interval", method, ["wald", "profile"]))
    return method == "profile"
