"""Puts a verdict into words: the parameters at fault, the likely cause, and what to try."""

from collections.abc import Sequence

from jaxlik.errors import listing
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution

_EXPLANATIONS = {
    Status.BOUNDARY: (
        "The maximum lies at a limit of {names}, where a standard error has no meaning. The data "
        "may not need this part of the model: fix it at its limit, or leave it out."
    ),
    Status.DIVERGED: (
        "The likelihood kept rising as {names} ran off, so there is no finite maximum. Look for "
        "separation or an empty cell; merge rare levels, drop the term, or add a penalty."
    ),
    Status.UNIDENTIFIED: (
        "The likelihood is flat in a direction that involves {names}. Look for collinear terms "
        "or a redundant parameter, and drop or fix one."
    ),
    Status.NONSMOOTH: (
        "The maximum in {names} is at a kink or at the edge of the support, where the "
        "information gives no standard error."
    ),
    Status.STALLED: (
        "The optimizer could not improve on a point that is not a regular maximum in {names}. "
        "Try another start, and check that the density is smooth."
    ),
    Status.MAX_ITER: (
        "The optimizer ran out of steps before {names} settled. Raise max_iter, or try a better "
        "start."
    ),
}


def explain(solution: Solution, flagged: Sequence[str]) -> str:
    return _EXPLANATIONS[solution.estimate.status].format(names=listing(flagged))
