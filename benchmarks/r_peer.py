"""A peer in R, kept running so that only its fit is timed. `Rscript` must be on the path."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

_SERVER = """
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  cat(format(suppressWarnings(eval(parse(text = line), globalenv())), digits = 15), "\\n")
  flush(stdout())
}
"""


@cache
def _process():
    script = Path(_folder().name) / "server.R"
    script.write_text(_SERVER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(["Rscript", script], text=True, **pipes)


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _numbers(code: str) -> np.ndarray:
    print(code, file=_process().stdin, flush=True)
    return np.array(_process().stdout.readline().split(), float)


def r_peer(package: str, data: pd.DataFrame, code: str) -> dict:
    """`code` reads `d`, and gives estimates and then their errors. Empty if R lacks the package."""
    loading = f"as.numeric(suppressMessages(require({package}, quietly = TRUE)))"
    if not shutil.which("Rscript") or not _numbers(loading)[0]:
        return {}
    data.to_csv(path := Path(_folder().name) / "data.csv", index=False)
    _numbers(f"d <- read.csv('{path.as_posix()}'); 0")
    return {f"R {package}": lambda: tuple(_numbers(code).reshape(2, -1))}
