"""A formula's design matrix, kept in pieces so that no dummy column or copy is needed."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product
from typing import Any, Literal

import jax
import numpy as np
import scipy.sparse

from jaxlik import device
from jaxlik.arrays import Floats, Numbers
from jaxlik.data.columns import Factor
from jaxlik.data.expressions import Evaluated, columns_read
from jaxlik.data.formula import Formula, Term, full_rank_parts
from jaxlik.data.names import quoted_label
from jaxlik.data.resident import evaluate_in_place, numbers_in_place
from jaxlik.data.source import Stack
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, ModelError, listing

# Pieces that suit these rows, one dense piece, or pieces that are the same for any rows
Storage = Literal["fitting", "dense", "uniform"]
_SMALL_CELLS = 100_000  # such a design is one dense piece, so that like-sized ones share code
_CELLS_AT_ONCE = 2**22
_NARROW = 2  # a term this narrow is cheaper as plain columns than as codes
_WORTH_A_PIECE = 8  # so many narrow columns are stored apart from the float64 ones


@dataclass(frozen=True, eq=False)
class DensePiece:
    """The columns of the design at `positions`."""

    positions: Sequence[int]
    columns: Numbers | Stack


@dataclass(frozen=True, eq=False)
class CodedPiece:
    """Rows with few entries: each code picks a slot, and each value (1 if None) scales it.

    Slots are the coefficients at `positions`, or `contrast` times them. A code one past the last
    slot picks nothing.
    """

    positions: Sequence[int]
    codes: Stack
    values: Stack | None
    contrast: Floats | None = None


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    names: tuple[str, ...]
    terms: dict[str, range]  # the columns of each term
    pieces: tuple[DensePiece | CodedPiece, ...]
    factors: dict[str, Factor]
    codings: dict[str, Any]  # for each factor that is a term, its sparse levels-by-columns matrix
    state: dict[str, Any]  # the knots and centres that transforms learned

    def rows(self, rows: Numbers) -> Floats:
        """Some rows of the matrix, written out."""
        matrix = np.zeros((len(rows), len(self.names)))
        for piece in self.pieces:
            if isinstance(piece, DensePiece):
                with jax.ensure_compile_time_eval():  # a resident piece may be read during a trace
                    matrix[:, piece.positions] += np.asarray(piece.columns[rows])
                continue
            contrast = piece.contrast
            slots = np.zeros(
                (len(rows), 1 + len(piece.positions if contrast is None else contrast))
            )
            values = 1.0 if piece.values is None else piece.values[rows]
            np.add.at(slots, (np.arange(len(rows))[:, None], piece.codes[rows]), values)
            matrix[:, piece.positions] += (
                slots[:, :-1] if contrast is None else slots[:, :-1] @ contrast
            )
        return matrix

    def times(self, coefficients: Floats, rows: Numbers) -> Floats:
        """The predictor in some rows, a few at a time, since a factor may have many levels."""
        parts = np.array_split(rows, 1 + len(rows) * len(self.names) // _CELLS_AT_ONCE)
        return np.concatenate([self.rows(part) @ coefficients for part in parts])


@dataclass(frozen=True, eq=False)
class _Coding:
    """One factor of a product: numbers, or codes with a sparse levels-by-columns contrast."""

    names: list[str]
    numbers: Numbers | None = None
    codes: Numbers | None = None
    contrast: Any = None


def columns_of(formula: Formula, table: Table) -> list[str]:
    """The table's columns that a formula reads."""
    factors = [factor for term in formula.terms for factor in term.factors]
    return [name for each in (*factors, *formula.offsets) for name in columns_read(each, table)]


def total_offset(expressions: Sequence[str], table: Table) -> Floats | None:
    offsets = [numbers_in_place("The offset", expression, table) for expression in expressions]
    return reduce(operator.add, offsets) if offsets else None


def build_design(
    formula: Formula,
    table: Table,
    most: int,
    like: Design | None = None,
    storage: Storage = "fitting",
) -> Design:
    """At most `most` columns. With `like`, levels and knots are as that design learned them."""
    state: dict[str, Any] = {} if like is None else dict(like.state)
    expressions = dict.fromkeys(factor for term in formula.terms for factor in term.factors)
    factors = {e: _checked(e, evaluate_in_place(e, table, state), table) for e in expressions}
    if like is not None:
        if unlearned := state.keys() - like.state.keys():
            raise ModelError(
                f"The fit does not hold the constants of {listing(sorted(unlearned))}, and these "
                "rows would give other ones. Fit again."
            )
        factors = {e: _as_before(e, factor, like.factors.get(e)) for e, factor in factors.items()}
    coded = {e: f.values for e, f in factors.items() if isinstance(f.values, Factor)}
    names: list[str] = []
    contrasts = {}
    terms: dict[str, range] = {}
    products: list[tuple[int, list[_Coding]]] = []
    hidden = (Term(()),) * formula.absorbed
    coding = full_rank_parts(hidden + formula.terms, frozenset(coded))[len(hidden) :]
    for term, parts in zip(formula.terms, coding, strict=True):
        first = len(names)
        for part in parts:
            _refuse_if_too_large(
                term.name, [(factors[name], r) for name, r in part], most - len(names)
            )
            codings = [_coding(name, factors[name], reduced) for name, reduced in part]
            if len(term.factors) == 1 and codings and codings[0].contrast is not None:
                contrasts[term.name] = codings[0].contrast
            products.append((len(names), codings))
            # The first factor varies fastest, as in R.
            combinations = product(*(coding.names for coding in reversed(codings)))
            names += [":".join(reversed(each)) or "Intercept" for each in combinations]
        terms[term.name] = range(first, len(names))
    pieces = _pieces(products, len(table), len(names), storage)
    labels = _told_apart(names, formula, terms)
    return Design(formula, labels, terms, pieces, coded, contrasts, state)


def _told_apart(names: list[str], formula: Formula, terms: dict[str, range]) -> tuple[str, ...]:
    """A column that is named like another's label, such as `g[T.b]`, is labelled in quotes."""
    if len(set(names)) < len(names):
        counts = Counter(names)
        for term in formula.terms:
            for at in terms[term.name]:
                if names[at] in term.quoted and counts[names[at]] > 1:
                    names[at] = str(quoted_label(names[at]))
    return tuple(names)


def _checked(expression: str, result: Evaluated, table: Table) -> Evaluated:
    values = result.values
    if not isinstance(values, Factor):
        if values.ndim > 2:
            raise DataError(f"{expression!r} has {values.ndim} axes; a formula takes one or two.")
        table.require_finite(f"The term {expression!r}", values)
        return result
    if values.codes.min() < 0:
        rows = table.position(np.flatnonzero(values.codes < 0))
        raise DataError(f"The term {expression!r} has no value in row {rows[0]}.", rows)
    return Evaluated(values.used(), contrasts=result.contrasts)


def _as_before(expression: str, result: Evaluated, before: Factor | None) -> Evaluated:
    if isinstance(result.values, Factor) != (before is not None):
        kinds = ("numbers", "a factor") if before is None else ("a factor", "numbers")
        raise DataError(f"{expression!r} was {kinds[0]} in the fit, and is {kinds[1]} here.")
    if before is None:
        return result
    return replace(
        result,
        values=result.values.with_levels(before.levels, f"The fitted levels of {expression!r}"),
    )


def _refuse_if_too_large(term: str, factors: list[tuple[Evaluated, bool]], room: int) -> None:
    sizes = [
        len(f.values.levels) - reduced
        if isinstance(f.values, Factor)
        else math.prod(f.values.shape[1:])
        for f, reduced in factors
    ]
    if (width := math.prod(sizes)) > room:
        raise DataError(
            f"The term {term!r} would have {width:,} columns, and there is room for {room:,}. Is "
            "it an identifier, or numbers held as text? If so many are meant, pass "
            "method='lbfgs', or a penalty where they outnumber the rows."
        )


def _coding(name: str, factor: Evaluated, reduced: bool) -> _Coding:
    values, contrasts = factor.values, factor.contrasts
    if not isinstance(values, Factor):
        if values.ndim == 1:
            return _Coding([name], numbers=values[:, None])
        fields = factor.fields or range(values.shape[1])
        return _Coding([f"{name}[{field}]" for field in fields], numbers=values)
    refuse_doubtful_text(name, values)
    levels = list(values.levels)
    if reduced and len(levels) == 1:
        raise DataError(
            f"The factor {name!r} has the one level {levels[0]!r}, so it has no effect to fit."
        )
    build = _usual_contrast if contrasts is None and len(levels) <= 100 else _contrast
    names, matrix = build(name, reduced, contrasts, *levels)
    return _Coding(names, codes=values.codes, contrast=matrix)


def _contrast(name: str, reduced: bool, contrasts: Any, *given: Any) -> tuple[list[str], Any]:
    """The names of a factor's columns, and its sparse levels-by-columns matrix."""
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    levels = list(given)
    try:
        contrasts = TreatmentContrasts if contrasts is None else contrasts
        if isinstance(contrasts, type) and issubclass(contrasts, Contrasts):
            contrasts = contrasts()
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        matrix = scipy.sparse.csr_array(contrasts.get_coding_matrix(levels, reduced, sparse=True))
        fields = contrasts.get_coding_column_names(levels, reduced)
    except (TypeError, ValueError) as error:
        raise ModelError(f"Cannot code {name!r}, whose levels are {levels}: {error}") from None
    template = contrasts.get_factor_format(levels, reduced)
    return [template.format(name=name, field=field) for field in fields], matrix


_usual_contrast = lru_cache(maxsize=256, typed=True)(_contrast)  # 1 and True read differently


def _width(codings: Sequence[_Coding]) -> int:
    return math.prod(len(coding.names) for coding in codings)


def _pieces(
    products: list[tuple[int, list[_Coding]]], rows: int, width: int, storage: Storage
) -> tuple[DensePiece | CodedPiece, ...]:
    small = storage == "dense" or (storage == "fitting" and rows * width <= _SMALL_CELLS)
    pieces: list[DensePiece | CodedPiece] = []
    columns: dict[int, Numbers] = {}
    codes: list[Numbers] = []
    values: list[Numbers | None] = []
    for first, codings in products:
        positions = range(first, first + _width(codings))
        numeric = [coding for coding in codings if coding.numbers is not None]
        matrix = numeric[0].numbers if len(codings) == len(numeric) == 1 else None
        by_columns = matrix is None or small or len(positions) == 1
        if (device.is_resident(matrix) and len(positions) > 1) or not (
            by_columns or (storage == "fitting" and np.asarray(matrix).flags.f_contiguous)
        ):
            pieces.append(DensePiece(positions, matrix))
        elif small or len(numeric) == len(codings) or len(positions) <= _NARROW:
            columns.update(zip(positions, _products(codings, rows), strict=True))
        else:
            scales = _products(numeric, rows) if numeric else [None]
            cells, contrast = _cells(codings)
            if (contrast.data == 1).all() and np.diff(contrast.indptr).max() == 1:
                slot = np.full(contrast.shape[0], width, np.int32)
                slot[np.diff(contrast.indptr) == 1] = first + contrast.indices
                codes += [slot[cell] for cell in cells]
                values += scales
            else:
                pieces.append(
                    CodedPiece(
                        positions, Stack(tuple(cells)), _scales(scales, rows), contrast.toarray()
                    )
                )
    resident = {at: columns.pop(at) for at in list(columns) if device.is_resident(columns[at])}
    narrow = {at: column for at, column in columns.items() if column.itemsize < 8}
    if small or storage == "uniform" or len(narrow) < _WORTH_A_PIECE:
        narrow = {}
    others = {at: column for at, column in columns.items() if at not in narrow}
    for group in resident, narrow, others:
        if group:
            pieces.append(DensePiece(tuple(group), Stack(tuple(group.values()))))
    if codes:
        pieces.append(CodedPiece(range(width), Stack(tuple(codes)), _scales(values, rows)))
    return tuple(pieces)


def _products(codings: Sequence[_Coding], rows: int) -> list[Numbers]:
    """The columns of a product, written out."""
    factors = [
        list(coding.numbers.T)
        if coding.numbers is not None
        else [column[coding.codes] for column in coding.contrast.toarray().T]
        for coding in reversed(codings)
    ]
    if not factors:
        return [np.broadcast_to(np.True_, rows)]
    return [reduce(lambda a, b: np.multiply(a, b, dtype=float), each) for each in product(*factors)]


def _cells(codings: Sequence[_Coding]) -> tuple[list[Numbers], Any]:
    """For each of a product's numeric columns, every row's cell; and the cells' contrast."""
    cells: list[Numbers] = [np.int32(0)]
    contrast = scipy.sparse.eye_array(1)
    for coding in reversed(codings):
        own = scipy.sparse.eye_array(len(coding.names)) if coding.codes is None else coding.contrast
        steps = range(own.shape[0]) if coding.codes is None else [coding.codes]
        cells = [cell * own.shape[0] + step for cell in cells for step in steps]
        contrast = scipy.sparse.kron(contrast, own, format="csr")
    contrast.eliminate_zeros()
    return cells, contrast


def _scales(values: Sequence[Numbers | None], rows: int) -> Stack | None:
    if all(column is None for column in values):
        return None
    return Stack(tuple(np.broadcast_to(1.0, rows) if c is None else c for c in values))
