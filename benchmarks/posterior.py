"""Effective draws a second, warm-up included, beside NumPyro's default NUTS with the same prior."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as laws
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from scipy import special

import jaxlik as jl

jax.config.update("jax_num_cpu_devices", 4)  # lets NumPyro run its chains side by side too
CHAINS, DRAWS = 4, 1000


def logistic(rows, width, seed):
    """Correlated columns, in units from a tenth to a hundred, that are not centred."""
    rng = np.random.default_rng(seed)
    z = 0.9 * rng.normal(size=(rows, 1)) + 0.44 * rng.normal(size=(rows, width))
    y = 1 * (rng.random(rows) < special.expit(z @ rng.normal(0, 0.4, width)))
    return (z + 2) * np.geomspace(0.1, 100, width), y, "binomial"


def negbin(rows, width, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    return (
        x,
        rng.poisson(np.exp(1 + x @ rng.normal(0, 0.3, width)) * rng.gamma(2, 0.5, rows)),
        "negbin",
    )


def ours(x, y, family):
    def sample(seed):
        posterior = jl.glm("y ~ X", family).fit({"X": x, "y": y}).posterior(seed=seed)
        return posterior.draws.to_numpy().reshape(CHAINS, DRAWS, -1)

    return sample


def theirs(x, y, family):
    def model():
        flat = laws.ImproperUniform(laws.constraints.real, (), (x.shape[1] + 1,))
        b = numpyro.sample("b", flat)
        predictor = b[0] + x @ b[1:]
        if family == "binomial":
            numpyro.sample("y", laws.Bernoulli(logits=predictor), obs=y)
        else:
            theta = numpyro.sample("theta", laws.LogNormal(1, 2.5))
            numpyro.sample("y", laws.NegativeBinomial2(jnp.exp(predictor), theta), obs=y)

    def sample(seed):
        run.run(jax.random.key(seed))
        return np.dstack(list(run.get_samples(group_by_chain=True).values()))

    run = MCMC(
        NUTS(model), num_warmup=500, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
    )
    return sample


def rate(sample, seed):
    """The least effective sample size, the seconds, and the draws."""
    start = time.perf_counter()
    draws = sample(seed)
    seconds = time.perf_counter() - start
    return effective_sample_size(draws).min(), seconds, draws.reshape(CHAINS * DRAWS, -1)


def race(name, data):
    samplers, ratios = (ours(*data), theirs(*data)), []
    for seed, call in enumerate(["first", "second"]):
        mine, peer = (rate(sample, seed) for sample in samplers)
        gaps = (mine[2].mean(axis=0) - peer[2].mean(axis=0)) / mine[2].std(axis=0)
        assert np.abs(gaps).max() < 4.5 * np.sqrt(1 / mine[0] + 1 / peer[0]), gaps
        ratios.append(mine[0] / mine[1] / (peer[0] / peer[1]))
        print(
            f"{name:20} {call:6} call {mine[0]:5.0f} in {mine[1]:5.2f} s  NumPyro {peer[0]:5.0f} "
            f"in {peer[1]:5.2f} s  ratio {ratios[-1]:4.1f} (target 2)",
            flush=True,
        )
    return min(ratios) >= 2


if __name__ == "__main__":
    races = {
        "logistic 1,000 x 8": logistic(1000, 8, 0),
        "negbin 1,000 x 5": negbin(1000, 5, 1),
        "negbin 6,000 x 13": negbin(6000, 13, 2),
    }
    met = [race(name, data) for name, data in races.items()]
    raise SystemExit(0 if all(met) else 1)
