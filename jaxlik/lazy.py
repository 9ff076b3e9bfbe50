"""Libraries that take long to import, and that a fit to plain arrays never needs."""

import importlib
from typing import TYPE_CHECKING, Any


class _Module:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        value = self.__dict__[attribute] = getattr(importlib.import_module(self.__name), attribute)
        return value


if TYPE_CHECKING:
    import narwhals as nw
    import pandas as pd
else:
    nw, pd = _Module("narwhals"), _Module("pandas")

__all__ = ["nw", "pd"]
