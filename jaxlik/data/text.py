"""Refuses text that is more likely a mistake than a set of categories."""

import re
import unicodedata

from jaxlik.data.columns import Column, Factor
from jaxlik.data.names import quoted
from jaxlik.errors import DataError, listing
from jaxlik.lazy import pd

_NUMBER_AS_TEXT = re.compile(
    r"\s*[-+\u2212(]?[$€£]?\s?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[-%$€£)]?\s*"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WORD = r"[^\W\d_]{3,10}"  # a month or a weekday, in any language
_DAY = r"[0-3]?\d(st|nd|rd|th)?"
_YEAR = r"(19|20)\d\d"
_GAP = r"([-/., ]{1,3}| de | of )"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4}",
    rf"{_DAY}{_GAP}?{_MONTH}{_GAP}?(\d\d){{1,2}}",
    rf"{_MONTH}{_GAP}{_DAY}{_GAP}(\d\d){{1,2}}",
    rf"{_YEAR}{_GAP}?{_MONTH}{_GAP}?{_DAY}",
    rf"{_DAY}{_GAP}{_WORD}{_GAP}{_YEAR}",
    rf"{_YEAR} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일]",
)
_DATE_AS_TEXT = re.compile(
    rf"\s*({_WORD}[., ]+)?({'|'.join(_DATES)})([ T:,].*)?",  # perhaps with a weekday and a time
    re.IGNORECASE,
)
_MISSING_AS_TEXT = {"n/a", "#n/a", "nan", "null", "<na>", "na", ".", "?"}


def refuse_doubtful_text(name: str, factor: Factor) -> None:
    """Plain text becomes a factor only where it cannot be something else, mistyped."""
    if factor.declared:
        return
    levels = [str(level) for level in factor.levels]
    remedy = (
        f"If these are meant as categories, write C({quoted(name)}) or give the column a "
        "categorical type."
    )
    dates = [level for level in levels if _DATE_AS_TEXT.fullmatch(level)]
    if 2 * len(dates) > len(levels):
        raise DataError(f"Column {name!r} holds dates as text ({listing(dates, 3)}). {remedy}")
    words = [level for level in levels if not _NUMBER_AS_TEXT.fullmatch(level)]
    markers = [word for word in words if word.strip().casefold() in _MISSING_AS_TEXT]
    figures = len(levels) - len(words)
    if figures > 4 * (len(words) - len(markers)):
        stray = f", beside {listing(words, 3)}" if words else ""
        examples = listing((level for level in levels if level not in words), 3)
        raise DataError(
            f"Column {name!r} holds numbers as text ({examples}{stray}). Convert it to numbers. "
            + remedy
        )
    if lost := [level for level in levels if level in ("nan", "NaN", "<NA>", "#N/A")]:
        raise DataError(
            f"Column {name!r} has the text {lost[0]!r}, which looks like a missing value. {remedy}"
        )
    seen: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level).casefold()
        visible = "".join(c for c in plain if c.isprintable() or c.isspace())
        twin = seen.setdefault(" ".join(visible.split()), level)
        if twin != level:
            raise DataError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only by "
                f"case or spaces, or in their encoding. Spell them alike. {remedy}"
            )


def refuse_alike_labels(name: str, column: Column) -> None:
    """Groups may look like numbers, but two of them may not be spellings of one."""
    if isinstance(column, Factor) and not column.declared:
        spellings = pd.Series(
            column.levels, [str(level).strip().casefold() for level in column.levels]
        )
        if len(alike := spellings[spellings.index.duplicated(keep=False)].sort_index()):
            raise DataError(
                f"The groups {alike.iloc[0]!r} and {alike.iloc[1]!r} of {name!r} differ only by "
                "case or spaces. "
                "Clean them, or give the column a categorical type to say that they are meant."
            )
