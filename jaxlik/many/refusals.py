"""One warning in place of the errors and warnings of many single fits."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from jaxlik.errors import Error, FitWarning, warn


@contextmanager
def collecting(count: int) -> Iterator[list[Error]]:
    """Gives a list for the errors of those fits that refuse a question."""
    refusals: list[Error] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield refusals
    if len(refusals) >= count:
        raise refusals[0]
    doubts = [w.message for w in caught if w.category is FitWarning]
    parts = [
        f"{len(found):,} {what}. The first: {found[0]}"
        for found, what in ((refusals, "answers are NaN"), (doubts, "answers are in doubt"))
        if found
    ]
    if parts:
        warn(" ".join(parts))
    for other in (w for w in caught if w.category is not FitWarning):
        warn(other.message)
