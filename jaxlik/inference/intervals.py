"""Wald intervals that respect a parameter's range."""

import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Numbers
from jaxlik.errors import ModelError, unknown
from jaxlik.parameters.transforms import Interval


def critical_value(level: float, dof: float = np.inf) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ModelError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    return -float(scipy.special.ndtri(tail) if dof == np.inf else scipy.special.stdtrit(dof, tail))


def two_sided(z: Floats, dof: float = np.inf) -> Floats:
    return 2 * (
        scipy.special.ndtr(-np.abs(z)) if dof == np.inf else scipy.special.stdtr(dof, -np.abs(z))
    )


def wald_limits(
    estimate: Floats, se: Floats, reach: float, low: Numbers, high: Numbers
) -> tuple[Floats, Floats]:
    """Symmetric on the scale on which the range from `low` to `high` is the whole line."""
    transform = Interval(estimate.shape, np.asarray(low), np.asarray(high))
    with np.errstate(all="ignore"):
        raw = transform.unconstrain(estimate)
        half = reach * se / transform.jacobian(raw).diagonal()
        lower, upper = transform.constrain(raw - half), transform.constrain(raw + half)
    still = (se == 0) | (np.isinf(raw) & np.isfinite(se))  # fixed, or rounded to a limit
    return np.where(still, estimate, lower), np.where(still, estimate, upper)


def is_profile(method: str) -> bool:
    if method not in ("wald", "profile"):
        raise ModelError(unknown("kind of interval", method, ["wald", "profile"]))
    return method == "profile"
