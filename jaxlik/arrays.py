"""Array types, and the float64 setting that all of jaxlik's numbers rely on."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik.errors import Error

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = Any  # a NumPy array on the host, or a JAX array inside compiled code

EPSILON = float(np.finfo(np.float64).eps)
# For `array.at[index]` where the index is known to be in range, which spares the checks.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def library_of(array: Numbers) -> Any:
    """NumPy for an array on the host, where nothing needs compiling, and otherwise JAX's."""
    return jnp if isinstance(array, jax.Array) else np


def selector(rows: range | Indices) -> slice | Indices:
    """Consecutive rows as a slice, which copies nothing."""
    if isinstance(rows, range):
        return slice(rows.start, rows.stop)
    consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows


def enable_float64() -> None:
    if not jax.config.read("jax_enable_x64"):
        jax.config.update("jax_enable_x64", True)
        # Functions traced so far would go on seeing their NumPy constants as float32.
        jax.clear_caches()


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise Error(
            "JAX's float64 has been turned off, and float32 gives wrong standard errors. "
            "Call jax.config.update('jax_enable_x64', True)."
        )
