"""The Kaplan-Meier estimate."""

import numpy as np

from jaxlik.arrays import Floats, Mask


def product_limit(
    y: Floats, ended: Mask, entry: Floats | None, weights: Floats | None
) -> tuple[Floats, Floats]:
    """The times at which some row `ended`, and minus the log of the survival just after each."""
    counts = np.ones(len(y)) if weights is None else weights
    times, which = np.unique(y[ended], return_inverse=True)

    def reaching(values: Floats) -> Floats:
        passed = np.bincount(np.searchsorted(times, values, "right"), counts, len(times) + 1)
        return passed[::-1].cumsum()[::-1][1:]

    at_risk = reaching(y) - (0 if entry is None else reaching(entry))
    shares = np.bincount(which, counts[ended], len(times)) / at_risk
    return times, -np.log1p(-np.minimum(shares, 1 - 1e-16)).cumsum()
