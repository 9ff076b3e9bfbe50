"""The errors and the warning that jaxlik raises, and the phrases that they share."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(ValueError):
    """Base of every error for bad input. `rows` holds all the positions at fault, if some are."""

    def __init__(self, message: str, rows: Any = None) -> None:
        super().__init__(message)
        self.rows = rows


class DataError(Error):
    """The data cannot be used as given."""


class ModelError(Error):
    """The model, or a request made of it, cannot be used as given."""


class FitWarning(UserWarning):
    """A fit ended somewhere other than a regular maximum."""


def warn(message: str | Warning) -> None:
    """A `FitWarning`, unless it is a warning already, from the line that called jaxlik."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    own = [n for n, frame in enumerate(frames) if frame.f_code.co_filename.startswith(_PACKAGE)]
    warnings.warn(message, FitWarning, stacklevel=own[-1] + 2)


def listing(names: Iterable[object], most: int = 12, quote: bool = True) -> str:
    """Quote names for a message, cutting a long list short."""
    names = list(names)
    text = ", ".join(map(repr if quote else str, names[:most]))
    return f"{text} and {len(names) - most} more" if len(names) > most else text or "none"


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that there is no such name, and which ones there are."""
    valid = list(valid)
    close = get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"There is no {kind} {name!r}.{hint} The choices are {listing(valid, 30)}."
