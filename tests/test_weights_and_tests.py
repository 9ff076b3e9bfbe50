"""Sampling and precision weights, robust and one-sided score tests, and tests of terms."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import assert_fit, canonical_glm, large_sample, least_squares, with_ones
from scipy import stats

import jaxlik as jl


def test_precision_weights_are_weighted_least_squares(line, rng):
    w = rng.uniform(0.2, 5, 80)
    fit = jl.glm("y ~ x").fit(line.assign(w=w), precision_weights="w")
    estimates, errors = least_squares(with_ones(line.x) * np.sqrt(w)[:, None], line.y * np.sqrt(w))
    assert_fit(large_sample(fit), (estimates, errors))
    mean = with_ones(line.x) @ estimates[:2]
    assert fit.loglik == pytest.approx(
        stats.norm.logpdf(line.y, mean, estimates[2] / np.sqrt(w)).sum()
    )
    assert fit.deviance == pytest.approx(80 * estimates[2] ** 2)
    assert_allclose(fit.predict(line[["x"]]).estimate, mean)
    with pytest.raises(jl.ModelError, match="no dispersion"):
        jl.glm("y > 0 ~ x", "binomial").fit(line, precision_weights=w)


def test_sampling_weights_bring_the_sandwich(line, rng):
    w, x = rng.uniform(10, 500, 80), with_ones(line.x)
    fit = jl.glm("y ~ x").fit(line, sampling_weights=w)
    bread = np.linalg.inv(x.T @ (x * w[:, None]))
    beta = bread @ x.T @ (w * line.y)
    scores = x * (w * (line.y - x @ beta)).to_numpy()[:, None]
    assert_allclose(fit.params.mu, beta)
    assert_allclose(fit.cov.iloc[:2, :2], bread @ scores.T @ scores @ bread * 80 / 78)
    assert (fit.nobs, np.isnan(fit.aic), "Wald test against" in str(fit)) == (80, True, True)
    for refused in (
        lambda: fit.test(["x"], "lr"),
        lambda: fit.confint(method="profile"),
        lambda: fit.with_cov("observed"),
        lambda: jl.backward(fit),
    ):
        with pytest.raises(jl.ModelError, match="sampling weights"):
            refused()


def test_frequency_weights_in_a_sandwich_are_repeated_rows(line, rng):
    counts, model = rng.integers(0, 4, 80), jl.glm("y ~ x")
    data = line.assign(g=np.arange(80) % 9)
    for cluster in None, "g":
        weighted, repeated = (
            model.fit(data, weights=counts),
            model.fit(data.loc[data.index.repeat(counts)]),
        )
        assert_allclose(
            weighted.with_cov("sandwich", cluster).cov, repeated.with_cov("sandwich", cluster).cov
        )


def test_the_robust_score_test(line):
    fit = jl.Model(lambda p, d: -((d.y - p.mu) ** 2), {"mu": 0.0}).fit(line).with_cov("sandwich")
    assert fit.test({"mu": 1}, "score").statistic == pytest.approx(
        (line.y - 1).sum() ** 2 / ((line.y - 1) ** 2).sum()
    )


def test_the_score_test_of_a_proportion_is_on_its_own_scale():
    fit = jl.Model(
        lambda p, d: jnp.log(jnp.where(d.y, p.q, 1 - p.q)), {"q": jl.bounded(0.5, 0, 1)}
    ).fit({"y": np.arange(50) < 20})
    assert fit.test({"q": 0.3}, "score").statistic == pytest.approx(
        (20 / 0.3 - 30 / 0.7) ** 2 / (20 / 0.09 + 30 / 0.49)
    )


@pytest.mark.filterwarnings("ignore:Status:jaxlik.FitWarning")
@pytest.mark.parametrize("square", [0.8, 1.4])
def test_the_score_test_at_a_limit_is_one_sided(square):
    fit = jl.Model(lambda p, d: norm.logpdf(d.y, 0, jnp.sqrt(1 + p.v)), {"v": jl.positive()}).fit(
        {"y": np.full(40, square**0.5)}
    )
    statistic = 20 * (square - 1) ** 2 / (2 * square - 1)
    assert fit.test({"v": 0}, "score").pvalue == pytest.approx(
        stats.chi2.sf(statistic, 1) / 2 if square > 1 else 1
    )


def test_terms_and_elimination_respect_marginality(rng):
    x, z, junk = rng.normal(size=(3, 300))
    data = {
        "x": x,
        "z": z,
        "junk": np.append(junk[1:], np.nan),
        "y": rng.poisson(np.exp(0.5 * x * z)),
    }
    fit = jl.glm("y ~ x * z + junk", "poisson").fit(data, missing="drop")
    beta, errors = canonical_glm(with_ones(x, z, data["junk"])[:-1], data["y"][:-1], "poisson")
    additive = jl.glm("y ~ x + z + junk", "poisson").fit(data, missing="drop")
    assert_fit(additive, (beta, errors))
    assert fit.test_terms("lr").loc["x", "statistic"] == pytest.approx(
        additive.test(["x"], "lr").statistic
    )
    final = jl.backward(fit, alpha=0.001)
    assert (final.terms, final.nobs) == (["x", "z", "x:z"], 299)
    assert "y ~ x + z + x:z" in str(final)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("nowhere", "no column"),
        (np.zeros(80), "only one"),
        (np.arange(5), "equal lengths"),
        ([None, *range(79)], "row 0"),
    ],
)
def test_bad_clusters(cluster, message, line):
    with pytest.raises(jl.DataError, match=message):
        jl.glm("y ~ x").fit(line).with_cov("sandwich", cluster)


@pytest.mark.parametrize("rows", [80, 150_000])
def test_a_cluster_column_that_changes_later(rows, rng):
    data = {"y": rng.normal(size=rows), "g": np.arange(rows) % 7}
    fit = jl.glm("y ~ 1").fit(data)
    before = fit.with_cov("sandwich", "g").se.sigma
    later = jl.glm("y ~ 1").fit(data)
    data["g"][3] += 1
    if rows < 1000:
        assert later.with_cov("sandwich", "g").se.sigma == before
    else:
        with pytest.raises(jl.DataError, match="changed"):
            later.with_cov("sandwich", "g")
