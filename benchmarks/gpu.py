"""On a machine with a GPU: runs the tests, times the two large jobs, and leaves a profile."""

import argparse
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from timing import timed

import jaxlik as jl


def many_poisson_fits(scale):
    first, second, third = jax.random.split(jax.random.key(0), 3)
    x = jax.random.normal(first, (200, 5)).at[:, 0].set(1)
    truth = 0.2 * jax.random.normal(second, (int(1_000_000 * scale), 5)) + jnp.eye(5)[0]
    y = jax.random.poisson(third, jnp.exp(truth @ x.T))
    return lambda: jl.glm("y ~ 0 + X", "poisson").fit_many({"X": x}, each={"y": y}), truth


def one_logistic_fit(scale):
    first, second = jax.random.split(jax.random.key(1))
    x, truth = jax.random.normal(first, (int(10_000_000 * scale), 50)), jnp.linspace(-0.2, 0.2, 50)
    y = jax.random.bernoulli(second, jax.nn.sigmoid(x @ truth))
    return lambda: jl.glm("y ~ 0 + X", "binomial").fit({"X": x, "y": y}), truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the two jobs' sizes")
    parser.add_argument("--profile", default="profile", help="the folder for JAX's trace")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if not options.no_tests:  # before this process claims the device's memory
        subprocess.run(
            [sys.executable, "-m", "pytest"], cwd=Path(__file__).parent.parent, check=True
        )
    print(jax.devices())
    for job, target in (many_poisson_fits, 1.0), (one_logistic_fit, 0.15):
        fit, truth = job(options.scale)

        def work(fit=fit):
            result = fit()
            return result.converged, np.asarray(result.params), np.asarray(result.se)

        first, (converged, estimates, errors) = timed(work)
        assert np.all(converged)
        assert 0.7 < np.std((estimates - np.asarray(truth)) / errors) < 1.3
        warm = np.median([timed(work)[0] for _ in range(3)])
        print(
            f"{job.__name__}: first {first:.2f} s, warm {warm:.3f} s (target {target} s on an H100)"
        )
        with jax.profiler.trace(options.profile):
            work()
