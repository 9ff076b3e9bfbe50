"""Arrow tables, and what pandas notes in their schemas: the index, and categorical columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxlik.data.columns import Column, as_factor, from_arrow


@dataclass(frozen=True)
class PandasSchema:
    index: frozenset[str]  # the columns that hold a data frame's index
    ordered: Mapping[str, bool]  # for each categorical column
    text: frozenset[str]

    @classmethod
    def of(cls, schema: Any) -> PandasSchema:
        notes = schema.pandas_metadata or {}
        fields = {c.get("field_name") or c["name"]: c for c in notes.get("columns", ())}
        # A range is described, and not stored.
        stored = [name for name in notes.get("index_columns", ()) if isinstance(name, str)]
        return cls(
            frozenset(stored) | unnamed_index(schema.names),
            {
                name: bool(field["metadata"]["ordered"])
                for name, field in fields.items()
                if field["pandas_type"] == "categorical"
            },
            frozenset(name for name, field in fields.items() if field["pandas_type"] == "unicode"),
        )

    def column(self, name: str, array: Any) -> Column:
        if name not in self.ordered:
            return from_arrow(name, array)
        # Parquet keeps a dictionary for text alone, so other categories come back as plain values.
        factor = as_factor(from_arrow(name, array, in_order=True))
        return replace(factor, ranked=self.ordered[name])


def unnamed_index(names: Iterable[str]) -> frozenset[str]:
    """The columns in which pandas stored an index without a name. They outlive its metadata."""
    return frozenset(name for name in names if re.fullmatch(r"__index_level_\d+__", name))
