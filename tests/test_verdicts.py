"""Each status, for the built-in and the hand-written models that bring it about."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from oracles import LINE, canonical_glm, large_sample, least_squares, line_density, with_ones
from scipy.optimize import linprog
from scipy.special import expit

import jaxlik as jl

normal = stats.norm.logpdf


def irregular(model, data, status, flagged, says=""):
    with pytest.warns(jl.FitWarning, match=says or status) as caught:
        fit = model.fit(data)
    assert (len(caught), fit.status, fit.converged, fit.flagged) == (1, status, False, flagged)
    assert [label for label in fit.labels if np.isnan(fit.se[label])] == flagged
    assert fit.cov.loc[flagged].isna().all(axis=None)
    return fit


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_names_its_variable(link, rng):
    x, z = rng.normal(size=(2, 60))
    data = {"x": 1e3 * x, "z": z, "y": x > 0.3}
    model = jl.glm("y ~ x + z", "binomial", link=link)
    fit = irregular(model, data, "diverged", ["Intercept", "x", "z"], "separation.* by 'x'")
    share = data["y"].mean()
    assert fit.test(["x", "z"], "lr").statistic == pytest.approx(
        -120 * (share * np.log(share) + (1 - share) * np.log1p(-share))
    )


@pytest.mark.parametrize(
    "density",
    [
        lambda y, eta: stats.bernoulli.logpmf(y, jax.nn.sigmoid(eta)),
        lambda y, eta: y * jnp.log(q := 1 / (1 + jnp.exp(-eta))) + (1 - y) * jnp.log(1 - q),
        lambda y, eta: y * eta - jnp.log(1 + jnp.exp(eta)),
    ],
    ids=["bernoulli", "zero times log zero", "overflow"],
)
def test_naive_logistic_arithmetic(density, rng):
    model, x = (
        jl.Model(lambda p, d: density(d.y, p.a + p.b * d.x), {"a": 0.0, "b": 0.0}),
        rng.normal(size=60),
    )
    irregular(model, {"x": x, "y": x > 0.2}, "diverged", ["a", "b"])
    y = rng.random(60) < expit(2 * x)
    fit = model.fit({"x": np.append(x, 400), "y": np.append(y, True)})  # a certain row adds nothing
    assert_allclose(
        [np.asarray(fit.params), np.asarray(fit.se)],
        canonical_glm(with_ones(x), y, "binomial"),
        rtol=1e-6,
    )


def test_an_empty_base_level_leaves_contrasts_estimable(rng):
    g = np.array(["a", "b", "c"]).repeat(20)
    y = rng.poisson(3, 60) * (g != "a")
    flagged = ["Intercept", "g[T.b]", "g[T.c]"]
    fit = irregular(
        jl.glm("y ~ g", "poisson"),
        {"g": g, "y": y},
        "diverged",
        flagged,
        "g is 'a', the response is always 0",
    )
    b, c = y[20:40].sum(), y[40:].sum()
    contrast = fit.derive(lambda p: p["g[T.c]"] - p["g[T.b]"])
    assert_allclose(
        [contrast.estimate, contrast.se], [np.log(c / b), np.sqrt(1 / b + 1 / c)], rtol=1e-6
    )
    assert np.isnan(fit.derive(lambda p: jnp.exp(p.Intercept)).se)
    with pytest.raises(jl.ModelError, match="lr"):
        fit.test(["g"])


def test_collinear_columns_leave_sums_estimable(rng):
    a, b, z, y = rng.normal(size=(4, 50))
    data = {"a": a, "b": b, "c": a + b, "z": z, "y": y}
    fit = irregular(jl.glm("y ~ a + b + c + z"), data, "unidentified", ["a", "b", "c"], "collinear")
    estimates, errors = least_squares(with_ones(a, b, z), y)
    estimable = large_sample(fit).derive(
        lambda p: jnp.array([p.Intercept, p.a + p.c, p.b + p.c, p.z, p.sigma])
    )
    assert_allclose([estimable.estimate, estimable.se], [estimates, errors], rtol=1e-6)
    assert fit.aic == pytest.approx(10 - 2 * fit.loglik)
    assert fit.test(["a", "b", "c"], "lr").df == 2


def test_a_curved_ridge(line):
    model = jl.Model(
        lambda p, d: normal(d.y, p.a * p.b * d.x, p.sigma), LINE | {"a": 1.0, "b": 0.5}
    )
    product = irregular(model, line, "unidentified", ["a", "b"], "combinations").derive(
        lambda p: p.a * p.b
    )
    estimates, errors = least_squares(line[["x"]].to_numpy(), line.y)
    assert_allclose([product.estimate, product.se], [estimates[0], errors[0]], rtol=1e-6)


def test_an_unused_parameter(line):
    irregular(
        jl.Model(line_density, LINE | {"spare": jl.positive()}),
        line,
        "unidentified",
        ["spare"],
        "does not use",
    )


def test_a_variance_at_zero(rng):
    y = 0.5 * rng.normal(size=40)
    model = jl.Model(
        lambda p, d: normal(d.y, p.mu, jnp.sqrt(1 + p.extra)), {"mu": 1.0, "extra": jl.positive()}
    )
    fit = irregular(model, {"y": y}, "boundary", ["extra"], "extra = 0")
    assert_allclose([fit.params.mu, fit.se.mu], [y.mean(), 40**-0.5])
    assert np.isnan(fit.derive(lambda p: p.mu + p.extra).se)
    assert fit.test({"extra": 0}, "lr").pvalue == 1


def test_an_infinite_size_through_rounding_noise(rng):
    y = rng.binomial(6, 0.5, 100)
    model = jl.Model(
        lambda p, d: stats.nbinom.logpmf(d.y, p.k, p.k / (p.k + p.mu)),
        {"mu": jl.positive(), "k": jl.positive()},
    )
    fit = irregular(model, {"y": y}, "boundary", ["k"], "k = inf")
    assert_allclose([fit.params.mu, fit.se.mu], [y.mean(), np.sqrt(y.mean() / 100)], rtol=1e-4)


def test_an_empty_category():
    model = jl.Model(lambda p, d: jnp.log(p.w[d.k]), {"w": jl.simplex(np.ones(3) / 3)})
    fit = irregular(model, {"k": np.repeat([0, 1], [10, 30])}, "boundary", ["w[2]"])
    assert_allclose(fit.se.w[:2], np.sqrt(0.25 * 0.75 / 40))


def test_a_positive_slope_under_separation_is_no_boundary(rng):
    x = rng.normal(size=40)
    irregular(
        jl.Model(lambda p, d: jax.nn.log_sigmoid(p.b * jnp.abs(d.x)), {"b": jl.positive()}),
        {"x": x},
        "diverged",
        ["b"],
    )


def test_a_perfect_fit(line):
    fit = irregular(
        jl.glm("y ~ x"),
        line.assign(y=1 + 2 * line.x),
        "diverged",
        ["Intercept", "x", "sigma"],
        "fitted exactly",
    )
    assert_allclose(fit.params.mu, [1, 2])
    with pytest.raises(jl.ModelError, match="supremum"):
        fit.test(["x"], "lr")


def test_a_negative_log_likelihood(line):
    irregular(
        jl.Model(lambda p, d: -line_density(p, d), LINE),
        line,
        "diverged",
        list(LINE),
        "negative log-likelihood",
    )


@pytest.mark.parametrize("rows", [101, 100])
def test_a_kink(rows, rng):
    y = rng.laplace(3e-6, 1e-6, rows)
    model = jl.Model(
        lambda p, d: stats.laplace.logpdf(d.y, p.mu, p.b), {"mu": 0.0, "b": jl.positive()}
    )
    fit = irregular(model, {"y": y}, "nonsmooth", ["mu"], "kink")
    b = np.abs(y - np.median(y)).mean()
    assert fit.params.b == pytest.approx(b)
    assert fit.se.b == pytest.approx(b / np.sqrt(rows), rel=0.03)


def test_least_absolute_deviations_reach_the_linear_program(line):
    x = with_ones(line.x)
    best = linprog(
        np.r_[0, 0, np.ones(160)],
        A_eq=np.c_[x, np.eye(80), -np.eye(80)],
        b_eq=line.y,
        bounds=[(None, None)] * 2 + [(0, None)] * 160,
    )
    fit = irregular(
        jl.Model(lambda p, d: -jnp.abs(d.y - p.a - p.b * d.x), {"a": 0.0, "b": 0.0}),
        line,
        "nonsmooth",
        ["a", "b"],
    )
    assert_allclose(np.asarray(fit.params), best.x[:2], atol=1e-6)


def test_the_edge_of_the_support(rng):
    y = 5 + rng.exponential(2, 50)
    model = jl.Model(
        lambda p, d: stats.expon.logpdf(d.y, p.low, p.scale), {"low": 0.0, "scale": jl.positive()}
    )
    fit, scale = irregular(model, {"y": y}, "nonsmooth", ["low"], "edge"), y.mean() - y.min()
    assert_allclose(
        [fit.params.low, fit.params.scale, fit.se.scale], [y.min(), scale, scale / np.sqrt(50)]
    )


def test_small_logistic_fits_agree_with_a_linear_program(rng):
    model, seen = jl.glm("y ~ X", "binomial"), set()
    for _ in range(200):
        x = np.column_stack([rng.normal(size=14), rng.random(14) < 0.25, rng.integers(3, size=14)])
        y = rng.random(14) < expit(x[:, 0])
        signed = with_ones(x) * (2 * y - 1)[:, None]
        separated = linprog(-signed.sum(axis=0), -signed, np.zeros(14), bounds=(-1, 1)).fun < -1e-7
        expected = (
            "diverged"
            if separated
            else "converged"
            if np.linalg.matrix_rank(signed) == 4
            else "unidentified"
        )
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            assert model.fit({"X": x, "y": y}).status == expected
        seen.add(expected)
    assert len(seen) == 3


def negative_binomial(y, mu, size):
    ratio = size / (size + mu)
    return gammaln(y + size) - gammaln(size) + size * jnp.log(ratio) + y * jnp.log(mu / (size + mu))


@pytest.mark.parametrize("power", [1, -1])
def test_rounding_noise_near_a_limit_is_no_maximum(power, rng):
    model = jl.Model(
        lambda p, d: negative_binomial(d.y, p.mu, p.k**power),
        {"mu": jl.positive(), "k": jl.positive()},
    )
    samples = [y for y in rng.poisson(100, (100, 200)) if y.var() < 0.99 * y.mean()]
    assert len(samples) > 4
    for y in samples:
        fit = irregular(model, {"y": y}, "boundary", ["k"])
        assert fit.loglik == pytest.approx(y.sum() * (np.log(y.mean()) - 1), abs=0.02)


def test_a_long_step_past_the_maximum_is_no_boundary(rng):
    y = 3e-7 * rng.normal(size=20)
    model = jl.Model(
        lambda p, d: normal(d.y, p.mu, jnp.sqrt(1e-14 + p.tau**2)),
        {"mu": 0.0, "tau": jl.positive()},
    )
    assert model.fit({"y": y}).params.tau == pytest.approx(np.sqrt(y.var() - 1e-14))


def test_a_point_of_inflection_is_left(rng):
    y = scipy.stats.skewnorm.rvs(4, size=300, random_state=0)
    y = (y - y.mean()) / y.std()
    model = jl.Model(
        lambda p, d: normal(d.y, p.m, p.s) + stats.norm.logcdf(p.a * (d.y - p.m) / p.s),
        {"a": 0.0, "m": 0.0, "s": jl.positive()},
    )
    assert_allclose(np.asarray(model.fit({"y": y}).params), scipy.stats.skewnorm.fit(y), rtol=1e-3)


def test_unbounded_likelihoods(rng):
    def weibull(p, d):
        z = (d.y - p.low) / p.scale
        return jnp.log(p.k / p.scale) + (p.k - 1) * jnp.log(z) - z**p.k

    model = jl.Model(weibull, {"low": 0.0, "scale": jl.positive(), "k": jl.positive()})
    irregular(
        model,
        {"y": 5 + 2 * rng.weibull(0.7, 200)},
        "diverged",
        ["low", "scale", "k"],
        "without bound",
    )
    model = jl.Model(
        lambda p, d: normal(d.x, p.r * d.x, jnp.sqrt(1 - p.r**2)), {"r": jl.bounded(0, -1, 1)}
    )
    irregular(model, {"x": rng.normal(size=50)}, "diverged", ["r"], "without bound")


def test_a_uniform_laws_end_is_an_edge_on_a_log_scale_too():
    model = jl.Model(
        lambda p, d: jnp.where(d.y <= p.b, -jnp.log(p.b), -jnp.inf), {"b": jl.positive(3.0)}
    )
    with pytest.warns(jl.FitWarning, match="nonsmooth"):
        assert_allclose(model.fit({"y": [0.3, 1.2, 0.8, 2, 1.7]}).params.b, 2)
