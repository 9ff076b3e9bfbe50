"""Parses an expression, which is Python in which backticks or Q("...") quote a column's name."""

import ast
import copy
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from jaxlik.data.names import BACKTICKS, LETTER, STRING, Name, from_backticks, in_backticks, quoted
from jaxlik.errors import ModelError

MODULES = ("np", "contr")
CODERS = ("C", "factor")
LEARNING = ("bs", "cc", "cr", "cs", "center", "scale", "standardize", "poly")
_BUILT_IN = (*MODULES, "pi")  # a column with such a name keeps its backticks
_TOKEN = re.compile(f"(?P<name>{BACKTICKS})|{STRING}|(?P<word>(?:{LETTER})+)", re.DOTALL)


class NotPython(ModelError):
    """The text is no expression, so it can only be a column's name."""


@dataclass(frozen=True, eq=False)
class Expression:
    """A tree whose names cannot be confused, since each kind has a spelling of its own.

    A variable is spelled as in a formula. A function or a module is followed by "()", and a call
    that learns from the data has its whole text there, so that it can be given its own state.
    """

    text: str  # in a standard form
    meaning: str  # the same, with Q() spelled as backticks are
    tree: ast.Expression
    variables: Mapping[str, str]  # the column that each one names
    functions: Mapping[str, str]  # the plain name of each
    learners: Mapping[str, ast.Call]  # by their text, which is the key of their state
    only_coded: frozenset[str]  # variables that are passed to C(), and not otherwise used
    attributes: frozenset[tuple[str, str]]  # of variables

    @property
    def column(self) -> str | None:
        """Its name, if the expression is one variable and nothing more."""
        body = self.tree.body
        return self.variables[body.id] if isinstance(body, ast.Name) else None


@lru_cache(maxsize=1024)
def parse_expression(expression: str) -> Expression:
    try:
        return _parsed(_tree(expression))
    except (RecursionError, MemoryError):  # the second is Python's parser's way of saying so
        raise ModelError(f"{expression[:40]!r}... is nested too deeply to read.") from None


def _parsed(tree: ast.Expression) -> Expression:
    text = ast.unparse(tree)
    tree = _Unquoted().visit(tree)
    meaning = ast.unparse(tree)
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    coders = [call for call in calls if called(call) in CODERS]
    owned = [(n.value, n.attr) for n in nodes if isinstance(n, ast.Attribute)]
    owners = [(owner, attribute) for owner, attribute in owned if isinstance(owner, ast.Name)]
    keys = {call.func: ast.unparse(call) for call in calls if called(call) in LEARNING}
    learners = {keys[call.func]: copy.deepcopy(call) for call in calls if call.func in keys}
    not_variables = {
        *(call.func for call in calls),
        *(contrast for call in coders for contrast in _contrasts(call)),
        *(owner for owner, _ in owners if owner.id in MODULES),
    }
    coded = {call.args[0] for call in coders if call.args}
    variables = {}
    functions = {}
    computed_with = set()
    for node in (node for node in nodes if isinstance(node, ast.Name)):
        if node in not_variables:
            name = node.id
            node.id = f"{keys.get(node, name)}()"
            functions[node.id] = name
        else:
            variables[node.id] = from_backticks(node.id) if node.id[0] == "`" else node.id
            if node not in coded:
                computed_with.add(node.id)
    attributes = frozenset((o.id, attribute) for o, attribute in owners if o.id in variables)
    only_coded = frozenset(variables.keys() - computed_with)
    return Expression(text, meaning, tree, variables, functions, learners, only_coded, attributes)


def coded_column(expression: str, bare: bool = False) -> str | None:
    """The column that is all of a factor, or that C() codes: if `bare`, with no other argument."""
    if isinstance(expression, Name):
        return expression
    parsed = parse_expression(expression)
    match parsed.tree.body:
        case ast.Call(func=ast.Name(id=coder), args=[ast.Name(id=name), *others], keywords=options):
            if parsed.functions[coder] in CODERS and not (bare and (others or options)):
                return parsed.variables[name]
    return parsed.column


def called(call: ast.Call) -> str | None:
    return call.func.id if isinstance(call.func, ast.Name) else None


def _contrasts(coder: ast.Call) -> list[ast.expr]:
    return [*coder.args[1:], *(k.value for k in coder.keywords if k.arg == "contrasts")]


def _spelled(name: str) -> str:
    return in_backticks(name) if name in _BUILT_IN else quoted(name)


def _tree(expression: str) -> ast.Expression:
    """Python reads the text with a stand-in for each name that it would refuse or alter."""
    prefix = "_name"
    while prefix in expression:
        prefix += "_"
    spellings: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        word = match["word"]
        # Python would turn a micro sign into a Greek mu, and so read another column.
        if not match["name"] and (not word or unicodedata.is_normalized("NFKC", word)):
            return match[0]
        alias = f"{prefix}{len(spellings)}"
        spellings[alias] = _spelled(word or from_backticks(match["name"]))
        return f" {alias} "

    try:
        tree = ast.parse(_TOKEN.sub(stand_in, expression).strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise NotPython(
            f"{expression!r} is neither a column nor a Python expression. Inside an "
            "expression, put `backticks` around a name that has spaces or dots, or is a keyword."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = spellings.get(node.id, node.id)
    return tree


class _Unquoted(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() | int() as name)]):
                return ast.copy_location(ast.Name(_spelled(str(name)), ast.Load()), node)
        return self.generic_visit(node)
