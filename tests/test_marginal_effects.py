"""Marginal effects are derivatives, whatever the terms and however skewed the variable."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import jaxlik as jl


@pytest.fixture
def data(rng):
    x = np.where(rng.random(200) < 0.3, 0, rng.lognormal(9, 2.5, 200)).round()
    x[:5] = 100
    y = rng.poisson(np.exp(0.1 * np.log1p(x)))
    return pd.DataFrame({"x": x, "y": y, "g": rng.choice(["a", "b"], 200)})


def hinge(x):
    return (np.sign(x - 100) + 1) / 2


@pytest.mark.parametrize(
    ("term", "value", "slope"),
    [
        ("np.log1p(x)", lambda x, a: np.log1p(x), lambda x, a: 1 / (1 + x)),
        ("np.arcsinh(x)", lambda x, a: np.arcsinh(x), lambda x, a: 1 / np.hypot(1, x)),
        ("I((g == 'a') * log(x + 1))", lambda x, a: a * np.log1p(x), lambda x, a: a / (1 + x)),
        (
            "center(log(x + 1)):log1p(x)",
            lambda x, a: (np.log1p(x) - np.log1p(x).mean()) * np.log1p(x),
            lambda x, a: (2 * np.log1p(x) - np.log1p(x).mean()) / (1 + x),
        ),
        (
            "log1p((x - 100) * (x > 100))",
            lambda x, a: np.log1p(np.maximum(x - 100, 0)),
            lambda x, a: hinge(x) / (1 + np.maximum(x - 100, 0)),
        ),
        ("I(x.map(np.log1p))", lambda x, a: np.log1p(x), lambda x, a: 1 / (1 + x)),
    ],
)
def test_through_a_term(term, value, slope, data):
    fit = jl.glm(f"y ~ {term}", "poisson").fit(data)
    given = data.x.to_numpy(), (data.g == "a").to_numpy()
    column, rate = value(*given), slope(*given)
    expected = fit.derive(lambda p: jnp.mean(jnp.exp(p.mu[0] + p.mu[1] * column) * p.mu[1] * rate))
    found = fit.marginal_effects().loc["x"]
    tolerance = 1e-5 if "map" in term else 1e-9
    assert_allclose([found.estimate, found.se], [expected.estimate, expected.se], tolerance)


def test_through_a_spline_with_close_knots(data):
    knots = np.r_[[0] * 4, 50, 2000, [data.x.max()] * 4]
    fit = jl.glm("y ~ bs(x, knots=[50, 2000])").fit(data)
    curve = BSpline(knots, np.r_[0, fit.params.mu[1:]], 3)
    assert fit.marginal_effects().estimate["x"] == pytest.approx(curve(data.x, 1).mean(), 1e-9)


def test_through_a_large_factor(rng):
    x, g = rng.normal(size=3000), np.arange(3000) % 40
    fit = jl.glm("y ~ 0 + C(g):x").fit({"x": x, "g": g, "y": x * g + rng.normal(size=3000)})
    found, expected = fit.marginal_effects().loc["x"], fit.derive(lambda p: p.mu.mean())
    assert_allclose([found.estimate, found.se], [expected.estimate, expected.se], 1e-9)


def test_through_a_mean_that_reads_the_variable(data):
    def mean(p, d):
        return p.a + p.b * jnp.log1p(d.x)

    model = jl.Model(lambda p, d: -((d.y - mean(p, d)) ** 2), {"a": 0.0, "b": 0.0}, mean=mean)
    fit = model.fit(data)
    expected = fit.params.b * np.mean(1 / (1 + data.x))
    assert fit.marginal_effects().estimate["x"] == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("terms", ["sqrt(x)", "log1p(x) + I(x > 100)"])
def test_rows_that_have_no_derivative(terms, data):
    assert jl.glm(f"y ~ {terms}", "poisson").fit(data).marginal_effects().isna().all(axis=None)
