"""Exchanges results between the processes of JAX's distributed runtime."""

import pickle
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlik.errors import DataError, Error, ModelError

Result = TypeVar("Result")


def _gathered(value: Any) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(pickle.dumps(value), np.uint8)
    try:
        longest = int(process_allgather(np.int64(len(own))).max())
        room = max(2 ** (longest - 1).bit_length(), 4096)  # each length is compiled
        rows = process_allgather(np.pad(own, (0, room - len(own))))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise DataError(
            "Another process has died, or cannot be reached, so its rows are lost to this fit. "
            "Restart the whole job; start= can resume from the last callback."
        ) from error
    return [pickle.loads(row) for row in rows]


def from_all(work: Callable[[], Result], question: Hashable = None) -> list[Result]:
    """Each process's result, in their order. If one fails, all raise, so that none waits."""
    result, failure = None, None
    try:
        result = work()
    except Exception as error:
        failure = error
    text = failure and (str(failure) if isinstance(failure, Error) else repr(failure))
    reports = _gathered((result, text, isinstance(failure, ModelError), question))
    for process, (_, text, of_model, _) in enumerate(reports):
        if text is not None:
            raise (ModelError if of_model else DataError)(
                f"On process {process}: {text}"
            ) from failure
    if any(report[3] != question for report in reports):
        raise ModelError(
            "The processes are asking different things. Each must fit the same model, and then "
            "make the same calls in the same order."
        )
    return [report[0] for report in reports]
