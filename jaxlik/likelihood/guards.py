"""Limits that a density's author means, but that floating point turns into NaN.

They rely on forward mode, in which a `where` discards the derivative of its unused branch.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def _power(function: Callable[..., Array], base: Any, *others: Any) -> Array:
    """A power of zero, as at a dose of zero, has no slope in anything."""
    at_zero = lax.stop_gradient(function(base, *others))
    return jnp.where(base == 0, at_zero, function(jnp.where(base == 0, 1, base), *others))


def _product(function: Callable[..., Array], a: Any, b: Any) -> Array:
    """In `y * log(p)`, an outcome that did not happen adds nothing, even if p has rounded to 0."""
    return jnp.where(((a == 0) & jnp.isinf(b)) | ((b == 0) & jnp.isinf(a)), 0, function(a, b))


BY_PRIMITIVE: dict[str, Callable[..., Array]] = {"pow": _power, "sqrt": _power, "mul": _product}


@jax.custom_jvp
def certainty(log_density: Array) -> Array:
    """A row whose probability has rounded to one has no slope."""
    return log_density


@certainty.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (value,), (slope,) = primals, tangents
    return certainty(value), jnp.where(
        (jnp.abs(value) < 1e-100) & ~(jnp.abs(slope) > 1e-90), 0.0, slope
    )
