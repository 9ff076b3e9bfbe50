"""Posteriors, against conjugate cases and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import LINE, line_density, with_ones
from scipy import signal, special, stats

import jaxlik as jl
from jaxlik.parameters import transforms


def assert_law(draws, law, effective=1500):
    """Kolmogorov's distance is within its 0.1% point for so many independent draws."""
    assert stats.kstest(np.ravel(draws), law.cdf).statistic < 1.95 / np.sqrt(effective)


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Interval(
            (4,), np.array([0, -np.inf, 1, -np.inf]), np.array([np.inf, 2, 4, np.inf])
        ),
        transforms.Simplex((4,)),
        transforms.Ordered((3,)),
        transforms.Covariance((3, 3)),
        transforms.Stationary((5,)),
        transforms.Invertible((2,)),
        transforms.Correlation((6,)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_jacobians_are_determinants(transform, rng):
    points = rng.normal(size=(3, *transform.raw_shape))
    exact = [np.linalg.slogdet(transform.jacobian(raw).toarray()[: raw.size])[1] for raw in points]
    assert_allclose(np.diff([transform.log_jacobian(raw) for raw in points]), np.diff(exact))


def test_weighted_regression_has_exact_t_draws(line, rng, tmp_path):
    data = line[:9].assign(w=rng.uniform(0.2, 5, 9))
    x, fit = with_ones(data.x), jl.glm("y ~ x").fit(data, precision_weights="w")
    inverse = np.linalg.inv(x.T * data.w.to_numpy() @ x)
    beta = inverse @ x.T @ (data.w * data.y)
    variance = data.w @ (data.y - x @ beta) ** 2 / 7
    posterior = fit.posterior(draws=50_000)
    assert_law(posterior.params.x, stats.t(7, beta[1], np.sqrt(variance * inverse[1, 1])), 50_000)
    assert_law(
        posterior.derive(lambda p: p.sigma**2).draws, stats.invgamma(3.5, 0, 3.5 * variance), 50_000
    )
    new, at = pd.DataFrame({"x": [np.nan, 2.0], "w": 0.5}), np.array([1, 2])
    mean = stats.t(7, at @ beta, np.sqrt(variance * at @ inverse @ at))
    assert_allclose(posterior.predict(new).iloc[1, 2:], mean.interval(0.95), atol=0.05 * mean.std())
    response = stats.t(7, at @ beta, np.sqrt(variance * (2 + at @ inverse @ at)))
    assert_law(posterior.predictive(new, 5000).table().loc[1], response, 5000)
    fit.save(tmp_path / "fit")
    assert jl.load(tmp_path / "fit").posterior(draws=50_000).table().equals(posterior.table())
    assert "Prior: flat on the coefficients; flat on log sigma" in repr(posterior)


@pytest.fixture(scope="module")
def conjugate():
    """Three independent problems in one model: a rare event, some shares and a rate."""

    def density(p, d):
        return (
            d.k * jnp.log(p.chance)
            + (1 - d.k) * jnp.log1p(-p.chance)
            + jnp.log(p.shares[d.c])
            + d.c * jnp.log(p.rate)
            - p.rate
        )

    params = {
        "chance": jl.bounded(0.5, 0, 1),
        "shares": jl.simplex([0.3, 0.3, 0.4]),
        "rate": jl.positive(),
        "one": jl.fixed(1),
    }
    with pytest.warns(jl.FitWarning, match="boundary"):
        fit = jl.Model(density, params).fit({"k": np.zeros(6), "c": [0, 1, 1, 2, 2, 2]})
    return fit, lambda p: 2 * jnp.log(p.rate) - 4 * p.rate


def test_nuts_matches_conjugate_posteriors(conjugate):
    fit, prior = conjugate
    posterior = fit.posterior(prior)
    assert_law(posterior.params.chance, stats.beta(1, 7))
    assert_law(posterior.params.shares[:, 2], stats.beta(4, 5))
    assert_law(posterior.params.rate, stats.gamma(11, 0, 1 / 10))
    assert posterior.draws.equals(fit.posterior(prior).draws)
    assert not posterior.draws.equals(fit.posterior(prior, seed=1).draws)
    assert posterior.plot("rate").get_xlabel() == "rate"
    assert len(posterior.plot_trace("rate").lines) == 4

    import arviz

    exported = posterior.to_arviz()
    assert_array_equal(
        exported.posterior["shares"].sel(shares_label="shares[2]")[0],
        posterior.params.shares[:1000, 2],
    )
    assert_allclose(posterior.diagnostics().ess["rate"], arviz.ess(exported)["rate"], 0.02)


def test_the_plain_density_and_its_normal_approximation(conjugate):
    fit, prior = conjugate
    density = fit.log_posterior(prior)
    assert_allclose(density.params(density.mode).rate, 1.1)  # of the log, with its Jacobian
    assert_allclose(jax.jit(jax.grad(density))(np.zeros(4)), [-3, -1, 0, 1], atol=1e-12)
    draws = fit.posterior(prior, method="normal").params.rate
    assert_law(np.log(draws), stats.norm(np.log(1.1), 11**-0.5), 4000)


def test_a_negative_binomial_under_its_stated_prior():
    y = np.array([0, 1, 1, 2, 9, 4, 0, 14, 3, 0, 6, 2])
    fit = jl.glm("y ~ 1", "negbin").fit({"y": y})
    posterior = fit.posterior(draws=8000)
    assert "log theta normal, mean 1, SD 2.5" in posterior.prior
    a, t = np.meshgrid(np.linspace(-2, 7, 200), np.linspace(-5, 10, 200))
    logs = stats.nbinom.logpmf(y[:, None, None], np.exp(t), special.expit(t - a)).sum(axis=0)
    weights = special.softmax(logs + stats.norm.logpdf(t, 1, 2.5))
    found = posterior.params.Intercept.mean(), np.log(posterior.params.theta).mean()
    assert_allclose(found, [(weights * a).sum(), (weights * t).sum()], atol=0.04)
    for improper in (lambda p: 0.0), (lambda p: -jnp.log(p.theta)):
        with pytest.raises(jl.ModelError, match="improper in 'theta'"):
            fit.posterior(improper)


def test_separated_data_need_a_proper_prior():
    data = {"y": np.ones(7)}
    with pytest.warns(jl.FitWarning):
        fit = jl.glm("y ~ 1", "binomial").fit(data)
    with pytest.raises(jl.ModelError, match="'diverged', so a flat prior"):
        fit.posterior()
    with pytest.raises(jl.ModelError, match="improper in 'Intercept'"):
        fit.posterior(lambda p: 0.0)
    jeffreys = (
        jl.glm("y ~ 1", "binomial", firth=True).fit(data).posterior(draws=12_000, acceptance=0.97)
    )
    assert_law(special.expit(jeffreys.params.Intercept), stats.beta(7.5, 0.5), 500)


def test_poor_chains_warn_and_a_users_constraints_need_a_prior(line):
    fit = jl.Model(line_density, LINE).fit(line)
    with pytest.raises(jl.ModelError, match="flat prior on 'sigma'"):
        fit.posterior()
    with pytest.warns(jl.FitWarning, match="divergences.*under 400 effective"):
        walled = fit.posterior(lambda p: jnp.where(p.b > fit.params.b - 0.01, 0, -jnp.inf), 200)
    assert walled.params.b.min() > fit.params.b - 0.01


def test_a_multivariate_normal_has_jeffreys_posterior(line):
    data = line[:12]
    density = jl.mvnormal(["x", "y"]).fit(data).log_posterior()
    points = density.mode + np.random.default_rng(0).normal(size=(3, 5)) @ density.root.T
    draws, cholesky = density.params(points), transforms.Covariance((2, 2))
    exact = [
        stats.invwishart.logpdf(cov, 11, 11 * data.cov())
        + stats.multivariate_normal.logpdf(mean, data.mean(), cov / 12)
        + np.linalg.slogdet(cholesky.jacobian(point[2:]).toarray())[1]
        for mean, cov, point in zip(draws.mean, draws.cov, points, strict=True)
    ]
    assert_allclose(np.diff([density(point) for point in points]), np.diff(exact))


def test_edges_and_plateaus(line):
    fit = jl.glm("y ~ x").fit(line)
    with pytest.raises(jl.ModelError, match="rules out"):
        fit.posterior(lambda p: jnp.where(p.x > fit.params.x - 0.03, 0, -jnp.inf), method="normal")
    faint = jl.Model(lambda p, d: -((d.y - jnp.exp(p.b) * d.x) ** 2) / 50, {"b": 0.0}).fit(line)
    with pytest.raises(jl.ModelError, match="improper in 'b'"):
        faint.posterior()
    penalized = jl.Model(line_density, LINE, penalty=lambda p: -p.sigma).fit(line)
    assert penalized.log_posterior().prior == "the model's penalty"
    positive = fit.log_posterior(lambda p: jax.scipy.stats.gamma.logpdf(-p.x, 3))
    assert positive.params(positive.mode).x < 0


def test_levels_have_predicted_chances():
    fit = jl.glm("y ~ 1", "multinomial").fit({"y": np.repeat(["a", "b", "c"], [200, 300, 500])})
    chances = fit.posterior(method="normal").predict()
    assert_allclose(chances["b"].iloc[0, :2], [0.3, np.sqrt(0.21 / 1000)], 0.04)


def test_a_likelihood_that_levels_off_late_is_proper_under_a_uniform_prior():
    y = signal.lfilter([1, 1.6, 0.7], [1, -0.9], np.random.default_rng(3).normal(size=1500))
    fit = jl.arma("y ~ 1", (1, 2)).fit({"y": y})
    density = fit.log_posterior()
    assert_allclose(density.params(density.mode).ma, fit.params.ma, atol=1e-3)
