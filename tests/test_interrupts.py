"""Ctrl-C stops a sampler that would run for hours."""

import signal
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import jaxlik as jl
from jaxlik.bayes import nuts
from jaxlik.data.threads import WORKERS, pool


def test_nuts_stops(line, monkeypatch):
    first = threading.Lock()

    def interrupt(_):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    @contextmanager
    def progress(*_):
        yield SimpleNamespace(update=interrupt)

    monkeypatch.setattr(nuts, "progress", progress)
    with pytest.raises(KeyboardInterrupt):
        jl.glm("y ~ x").fit(line).posterior(method="nuts", draws=50_000_000)
    everyone = threading.Barrier(WORKERS, timeout=60)  # passed only once no worker has a chain
    for future in [pool("chains").submit(everyone.wait) for _ in range(WORKERS)]:
        future.result()
