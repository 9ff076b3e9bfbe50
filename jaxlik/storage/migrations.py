"""Brings the content of an older file to the present format."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlik.data.names import BACKTICKS, STRING, Name, from_backticks, masked
from jaxlik.data.syntax import LEARNING, called, parse_expression
from jaxlik.errors import ModelError, listing
from jaxlik.storage.saving import with_arguments

_ANY_SUFFIX = "_ANY_SUFFIX"
_OLD_EXP10 = (
    "In jaxlik 0.2.0 and before, exp10(x) wrongly gave x ** 10, as it did in this fit. Fit again "
    "to mend it"
)


def upgraded(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        _to_version_2(content)
    if version < 3:
        _to_version_3(content)
    return content


def _to_version_2(content: dict[str, Any]) -> None:
    content |= {"state": (), "latent": None}
    if recipe := content["recipe"]:
        recipe["family"] = (recipe["family"],)
    for design in content["designs"].values():
        design["absorbed"] = False


def _to_version_3(content: dict[str, Any]) -> None:
    content |= {"columns": None, "probes": None}
    covariance = content["covariance"]
    covariance["small_sample"] = bool(covariance["dof"] < np.inf)
    with_arguments(content, _marked)
    if _has_exp10(content):
        content["data_notes"] = (*content["data_notes"], _OLD_EXP10)
        content["cannot_predict"] = _OLD_EXP10
    for design in content["designs"].values():
        design["terms"] = [
            (tuple(Name(factor) if factor in quoted else factor for factor in factors), quoted)
            for factors, quoted in design["terms"]
        ]
        if shared := _rename_state(design):
            note = (
                f"In jaxlik 0.2.0 and before, {listing(shared)} wrongly shared one set of "
                "constants, as they still do in this fit. Fit again to mend it"
            )
            content["data_notes"] = (*content["data_notes"], note)


def _has_exp10(content: dict[str, Any]) -> bool:
    texts: list[str] = []

    def noted(text: str) -> str:
        texts.append(text)
        return text

    with_arguments(content, noted)
    texts.append((content["recipe"] or {}).get("formula", ""))
    for design in content["designs"].values():
        texts += design["offsets"]
        texts += [f for factors, quoted in design["terms"] for f in factors if f not in quoted]
    return any(re.search(r"(?<![\w.])exp10\s*\(", masked(text)) for text in texts)


def _marked(text: str) -> str:
    """A name such as ph.ecog, which would otherwise be taken for an attribute of ph."""
    return Name(text) if re.fullmatch(r"(?!np\.)[^\W\d]\w*\.[\w.]*", text) else text


def _rename_state(design: dict[str, Any]) -> list[str]:
    """Keys each transform's state by its exact text. Returns those that had one state for all."""
    old_state = design["state"]
    state: dict[str, Any] = {}
    users: dict[str, set[str]] = {}
    ambiguous = set()
    expressions = (f for factors, quoted in design["terms"] for f in factors if f not in quoted)
    for expression in dict.fromkeys(expressions) if old_state else ():
        for old, new in dict.fromkeys(_keys(expression)):
            if _ANY_SUFFIX in old:  # such keys were stored in the order of their use
                pattern = re.compile(re.escape(old).replace(_ANY_SUFFIX, "_[a-z]{10}"))
                old = next((k for k in old_state if k not in users and pattern.fullmatch(k)), old)
            if old in old_state:
                users.setdefault(old, set()).add(new)
                if not _same(state.setdefault(new, old_state[old]), old_state[old]):
                    ambiguous.add(new)
    # One text cannot have two states. Without any, a prediction says that it cannot be made.
    design["state"] = {key: own for key, own in state.items() if key not in ambiguous}
    shared = [keys for old, keys in users.items() if len(keys) > 1 and old_state[old]]
    return sorted({key for keys in shared for key in keys})


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    return first is second or np.array_equal(first, second)


def _keys(expression: str) -> Iterator[tuple[str, str]]:
    """For each transform that learns, the key of its state in formats 1 and 2, and in this one."""
    try:
        parsed = parse_expression(expression)
    except ModelError:
        return
    old = (node for node in ast.walk(_old_tree(expression)) if isinstance(node, ast.Call))
    new = (node for node in ast.walk(parsed.tree) if isinstance(node, ast.Call))
    for before, now in zip(old, new, strict=True):
        if called(before) in LEARNING:
            yield ast.unparse(before), str(called(now)).removesuffix("()")


def _old_tree(expression: str) -> ast.AST:
    """With the stand-ins that those formats had for quoted names. Two names could get the same."""
    used: set[str] = set()

    def stand_in(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        if (name := from_backticks(match[1])).isidentifier():
            return name
        alias = "_quoted_" + re.sub(r"\W|^(?=\d)", "_", name)
        while alias in used:  # a second use had random letters after it
            alias += _ANY_SUFFIX
        used.add(alias)
        return re.sub(f"({_ANY_SUFFIX})+", _ANY_SUFFIX, alias)

    class Unquoted(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            if called(node) != "Q":
                return self.generic_visit(node)
            used.add(alias := f"_quoted_{len(used)}_")
            return ast.Name(alias)

    source = re.sub(f"({BACKTICKS})|{STRING}", stand_in, expression)
    tree = Unquoted().visit(ast.parse(source, mode="eval"))
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {node.id for node in functions if isinstance(node, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in functions and node.id in names:
            node.id = f"_column_{node.id}"
    return tree
