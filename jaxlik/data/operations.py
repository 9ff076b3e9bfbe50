"""The closed set of operations that jaxlik carries out itself, without Python's `eval`.

Only these may come from a file. None can call other code or write to its arguments, and each takes
time and memory in proportion to the rows.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from jaxlik.data.syntax import CODERS, Expression, called

MOST_BASIS_COLUMNS = 1000  # a cubic spline's cost grows with the square of this
MOST_DEGREE = 50  # no polynomial of a higher degree has any digits left
_LONGEST = 100_000  # characters; enough to list thousands of levels
_LONGEST_TEXT = 1000  # in quotes; np.where would repeat it in every row
_DEEPEST = 100  # well inside Python's limit on recursion

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
MATHEMATICS = (
    *("abs", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("floor", "ceil", "sin", "cos", "tan"),
)
# With the number of arguments. One more would be an array for NumPy to write to.
_NUMPY = {
    **dict.fromkeys(MATHEMATICS, 1),
    **dict.fromkeys(("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"), 1),
    **dict.fromkeys(("arccosh", "arctanh", "deg2rad", "rad2deg", "radians", "degrees"), 1),
    **dict.fromkeys(("cbrt", "square", "sign", "absolute", "fabs", "rint", "trunc"), 1),
    **dict.fromkeys(("power", "minimum", "maximum", "fmin", "fmax", "mod", "heaviside"), 2),
    **dict.fromkeys(("hypot", "arctan2", "logaddexp"), 2),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), 2),
    "logical_not": 1,
    **dict.fromkeys(("clip", "where"), 3),
}
_CONSTANTS = ("np.pi", "np.e", "np.inf", "np.nan")
_CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
)
_SCALINGS = ("center", "scale", "standardize")
# With their arguments after the first, as far as any is a size
_BASES = {"poly": ("degree",), "bs": ("df", "knots", "degree")}
_BASES |= dict.fromkeys(("cr", "cs", "cc"), ("df", "knots"))
_SIZES = {"degree": MOST_DEGREE, "df": MOST_BASIS_COLUMNS, "knots": MOST_BASIS_COLUMNS}


class _Kind(Enum):
    NUMBER = auto()
    LITERAL = auto()  # text, None, or a list
    COLUMN = auto()
    BASIS = auto()  # several columns, which would broadcast against one to n by n


class _NotClosed(Exception):
    pass


@lru_cache(maxsize=1024)
def is_closed(expression: Expression) -> bool:
    try:
        _require(len(expression.text) <= _LONGEST)
        _Grammar(expression.functions).kind(expression.tree.body)
    except _NotClosed:
        return False
    return True


def basis_columns(expression: Expression) -> float:
    """About how many columns the splines and polynomials in a closed expression have."""
    calls = [call for call in expression.learners.values() if called(call) in _BASES]
    return sum(sum(_sizes(str(called(call)), call).values()) for call in calls)


def has_dense_contrast(expression: Expression) -> bool:
    grammar = _Grammar(expression.functions)
    names = {grammar.name(node) for node in ast.walk(expression.tree)}
    return bool(names & (set(_CONTRASTS) - {"Treatment", "contr.treatment", "contr.SAS"}))


def exp10(exponent: Any) -> Any:
    """NumPy has none, and formulaic's is x ** 10."""
    return np.float64(10) ** exponent


def compute(expression: Expression, scope: Mapping[str, Any]) -> Any:
    """The value, from those of the variables and functions. Only the user's own needs `eval`."""
    if is_closed(expression):
        return _value(expression.tree.body, scope)
    return eval(compile(expression.tree, "<formula>", "eval"), dict(scope))


def _value(node: ast.expr | None, scope: Mapping[str, Any]) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value=value):
            return _fixed_width(value)
        case ast.Name(id=name) if name in scope:
            return scope[name]
        case ast.Name(id=name):
            raise NameError(f"name {name!r} is not defined", name=name)
        case ast.Attribute(value=module, attr=name):
            return getattr(_value(module, scope), name)
        case ast.List(elts=items):
            return [_value(item, scope) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item, scope) for item in items)
        case ast.Slice(lower=lower, upper=upper, step=step):
            return slice(_value(lower, scope), _value(upper, scope), _value(step, scope))
        case ast.Subscript(value=matrix, slice=index):
            return _value(matrix, scope)[_value(index, scope)]
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](_value(operand, scope))
        case (
            ast.BinOp(left=left, op=op, right=right)
            | ast.Compare(left=left, ops=[op], comparators=[right])
        ):
            return _fixed_width(_OPERATORS[type(op)](_value(left, scope), _value(right, scope)))
        case ast.Call(func=function, args=args, keywords=keywords):
            options = {str(keyword.arg): _value(keyword.value, scope) for keyword in keywords}
            arguments = [_value(argument, scope) for argument in args]
            return _fixed_width(_value(function, scope)(*arguments, **options))
    raise AssertionError(node)


def _fixed_width(value: Any) -> Any:
    """Python's own integers and strings can grow without limit, and NumPy's cannot."""
    if type(value) is int and abs(value) >= 2**64:
        return float(value)
    if type(value) is np.ndarray and value.dtype == object:
        return value.astype(str)
    return value


def _require(condition: object) -> None:
    if not condition:
        raise _NotClosed


def _number(node: ast.expr) -> float | None:
    """The value of arithmetic on plain numbers, in floats, which overflow where integers grow."""
    function: Callable[..., Any]
    operands: list[Any]
    match node:
        case ast.Constant(value=int() | float() as value):
            function, operands = float, [value]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            function, operands = _OPERATORS[type(op)], [_number(operand)]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [_number(left), _number(right)]
        case _:
            return None
    try:
        result = None if None in operands else float(function(*operands))
    except (ArithmeticError, TypeError):
        raise _NotClosed from None
    _require(result is None or math.isfinite(result))
    return result


class _Grammar:
    """Finds the kind of a node's value, and raises `_NotClosed` for any node outside the set."""

    def __init__(self, functions: Mapping[str, str]) -> None:
        self._functions = functions
        self._depth = 0

    def kind(self, node: ast.expr) -> _Kind:
        self._depth += 1
        _require(self._depth <= _DEEPEST)
        kind = self._kind(node)
        self._depth -= 1
        return kind

    def name(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=name):
                return self._functions.get(name)
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in self._functions:
                return f"{self._functions[module]}.{name}"
        return None

    def _kind(self, node: ast.expr) -> _Kind:
        match node:
            case ast.Constant(value=int() | float()):
                return _Kind.NUMBER
            case ast.Constant(value=str() | None as text):
                _require(len(text or "") <= _LONGEST_TEXT)
                return _Kind.LITERAL
            case ast.List(elts=items) | ast.Tuple(elts=items):
                self._constants(items)
                return _Kind.LITERAL
            case ast.Name(id=name) if name not in self._functions:
                return _Kind.NUMBER if name == "pi" else _Kind.COLUMN
            case ast.Attribute() if self.name(node) in _CONSTANTS:
                return _Kind.NUMBER
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._arithmetic(node, [operand])
            case ast.BinOp(left=matrix, op=ast.MatMult(), right=weights):
                _require(isinstance(weights, ast.List) and self._are_numbers(weights.elts))
                _require(self.kind(matrix) in (_Kind.COLUMN, _Kind.BASIS))
                return _Kind.COLUMN
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._arithmetic(node, [left, right])
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                kind = self._elementwise([left, right], text=True)
                _require(kind is not _Kind.NUMBER)
                return kind
            case ast.Subscript(value=matrix, slice=ast.Tuple(elts=[rows, columns])):
                return self._columns_of(matrix, rows, columns)
            case ast.Subscript(value=spline, slice=ast.Constant(value=int())):
                _require(self.kind(spline) is _Kind.BASIS)
                return _Kind.COLUMN
            case ast.Call():
                _require(all(k.arg and not k.arg.startswith("_") for k in node.keywords))
                return self._call(self.name(node.func) or "", node)
        raise _NotClosed

    def _are_numbers(self, nodes: list[ast.expr]) -> bool:
        return all(self.kind(node) is _Kind.NUMBER for node in nodes)

    def _constants(self, nodes: list[ast.expr]) -> None:
        _require(all(self.kind(node) in (_Kind.NUMBER, _Kind.LITERAL) for node in nodes))

    def _elementwise(self, nodes: list[ast.expr], text: bool = False) -> _Kind:
        kinds = [self.kind(node) for node in nodes]
        for node, kind in zip(nodes, kinds, strict=True):
            if kind is _Kind.LITERAL:  # text if that is allowed, or the None of np.clip
                _require(isinstance(node, ast.Constant) and isinstance(node.value, str) == text)
        return reduce(_broadcast, kinds, _Kind.NUMBER)

    def _arithmetic(self, node: ast.expr, operands: list[ast.expr]) -> _Kind:
        """It takes no text, which can be multiplied or formatted to any length."""
        kinds = [self.kind(operand) for operand in operands]
        _require(_Kind.LITERAL not in kinds)
        _number(node)
        return reduce(_broadcast, kinds)

    def _columns_of(self, matrix: ast.expr, rows: ast.expr, columns: ast.expr) -> _Kind:
        _require(self.kind(matrix) in (_Kind.COLUMN, _Kind.BASIS))
        _require(isinstance(rows, ast.Slice) and not (rows.lower or rows.upper or rows.step))
        if isinstance(columns, ast.Slice):
            self._constants([end for end in (columns.lower, columns.upper, columns.step) if end])
            return _Kind.BASIS
        if isinstance(columns, ast.List):
            _require(self._are_numbers(columns.elts))
            _require(len(columns.elts) <= MOST_BASIS_COLUMNS)
            return _Kind.BASIS
        _require(self.kind(columns) is _Kind.NUMBER and _number(columns) is not None)
        return _Kind.COLUMN

    def _call(self, name: str, call: ast.Call) -> _Kind:
        _require(call.args)
        first, *others = call.args
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        if name in ("I", "offset"):
            _require(not others and not options)
            kind = self.kind(first)
            # Of a number it is that number, which `_number` would not follow.
            _require(kind in (_Kind.COLUMN, _Kind.BASIS) or self._depth == 1)
            return kind
        if name in MATHEMATICS or (name.startswith("np.") and name[3:] in _NUMPY):
            _require(len(call.args) + len(options) == _NUMPY[name.removeprefix("np.")])
            _require(options.keys() <= {"a_min", "a_max", "min", "max"})
            kind = self._elementwise([*call.args, *options.values()], text=name == "np.where")
            _require(name != "np.where" or kind is not _Kind.NUMBER)
            return kind
        if name == "exp10":
            _require(not others and not options)
            return self._elementwise([first])
        if name in ("np.round", "np.isin", "np.digitize"):
            _require(len(others) + len(options) <= 1 and "out" not in options)
            self._constants([*others, *options.values()])
            return self._elementwise([first])
        kind = self.kind(first)
        if name in CODERS:
            _require(self._depth == 1)
            self._constants([options.pop("levels")] if "levels" in options else [])
            for contrast in *others, *options.values():
                self._contrast(contrast)
            return kind
        self._constants([*others, *options.values()])
        if name in _SCALINGS:
            _require(kind in (_Kind.COLUMN, _Kind.BASIS))
            return kind
        _require(name in _BASES and kind is _Kind.COLUMN)
        _require(all(size <= _SIZES[option] for option, size in _sizes(name, call).items()))
        return _Kind.BASIS

    def _contrast(self, node: ast.expr) -> None:
        if isinstance(node, ast.Call):
            _require(self.name(node.func) in _CONTRASTS and all(k.arg for k in node.keywords))
            self._constants([*node.args, *(keyword.value for keyword in node.keywords)])
        elif self.name(node) not in _CONTRASTS:
            self._constants([node])


def _broadcast(first: _Kind, second: _Kind) -> _Kind:
    shapes = {first, second} - {_Kind.NUMBER, _Kind.LITERAL}
    _require(len(shapes) < 2)
    return shapes.pop() if shapes else _Kind.NUMBER


def _sizes(basis: str, call: ast.Call) -> dict[str, float]:
    given = dict(zip(_BASES[basis], call.args[1:], strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg in _SIZES}
    return {option: _size(node) for option, node in given.items()}


def _size(node: ast.expr) -> float:
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return len(items)
        case ast.Constant(value=None):
            return 0
    size = _number(node)
    return math.inf if size is None else abs(size)
