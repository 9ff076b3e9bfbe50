"""The algebra of a formula, apart from its factors: all that formulaic's parser is shown."""

import math
import re
from typing import Any

from jaxlik.data.names import LETTER, Code, Name, masked, name_or_code
from jaxlik.data.syntax import parse_expression

MOST_TERMS = 200_000  # no method takes more parameters
_WORD_CHARACTER = re.compile(rf"{LETTER}|\.")


def with_stand_ins(right: str) -> tuple[str, dict[str, str]]:
    """The text with v0, v1, ... for its factors, so that formulaic sees none of their names."""
    from formulaic.parser.algos.tokenize import tokenize

    syntax = masked(right)
    if "`" in syntax:
        raise SyntaxError("A backtick is not closed.")
    aliases: dict[tuple[bool, str], str] = {}
    factors: dict[str, str] = {}
    parts = []
    done = 0
    tokens: Any = tokenize(syntax, word_chars=_WORD_CHARACTER)
    for token in tokens:
        if token.kind.value not in ("name", "python"):
            continue
        in_braces = syntax[token.source_start] == "{"
        start = token.source_start + in_braces
        end = start + len(token.token)
        factor, column = _factor(right[start:end], token.kind.value == "python")
        identity = (column is None, factor if column is None else column)
        alias = aliases.setdefault(identity, f"v{len(aliases)}")
        factors.setdefault(alias, factor)
        parts += [syntax[done : start - in_braces], f" {alias} "]
        done = end + in_braces
    return "".join([*parts, syntax[done:]]), factors


def _factor(text: str, is_python: bool) -> tuple[str, str | None]:
    """The factor, and the name of its column if it is just that, however it was spelled."""
    if not is_python:
        name = name_or_code(text)
        if not isinstance(name, Name):
            raise SyntaxError(f"{text} is no name. Put a column's whole name in `backticks`.")
        return name, name
    parsed = parse_expression(text)
    if parsed.column is not None and isinstance(name_or_code(parsed.text), Name):
        return Name(parsed.column), parsed.column
    return Code(parsed.text), parsed.column


def expansion(algebra: str) -> float:
    """A bound on the terms that are formed, repeats included, without forming them."""
    from formulaic.parser import DefaultFormulaParser

    nodes = [DefaultFormulaParser().get_ast(algebra)]
    for node in nodes:  # a long sum is too deep for recursion
        nodes += getattr(node, "args", ())
    counts: dict[int, float] = {}
    for node in reversed(nodes):
        parts = [counts[id(part)] for part in getattr(node, "args", ())]
        match node.operator.symbol if parts else None:
            case ":":
                count = math.prod(parts)
            case "*":
                count = math.prod(parts) + sum(parts)
            case "**" | "^":
                # formulaic refuses a power that is no number, and reads one from a sum of them.
                power = getattr(node.args[1], "token", "inf")
                exponent = float(power) if power.isdecimal() or power == "inf" else 1.0
                # Past this power, two terms alone are too many.
                count = max(parts[0] ** min(exponent, math.log2(2 * MOST_TERMS)), exponent)
            case _:
                count = sum(parts) or 1
        counts[id(node)] = min(count, 2.0 * MOST_TERMS)
    return max(counts.values())
