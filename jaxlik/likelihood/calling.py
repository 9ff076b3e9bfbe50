"""Calls a user's function on traced values, and explains the mistakes that this brings out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, errors

from jaxlik.errors import Error, ModelError

_BRANCH = (
    "uses a Python `if`, `while`, `and`, `or`, `min` or `max` on a parameter or on data. JAX "
    "traces the function without values, so write jnp.where(condition, a, b), `&`, `|`, "
    "jnp.minimum or jnp.maximum."
)
_NUMPY = (
    "passes a parameter or data to NumPy, SciPy or `math`, or indexes a NumPy array or a list "
    "with one. Use jax.numpy and jax.scipy, as in jnp.log(x) and jnp.asarray(table)[i]."
)
WHOLE_COLUMN = (
    "sees one observation at a time, so each column is a single value there. Compute a "
    "whole-column statistic beforehand, as a new column, or pass joint=True to see all rows."
)


def call(what: str, function: Callable[..., Any], *arguments: Any, by_row: bool = False) -> Array:
    """The function's result as a float64 array."""
    if isinstance(function, jax.stages.Wrapped):  # records cannot pass through the user's jit
        function = function.__wrapped__  # type: ignore[attr-defined]
    try:
        result = function(*arguments)
    except Error:
        raise
    except errors.TracerBoolConversionError as error:
        raise ModelError(f"{what} {_BRANCH}") from error
    except (
        errors.TracerArrayConversionError,
        errors.TracerIntegerConversionError,
        errors.ConcretizationTypeError,
    ) as error:
        raise ModelError(f"{what} {_NUMPY}") from error
    except Exception as error:
        reason = f"{what} failed with {type(error).__name__}: {error}"
        unsized = any(
            sign in str(error)
            for sign in (
                "unsized",
                "0-d",
                "dimension 0",
                "ndim=0",
                "ndim 0",
                "one dimensional",
                "tuple index",
            )
        )
        raise ModelError(
            f"{reason}\nIt {WHOLE_COLUMN}" if by_row and unsized else reason
        ) from error
    try:
        if result is None or jnp.iscomplexobj(result := jnp.asarray(result)):
            raise TypeError
        return result.astype(float)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must return real numbers, not {result!r}.") from None


def one_number(what: str, result: Array, advice: str = "") -> Array:
    if result.size != 1:
        raise ModelError(
            f"{what} must return one number, not an array of shape {result.shape}.{advice}"
        )
    return result.reshape(())
