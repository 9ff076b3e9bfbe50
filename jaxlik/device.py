"""How much work to hand the device at once."""

from typing import Any

import jax
import numpy as np

from jaxlik.errors import ModelError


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


def local_devices(given: Any) -> tuple[tuple[Any, ...], bool]:
    """From `devices=`: those of this process, and whether some are another's."""
    if given is None:
        return (), False
    available = jax.local_devices()
    if isinstance(given, int | np.integer) and 1 <= given <= len(available):
        given = available[:given]
    given = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, jax.Device) for each in given) or not (
        own := [d for d in given if d in available]
    ):
        raise ModelError(
            f"devices= takes a list such as jax.devices(), or a count up to the {len(available)} "
            f"that this process has, not {given!r}."
        )
    return tuple(own), len(own) < len(given)


def power_of_two(limit: float, least: int, most: int) -> int:
    return 2 ** int(np.log2(np.clip(limit, least, most)))


def rounded_up(count: int) -> int:
    """To a power of two if it is small, and otherwise by at most a quarter."""
    step = power_of_two(2 * count - 1 if count < 2048 else count / 4, 128, 2**40)
    return -(-count // step) * step
