"""Profiles where the likelihood is far from quadratic."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import LINE, least_squares, line_density, with_ones
from scipy import stats
from scipy.optimize import brentq
from scipy.special import xlogy

import jaxlik as jl

CUTOFF = stats.chi2.ppf(0.95, 1)
quiet = pytest.mark.filterwarnings("ignore:Status:jaxlik.FitWarning")


def binomial_limits(count, total):
    def statistic(share):
        return 2 * (
            stats.binom.logpmf(count, total, count / total)
            - stats.binom.logpmf(count, total, share)
        )

    brackets = (1e-12, count / total), (max(count / total, 1e-12), 1 - 1e-12)
    return [
        brentq(lambda s: statistic(s) - CUTOFF, *b) if statistic(b[i]) > CUTOFF else 0
        for i, b in enumerate(brackets)
    ]


@quiet
@pytest.mark.parametrize("counts", [(1, 9, 30), (0, 10, 30)])
def test_shares_of_a_simplex(counts):
    model = jl.Model(lambda p, d: jnp.log(p.w[d.k]), {"w": jl.simplex(np.ones(3) / 3)})
    limits = model.fit({"k": np.repeat([0, 1, 2], counts)}).confint(method="profile")
    assert_allclose(limits, [binomial_limits(count, 40) for count in counts], atol=1e-5)


@quiet
@pytest.mark.parametrize("spread", [0.8, 1.05])
def test_a_variance_whose_interval_reaches_zero(spread, rng):
    y = rng.normal(size=30)
    y *= spread / np.sqrt(np.mean(y**2))
    fit = jl.Model(lambda p, d: norm.logpdf(d.y, 0, jnp.sqrt(1 + p.v)), {"v": jl.positive()}).fit(
        {"y": y}
    )
    top = max(spread**2, 1)
    upper = (
        brentq(lambda s: 30 * (np.log(s / top) + spread**2 * (1 / s - 1 / top)) - CUTOFF, top, 10)
        - 1
    )
    assert_allclose(fit.confint(method="profile").iloc[0], [0, upper], rtol=1e-6)
    assert_allclose(
        fit.derive(lambda p: p.v / (1 + p.v)).confint(method="profile"),
        [0, upper / (1 + upper)],
        atol=1e-5,
    )


@quiet
def test_an_empty_cell_has_one_finite_end():
    fit = jl.glm("y ~ g", "poisson").fit({"g": [0, 0, 1, 1], "y": [4, 6, 0, 0]})
    upper = np.log(np.expm1(CUTOFF / 20))
    assert_allclose(fit.confint("g", method="profile").iloc[0], [-np.inf, upper], rtol=1e-6)
    assert_allclose(
        fit.derive(lambda p: jnp.exp(p.g)).confint(method="profile"), [0, np.exp(upper)], atol=1e-5
    )
    for mean in np.exp(fit.confint("Intercept", method="profile").iloc[0]):
        assert 2 * (xlogy(10, 5 / mean) - 10 + 2 * mean) == pytest.approx(CUTOFF)


@quiet
def test_an_unidentified_label_has_no_ends(line):
    limits = (
        jl.Model(line_density, LINE | {"spare": 0.0, "known": jl.fixed(3)})
        .fit(line)
        .confint(["spare", "known"], method="profile")
    )
    assert limits.to_numpy().tolist() == [[-np.inf, np.inf], [3, 3]]


@pytest.mark.parametrize("slope", [0.2, 0.01])
def test_a_ratio_is_fiellers_interval(slope, line):
    x = with_ones(line.x)
    y = line.y - x @ least_squares(x, line.y)[0][:2] + x @ [1, slope]
    cov = np.linalg.inv(x.T @ x) * least_squares(x, y)[0][2] ** 2 * 80 * np.expm1(CUTOFF / 80)
    roots = np.sort(np.roots([slope**2 - cov[1, 1], -2 * (slope - cov[0, 1]), 1 - cov[0, 0]]))
    limits = (
        jl.Model(line_density, LINE)
        .fit(line.assign(y=y))
        .derive(lambda p: p.a / p.b)
        .confint(method="profile")
    )
    assert_allclose(limits, roots if slope == 0.2 else [roots[1], np.inf], rtol=1e-5)


def test_a_better_maximum_is_reported():
    fit = jl.Model(lambda p, d: -jnp.log1p((d.y - p.mu) ** 2), {"mu": 0.0}).fit(
        {"y": [0, 0.1, 4, 4.1, 4.2]}
    )
    with pytest.warns(jl.FitWarning, match="higher likelihood"):
        fit.confint(method="profile")


def test_one_compile_serves_all_labels(compiles, births):
    fit = jl.glm("low ~ age + lwt + smoke + ht + ui", "binomial").fit(births)
    fit.profile("age")
    before = compiles()
    fit.confint(method="profile"), fit.profile("ht")
    assert compiles() == before


def test_a_limit_that_lies_beyond_rounding_noise():
    def logpdf(p, d):
        size, scaled = 1 / p.a, p.a * p.mu
        return (
            gammaln(d.y + size)
            - gammaln(size)
            + d.y * jnp.log(scaled)
            - (d.y + size) * jnp.log1p(scaled)
        )

    y = np.repeat(np.arange(7), [9, 13, 14, 10, 7, 4, 3])
    fit = jl.Model(logpdf, {"mu": jl.positive(), "a": jl.positive()}).fit({"y": y})
    statistic = 2 * (fit.loglik - y.sum() * (np.log(y.mean()) - 1))
    assert 0 < statistic < CUTOFF
    assert fit.test({"a": 0}, "lr").statistic == pytest.approx(statistic, abs=1e-3)
    assert fit.confint("a", method="profile").lower["a"] == 0
    with pytest.raises(jl.ModelError, match="rounding noise"):
        fit.test({"a": 0}, "score")
