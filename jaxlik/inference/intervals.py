"""Wald intervals that respect a parameter's range."""

import numpy as np
import scipy.special

from jaxlik.arrays import Floats, Numbers
from jaxlik.errors import ModelError
from jaxlik.parameters.transforms import Interval


def critical_value(level: float) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ModelError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(-scipy.special.ndtri((1 - level) / 2))


def wald_limits(
    estimate: Floats, se: Floats, level: float, low: Numbers, high: Numbers
) -> tuple[Floats, Floats]:
    """Symmetric on the scale on which the range from `low` to `high` is the whole line."""
    transform = Interval(estimate.shape, low, high)
    with np.errstate(all="ignore"):
        raw = transform.unconstrain(estimate)
        reach = critical_value(level) * se / transform.jacobian(raw).diagonal()
        lower, upper = transform.constrain(raw - reach), transform.constrain(raw + reach)
    return np.where(se == 0, estimate, lower), np.where(se == 0, estimate, upper)


def require_wald(method: str) -> None:
    if method != "wald":
        raise ModelError(f"The only interval so far is method='wald', not {method!r}.")
