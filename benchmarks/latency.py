"""The loop of prototyping: whole scripts, small fits, an edited density, and a first large fit."""

import compileall
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import jaxlik as jl

PATH = Path(__file__).parents[1] / "examples/data/programmers.csv"
COLUMNS = pd.read_csv(PATH).to_dict("list")
SCRIPTS = {
    "statsmodels": f"""
import pandas as pd, statsmodels.formula.api as smf
print(smf.logit("success ~ months", pd.read_csv({str(PATH)!r})).fit(disp=0).summary())""",
    "glm": f"""
import pandas as pd, jaxlik as jl
print(jl.glm("success ~ months", "binomial").fit(pd.read_csv({str(PATH)!r})))""",
    "own density": f"""
import jax, jaxlik as jl
def logpdf(p, d): return d.success * (p.a + p.b * d.months) - jax.nn.softplus(p.a + p.b * d.months)
print(jl.Model(logpdf, {{"a": 0.0, "b": 0.0}}).fit({COLUMNS}))""",
}
FIRST_LARGE = """
import sys, time
from engine import logistic
race = logistic(1_000_000, 20, 1)
import formulaic
work, start = [race.ours, race.peers["scikit-learn"]][int(sys.argv[1])], time.perf_counter()
work()
print(time.perf_counter() - start)"""


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def python(*words):
    return subprocess.check_output([sys.executable, "-c", *words], cwd=Path(__file__).parent)


def report(name, value, unit, least=0.0, most=np.inf):
    met, target = least <= value <= most, f"at least {least}" if least else f"at most {most}"
    print(f"{name:42} {value:5.2f} {unit} ({target}){'' if met else '  MISSED'}", flush=True)
    return met


def scripts():
    compileall.compile_dir(jl.__path__[0], quiet=1)  # as pip has done for the peer
    times = np.median([[seconds(python, code) for code in SCRIPTS.values()] for _ in range(7)], 0)
    yield report(
        "whole script, glm", times[1] / times[0], f"times statsmodels' {times[0]:.2f} s", most=1.6
    )
    yield report("whole script, own density", times[2] / times[0], "times that", most=1.25)
    ours, theirs = np.median([[float(python(FIRST_LARGE, k)) for k in "01"] for _ in range(3)], 0)
    yield report(
        "first call, 1,000,000 x 20",
        ours / theirs,
        f"times scikit-learn's {theirs:.2f} s",
        most=1.5,
    )


def table(rng, rows):
    d = pd.DataFrame(
        {"x": rng.normal(size=rows), "z": rng.normal(size=rows), "g": rng.choice(list("abc"), rows)}
    )
    return d.assign(y=1 * (rng.logistic(size=rows) < d.x), n=rng.poisson(np.exp(d.x / 2)))


def small_fits(rng):
    for formula, family, peer in (
        ("y ~ x", "binomial", smf.logit),
        ("y ~ x + z + g", "binomial", smf.logit),
        ("n ~ x * g + I(z**2)", "poisson", smf.poisson),
        ("z ~ x + g", "normal", smf.ols),
    ):

        def ours(d, formula=formula, family=family):
            return jl.glm(formula, family).fit(d).se.x

        def theirs(d, formula=formula, peer=peer):
            return peer(formula, d).fit(disp=0).bse["x"]

        tables = [table(rng, rows) for rows in rng.permutation(np.arange(60, 1000))[:100]]
        np.testing.assert_allclose(ours(tables[0]), theirs(tables[0]), 1e-5)
        times = np.median([[seconds(work, d) for work in (ours, theirs)] for d in tables[1:]], 0)
        yield report(
            f"warm {formula}", times[1] / times[0], "times as fast as statsmodels", least=2
        )


def pauses(rng):
    def fitted(power):
        def logpdf(p, d):
            return jl.families.normal.logpdf(d.z, p, mu=p.a + p.b * d.x**power)

        params = {"a": 0.0, "b": 0.0, "sigma": jl.positive()}
        return jl.Model(logpdf, params, mean=lambda p, d: p.a + p.b * d.x**power).fit(data)

    data = table(rng, 200)
    fit = fitted(1)
    yield report(
        "refit after editing the density",
        statistics.median(seconds(fitted, k) for k in (2, 3, 4)),
        "s",
        most=0.7,
    )
    for name, work in {
        "table": fit.table,
        "derive": lambda: fit.derive(lambda p: p.a / p.sigma),
        "Wald test": lambda: fit.test(lambda p: p.b * p.sigma),
        "predict": fit.predict,
    }.items():
        yield report(f"first {name}", seconds(work), "s", most=0.2)


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    met = [*scripts(), *small_fits(rng), *pauses(rng)]
    raise SystemExit(0 if all(met) else 1)
