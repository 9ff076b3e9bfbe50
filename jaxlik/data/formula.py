"""Parses formulas with formulaic, which is imported on first use."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jaxlik.data.algebra import MOST_TERMS, expansion, with_stand_ins
from jaxlik.data.names import (
    LETTER,
    Code,
    Name,
    in_backticks,
    masked,
    name_or_code,
    quoted,
    quoted_label,
)
from jaxlik.data.plain import exchanged
from jaxlik.data.syntax import NotPython, parse_expression
from jaxlik.errors import ModelError

_DEEPEST = 200  # Python reads no more brackets inside one another
_LONE_DOT = re.compile(rf"(?<![.)\]])(?<!{LETTER})\.(?!{LETTER}|\.)")


@exchanged
@dataclass(frozen=True)
class Term:
    """A product of expressions. The intercept has none."""

    factors: tuple[str, ...]
    quoted: frozenset[str] = frozenset()  # the factors that can only be column names

    @property
    def name(self) -> str:
        return ":".join(self.factors) or "Intercept"


@exchanged
@dataclass(frozen=True)
class Formula:
    """A right-hand side."""

    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    absorbed: bool = False  # factors are coded as beside an intercept, which has no column

    def without_intercept(self) -> "Formula":
        return Formula(tuple(term for term in self.terms if term.factors), self.offsets, True)

    def find(self, text: str) -> Term | None:
        """The term that is written so, in any order of its factors and with any quoting."""
        spellings = [frozenset(map(_meaning, map(Name, text.split(":"))))]  # as in a label
        with suppress(ModelError):
            written = [term for term in parse(text).terms if term.factors]
            if len(written) == 1:
                spellings.append(frozenset(map(_meaning, written[0].factors)))
        for spelling in spellings:
            for term in self.terms:
                if frozenset(map(_meaning, term.factors)) == spelling:
                    return term
        return None


def _meaning(factor: str) -> str:
    """One text for all the ways to write a factor."""
    if not isinstance(factor, Name):
        with suppress(NotPython):
            return parse_expression(factor).meaning
    return quoted(factor)


def split(formula: str) -> tuple[str, str]:
    """The text on each side of the tilde. The left is empty if there is no response."""
    tilde = _tilde(masked(formula))
    return formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()


def _tilde(syntax: str) -> int:
    """Its position, or -1. One inside brackets is Python's, as in I(~censored)."""
    depth = 0
    for match in re.finditer(r"[~()\[\]{}]", syntax):
        if match[0] != "~":
            depth += 1 if match[0] in "([{" else -1
        elif depth <= 0:
            return match.start()
    return -1


def response_of(formula: str) -> str:
    """The response of a two-sided formula, as a column name or an expression."""
    left = split(formula)[0] if isinstance(formula, str) else ""
    if not left:
        raise ModelError(f"The formula {formula!r} needs a response, as in 'y ~ x'.")
    response = name_or_code(left)
    # A built-in's density has its other columns under such names as "(trials)".
    reserved = isinstance(response, Name) and re.fullmatch(r"(\(.*\))?", response, re.DOTALL)
    return quoted_label(response) if reserved else response


def split_random(right: str) -> tuple[str, list[tuple[str, str, bool]]]:
    """A right-hand side without its random terms; and each one's terms, group, and whether `||`."""
    found: list[tuple[str, str, bool]] = []
    syntax = masked(right)
    # Calls and braces are blanked from the inside out, since a bar in them is Python's.
    inner = re.compile(rf"(?:(?<={LETTER})|(?<=[.\]]))\([^()]*\)|\{{[^{{}}]*\}}")
    for _ in range(_DEEPEST):
        syntax, count = inner.subn(lambda match: "_" * len(match[0]), syntax)
        if not count:
            break
    for match in reversed(list(re.finditer(r"(?:\+\s*)?\(([^()|]*)(\|\|?)([^()|]*)\)", syntax))):
        terms, by = (right[slice(*match.span(k))].strip() for k in (1, 3))
        found.insert(0, (terms, by, match[2] == "||"))
        right = right[: match.start()] + right[match.end() :]
    return (right.strip().removeprefix("+").strip() or "1") if found else right, found


def spell_out_dot(right: str, columns: list[str]) -> str:
    """Replace a lone `.` by these columns."""
    for match in reversed(list(_LONE_DOT.finditer(masked(right)))):
        everything = " + ".join(map(in_backticks, columns)) or "1"
        right = f"{right[: match.start()]}({everything}){right[match.end() :]}"
    return right


def spelled(formula: Formula) -> str:
    """Text that parses to this formula."""

    def factor(text: str, term: Term) -> str:
        if text in term.quoted:
            return quoted(text)
        is_call = re.fullmatch(r"[\w.]+#", _outside_calls(masked(text)))
        return text if is_call else f"{{{text}}}"

    terms = [":".join(factor(f, t) for f in t.factors) for t in formula.terms if t.factors]
    terms += formula.offsets
    if formula.absorbed or Term(()) in formula.terms:
        return " + ".join(terms) or "1"
    return " + ".join(["0", *terms])


@lru_cache(maxsize=256)
def parse(formula: str) -> Formula:
    import formulaic

    left, right = split(formula)
    if left:
        raise ModelError(f"{formula!r} has a response, but only a right-hand side belongs here.")
    factors: dict[str, str] = {}
    try:
        algebra, factors = with_stand_ins(right)
        if re.search(r"\([^()]*\|[^()]*\)", algebra):
            raise ModelError(
                f"{formula!r} has a random effect, which only the main formula of jl.glm takes. "
                "In your own density, use jl.random."
            )
        if re.search("[*^:/%]", algebra) and expansion(algebra) > MOST_TERMS:
            raise ModelError(f"{formula:.200} expands to over {MOST_TERMS:,} terms.")
        parsed: Any = formulaic.Formula(algebra)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = re.sub(r"v\d+", lambda v: factors.get(v[0], v[0]), str(error).splitlines()[0])
        if re.search(r"(^|[+:*])\s*(?![01]\b)\d", masked(right)):
            reason += " If a column's name is a number, put it in `backticks`."
        raise ModelError(f"Cannot read the formula {formula!r}: {reason}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ModelError(f"The formula {formula!r} has several parts; give each parameter its own.")
    if re.search(r"\w\s*(\^|\*\*)\s*\d", algebra):
        raise ModelError(
            f"In {formula!r}, a power of one variable is just that variable. Write I(x ** 2)."
        )
    if any(_is_offset(factors[alias]) for alias in re.findall(r"-\s*(v\d+)", algebra)):
        raise ModelError(f"In {formula!r}, a minus removes a term. Write + offset(-x).")
    products: list[tuple[str, ...]] = []
    offsets: list[str] = []
    for term in parsed:
        aliases = [factor.expr for factor in term.factors]
        product = tuple(factors.get(alias, alias) for alias in aliases)
        if aliases == ["1"]:
            products.append(())
        elif not all(alias in factors for alias in aliases):
            raise ModelError(
                f"The term {':'.join(product)!r} has a constant. Write it as I(2 * x) or, if a "
                "column has that name, in `backticks`."
            )
        elif any(map(_is_offset, product)):
            if len(product) > 1:
                raise ModelError(
                    f"An offset cannot be part of the interaction {':'.join(product)!r}."
                )
            offsets.extend(product)
        else:
            products.append(product)
    return Formula(_told_apart(products), tuple(offsets))


def _is_offset(factor: str) -> bool:
    return isinstance(factor, Code) and factor.startswith("offset(")


def _told_apart(products: Sequence[tuple[str, ...]]) -> tuple[Term, ...]:
    """Terms and factors go by their text, so a column named like another one is put in quotes."""
    factors = [factor for product in products for factor in product]
    taken = {"", "Intercept", *(factor for factor in factors if isinstance(factor, Code))}
    alike = len({":".join(product) for product in products}) < len(products)
    labels = {}
    for name in sorted({factor for factor in factors if isinstance(factor, Name)}, key=len):
        if name in taken or (alike and ":" in name):
            labels[name] = quoted_label(name)
            taken.add(labels[name])
    terms = []
    for product in products:
        own = tuple(labels.get(f, f) if isinstance(f, Name) else f for f in product)
        terms.append(Term(own, frozenset(f for f in own if isinstance(f, Name))))
    return tuple(terms)


def _outside_calls(text: str) -> str:
    """The text with whatever stands in brackets or braces removed."""
    while (shorter := re.sub(r"\([^()]*\)|\{[^{}]*\}", "#", text)) != text:
        text = shorter
    return text


@lru_cache(maxsize=256)
def full_rank_parts(
    terms: tuple[Term, ...], categorical: frozenset[str]
) -> tuple[tuple[tuple[tuple[str, bool], ...], ...], ...]:
    """For each term, the products that code it: each factor, and whether it drops a level.

    formulaic decides this, on a two-row stand-in for the data.
    """
    import formulaic
    import pandas as pd

    if not categorical:
        return tuple((tuple((factor, False) for factor in term.factors),) for term in terms)
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    alias = {factor: f"v{number}" for number, factor in enumerate(factors)}
    original = {name: factor for factor, name in alias.items()}
    stand_in = pd.DataFrame(
        {alias[f]: pd.Categorical([0, 1]) if f in categorical else [0.0, 1.0] for f in factors}
    )
    spelled = [":".join(alias[factor] for factor in term.factors) or "1" for term in terms]
    matrix: Any = formulaic.Formula(spelled, _ordering="none").get_model_matrix(stand_in)
    return tuple(
        tuple(
            tuple((original[scoped.factor.expr], scoped.reduced) for scoped in part.factors)
            for part in term.scoped_terms
        )
        for term in matrix.model_spec.structure
    )
