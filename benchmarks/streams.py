"""A logistic fit from Parquet: its passes, its time beside reading alone, and its peak memory."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WIDTH, GROUP = 20, 1_000_000
NAMES = [f"x{j}" for j in range(WIDTH)]
SLOPES = np.linspace(-0.5, 0.5, WIDTH)


def write(path, rows):
    rng = np.random.default_rng(rows)
    schema = pa.schema([*((name, pa.float64()) for name in NAMES), ("y", pa.int8())])
    with pq.ParquetWriter(path, schema) as writer:
        for _ in range(rows // GROUP):
            x = rng.normal(size=(WIDTH, GROUP))
            writer.write_table(
                pa.table([*x, np.int8(rng.logistic(size=GROUP) < SLOPES @ x)], schema)
            )


def read(path):
    """Seconds to read the file, by the faster of two ways, with every core."""
    file, seconds = pq.ParquetFile(path), []
    for batches in file.iter_batches(2**16), map(file.read_row_group, range(file.num_row_groups)):
        start = time.perf_counter()
        for _ in batches:
            pass
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def fit(path):
    """In a process of its own, so that the peak is the fit's."""
    import jaxlik as jl

    stream, passes, seconds = jl.stream(path), [], []
    pieces = stream.pieces
    stream.pieces = lambda names, *head: passes.extend([1] * (not head)) or pieces(names, *head)
    for _ in range(2):
        passes.clear()
        start = time.perf_counter()
        result = jl.glm("y ~ " + " + ".join(NAMES), "binomial").fit(stream)
        errors = np.asarray(result.se)
        seconds.append(time.perf_counter() - start)
    assert result.converged
    assert np.abs((np.asarray(result.params) - [0, *SLOPES]) / errors).max() < 4.5
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return len(passes), *seconds, int(peak.split()[1]) / 1000


def main():
    met = True
    for rows in 2_000_000, 20_000_000:
        with tempfile.TemporaryDirectory() as folder:
            write(path := f"{folder}/data.parquet", rows)
            reading = min(read(path), read(path))
            passes, first, warm, peak = json.loads(
                subprocess.check_output([sys.executable, __file__, path])
            )
        ratio = warm / (passes * reading)
        met &= rows < 20_000_000 or (passes <= 8 and ratio <= 2 and peak < 1000)
        print(
            f"{rows:>10,} x {WIDTH}  {passes} passes  first {first:5.1f} s  warm {warm:5.1f} s  "
            "one read "
            f"{reading:4.2f} s  {ratio:.2f} times the reading (at most 2)  peak {peak:.0f} MB",
            flush=True,
        )
    return met


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(fit(sys.argv[1])))
    else:
        raise SystemExit(0 if main() else 1)
