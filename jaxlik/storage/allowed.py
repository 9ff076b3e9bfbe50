"""The expressions that a file may have jaxlik evaluate: arithmetic, and some listed functions."""

import ast
import re

from jaxlik.data.expressions import parse_expression
from jaxlik.errors import ModelError

_MATHEMATICS = {
    *("abs", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil"),
    *("sin", "cos", "tan", "pi"),
}
_NUMPY = _MATHEMATICS | {
    *("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "cbrt", "square", "power"),
    *("minimum", "maximum", "clip", "where", "sign", "round", "isin", "e"),
}
_CALLS = _MATHEMATICS | {
    *(
        "C",
        "I",
        "factor",
        "offset",
        "bs",
        "cc",
        "cr",
        "cs",
        "center",
        "scale",
        "standardize",
        "poly",
    ),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
}
_ATTRIBUTES = {"np": _NUMPY, "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"}}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.Tuple),
    *(ast.Subscript, ast.Slice, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def is_allowed(expression: str) -> bool:
    if re.fullmatch(r"[\w.]+", expression) and "__" not in expression:
        return True  # such as ph.ecog: a name, and nothing is called
    try:
        tree = ast.parse(parse_expression(expression)[0], mode="eval")
    except ModelError:
        return True  # it is no Python, so it can only be a column's name
    except (ValueError, RecursionError):
        return False
    return all(map(_is_allowed, ast.walk(tree)))


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name in _CALLS
        case ast.Call(func=function):
            return isinstance(function, ast.Attribute)
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return name in _ATTRIBUTES.get(owner, ())
        case ast.Name(id=name) | ast.keyword(arg=str(name)):
            return not name.startswith("__") and not (
                isinstance(node, ast.keyword) and name.startswith("_")
            )
        case ast.Constant(value=str(text)):
            # formulaic pastes parts of an expression into code of its own, between quotes.
            return text.isprintable() and not set(text) & set("\"'`\\")
        case ast.Constant(value=value):
            return isinstance(value, int | float | None)
    return isinstance(node, _SYNTAX)
