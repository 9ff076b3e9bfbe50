"""Multinomial and ordered responses, and Firth's penalty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import with_ones
from scipy.optimize import minimize
from scipy.stats import norm

import jaxlik as jl

COUNTS = np.array([[10, 20, 5], [8, 12, 30]])
TABLE = pd.DataFrame(
    {"g": np.repeat(["a", "b"], 3), "y": ["cooked", "dried", "raw"] * 2, "n": COUNTS.ravel()}
)
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)


def test_a_saturated_multinomial_has_the_tables_own_shares():
    fit = jl.glm("y ~ g", "multinomial").fit(TABLE, weights="n")
    variances = SHARES * (1 - SHARES) / COUNTS.sum(axis=1, keepdims=True)
    chances = fit.predict({"g": ["a", "b"]})
    assert_allclose(chances.xs("estimate", axis=1, level=1), SHARES)
    assert_allclose(chances["raw"].se ** 2, variances[:, 2])
    effects = fit.marginal_effects()
    assert list(effects.index) == ["cooked.g[b]", "dried.g[b]", "raw.g[b]"]
    assert_allclose(
        [effects.estimate, effects.se**2], [SHARES[1] - SHARES[0], variances.sum(axis=0)]
    )
    assert_allclose(fit.odds_ratios().estimate, [12 / 8 / 2, 30 / 8 * 2])
    assert_allclose(fit.odds_ratios(reference={"g": "b"}).estimate, [2 * 8 / 12, 8 / 30 / 2])
    statistic = 2 * np.sum(COUNTS * np.log(SHARES / (COUNTS.sum(axis=0) / COUNTS.sum())))
    assert_allclose(fit.test_terms("lr").loc["g", ["statistic", "df"]], [statistic, 2])
    assert f"chi-squared {statistic:.6g} on 2 df" in str(fit)
    assert set(fit.simulate(20).table().stack()) == set(TABLE.y)
    with pytest.raises(jl.DataError, match="leave out 'fried'"):
        fit.predict(TABLE, "probability", at="fried")


def test_many_levels(rng):
    counts = rng.integers(5, 30, 12)
    fit = jl.glm("y ~ 1", "multinomial").fit({"y": np.repeat(np.arange(12), counts)})
    assert_allclose(np.asarray(fit.se), np.sqrt(1 / counts[1:] + 1 / counts[0]))


def test_cuts_alone_are_the_links_of_the_cumulative_shares():
    model = jl.glm("C(y, levels=['raw', 'dried', 'cooked']) ~ g", "ordered", link="probit")
    fit = jl.backward(model.fit(TABLE, weights="n"), alpha=1e-12)
    assert fit.labels == ["cut[raw|dried]", "cut[dried|cooked]"]
    assert_allclose(fit.params.cut, norm.ppf(np.array([35, 67]) / 85))
    assert list(fit.predict(TABLE[:2], "quantile", at=[0.3, 0.5]).estimate) == ["raw", "dried"]
    with pytest.raises(jl.DataError, match="only in alphabetical order"):
        jl.glm("y ~ g", "ordered").fit(TABLE.astype({"y": "category"}))


def test_an_empty_cell_is_named():
    with pytest.warns(jl.FitWarning, match="Where g is 'b', the response is never 'raw'"):
        fit = jl.glm("y ~ g", "multinomial").fit(TABLE[:5], weights="n")
    assert fit.flagged == ["raw.g[T.b]"]


def test_firth_adds_a_half_to_each_cell_and_the_warning_suggests_it():
    data = {"x": [0, 1], "y": [3, 7], "n": [10, 7]}
    with pytest.warns(jl.FitWarning, match="firth=True"):
        jl.glm("y ~ x", "binomial", trials="n").fit(data)
    fit = jl.glm("y ~ x", "binomial", trials="n", firth=True).fit(data)
    assert fit.params.x == pytest.approx(np.log(7.5 / 0.5 / (3.5 / 7.5)))
    assert fit.se.Intercept == pytest.approx((10 * 3.5 * 7.5 / 11**2) ** -0.5)
    cells = {"x": [0, 0, 1], "y": [0, 1, 1], "n": [7, 3, 7]}
    by_weight = jl.glm("y ~ x", "binomial", firth=True).fit(cells, weights="n")
    assert_allclose(by_weight.table(), fit.table())
    refits = by_weight.bootstrap(40).estimates
    halves = (np.arange(18)[:, None] + 0.5) / (np.arange(18) + 0.5)
    assert all(np.isclose(np.exp(b), halves, 1e-4).any() for b in refits.Intercept)
    counts = jl.glm("y ~ 0 + C(x)", "poisson", offset="log(n)", firth=True).fit(
        data | {"y": [0, 7]}
    )
    assert_allclose(np.exp(np.asarray(counts.params)), [0.5 / 10, 7.5 / 7])
    with pytest.raises(jl.ModelError, match="penalty of its own"):
        jl.lr_test(jl.glm("y ~ 1", "binomial", trials="n", firth=True).fit(data), fit)


@pytest.mark.parametrize("shape", [(60, 2), (20, 7)])
def test_firths_probit_maximizes_the_stated_objective(shape, rng):
    x = with_ones(*rng.normal(size=shape).T)
    y = x[:, 1] > 0

    def loss(b):
        eta = x @ b
        weights = np.exp(2 * norm.logpdf(eta) - norm.logcdf(eta) - norm.logsf(eta))
        return (
            -norm.logcdf(np.where(y, eta, -eta)).sum()
            - np.linalg.slogdet((x.T * weights) @ x)[1] / 2
        )

    fit = jl.glm("y ~ 0 + X", "binomial", link="probit", firth=True).fit({"y": y, "X": x})
    assert fit.objective == pytest.approx(-loss(at := np.asarray(fit.params)))
    assert -minimize(loss, at).fun < fit.objective + 1e-9
