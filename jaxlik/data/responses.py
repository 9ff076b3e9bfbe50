"""Reads a response as numbers."""

import numpy as np

from jaxlik.arrays import Floats, Mask
from jaxlik.data.columns import Factor
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, listing


def event_indicator(name: str, factor: Factor) -> tuple[Floats, str]:
    """A two-level response as 0 and 1, and a note that says which level is the event."""
    factor = factor if factor.declared and len(factor.levels) == 2 else factor.used()
    if [str(level).strip() for level in factor.levels] != ["0", "1"]:
        refuse_doubtful_text(name, factor)
    if len(factor.levels) != 2:
        raise DataError(
            f"The response {name!r} must be numbers or have two levels, but it has "
            f"{len(factor.levels)}: {listing(factor.levels, 5)}."
        )
    other, event = factor.levels
    return factor.codes.astype(np.float64), f"The event is {name} = {event!r}, against {other!r}"


def require(fine: Mask, what: str, shown: Floats, rule: str, table: Table) -> None:
    if not np.all(fine):
        rows = np.flatnonzero(~fine)
        raise DataError(
            f"{what} is {shown[rows[0]]:g} in row {table.position(rows[0])}, but must be {rule}.",
            table.position(rows),
        )
