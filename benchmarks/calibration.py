"""The size of each test and the coverage of each interval, over simulated data sets."""

import argparse
import warnings
from collections import defaultdict

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.stats import norm
from scipy.special import expit

import jaxlik as jl


def covers(limits, truth):
    lower, upper = np.ravel(limits)
    return lower <= truth <= upper


def tests(fit, null):
    return {f"{m} test": fit.test(null, m).pvalue < 0.05 for m in ("wald", "lr", "score")}


def intervals(fit, label, truth):
    return {
        f"{m} interval": covers(fit.confint(label, method=m), truth) for m in ("wald", "profile")
    }


def logistic(rng):
    x, z = rng.normal(size=(2, 100))
    fit = jl.glm("y ~ x + z", "binomial").fit({"x": x, "z": z, "y": rng.random(100) < expit(x)})
    refits = fit.bootstrap(512, seed=rng.integers(2**31))
    return (
        tests(fit, ["z"])
        | intervals(fit, "x", 1.0)
        | {
            f"{m} interval": covers(refits.confint(method=m).loc["x"], 1.0)
            for m in ("percentile", "bca")
        }
    )


def normal(rng):
    x, z = rng.normal(size=(2, 16))
    y = x + rng.normal(size=16)
    fit = jl.glm("y ~ x + z").fit({"x": x[1:], "z": z[1:], "y": y[1:]})
    large = intervals(fit.with_cov(small_sample=False), "x", 1.0)
    forecast = fit.prediction_interval({"x": x[:1], "z": z[:1]}).iloc[0, 1:]
    return (
        tests(fit, ["z"])
        | intervals(fit, "x", 1.0)
        | {"prediction interval": covers(forecast, y[0])}
        | {f"large-sample {name}": covered for name, covered in large.items()}
    )


def clustered(rng):
    g = np.arange(40).repeat(10)
    x = rng.normal(size=400) + rng.normal(size=40)[g]
    fit = jl.glm("y ~ x").fit({"x": x, "g": g, "y": rng.normal(size=400) + rng.normal(size=40)[g]})
    robust = fit.with_cov(cluster="g")
    return {
        "naive wald interval": covers(fit.confint("x"), 0.0),
        "cluster wald interval": covers(robust.confint("x"), 0.0),
        "cluster score test": robust.test(["x"], "score").pvalue < 0.05,
    }


def boundary(rng):
    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, 0, jnp.sqrt(1 + p.extra)), {"extra": jl.positive()}
    )
    return {
        "lr test": model.fit({"y": rng.normal(size=200)}).test({"extra": 0}, "lr").pvalue < 0.05
    }


def return_level(rng):
    def gumbel(p, d):
        z = (d.y - p.loc) / p.scale
        return -z - jnp.exp(-z) - jnp.log(p.scale)

    truth = -np.log(-np.log(0.99))
    fit = jl.Model(gumbel, {"loc": 0.0, "scale": jl.positive()}).fit({"y": rng.gumbel(size=25)})
    level = fit.derive(lambda p: p.loc + truth * p.scale)
    return {f"{m} interval": covers(level.confint(method=m), truth) for m in ("wald", "profile")}


DESIGNS = {
    "logistic, n = 100": logistic,
    "normal, n = 15": normal,
    "40 clusters of 10": clustered,
    "variance of zero, n = 200": boundary,
    "Gumbel 100-year level, n = 25": return_level,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=2000)
    count = parser.parse_args().sets
    warnings.simplefilter("ignore", jl.FitWarning)
    rows = {}
    for name, design in DESIGNS.items():
        outcomes = defaultdict(list)
        for seed in range(count):
            for method, outcome in design(np.random.default_rng(seed)).items():
                outcomes[method].append(outcome)
        for method, results in outcomes.items():
            rate = np.mean(results)
            rows[name, method] = (
                5 if "test" in method else 95,
                100 * rate,
                100 * np.sqrt(rate * (1 - rate) / count),
            )
    print(
        pd.DataFrame.from_dict(rows, "index", columns=["nominal %", "found %", "Monte Carlo error"])
        .round(1)
        .to_string()
    )
