"""Ctrl-C stops a sampler that has far to go."""

import signal
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import jaxlik as jl
from jaxlik.bayes import nuts
from jaxlik.data.threads import WORKERS, pool


@pytest.fixture
def ctrl_c():
    """A job in the background ignores it. Some libraries make it restart a wait."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
def test_nuts_stops(line, monkeypatch):
    first = threading.Lock()
    steps = []

    def interrupt(count):
        steps.append(count)
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    @contextmanager
    def progress(*_):
        yield SimpleNamespace(update=interrupt)

    monkeypatch.setattr(nuts, "progress", progress)
    with pytest.raises(KeyboardInterrupt):
        jl.glm("y ~ x").fit(line).posterior(method="nuts", draws=2_000_000)
    everyone = threading.Barrier(WORKERS, timeout=60)  # passed only once no worker has a chain
    for future in [pool("chains").submit(everyone.wait) for _ in range(WORKERS)]:
        future.result()
    assert sum(steps) < 400_000  # less than one chain
