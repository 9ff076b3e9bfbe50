"""Each kind of parameter, against its closed-form estimate and standard error."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal, norm
from numpy.testing import assert_allclose
from oracles import LINE, assert_fit, canonical_glm, least_squares, line_density, with_ones
from scipy import stats
from scipy.special import expit, logit

import jaxlik as jl

Z = stats.norm.ppf(0.975)


def test_positive_has_a_log_scale_interval_and_no_z(line):
    fit = jl.Model(line_density, LINE).fit(line)
    assert_fit(fit, least_squares(with_ones(line.x), line.y))
    row = fit.table().loc["sigma"]
    assert_allclose(
        row[["lower", "upper"]], row.estimate * np.exp(np.array([-Z, Z]) / np.sqrt(160))
    )
    assert row[["z", "pvalue"]].isna().all()


def test_bounded_proportion():
    def bernoulli(p, d):
        log_yes, log_no = jl.logs(p, "chance")
        return d.y * log_yes + (1 - d.y) * log_no

    fit = jl.Model(bernoulli, {"chance": jl.bounded(0.5, 0, 1)}).fit({"y": np.arange(40) < 6})
    assert_fit(fit, ([0.15], [np.sqrt(0.15 * 0.85 / 40)]))
    assert_allclose(
        fit.confint().iloc[0], expit(logit(0.15) + np.array([-Z, Z]) / np.sqrt(40 * 0.15 * 0.85))
    )


def test_limits_that_differ_by_entry(rng):
    y = rng.normal([1, -2, 3, 0], 1, (50, 4))
    spec = jl.bounded([0.5, -1, 2, 1], [0, -np.inf, -5, -np.inf], [np.inf, 0, 5, np.inf])
    fit = jl.Model(lambda p, d: norm.logpdf(d.y, p.m).sum(), {"m": spec}).fit({"y": y})
    assert_fit(fit, (y.mean(axis=0), np.full(4, 50**-0.5)))
    assert fit.table().z.notna().tolist() == [False, False, True, True]


def test_simplex_is_the_multinomial():
    counts = np.array([10, 25, 15])
    model = jl.Model(lambda p, d: jnp.log(p.share[d.k]), {"share": jl.simplex(np.ones(3) / 3)})
    fit, share = model.fit({"k": np.arange(3), "n": counts}, weights="n"), counts / 50
    assert_allclose(fit.params.share, share)
    assert_allclose(fit.cov, (np.diag(share) - np.outer(share, share)) / 50)
    assert fit.aic == pytest.approx(4 - 2 * counts @ np.log(share))
    equal = fit.test({"share": np.ones(3) / 3}, "lr")
    assert (equal.statistic, equal.df) == (pytest.approx(2 * counts @ np.log(3 * share)), 2)


def test_ordered_cut_points():
    def cumulative_logit(p, d):
        below = jnp.concatenate([jnp.zeros(1), 1 / (1 + jnp.exp(-p.cut)), jnp.ones(1)])
        return jnp.log(below[d.k + 1] - below[d.k])

    fit = jl.Model(cumulative_logit, {"cut": jl.ordered([-1, 1])}).fit(
        {"k": np.repeat([0, 1, 2], [20, 50, 30])}
    )
    below = np.array([0.2, 0.7])
    assert_fit(fit, (logit(below), (100 * below * (1 - below)) ** -0.5))


def test_covariance_is_the_wishart(rng):
    y = rng.normal(size=(60, 3)) @ np.array([[2, 1, 0], [0, 1, -1], [0, 0, 30]])
    params = {"mu": np.zeros(3), "cov": jl.covariance(np.eye(3))}
    fit = jl.Model(lambda p, d: multivariate_normal.logpdf(d.y, p.mu, p.cov), params).fit({"y": y})
    cov = np.cov(y.T, bias=True)
    assert fit.labels[3:] == [
        "cov[0,0]",
        "cov[0,1]",
        "cov[0,2]",
        "cov[1,1]",
        "cov[1,2]",
        "cov[2,2]",
    ]
    assert_allclose(fit.params.cov, cov, rtol=1e-8)
    assert_allclose(
        fit.se.cov, np.sqrt((cov**2 + np.outer(np.diag(cov), np.diag(cov))) / 60), rtol=1e-7
    )


def test_fixed_is_reported_but_not_counted(line):
    fit = jl.Model(line_density, LINE | {"a": jl.fixed(1.0)}).fit(line)
    estimates, errors = least_squares(line[["x"]].to_numpy(), line.y - 1)
    assert_allclose(np.asarray(fit.params), [1, *estimates])
    assert_allclose(np.asarray(fit.se), [0, *errors])
    assert fit.aic == pytest.approx(4 - 2 * fit.loglik)
    assert "fixed" in str(fit)


def test_linear_with_link_offset_and_raw(rng):
    x, time = rng.normal(size=90), rng.uniform(1, 5, 90)
    y = rng.poisson(time * np.exp(0.3 * x))
    rate = jl.linear("x", link="log", offset="log(time)", start={"x": 0.1})
    fit = jl.Model(lambda p, d: d.y * p.raw.rate - p.rate, {"rate": rate}).fit(
        {"x": x, "y": y, "time": time}
    )
    assert fit.labels == ["rate.Intercept", "rate.x"]
    assert_fit(fit, canonical_glm(with_ones(x), y, "poisson", np.log(time)))


def test_ridge_penalty(line):
    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, p.mu),
        {"mu": jl.linear("x")},
        penalty=lambda p: -5 * jnp.sum(p.mu**2),
    )
    fit, x = model.fit(line), with_ones(line.x)
    cov = np.linalg.inv(x.T @ x + 10 * np.eye(2))
    beta = cov @ x.T @ line.y
    assert_fit(fit, (beta, np.sqrt(np.diag(cov))))
    assert fit.loglik == pytest.approx(stats.norm.logpdf(line.y, x @ beta).sum())
    assert fit.objective == pytest.approx(fit.loglik - 5 * beta @ beta)
    assert model.loglik(fit.params, line) == pytest.approx(fit.loglik)


def test_records(line):
    params = {"keys of": np.zeros((1, 2)), "values": jl.positive(1.0)}
    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, p["keys of"][0] @ jnp.array([1, d["x"]]), p.values), params
    )
    fit = model.fit(line)
    assert fit.labels == ["keys of[0,0]", "keys of[0,1]", "values"]
    assert list(dict(fit.params)) == fit.labels
    assert fit.params["keys of"][0, 1] == fit.params["keys of[0,1]"] == np.asarray(fit.params)[1]
    with pytest.raises(jl.ModelError, match="Did you mean 'values'"):
        _ = fit.params.value
    fit.params["keys of"][:] = 0
    assert fit.params["keys of[0,1]"] != 0
    with pytest.raises(AttributeError):
        fit.loglik = 0
    assert model.fit(line, start=fit.params).iterations == 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"s": jl.positive(0.0)}, "'s' must be strictly between"),
        ({"s": jl.bounded(2, 0, 1)}, "'s' must be strictly between"),
        ({"s": jl.simplex([0.5, 0.6])}, "sum to one"),
        ({"s": jl.ordered([1, 1])}, "increasing"),
        ({"s": jl.covariance([[1, 2], [2, 1]])}, "positive definite"),
        ({"s": np.nan}, "'s' must be finite"),
        ({"s": "x1 + x2"}, "must be a number"),
        ({"raw": 0.0}, "other than 'raw'"),
        ({}, "dict of starts"),
    ],
)
def test_bad_declarations(params, message):
    with pytest.raises(jl.ModelError, match=message):
        jl.Model(line_density, params)
