"""Array types, and the float64 setting that all of jaxlik's numbers rely on."""

from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik.errors import Error

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = Any  # a NumPy array on the host, or a JAX array inside compiled code

EPSILON = float(np.finfo(np.float64).eps)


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
