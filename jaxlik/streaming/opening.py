"""From whatever was passed as data, and the devices, to a `Problem`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

from jaxlik.data.design import Design
from jaxlik.data.table import Stream
from jaxlik.device import local_devices
from jaxlik.errors import ModelError
from jaxlik.estimation.binding import bind, weighted
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.search import MOST_PARAMETERS
from jaxlik.streaming import processes
from jaxlik.streaming.binding import bind_stream
from jaxlik.streaming.streams import Chunks


def _is_pooled(devices: Any) -> bool:
    """In a distributed job the processes pool their rows, unless `devices` are all this one's."""
    return local_devices(devices)[1] or (devices is None and jax.process_count() > 1)


def in_step(devices: Any) -> AbstractContextManager[None]:
    """For a whole call on pooled rows, so that no process waits for one that has failed."""
    return processes.failing_together() if _is_pooled(devices) else nullcontext()


def devices_for_many(devices: Any) -> tuple[Any, ...]:
    """`fit_many` cannot pool rows, and must not seem to where `fit` would."""
    if _is_pooled(devices):
        raise ModelError(
            "In a distributed job, fit pools the rows of all the processes, but fit_many reads "
            "only this one's. Give each process whole groups, and pass devices=jax.local_devices()."
        )
    return local_devices(devices)[0]


def open_problem(
    definition: Definition,
    data: Any,
    weights: Mapping[str, Any],
    missing: str,
    most: int = MOST_PARAMETERS,
    devices: Any = None,
    like: Sequence[Design] = (),
    state: Any = (),
) -> Problem:
    own, streamed = local_devices(devices)[0], isinstance(data, Stream)
    pooled = processes.begin() if _is_pooled(devices) else 0
    if streamed and not all(isinstance(given, str | None) for given in weights.values()):
        raise ModelError("A stream's weights must be one of its columns, or an expression.")
    definition, table, chosen = weighted(definition, {} if streamed else data, **weights)
    if not (streamed or pooled):
        return bind(definition, table, chosen, missing, most, like, state, devices=own)
    stream = data if streamed else Chunks(lambda: [table])
    problem = bind_stream(
        definition, stream, chosen, missing, most, own, pooled, not streamed, like, state
    )
    table.origin.seal()  # a later pass, as for clusters, reads it again
    return problem
