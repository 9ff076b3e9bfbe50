"""Times large jobs on a GPU, beside the same jobs written by hand in JAX.

Each job's answers must agree with the hand-written ones, which check no data and give no verdict.
"""

import argparse
import statistics
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from timing import require_agreement, timed

import jaxlik as jl


def newton(mean_and_variance, x, y, start):
    """A canonical regression's estimates and standard errors."""

    def step(carry):
        coefficients, _, _ = carry
        mean, variance = mean_and_variance(x @ coefficients)
        information = (x.T * variance) @ x
        score = x.T @ (y - mean)
        move = jnp.linalg.solve(information, score)
        return coefficients + move, information, move @ score

    first = start, jnp.eye(len(start)), jnp.inf
    coefficients, information, _ = jax.lax.while_loop(lambda carry: carry[2] > 1e-10, step, first)
    return coefficients, jnp.sqrt(jnp.diag(jnp.linalg.inv(information)))


@jax.jit
def poisson_by_hand(x, responses):
    def one(y):
        start = jnp.zeros(x.shape[1]).at[0].set(jnp.log(y.mean()))
        return newton(lambda eta: (jnp.exp(eta),) * 2, x, y, start)

    return jax.vmap(one)(responses)


@jax.jit
def logistic_by_hand(x, y):
    def mean_and_variance(eta):
        return jax.nn.sigmoid(eta), jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta)

    return newton(mean_and_variance, x, y, jnp.zeros(x.shape[1]))


def poisson_fits(place, count, rows, size):
    keys = jax.random.split(jax.random.key(0), 3)
    x = jax.random.normal(keys[0], (rows, size)).at[:, 0].set(1)
    truth = 0.2 * jax.random.normal(keys[1], (count, size)) + jnp.eye(size)[0]
    y = place(jax.random.poisson(keys[2], jnp.exp(truth @ x.T)))
    model = jl.glm("y ~ 0 + X", "poisson")
    return lambda: model.fit_many({"X": x}, each={"y": y}), lambda: poisson_by_hand(x, y)


def logistic_fit(place, rows, size, model=None):
    keys = jax.random.split(jax.random.key(1))
    x = jax.random.normal(keys[0], (rows, size))
    y = jax.random.bernoulli(keys[1], jax.nn.sigmoid(x @ jnp.linspace(-0.2, 0.2, size)))
    data = {"X": place(x), "y": place(y)}
    model = model or jl.glm("y ~ 0 + X", "binomial")
    return lambda: model.fit(data), lambda: logistic_by_hand(data["X"], data["y"])


def own_logistic_fit(place, rows, size):
    def density(p, d):
        log_odds = d.X @ p.b
        return d.y * log_odds - jax.nn.softplus(log_odds)

    return logistic_fit(place, rows, size, jl.Model(density, {"b": np.zeros(size)}))


# By name: the job, where its arrays are, its sizes, and any target in seconds on an H100.
JOBS = {
    "logistic": (logistic_fit, jnp.asarray, (10_000_000, 50), 0.15),
    "logistic, own density": (own_logistic_fit, jnp.asarray, (10_000_000, 50), None),
    "logistic, other shape": (logistic_fit, jnp.asarray, (3_300_000, 170), None),
    "logistic, from NumPy": (logistic_fit, np.array, (10_000_000, 50), None),
    "poisson fits": (poisson_fits, jnp.asarray, (1_000_000, 200, 5), 0.5),
    "poisson fits, other shape": (poisson_fits, jnp.asarray, (170_000, 730, 11), None),
    "poisson fits, from NumPy": (poisson_fits, np.array, (1_000_000, 200, 5), None),
}


def answers(fit):
    result = fit()
    assert np.all(result.converged)
    return np.asarray(result.params), np.asarray(result.se)


def run(name, scale, profile):
    job, place, (count, *sizes), target = JOBS[name]
    fit, by_hand = job(place, int(count * scale), *sizes)
    works = (lambda: answers(fit)), (lambda: jax.device_get(by_hand()))
    (first, ours), (_, theirs) = map(timed, works)
    require_agreement(name, *ours, *theirs)
    warm, peer = (statistics.median(timed(work)[0] for _ in range(3)) for work in works)
    missed = target is not None and warm > target
    print(
        f"{name:28} first {first:5.2f} s  warm {warm:6.3f} s  by hand {peer:6.3f} s"
        + (f"  ABOVE THE TARGET OF {target} s" if missed else ""),
        flush=True,
    )
    with jax.profiler.trace(profile) if profile else nullcontext():
        works[0]()
    return not missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have them all")
    parser.add_argument("--scale", type=float, default=1.0, help="of the jobs' lengths")
    parser.add_argument("--profile", help="a folder for JAX's trace of each job")
    options = parser.parse_args()
    print(jax.devices()[0].device_kind)
    names = [name for name in JOBS if all(word in name for word in options.words)]
    met = [run(name, options.scale, options.profile) for name in names]
    raise SystemExit(0 if all(met) else 1)
