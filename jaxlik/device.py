"""How much work to hand the device at once."""

from typing import Any

import jax
import numpy as np


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def sized(cpu: int, accelerator: int) -> int:
    """A CPU wants its work to fit in cache, and an accelerator wants enough to fill it."""
    return accelerator if on_accelerator() else cpu


def is_resident(values: Any) -> bool:
    """Whether this is a matrix in an accelerator's memory, which is never brought to the host."""
    return (
        isinstance(values, jax.Array)
        and values.ndim > 1
        and values.shape[1] > 1
        and on_accelerator()
    )


def power_of_two(limit: float, least: int, most: int) -> int:
    return 2 ** int(np.log2(np.clip(limit, least, most)))
