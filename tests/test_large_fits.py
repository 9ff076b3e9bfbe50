"""The tuned path: blocks, views, threads, the subsample, and thousands of parameters."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal
from numpy.testing import assert_allclose
from oracles import assert_fit, canonical_glm, large_sample, least_squares
from scipy.special import expit

import jaxlik as jl
from jaxlik.data import blocks, source
from jaxlik.likelihood.likelihood import Likelihood


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in blocks, source:
        monkeypatch.setattr(module, "BLOCK_CELLS", 2**17)


@pytest.fixture
def logistic(rng):
    x = (rng.normal(size=(70_001, 5)) + np.arange(5)).astype(np.float32).astype(float)
    x[:, 0] = 1
    y = rng.random(len(x)) < expit(x @ [-0.5, 1, -0.5, 0.2, 0])
    order = np.argsort(y)
    return {"X": x[order], "y": y[order]}


def shifted(array, numbers):
    memory = np.empty(array.size + numbers)[numbers:].reshape(array.shape)
    memory[:] = array
    return memory


@pytest.mark.parametrize(
    "store",
    [
        lambda x: shifted(x, 1),
        lambda x: shifted(x, 6),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        np.float32,
        jnp.asarray,
    ],
    ids=["unaligned", "unaligned otherwise", "by column", "strided", "float32", "jax"],
)
def test_any_memory_layout(store, logistic):
    fit = jl.glm("y ~ 0 + X", "binomial").fit(logistic | {"X": store(logistic["X"])})
    beta, errors = canonical_glm(logistic["X"], logistic["y"], "binomial")
    assert_fit(fit, (beta, errors), 1e-6)
    assert_allclose(fit.residuals(), logistic["y"] - expit(logistic["X"] @ beta), atol=1e-8)


def test_few_passes_over_all_rows(logistic, monkeypatch):
    passes, expand = [], Likelihood.expand

    def counted(self, theta, curvature):
        passes.extend([curvature] * (self.source.count == len(logistic["y"])))
        return expand(self, theta, curvature)

    monkeypatch.setattr(Likelihood, "expand", counted)
    jl.glm("y ~ 0 + X", "binomial").fit(logistic)
    assert sum(passes) <= 2
    assert len(passes) <= 8


def test_a_changed_matrix_is_noticed(logistic):
    fit = jl.glm("y ~ X", "poisson").fit(
        {"X": (x := logistic["X"][:, 1:].copy()), "y": logistic["y"]}
    )
    before = fit.test(["X[3]"], "lr").statistic
    logistic["y"][:] = False  # a vector is the fit's own copy
    assert fit.test(["X[3]"], "lr").statistic == before
    x[30_000, 3] += 1
    with pytest.raises(jl.DataError, match="changed"):
        fit.test(["X[3]"], "lr")


def test_wide_design(rng):
    x = rng.normal(size=(6000, 140))
    y = x[:, 0] + rng.normal(size=6000)
    for matrix in x, np.asfortranarray(x):
        assert_fit(
            large_sample(jl.glm("y ~ 0 + X").fit({"X": matrix, "y": y})), least_squares(x, y), 1e-6
        )


def cell_means(g, y):
    totals = np.bincount(g, y)
    return np.log(totals / np.bincount(g)), totals**-0.5


def test_levels_that_the_subsample_misses(rng):
    g = np.sort(np.append(rng.integers(30, size=80_000), np.repeat(np.arange(30, 60), 12)))
    y = rng.poisson(0.5 + g % 3) + (np.diff(g, prepend=-1) > 0)
    assert_fit(jl.glm("y ~ 0 + C(g)", "poisson").fit({"g": g, "y": y}), cell_means(g, y), 1e-6)


def test_an_empty_cell_in_large_data(rng):
    g = np.append(rng.integers(4, size=80_000), np.full(5, 4))
    y = rng.poisson(2, len(g)) * (g < 4)
    with pytest.warns(jl.FitWarning):
        fit = jl.glm("y ~ 0 + C(g)", "poisson").fit({"g": g, "y": y})
    assert (fit.status, fit.flagged) == ("diverged", ["C(g)[4]"])
    assert_allclose(np.asarray(fit.se)[:4], cell_means(g[:-5], y[:-5])[1], rtol=1e-6)


def test_thousands_of_parameters_defer_the_information(rng, monkeypatch):
    g = np.repeat(np.arange(1500), 8)
    y, model = rng.poisson(1 + g % 7) + 1, jl.glm("y ~ 0 + C(g)", "poisson")
    asked, expand = [], Likelihood.expand
    monkeypatch.setattr(Likelihood, "expand", lambda s, t, c: asked.append(c) or expand(s, t, c))
    fit = model.fit({"g": g, "y": y}, method="lbfgs")
    assert fit.converged
    assert not any(asked)
    assert_fit(fit, cell_means(g, y), 1e-6)
    with pytest.warns(jl.FitWarning, match=r"C\(g\)\[7\]"):
        assert model.fit({"g": g, "y": y * (g != 7)}, method="lbfgs").status == "diverged"


def test_a_density_that_factors_a_matrix_in_every_row(rng):
    """Batches of factorizations on two threads at once can deadlock."""
    y, v = rng.normal(size=(20_000, 6)), rng.uniform(1, 2, 20_000)
    model = jl.Model(
        lambda p, d: multivariate_normal.logpdf(d.y, jnp.full(6, p.mu), d.v * jnp.eye(6)),
        {"mu": 0.0},
    )
    assert_fit(
        model.fit({"y": y, "v": v}),
        ([np.average(y.mean(axis=1), weights=1 / v)], [np.sum(6 / v) ** -0.5]),
    )
