"""One worker thread per core. NumPy and compiled JAX code both release the interpreter lock."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlik import device
from jaxlik.arrays import Numbers

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WORKERS = min(_CORES or 1, 8)  # beyond this, passes over the data wait on memory
_FACTORING = threading.Lock()


@cache
def _pool(name: str, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(WORKERS, thread_name_prefix=f"jaxlik-{name}")


def pool(name: str) -> ThreadPoolExecutor:
    """Work that waits for other work must be in another pool than that."""
    return _pool(name, os.getpid())


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The caller takes the first share, which saves waking a thread."""

    def share(first: int) -> list[Result]:
        return [work(item) for item in items[first::WORKERS]]

    others = [pool("blocks").submit(share, n) for n in range(1, min(WORKERS, len(items)))]
    shares = [share(0), *(other.result() for other in others)]
    return [shares[index % WORKERS][index // WORKERS] for index in range(len(items))]


def alone(compiled: Callable[..., Result], *arguments: Any) -> Result:
    """Run compiled code that factors matrices, while no other such code runs.

    jaxlib spreads a batch of factorizations over XLA's threads, and waits on one of those same
    threads. Two at once can leave none to do the work, and then both wait for ever.
    """
    with _FACTORING:
        return jax.block_until_ready(compiled(*arguments))


def all_finite(values: Numbers) -> bool:
    """A sum finds NaN and infinity without the memory that a mask would take."""

    if device.is_resident(values):
        return bool(jax.numpy.isfinite(values).all())

    def check(part: Numbers) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(part.sum()) or np.isfinite(part).all())

    return (
        all(in_parallel(check, np.array_split(values, WORKERS)))
        if values.size > 2e6
        else check(values)
    )
