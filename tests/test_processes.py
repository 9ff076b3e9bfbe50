"""Several devices, and two processes on this machine's loopback address."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import worker
from numpy.testing import assert_allclose


def run(*commands):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    jobs = [
        subprocess.Popen(
            [sys.executable, worker.__file__, *words],
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for words in commands
    ]
    try:
        return [json.loads(job.communicate(timeout=200)[0].splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


def test_rows_and_fits_dealt_among_devices():
    (found,), fit = run(["sharded"]), worker.MODEL.fit(worker.table())
    assert found["used"] == 3
    assert_allclose([found["fit"], found["streamed"]], [worker.answers(fit)] * 2, 1e-8)
    assert_allclose(found["bootstrap"], fit.bootstrap(20).estimates, 1e-6)
    assert_allclose(
        found["many"], np.asarray(worker.MODEL.fit_many(worker.table(), by="id").se), 1e-8
    )


def test_two_processes_get_one_fit_and_share_their_faults():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    first, second = run(*(["pooled", address, rank] for rank in "01"))
    wanted = worker.answers(worker.MODEL.fit(worker.table()))
    assert first["fit"] == second["fit"]
    assert "Observations 900" in second["printed"]
    for found in first, second:
        assert_allclose([found["fit"], found["streamed"]], [wanted] * 2, 1e-8)
        assert found["alone"] == 300
        assert "fit_many reads only this one's" in found["many"]
        assert found["many alone"] == 2
        assert_allclose(found["by day"], wanted[-6:-2])
        assert found["bad row"].startswith("On process 1: Column 'x' has no value in row 5 ")
        assert "division by zero" in found["callback"]
        assert_allclose(found["in step again"], wanted[-2])
        assert "same rows" in found["twice"]
        assert "asking different things" in found["astray"]
    assert "asking different things" in first["left behind"]
    assert "has died" in first["death"]
