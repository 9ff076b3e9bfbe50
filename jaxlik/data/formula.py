"""Parses formulas with formulaic, which is imported on first use."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jaxlik.errors import ModelError

_QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")
_STATISTIC = re.compile(
    r"\b(nan)?(mean|average|median|std|var|sum|min|max|ptp|quantile|percentile|rank|cumsum|len)\("
)


@dataclass(frozen=True)
class Term:
    """A product of expressions. The intercept has none."""

    factors: tuple[str, ...]
    quoted: frozenset[str] = frozenset()  # the factors that can only be column names

    @property
    def name(self) -> str:
        return ":".join(self.factors) or "Intercept"


@dataclass(frozen=True)
class Formula:
    """A right-hand side."""

    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    absorbed: bool = False  # factors are coded as beside an intercept, which has no column

    def without_intercept(self) -> "Formula":
        return Formula(tuple(term for term in self.terms if term.factors), self.offsets, True)


def _masked(formula: str) -> str:
    return _QUOTED.sub(lambda match: "_" * len(match[0]), formula)


def split(formula: str) -> tuple[str, str]:
    """The text on each side of the tilde. The left is empty if there is no response."""
    tilde = _masked(formula).find("~")
    return formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()


def response_of(formula: str) -> str:
    """The response of a two-sided formula, as a column name or an expression."""
    left = split(formula)[0] if isinstance(formula, str) else ""
    if not left:
        raise ModelError(f"The formula {formula!r} needs a response, as in 'y ~ x'.")
    return left[1:-1] if re.fullmatch("`[^`]*`", left) else left


def split_random(right: str) -> tuple[str, list[tuple[str, str, bool]]]:
    """A right-hand side without its random terms; and each one's terms, group, and whether `||`."""
    found, masked = list[tuple[str, str, bool]](), _masked(right)
    while (flat := re.sub(r"(?<=[\w.\]])\([^()]*\)", lambda m: "_" * len(m[0]), masked)) != masked:
        masked = flat
    for match in reversed(list(re.finditer(r"\+?\s*\(([^()|]*)(\|\|?)([^()|]*)\)", masked))):
        terms, by = (right[slice(*match.span(k))].strip() for k in (1, 3))
        found.insert(0, (terms, by, match[2] == "||"))
        right = right[: match.start()] + right[match.end() :]
    return (right.strip().removeprefix("+").strip() or "1") if found else right, found


def spell_out_dot(right: str, columns: list[str]) -> str:
    """Replace a lone `.` by these columns."""
    everything = " + ".join(f"`{name}`" for name in columns) or "1"
    for match in reversed(list(re.finditer(r"(?<![\w.)\]])\.(?![\w.])", _masked(right)))):
        right = f"{right[: match.start()]}({everything}){right[match.end() :]}"
    return right


@lru_cache(maxsize=256)
def parse(formula: str) -> Formula:
    import formulaic

    left, right = split(formula)
    if left:
        raise ModelError(f"{formula!r} has a response, but only a right-hand side belongs here.")
    if re.search(r"(?<!\w)\([^()]*\|[^()]*\)", _masked(right)):
        raise ModelError(
            f"{formula!r} has a random effect, which only the main formula of jl.glm takes. In "
            "your own density, use jl.random."
        )
    try:
        parsed: Any = formulaic.Formula(right)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ModelError(f"Cannot read the formula {formula!r}: {reason}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ModelError(f"The formula {formula!r} has several parts; give each parameter its own.")
    if re.search(r"\w\s*(\^|\*\*)\s*\d", _outside_calls(_masked(right))):
        raise ModelError(
            f"In {formula!r}, a power of one variable is just that variable. Write I(x ** 2)."
        )
    if re.search(r"-\s*offset\(", _masked(right)):
        raise ModelError(f"In {formula!r}, a minus removes a term. Write + offset(-x).")
    terms: list[Term] = []
    offsets: list[str] = []
    for term in parsed:
        kinds = {factor.expr: factor.eval_method.value for factor in term.factors}
        if list(kinds) == ["1"]:
            terms.append(Term(()))
        elif "literal" in kinds.values():
            raise ModelError(f"The term {str(term)!r} has a constant. Write it as I(2 * x).")
        elif any(expression.startswith("offset(") for expression in kinds):
            if len(kinds) > 1:
                raise ModelError(f"An offset cannot be part of the interaction {str(term)!r}.")
            offsets.extend(kinds)
        else:
            names = frozenset(name for name, kind in kinds.items() if kind == "lookup")
            terms.append(Term(tuple(kinds), names))
    return Formula(tuple(terms), tuple(offsets))


def refuse_column_statistics(formula: Formula) -> None:
    """On other rows, a mean or a rank would be another one, and the coefficients wrong for it."""
    for term in formula.terms:
        for factor in set(term.factors) - term.quoted:
            if _STATISTIC.search(_masked(factor)):
                raise ModelError(
                    f"{factor!r} depends on the whole column, so it changes with the data. Use "
                    "center(x) or scale(x), which remember their values, or make it a column."
                )


def refuse_statistics_across_fits(
    expression: str, doubt: str = "could be one fit's or all of theirs"
) -> None:
    if _STATISTIC.search(text := _masked(expression)) or re.search(
        r"\b(scale|center|standardize)\(", text
    ):
        raise ModelError(
            f"{expression!r} depends on a whole column, which {doubt}. Compute it beforehand."
        )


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
