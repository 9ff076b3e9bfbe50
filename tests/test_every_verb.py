"""One normal regression, written three ways. Every verb gives the textbook's answer on each."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import large_sample, least_squares, with_ones
from scipy import stats

import jaxlik as jl

N, Z = 40, stats.norm.ppf(0.975)
RNG = np.random.default_rng(4)
DATA = pd.DataFrame({"x": RNG.uniform(1, 3, N), "z": RNG.normal(size=N), "g": np.arange(N) % 8})
DATA["y"] = 1 + 2 * DATA.x + RNG.normal(size=N) * DATA.x / 2
X, Y = with_ones(DATA.x, DATA.z), DATA.y.to_numpy()
(*BETA, SIGMA), SE = least_squares(X, Y)
BREAD, RESIDUALS = np.linalg.inv(X.T @ X), Y - X @ BETA
SCORES = np.column_stack([X * RESIDUALS[:, None], RESIDUALS**2 / SIGMA - SIGMA]) / SIGMA**2
COV = np.block([[BREAD, np.zeros((3, 1))], [np.zeros(3), 0.5 / N]]) * SIGMA**2
NEW = pd.DataFrame({"x": [1.5, np.nan, 4.0], "z": [0.0, 1, -1]}, index=list("abc"))
AT_NEW = with_ones(NEW.x, NEW.z)
LEVERAGE = np.einsum("ij,jk,ik->i", AT_NEW, BREAD, AT_NEW)


def by_hand(joint):
    return jl.Model(
        lambda p, d: norm.logpdf(d.y, p.mu, p.sigma),
        {"mu": jl.linear("x + z"), "sigma": jl.positive()},
        joint=joint,
        response="y",
        mean=lambda p, d: p.mu,
        logcdf=lambda p, d: norm.logcdf(d.y, p.mu, p.sigma),
        sample=lambda key, p, d: p.mu + p.sigma * jax.random.normal(key, p.mu.shape),
    )


MODELS = {"built-in": jl.glm("y ~ x + z"), "by row": by_hand(False), "joint": by_hand(True)}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def fit(model):
    return large_sample(model.fit(DATA))


def test_profiles(fit):
    half = SE[:3] * np.sqrt(N * np.expm1(Z**2 / N))
    limits = fit.confint(method="profile").to_numpy()
    assert_allclose(limits[:3], np.transpose([BETA - half, BETA + half]), rtol=1e-7)
    ratio = (SIGMA / limits[3]) ** 2
    assert_allclose(N * (ratio - 1 - np.log(ratio)), Z**2, rtol=1e-7)
    assert_allclose(
        fit.derive(lambda p: jnp.exp(p.mu[1])).confint(method="profile"),
        np.exp(limits[1]),
        rtol=1e-7,
    )
    curve = fit.profile(fit.labels[1]).table()
    assert_allclose(
        curve.statistic, N * np.log1p(((curve.value - BETA[1]) / SE[1]) ** 2 / N), atol=1e-8
    )


def test_contours(fit):
    ring = fit.profile(fit.labels[:2]).table().loc[0.95].to_numpy() - BETA[:2]
    distance = np.einsum("ij,jk,ik->i", ring, np.linalg.inv(COV[:2, :2]), ring)
    assert_allclose(N * np.log1p(distance / N), stats.chi2.ppf(0.95, 2), rtol=1e-6)


def test_tests(fit):
    wald = (BETA[2] / SE[2]) ** 2
    share = wald / (N + wald)  # the partial R-squared
    expected = {"wald": wald, "lr": N * np.log1p(wald / N), "score": N * share / (1 - 2 * share)}
    for method, statistic in expected.items():
        assert fit.test(["z"], method).statistic == pytest.approx(statistic)
        assert fit.test(lambda p: p.mu[2], method).statistic == pytest.approx(statistic, rel=1e-5)
        assert fit.test_terms(method).loc["z", "statistic"] == pytest.approx(statistic)
    indefinite = fit.test({fit.labels[1]: -3}, "score")  # so far off that the observed one is
    assert "expected information is used" in indefinite.note
    wald = ((BETA[1] + 3) / SE[1]) ** 2
    assert indefinite.statistic == pytest.approx(N * wald / (N + wald), rel=0.02)


def test_covariances(fit):
    totals = pd.DataFrame(SCORES).groupby(DATA.g).sum().to_numpy()
    assert_allclose(fit.with_cov("sandwich").cov, COV @ SCORES.T @ SCORES @ COV, atol=1e-10)
    assert_allclose(
        fit.with_cov("sandwich", "g").cov, COV @ totals.T @ totals @ COV * 8 / 7, atol=1e-10
    )
    assert_allclose(fit.with_cov("opg").cov, np.linalg.inv(SCORES.T @ SCORES), atol=1e-9)
    assert_allclose(np.asarray(fit.with_cov("expected").se), SE, rtol=0.005)
    exact, errors = fit.with_cov(small_sample=True), SE[:3] * np.sqrt(N / (N - 3))
    assert_allclose(exact.table().pvalue[:3], 2 * stats.t.sf(np.abs(BETA / errors), N - 3))
    assert_allclose(exact.confint().upper[:3], stats.t.ppf(0.975, N - 3, BETA, errors))
    f_ratio = (Y.var() - SIGMA**2) / 2 / (SIGMA**2 / (N - 3))
    assert exact.test(["x", "z"]).pvalue == pytest.approx(stats.f.sf(f_ratio, 2, N - 3))
    assert "sandwich with 8 clusters" in str(fit.with_cov("sandwich", DATA.g.to_numpy()))
    assert "small_sample=True" in str(fit)
    assert "small_sample=True" not in str(exact)


def test_scoring(model):
    assert_allclose(np.asarray(large_sample(model.fit(DATA, method="scoring")).se), SE, rtol=1e-6)


def test_predictions(fit):
    mean, se = AT_NEW @ BETA, SIGMA * np.sqrt(LEVERAGE)
    assert list(fit.predict(NEW).index) == list("abc")
    assert_allclose(fit.predict(NEW), np.transpose([mean, se, mean - Z * se, mean + Z * se]))
    assert_allclose(fit.predict(what="link").estimate, X @ BETA)
    assert_allclose(fit.predict(NEW, "sigma").iloc[0], fit.table().iloc[3, [0, 1, 4, 5]])
    quantile = np.transpose([mean + Z * SIGMA, np.hypot(se, Z * SE[3])])
    assert_allclose(fit.predict(NEW, "quantile", at=0.975).iloc[:, :2], quantile)
    assert_allclose(fit.predict(NEW, "survival", at=5).estimate, stats.norm.sf(5, mean, SIGMA))
    assert_allclose(
        fit.predict(NEW, "probability", at=[4, 5, 6]).estimate,
        stats.norm.pdf([4, 5, 6], mean, SIGMA),
    )
    assert_allclose(fit.predict(NEW, lambda p, d: p.mu / d.x).se, se / NEW.x)
    textbook = stats.t.interval(0.9, N - 3, mean, SIGMA * np.sqrt(N / (N - 3) * (1 + LEVERAGE)))
    assert_allclose(
        fit.with_cov(small_sample=True).prediction_interval(NEW, 0.9).iloc[:, 1:],
        np.transpose(textbook),
    )
    assert_allclose(
        fit.marginal_effects().iloc[:, :2], np.transpose([BETA[1:], SE[1:3]]), rtol=1e-7
    )


def test_backward(fit):
    final = jl.backward(fit, "bic")
    assert (final.terms, list(final.path.dropped[1:])) == (["x"], ["z"])
    assert_allclose(np.asarray(final.se), least_squares(X[:, :2], Y)[1])
    table = jl.compare({"full": fit, "final": final})
    assert_allclose(table.delta_bic, [fit.bic - final.bic, 0])


def test_rows(fit, model):
    assert_allclose(fit.residuals("quantile"), RESIDUALS / SIGMA)
    deleted = np.array([least_squares(np.delete(X, i, 0), np.delete(Y, i))[0] for i in range(N)])
    shifts = SCORES @ COV if model is MODELS["joint"] else [*BETA, SIGMA] - deleted
    assert_allclose(fit.influence().iloc[:, :4], shifts, atol=1e-5)
    draws = (np.asarray(fit.simulate(100, seed=1)) - X @ BETA) / SIGMA
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(N)).max() < 0.45
    assert np.array_equal(fit.simulate(3, seed=1).table().T, fit.simulate(100, seed=1).values[:3])


def test_parametric_bootstrap_refits_the_simulations(fit):
    expected = [least_squares(X, y)[0] for y in fit.simulate(150, seed=2).values]
    assert_allclose(fit.bootstrap(150, "parametric", seed=2).estimates, expected, atol=1e-5)


def test_coverage(fit):
    fits = [least_squares(X, y) for y in fit.simulate(200, seed=3).values]
    z = np.array([(estimates - [*BETA, SIGMA])[:3] / errors[:3] for estimates, errors in fits])
    assert_allclose(fit.coverage(200, seed=3).table().above[:3], (z > Z).mean(axis=0))
    assert_allclose(
        fit.coverage(200, method="profile", seed=3).table().coverage[:3],
        (N * np.log1p(z**2 / N) < Z**2).mean(axis=0),
    )


def test_the_default_linear_model_has_f_contours_and_t_coverage():
    fit = MODELS["built-in"].fit(DATA)
    inflation = N / (N - 3)
    ring = fit.profile(fit.labels[:2]).table().loc[0.95].to_numpy() - BETA[:2]
    distance = np.vecdot(ring @ np.linalg.inv(inflation * COV[:2, :2]), ring)
    assert_allclose(distance, 2 * stats.f.ppf(0.95, 2, N - 3), rtol=1e-6)
    fits = [least_squares(X, y) for y in fit.simulate(200, seed=3).values]
    z = np.array([(estimates[:3] - BETA) / errors[:3] for estimates, errors in fits])
    covered = np.abs(z) < stats.t.ppf(0.9, N - 3) * np.sqrt(inflation)
    for method in "wald", "profile":
        found = fit.coverage(200, 0.8, method, seed=3).table().coverage[:3]
        assert_allclose(found, covered.mean(axis=0))


def test_pictures(fit, model):
    figure, axes = plt.subplots(9)
    pictures = [
        fit.plot_coefficients,
        fit.plot_residuals,
        lambda ax: fit.plot_fit("x", ax=ax),
        fit.profile("sigma").plot,
        fit.profile(fit.labels[2:]).plot,
        fit.simulate(5).plot,
        fit.bootstrap(20, "parametric").plot,
        fit.coverage(20).plot,
        *[fit.plot_fit] * (model is not MODELS["joint"]),
    ]
    for draw, ax in zip(pictures, axes, strict=False):
        assert draw(ax=ax) is ax
        assert ax.lines
    x, y = axes[2].lines[-1].get_data()
    assert_allclose(y, BETA[0] + BETA[1] * x + BETA[2] * np.sort(DATA.z)[N // 2 - 1])
    plt.close(figure)


def test_saving(fit, model, tmp_path):
    robust = fit.with_cov("sandwich", "g", small_sample=True)
    robust.save(tmp_path / "fit")
    loaded = jl.load(tmp_path / "fit", model=None if model is MODELS["built-in"] else model)
    assert str(loaded) == str(jl.load(tmp_path / "fit")) == str(robust)
    assert loaded.predict(NEW).equals(robust.predict(NEW))
    assert loaded.prediction_interval(NEW).equals(robust.prediction_interval(NEW))
    assert loaded.test(["z"]) == robust.test(["z"])
    with pytest.raises(jl.ModelError, match="needs the data"):
        loaded.test(["z"], "lr")
