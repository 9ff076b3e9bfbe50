"""One worker thread per core. NumPy and compiled JAX code both release the interpreter lock."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxlik import device
from jaxlik.arrays import Numbers
from jaxlik.settings import working_on

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WORKERS = min(_CORES or 1, 8)  # beyond this, passes over the data wait on memory
_thread = threading.local()  # a worker's has the name of its `pool`


class _Pool(ThreadPoolExecutor):
    def submit(self, work: Callable[..., Result], /, *given: Any, **named: Any) -> Future[Result]:
        """JAX's settings belong to a thread, so a worker is given those of its caller."""
        place = jax.config.jax_default_device  # type: ignore[attr-defined]

        def run() -> Result:
            with jax.default_device(place), working_on():
                return work(*given, **named)

        return super().submit(run)


@cache
def _pool(name: str, process: int) -> _Pool:
    """Keyed by process, because threads do not survive a fork."""
    return _Pool(WORKERS, f"jaxlik-{name}", setattr, (_thread, "pool", name))


def pool(name: str) -> ThreadPoolExecutor:
    """Work that waits for other work must be in another pool than that."""
    return _pool(name, os.getpid())


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The caller takes the first share, which saves waking a thread.

    A worker that calls this does all the work itself, since the others may be waiting as it is.
    """

    def share(first: int) -> list[Result]:
        return [work(item) for item in items[first::WORKERS]]

    if getattr(_thread, "pool", None) == "blocks":
        return [work(item) for item in items]
    others = [pool("blocks").submit(share, n) for n in range(1, min(WORKERS, len(items)))]
    shares = [share(0), *(other.result() for other in others)]
    return [shares[index % WORKERS][index // WORKERS] for index in range(len(items))]


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


class _SerialBlas:
    """BLAS's count of threads is the process's, so the last fit to leave puts it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


serial_blas = _SerialBlas()


def all_finite(values: Numbers) -> bool:
    """A sum finds NaN and infinity without the memory that a mask would take."""

    if device.is_resident(values):
        return bool(jnp.isfinite(values).all())

    def check(part: Numbers) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(part.sum()) or np.isfinite(part).all())

    return (
        all(in_parallel(check, np.array_split(values, WORKERS)))
        if values.size > 2e6
        else check(values)
    )
