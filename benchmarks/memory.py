"""Peak memory beyond the caller's data, and how time grows with the rows. Linux only.

Each case runs in a process of its own, with compiling included in its peak.
"""

import re
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import timed

import jaxlik as jl

MEGABYTE = 2**20


def matrix(rows, width=20, dtype=np.float64):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width), dtype)
    y = (rng.logistic(size=rows) < x[:, 1]).astype(float)
    return jl.glm("y ~ X", "binomial"), {"y": y, "X": x}, x.nbytes + y.nbytes


def frame(rows, width=20):
    _, data, size = matrix(rows, width)
    table = pd.DataFrame(data["X"]).add_prefix("x").assign(y=data["y"])
    return jl.glm("y ~ .", "binomial"), table, size


def factor(rows, levels=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.integers(levels, size=rows)})
    table["y"] = rng.poisson(np.exp(0.3 * table.x + table.g % 3 / 3))
    return jl.glm("y ~ x + C(g)", "poisson"), table, table.memory_usage().sum()


CASES = {
    "matrix 5M x 20": lambda: matrix(5_000_000),
    "matrix 200k x 200": lambda: matrix(200_000, 200),
    "float32 matrix 5M x 20": lambda: matrix(5_000_000, dtype=np.float32),
    "data frame 5M x 20": lambda: frame(5_000_000),
    "factor 5M, 500 levels": lambda: factor(5_000_000),
    "factor 1M, 3000 levels": lambda: factor(1_000_000, 3000),
}


def resident(kind):
    return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name):
    model, data, size = CASES[name]()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    fit = model.fit(data)
    assert fit.converged
    extra, matrices = resident("VmHWM") - before, 8 * len(np.asarray(fit.se)) ** 2
    allowed = size + 5 * matrices + 300 * MEGABYTE
    print(
        f"{name:24} data {size / MEGABYTE:4.0f} MB  beyond it {extra / MEGABYTE:4.0f} MB  "
        f"(one copy, five matrices and 300 MB: {allowed / MEGABYTE:.0f})"
    )


def growth(name, build):
    def warm(rows):
        model, data, _ = build(rows)
        return statistics.median([timed(lambda: model.fit(data).se)[0] for _ in range(6)][1:])

    small, large = warm(500_000), warm(5_000_000)
    print(f"{name:24} 500k rows {small:.3f} s  5M rows {large:.3f} s  ratio {large / small:.1f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        for case in CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
        for build in matrix, frame, factor:
            growth(build.__name__, build)
