"""The expressions that a file may have jaxlik evaluate."""

from jaxlik.data.names import Name, name_or_code
from jaxlik.data.operations import is_closed
from jaxlik.data.syntax import parse_expression
from jaxlik.errors import ModelError


def is_allowed(expression: str) -> bool:
    if isinstance(name_or_code(expression), Name) and "__" not in expression:
        return True
    try:
        return is_closed(parse_expression(expression))
    except ModelError:
        return True  # it is no Python, so it can only be a column's name
