"""Verbs that take one fit to another, or set fits side by side."""

from __future__ import annotations

from collections.abc import Mapping

from jaxlik.errors import ModelError
from jaxlik.fit import Fit, announced
from jaxlik.fits import Fits
from jaxlik.inference import selection, tests
from jaxlik.inference.comparability import require_same_data
from jaxlik.inference.outcome import TestResult
from jaxlik.lazy import pd
from jaxlik.settings import entry_point


def _require_fits(*fits: object) -> None:
    if any(isinstance(fit, Fits) for fit in fits):
        raise ModelError(
            "This takes single fits. For many at once, use fits.test(..., method='lr'), or "
            "fits.aic."
        )
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ModelError("This takes fits. Call .fit(data) on each model first.")


@entry_point
def lr_test(null: Fit, full: Fit) -> TestResult:
    """The likelihood-ratio test of a fit against one of a larger model, on the same data."""
    _require_fits(null, full)
    return tests.compare_fits(null._solution, full._solution)


@entry_point
def backward(fit: Fit, criterion: str = "lr", alpha: float = 0.05) -> Fit:
    """Drop terms one by one, by "lr" (while the largest p-value is over `alpha`), "aic" or "bic".

    The result has the `terms` that are left, and the `path` to them.
    """
    _require_fits(fit)
    return announced(Fit(*selection.eliminate(fit._solution, criterion, alpha)))


@entry_point
def compare(*fits: Fit | Mapping[str, Fit]) -> pd.DataFrame:
    """A row for each fit to the same data. Give the fits in order, or as one dict by name."""
    named = (
        dict(fits[0]) if len(fits) == 1 and isinstance(fits[0], Mapping) else dict(enumerate(fits))
    )
    _require_fits(*named.values())
    rows = {}
    first = next(iter(named.values()))
    for name, fit in named.items():
        assert isinstance(fit, Fit)
        assert isinstance(first, Fit)
        require_same_data(first._solution, fit._solution)
        rows[name] = fit.status, fit.nobs, fit._solution.estimate.rank, fit.loglik, fit.aic, fit.bic
    table = pd.DataFrame.from_dict(
        rows, "index", columns=["status", "nobs", "parameters", "loglik", "aic", "bic"]
    )
    usable = pd.Series({name: fit._solution.estimate.bounded for name, fit in named.items()})  # type: ignore[union-attr]
    criteria = table[["aic", "bic"]][usable]
    return table.join((criteria - criteria.min()).add_prefix("delta_"))
