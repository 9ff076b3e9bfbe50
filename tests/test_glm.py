import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import answer, assert_fit, canonical_glm, large_sample, least_squares, with_ones
from scipy import stats
from scipy.special import expit, xlogy

import jaxlik as jl
from jaxlik.record import Record


@pytest.fixture
def grouped(rng):
    x, n = rng.normal(size=40), rng.integers(1, 9, 40)
    return {"x": x, "n": n, "y": rng.binomial(n, expit(x))}


def test_binary_responses_in_every_form(births):
    expected = canonical_glm(with_ones(births.lwt), births.low, "binomial")
    words = births.low.map({0: "normal", 1: "small"})
    for low in births.low, births.low == 1, words, words.astype("category"):
        fit = jl.glm("low ~ lwt", "binomial").fit(births.assign(low=low))
        assert_fit(fit, expected)
    assert "The event is low = 'small'" in str(fit)
    assert_fit(jl.glm("bwt < 2500 ~ lwt", "binomial").fit(births), expected)
    assert_fit(jl.glm("C(low + 1) ~ lwt", "binomial").fit(births), expected)


def test_trials_are_repeated_binary_rows(grouped):
    x, n, y = grouped.values()
    fit = jl.glm("y ~ x", "binomial", trials="n").fit(grouped)
    binary = np.concatenate([np.arange(total) < count for total, count in zip(n, y, strict=True)])
    assert_fit(fit, canonical_glm(with_ones(np.repeat(x, n)), binary, "binomial"))
    chance = expit(with_ones(x) @ np.asarray(fit.params))
    assert fit.loglik == pytest.approx(stats.binom.logpmf(y, n, chance).sum())
    unit = 2 * (stats.binom.logpmf(y, n, y / n) - stats.binom.logpmf(y, n, chance))
    assert fit.deviance == pytest.approx(unit.sum())
    assert_allclose(fit.residuals(), y / n - chance)
    assert_allclose(fit.residuals("pearson"), (y - n * chance) / np.sqrt(n * chance * (1 - chance)))
    assert_allclose(fit.residuals("deviance"), np.sign(y / n - chance) * np.sqrt(unit))


def test_poisson_deviance_with_weights(grouped):
    x, n, y = grouped.values()
    fit = jl.glm("y ~ x", "poisson").fit(grouped, weights="n")
    assert_fit(fit, canonical_glm(with_ones(np.repeat(x, n)), np.repeat(y, n), "poisson"))
    mean = np.exp(with_ones(x) @ np.asarray(fit.params))
    assert fit.deviance == pytest.approx(2 * n @ (xlogy(y, y / mean) - y + mean))
    assert fit.bic == pytest.approx(2 * np.log(n.sum()) - 2 * n @ stats.poisson.logpmf(y, mean))


def test_residuals_line_up_with_the_input(line):
    data = line.set_axis(np.arange(80)[::-1] * 2)
    data.iloc[3, 0] = np.nan
    fit, used = jl.glm("y ~ x").fit(data, missing="drop"), data.dropna()
    (a, b, sigma), _ = least_squares(with_ones(used.x), used.y)
    assert fit.residuals().index.equals(data.index)
    assert_allclose(fit.residuals(), data.y - a - b * data.x, atol=1e-9)
    assert fit.deviance == pytest.approx(79 * sigma**2)


@pytest.mark.parametrize("link", ["identity", "sqrt", "inverse"])
def test_other_links_give_the_group_means(link, rng):
    g = np.arange(60) % 2
    y = rng.poisson(3 + 4 * g)
    fit = jl.glm("y ~ g", "poisson", link=link).fit({"g": g, "y": y})
    assert_allclose(y - fit.residuals(), np.array([y[g == 0].mean(), y[g == 1].mean()])[g])


def test_a_users_family(rng):
    exponential = jl.Family(
        lambda y, p: -p.raw.scale - y / p.scale, {"scale": "log"}, mean=lambda p: p.scale
    )
    y = rng.exponential(3, 50)
    fit = jl.glm("y ~ 1", exponential).fit({"y": y})
    assert_fit(fit, ([np.log(y.mean())], [50**-0.5]))
    assert_allclose(fit.residuals(), y - y.mean())
    with pytest.raises(jl.ModelError, match="deviance="):
        _ = fit.deviance


def test_the_built_in_is_its_own_logpdf(line):
    params = {"mu": jl.linear("x"), "sigma": jl.positive(1.0)}
    by_hand = jl.Model(lambda p, d: jl.families.normal.logpdf(d.y, p), params).fit(line)
    assert_fit(by_hand, answer(large_sample(jl.glm("y ~ x", "gaussian").fit(line))))


@pytest.mark.parametrize(
    ("family", "values", "law"),
    [
        ("normal", {"mu": 1.0, "sigma": 2.0}, stats.norm(1, 2)),
        ("binomial", {"mu": 0.3, "trials": 4.0}, stats.binom(4, 0.3)),
        ("poisson", {"mu": 2.5}, stats.poisson(2.5)),
    ],
)
def test_cdf_and_sampler(family, values, law):
    family, p, y = (
        getattr(jl.families, family),
        Record("parameter", values, values.get),
        np.arange(5.0),
    )
    assert_allclose(family.logcdf(jnp.asarray(y), p), law.logcdf(y), atol=1e-12)
    draws = jax.vmap(lambda key: family.sample(key, p))(jax.random.split(jax.random.key(0), 4000))
    assert_allclose(np.mean(np.asarray(draws)[:, None] <= y, axis=0), law.cdf(y), atol=0.03)


@pytest.mark.parametrize(
    ("family", "options", "y", "message"),
    [
        ("binomial", {}, [0, 1, 2, 1], "'y' is 2 in row 2"),
        ("binomial", {}, [0, 0.5, 1, 1], "'y' is 0.5 in row 1"),
        ("binomial", {}, list("abca"), "two levels"),
        ("binomial", {"trials": 2}, [0, 1, 2, 3], "row 3, but must be at most"),
        ("poisson", {}, [0, -1, 2, 1], "'y' is -1 in row 1"),
        ("poisson", {}, [0, 1, 2.5, 1], "'y' is 2.5 in row 2"),
        ("normal", {}, list("abab"), "must be numbers"),
    ],
)
def test_responses_outside_the_family(family, options, y, message):
    with pytest.raises(jl.DataError, match=message):
        jl.glm("y ~ 1", family, **options).fit({"y": y})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "posson"}, "Did you mean 'poisson'"),
        ({"link": "logg"}, "Did you mean 'log'"),
        ({"formulas": {"sd": "~ x"}}, "'sigma'"),
        ({"trials": "n"}, "no trials"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jl.ModelError, match=message):
        jl.glm("y ~ x", **options)
