"""Renders a fit's summary as text and as HTML."""

import html
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd

_MOST_ROWS = 200
_HEADINGS = {
    "estimate": "estimate",
    "se": "se",
    "z": "z",
    "pvalue": "p",
    "lower": "lower",
    "upper": "upper",
}


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and shows as a table in a notebook."""

    title: str
    above: tuple[str, ...]
    table: pd.DataFrame | None
    fixed: frozenset[str]
    below: tuple[str, ...]

    def _cells(self) -> list[list[str]]:
        if self.table is None:
            return []
        rows = [["", *_HEADINGS.values()]]
        for label, row in self.table.head(_MOST_ROWS).iterrows():
            cells = [_number(row[column], column) for column in self.table.columns]
            rows.append(
                [
                    str(label),
                    *(cells if label not in self.fixed else [cells[0], "fixed", *[""] * 4]),
                ]
            )
        if len(self.table) > _MOST_ROWS:
            rows.append([f"... and {len(self.table) - _MOST_ROWS:,} more in table()", *[""] * 6])
        return rows

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        above, below = (
            [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
            for lines in (self.above, self.below)
        )
        return "\n\n".join("\n".join(part) for part in ([self.title, *above], table, below) if part)

    def _repr_html_(self) -> str:
        def paragraph(lines: tuple[str, ...]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"

        rows = [
            f'<tr><th style="text-align: left">{html.escape(row[0])}</th>'
            + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row[1:])
            + "</tr>"
            for number, row in enumerate(self._cells())
            for tag in ["td" if number else "th"]
        ]
        table = (
            f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
            if rows
            else ""
        )
        # The classes stop a notebook from reading the $ in a name as the start of a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{paragraph(self.above)}{table}{paragraph(self.below)}</div>"
        )


def _number(value: float, column: str) -> str:
    if np.isnan(value):
        return "" if column in ("z", "pvalue") else "NaN"
    if column == "pvalue":
        return "<1e-16" if value < 1e-16 else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"
    return f"{value:.2f}" if column == "z" and abs(value) < 1e6 else f"{value:#.6g}".rstrip(".")
