"""Columns' names: how they are quoted, and how they are told from expressions."""

import keyword
import re
from numbers import Integral
from typing import Any

# Between backticks nothing is special but a backtick, which is written twice.
BACKTICKS = r"`(?:[^`]|``)*`"
STRING = r"(?<!\\)(?:'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\")"
LETTER = r"\w|[^\x00-\x7f\s]"  # \w leaves out accents and the vowel signs of many scripts
_QUOTED = re.compile(f"{BACKTICKS}|{STRING}", re.DOTALL)


class Name(str):
    """Text that can only be a column's name, whatever it looks like."""


class Code(str):
    """Text that was written as an expression, so a column of the same name does not hide it."""


class Number(str):
    """A constant, as the expression that every row then has. It is never a column's name."""


class Private(str):
    """The name of a column that jaxlik adds to a table. It equals no name of the user's."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Private) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((Private, str(self)))


def in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def from_backticks(text: str) -> Name:
    return Name(text[1:-1].replace("``", "`"))


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def quoted(name: str) -> str:
    """The name as a formula or an expression has it."""
    return name if is_identifier(name) else in_backticks(name)


def as_name(given: Any) -> Any:
    """Where a name belongs, a whole number is the label of a data frame's column."""
    return Name(given) if isinstance(given, Integral) and not isinstance(given, bool) else given


def as_expression(given: Any) -> Any:
    """An argument that names a column. The empty name is quoted, so as not to pass for none."""
    return in_backticks(given) if isinstance(given, str) and not given else given


def quoted_label(name: str) -> Code:
    """The label of a column whose plain name would be taken for another label."""
    return Code(f"Q({name!r})")


def masked(text: str) -> str:
    """With underscores for all that is quoted, so that a search finds only syntax."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def name_or_code(text: str) -> str:
    """What one place in a formula holds, such as its response or a random term's group."""
    if re.fullmatch(BACKTICKS, text):
        return from_backticks(text)
    return Name(text) if re.fullmatch(rf"(?:{LETTER}|\.)+", text) else Code(text)
