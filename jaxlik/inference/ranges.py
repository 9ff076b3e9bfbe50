"""The range of what is predicted, and confidence limits that keep to it."""

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.estimation.problem import Problem
from jaxlik.families.law import Law
from jaxlik.inference.intervals import wald_limits
from jaxlik.parameters.links import LINKS
from jaxlik.parameters.specs import Linear

Range = tuple[float, float]
WHOLE_LINE = (-np.inf, np.inf)
# The links whose inverse is a power of the predictor, and is not monotone across zero.
POWERS = {"inverse": -1.0, "inverse_squared": -0.5, "sqrt": 2.0}

_FAR = 2.0**52  # a whole number beyond any limit of a support
_ROUNDING = 1e-9  # by which a mean from quadrature may lie outside its range


def range_of_response(problem: Problem) -> Range:
    if (regression := problem.definition.regression) is None:
        return WHOLE_LINE
    law = regression.law
    if law.recipe is None or law.support is None:
        return 0.0 if law.is_nonnegative else -np.inf, np.inf
    return _ends_of_support(law)


def _ends_of_support(law: Law) -> Range:
    """A built-in's support ends at 0, at 1, or where it was truncated or censored."""
    assert law.support is not None
    limits = [0.0, 1.0, *(x for step in law.steps for x in step if isinstance(x, int | float))]
    ends = np.unique(np.r_[-_FAR, limits, np.floor(limits), np.ceil(limits), _FAR])
    beside = law.support(np.nextafter(ends, np.inf)) | law.support(np.nextafter(ends, -np.inf))
    inside = law.support(ends) | beside
    reached = np.r_[-np.inf, ends[1:-1], np.inf][inside]
    return float(reached[0]), float(reached[-1])


def range_of_mean(problem: Problem) -> Range:
    regression = problem.definition.regression
    if regression and regression.law.trials:  # the mean is per trial
        return 0.0, 1.0
    ends = range_of_response(problem)
    if regression and ends == WHOLE_LINE and regression.law.recipe == ("normal",):
        return range_of_parameter(problem, "mu") if "mu" in problem.designs else ends
    return ends


def range_of_parameter(problem: Problem, name: str) -> Range:
    spec, regression = problem.definition.specs[name], problem.definition.regression
    if not isinstance(spec, Linear):
        low, high = (limit[problem.layout.blocks[name].labelled] for limit in problem.layout.limits)
        return float(low.min(initial=np.inf)), float(high.max(initial=-np.inf))
    # The usual link spans just what the family allows. Another may reach further.
    usual = LINKS[regression.law.links.get(name, "identity") if regression else "identity"]
    return max(spec.link.low, usual.low), min(spec.link.high, usual.high)


def through_power(values: Floats, power: float) -> Floats:
    """From a predictor's estimate, error and limits to its power's. No limit passes zero."""
    centre, se = values[:, 0], values[:, 1]
    side = np.sign(centre) if power == -1 else np.where(centre < 0, np.nan, 1.0)
    with np.errstate(all="ignore"):
        ends = side[:, None] * np.maximum(side[:, None] * values[:, 2:], 0.0) ** power
        slope = np.abs(power * (side * centre) ** (power - 1))
        estimate = side * (side * centre) ** power
    return np.column_stack([estimate, slope * se, ends.min(axis=1), ends.max(axis=1)])


def kept_within(values: Floats, bounds: Range, reach: float, on_link_scale: bool) -> Floats:
    """Estimates, errors and limits. An estimate that is itself out of range has no limits."""
    if not np.isfinite(bounds).any():
        return values
    estimate = np.clip(values[:, 0], *bounds)
    if on_link_scale:
        limits = np.clip(values[:, 2:], *bounds)
    else:
        limits = np.transpose(wald_limits(estimate, values[:, 1], reach, *bounds))
    limits[np.abs(estimate - values[:, 0]) > _ROUNDING * (1 + np.abs(estimate))] = np.nan
    return np.column_stack([values[:, :2], limits])
