"""Many fits in one call, from data in memory to estimates, standard errors and verdicts."""

import warnings
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special, stats
from timing import Race, main

import jaxlik as jl

SAMPLED = 400  # a peer that loops is timed on so many of the fits, and its time scaled up


def answer(fits, rows=slice(None)):
    """Of the fits that converged; a peer's answer to any other means nothing."""
    kept = np.where(fits.converged[:, None], 1.0, np.nan)
    return (np.asarray(fits.params) * kept)[rows], np.asarray(fits.se)[rows]


def design(rng, rows, width):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, width - 1))])


def looped(one, items, width):
    results = np.full((2, len(items), width), np.nan)
    for number, item in enumerate(items):
        with suppress(np.linalg.LinAlgError):
            results[:, number] = one(item)
    return tuple(results)


def poisson(count, rows, width, peer):
    rng = np.random.default_rng(count + rows)
    x, slopes = design(rng, rows, width), rng.normal(0, 0.2, (count, width))
    slopes[:, 0] = rng.normal(1, 0.7, count)
    y = rng.poisson(np.exp(slopes @ x.T))
    shown = slice(None if peer == "vmap" else SAMPLED)

    def ours():
        return answer(jl.glm("y ~ 0 + X", "poisson").fit_many({"X": x}, each={"y": y}), shown)

    @jax.jit
    @jax.vmap
    def newton(y):
        def expand(b):
            mean = jnp.exp(x @ b)
            return x.T @ (y - mean), (x.T * mean) @ x

        def step(state):
            score, information = expand(state[0])
            move = jnp.linalg.solve(information, score)
            return state[0] + move, move @ score

        start = jnp.zeros(width).at[0].set(jnp.log(y.mean()))
        b, _ = jax.lax.while_loop(lambda state: state[1] > 1e-10, step, (start, 1.0))
        return b, jnp.sqrt(jnp.diag(jnp.linalg.inv(expand(b)[1])))

    def single(y):
        fit = sm.Poisson(y, x, check_rank=peer == "loop").fit(disp=0)
        return fit.params, fit.bse

    if peer == "vmap":
        return Race(ours, {"vmap Newton": lambda: tuple(map(np.asarray, newton(y)))}, 2)
    return Race(ours, {"statsmodels": lambda: looped(single, y[shown], width)}, 50, count / SAMPLED)


def negbin(count, rows, width):
    """Genes: means over three decades, and dispersions so small that some look Poisson."""
    rng = np.random.default_rng(count + rows)
    x, slopes = design(rng, rows, width), rng.normal(0, 0.3, (count, width))
    x[:, 1], slopes[:, 0] = np.arange(rows) % 2, rng.uniform(0, 7, count)
    theta = np.exp(rng.normal(1.5, 1, (count, 1)))
    y = rng.poisson(np.exp(slopes @ x.T) * rng.gamma(theta, 1 / theta, (count, rows)))

    def ours():
        fits = jl.glm("y ~ 0 + X", "negbin").fit_many({"X": x}, each={"y": y})
        return tuple(part[:, :width] for part in answer(fits, slice(SAMPLED)))

    def single(y):
        fit = sm.NegativeBinomial(y, x).fit(disp=0, maxiter=200)
        return fit.params[:width], fit.bse[:width]

    return Race(
        ours, {"statsmodels": lambda: looped(single, y[:SAMPLED], width)}, 50, count / SAMPLED
    )


def ragged(count, median, spread, tuned=False):
    rng = np.random.default_rng(count + median)
    group = rng.permutation(
        np.repeat(np.arange(count), 5 + rng.lognormal(np.log(median), spread, count).astype(int))
    )
    data = pd.DataFrame(rng.normal(size=(len(group), 2)), columns=["a", "b"]).assign(g=group)
    chance = special.expit(rng.normal(0, 0.7, count)[group] + data.a - 0.5 * data.b)
    data["y"] = 1 * (rng.random(len(data)) < chance)
    some = data[data.g < SAMPLED]

    def ours():
        return answer(jl.glm("y ~ a + b", "binomial").fit_many(data, by="g"), slice(SAMPLED))

    def single(item):
        if not tuned:
            fit = sm.Logit(item[1]["y"], sm.add_constant(item[1][["a", "b"]])).fit(disp=0)
            return fit.params, fit.bse
        rows = item[1].to_numpy()
        fit = sm.Logit(rows[:, 3], np.column_stack([np.ones(len(rows)), rows[:, :2]])).fit(disp=0)
        return fit.params, fit.bse

    return Race(
        ours, {"statsmodels": lambda: looped(single, some.groupby("g"), 3)}, 30, count / SAMPLED
    )


def gev(count, rows):
    import optimistix

    rng = np.random.default_rng(count + rows)
    shapes, places = rng.uniform(-0.1, 0.3, (count, 1)), rng.normal(10, 1, (count, 1))
    y = stats.genextreme(-shapes, places, 2).rvs((count, rows), rng)

    def logpdf(y, mu, scale, shape):
        log_z = jnp.log1p(shape * (y - mu) / scale)
        return -jnp.log(scale) - (1 + 1 / shape) * log_z - jnp.exp(-log_z / shape)

    def ours():
        model = jl.Model(
            lambda p, d: logpdf(d.y, p.mu, p.scale, p.shape),
            {"mu": 10.0, "scale": jl.positive(2.0), "shape": 0.1},
        )
        return answer(model.fit_many(each={"y": y}))

    @jax.jit
    @jax.vmap
    def bfgs(y):
        def loss(b, _):
            value = -logpdf(y, b[0], jnp.exp(b[1]), b[2]).sum()
            return jnp.where(jnp.isnan(value), jnp.inf, value)

        b = optimistix.minimise(
            loss, optimistix.BFGS(1e-6, 1e-6), jnp.array([10, np.log(2), 0.1]), throw=False
        ).value
        scale = jnp.array([1, jnp.exp(b[1]), 1])
        return b.at[1].set(scale[1]), scale * jnp.sqrt(
            jnp.diag(jnp.linalg.inv(jax.hessian(loss)(b, None)))
        )

    return Race(ours, {"optimistix": lambda: tuple(map(np.asarray, bfgs(y)))}, 5)


RACES = {
    "poisson 20k of 200 x 5, vmap": partial(poisson, 20_000, 200, 5, "vmap"),
    "poisson 20k of 200 x 5, loop": partial(poisson, 20_000, 200, 5, "loop"),
    "negbin 20k of 100 x 3": partial(negbin, 20_000, 100, 3),
    "ragged logistic 10k of about 40": partial(ragged, 10_000, 35, 0.8),
    "own GEV 10k of 100": partial(gev, 10_000, 100),
    "tuned peer: poisson, no rank check": partial(poisson, 20_000, 200, 5, "tuned"),
    "tuned peer: ragged, from arrays": partial(ragged, 10_000, 35, 0.8, tuned=True),
    "other poisson 100k of 37 x 3, vmap": partial(poisson, 100_000, 37, 3, "vmap"),
    "other poisson 3k of 900 x 12, vmap": partial(poisson, 3_000, 900, 12, "vmap"),
    "other negbin 9k of 24 x 2": partial(negbin, 9_000, 24, 2),
    "other ragged logistic 6k, uneven": partial(ragged, 6_000, 25, 1.5),
    "other own GEV 7k of 50": partial(gev, 7_000, 50),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(RACES.items(), __doc__)
