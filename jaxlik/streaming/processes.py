"""Exchanges results between the processes of JAX's distributed runtime."""

import io
import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxlik.data.plain import EXCHANGED, array_bytes, packed, read_array, unpacked
from jaxlik.errors import DataError, Error, ModelError

Result = TypeVar("Result")
_SHARED = "Every process that is still running has been told."
_progress = [0, 0]  # the data sets that this process has pooled, and its exchanges since the last


class _Report(NamedTuple):
    progress: list[int]
    question: Hashable
    result: Any = None
    failure: str | None = None
    of_model: bool = False


def begin() -> int:
    """Numbers a new data set. Each process must begin the same ones, in the same order."""
    _progress[:] = _progress[0] + 1, 0
    return _progress[0]


def _shared(error: Error) -> Error:
    error.add_note(_SHARED)
    return error


def encoded(value: Any) -> bytes:
    """A line of JSON, and then the arrays. Unlike a pickle, it cannot make its reader run code."""
    arrays: list[np.ndarray] = []
    content = packed(value, arrays)
    parts = [array_bytes(array) for array in arrays]
    return b"".join([json.dumps([content, [len(part) for part in parts]]).encode(), b"\n", *parts])


def decoded(message: bytes) -> Any:
    """Padding after the message is ignored."""
    file = io.BytesIO(message)
    content, sizes = json.loads(file.readline())
    arrays = [read_array(io.BytesIO(part), len(part)) for part in map(file.read, sizes)]
    return unpacked(content, arrays.__getitem__, EXCHANGED)


def _gathered(message: bytes) -> list[_Report]:
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(message, np.uint8)
    try:
        longest = int(process_allgather(np.int64(len(own))).max())
        room = max(2 ** (longest - 1).bit_length(), 4096)  # each length is compiled
        rows = process_allgather(np.pad(own, (0, room - len(own))))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise _shared(
            DataError(
                "Another process has died, or cannot be reached, so its rows are lost to this fit. "
                "Restart the whole job; start= can resume from the last callback."
            )
        ) from error
    return [_Report(*decoded(row.tobytes())) for row in rows]


def _exchanged(question: Hashable, result: Any, failure: BaseException | None) -> list[_Report]:
    """One that has gone on to later data waits here, while those behind it give up their call."""
    _progress[1] += 1
    text = (
        None if failure is None else str(failure) if isinstance(failure, Error) else repr(failure)
    )
    own = _Report(list(_progress), question, result, text, isinstance(failure, ModelError))
    message = encoded(own)
    while True:
        reports = _gathered(message)
        sets = [report.progress[0] for report in reports]
        if min(sets) == max(sets) or own.progress[0] < max(sets):
            return reports


def from_all(work: Callable[[], Result], question: Hashable = None) -> list[Result]:
    """Each process's result, in their order. If one fails, all raise, so that none waits."""
    result, failure = None, None
    try:
        result = work()
    except Exception as error:
        failure = error
    reports = _exchanged(question, result, failure)
    for process, report in enumerate(reports):
        if report.failure is not None:
            kind = ModelError if report.of_model else DataError
            raise _shared(kind(f"On process {process}: {report.failure}")) from failure
    if any(report[:2] != (_progress, question) for report in reports):
        raise _shared(
            ModelError(
                "The processes are asking different things. Each must fit the same model, and then "
                "make the same calls in the same order."
            )
        )
    return [report.result for report in reports]


@contextmanager
def failing_together() -> Iterator[None]:
    """Tells the others of an error between two exchanges, as in a callback."""
    try:
        yield
    except Exception as error:
        if _SHARED not in getattr(error, "__notes__", ()):
            _exchanged(None, None, error)
        raise
