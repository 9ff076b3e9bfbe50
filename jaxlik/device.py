"""Which device does the work, and how much to hand it at once."""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_default_device

from jaxlik.errors import ModelError

_LEAST_RESIDENT = 2**16  # cells; code that reads an array in place is compiled for its shape
_LEAST_ROOM = 1024  # small jobs share one compiled size


def current() -> Any:
    """JAX's default device, as this thread sees it."""
    return get_default_device()


def on_accelerator() -> bool:
    return current().platform != "cpu"


def sized(cpu: int, accelerator: int) -> int:
    """A CPU wants its work to fit in cache, and an accelerator wants enough to fill it."""
    return accelerator if on_accelerator() else cpu


def room_for(needed: float, most: int) -> int:
    """The length of a padded array, where `most` is a power of two.

    On a CPU, padding that is never touched costs nothing, so one compiled size serves all. An
    accelerator is sent all of it, so there the lengths go up in steps of four.
    """
    if not on_accelerator():
        return most
    return min(4 ** math.ceil(math.log(max(needed, _LEAST_ROOM), 4)), most)


def is_resident(values: Any) -> bool:
    """Whether this is a large array in the accelerator's memory, which is read where it is."""
    return (
        isinstance(values, jax.Array)
        and not isinstance(values, jax.core.Tracer)
        and values.size >= _LEAST_RESIDENT
        and on_accelerator()
        and values.devices() == {current()}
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
        own := [each for each in given if each.process_index == jax.process_index()]
    ):
        raise ModelError(
            f"devices= takes a list such as jax.devices(), or a count up to the {len(available)} "
            f"that this process has, not {given!r}."
        )
    return tuple(own), len(own) < len(given)


def first_of(given: Any) -> Any:
    """From `devices=`: the one for whatever work is not dealt among them, or None."""
    return next(iter(local_devices(given)[0]), None)


def power_of_two(limit: float, least: int, most: int) -> int:
    return 2 ** int(np.log2(np.clip(limit, least, most)))


def rounded_up(count: int) -> int:
    """To a power of two if it is small, and otherwise by at most a quarter."""
    step = power_of_two(2 * count - 1 if count < 2048 else count / 4, 128, 2**40)
    return -(-count // step) * step
