"""`lr_test` on hand-written densities: nested, nested at a limit, or refused."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from jax.scipy.stats import norm, poisson
from jax.scipy.stats import t as student_t
from oracles import LINE, line_density, with_ones
from scipy import stats

import jaxlik as jl
from jaxlik.inference import embedding

pytestmark = pytest.mark.filterwarnings("ignore:Status:jaxlik.FitWarning")

N = 60
RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": RNG.normal(size=N), "z": RNG.normal(size=N), "g": np.arange(N) % 10})
DATA["y"] = 0.3 * DATA.x + 1.2 * RNG.normal(size=N)
DATA["count"] = RNG.negative_binomial(6, 0.6, N)
Y = DATA.y.to_numpy()


def fitted(density, params, data=DATA, **options):
    return jl.Model(density, params, **options).fit(data)


def slope_statistic(data):
    squares = np.linalg.lstsq(with_ones(data.x), data.y)[1][0]
    return len(data) * np.log(np.var(data.y) * len(data) / squares)


def level(p, d):
    return norm.logpdf(d.y, p.m, jnp.exp(p.log_s))


def without_constant(p, d):
    return -jnp.log(p.sigma) - ((d.y - p.a - p.b * d.x) / p.sigma) ** 2 / 2


@pytest.fixture(scope="module")
def null():
    return fitted(level, {"m": 0.0, "log_s": 0.0})


def test_other_names_and_scales_do_not_hide_nesting(null):
    result = jl.lr_test(null, fitted(line_density, LINE))
    assert result.pvalue == pytest.approx(stats.chi2.sf(slope_statistic(DATA), 1))
    assert (result.df, result.note) == (1, "")


def test_a_dropped_constant_is_left_out():
    result = jl.lr_test(jl.glm("y ~ 1").fit(DATA), fitted(without_constant, LINE))
    assert result.statistic == pytest.approx(slope_statistic(DATA))
    assert f"{N * np.log(2 * np.pi) / 2:.6g}" in result.note


def test_weights_count_in_the_constant():
    counts = 1 + DATA.g % 3
    small = jl.glm("y ~ 1").fit(DATA, weights=counts)
    large = jl.Model(without_constant, LINE).fit(DATA, weights=counts)
    repeated = DATA.loc[DATA.index.repeat(counts)]
    assert jl.lr_test(small, large).statistic == pytest.approx(slope_statistic(repeated))


def test_large_data_are_searched_in_part(monkeypatch, null):
    monkeypatch.setattr(embedding, "_ROWS_SEARCHED", 6)
    result = jl.lr_test(null, fitted(without_constant, LINE))
    assert result.statistic == pytest.approx(slope_statistic(DATA))


def test_streams():
    stream = jl.stream(lambda: [DATA[:30], DATA[30:]])
    small = fitted(level, {"m": 0.0, "log_s": 0.0}, stream)
    result = jl.lr_test(small, fitted(without_constant, LINE, stream))
    assert result.statistic == pytest.approx(slope_statistic(DATA))


@pytest.mark.parametrize(
    "density",
    [
        lambda p, d: 2 * line_density(p, d),
        lambda p, d: line_density(p, d) + jnp.sin(d.y),
        lambda p, d: norm.logpdf(d.y, p.a * d.z + p.b * d.x, p.sigma),
    ],
    ids=["doubled", "a term of the data", "no intercept"],
)
def test_what_is_not_nested_is_refused(null, density):
    with pytest.raises(jl.ModelError, match="not nested"):
        jl.lr_test(null, fitted(density, LINE))


@pytest.mark.parametrize(
    ("extra", "start"),
    [
        (lambda v: v, jl.positive()),
        (jnp.exp, 0.0),
        (jnp.square, 1.0),
        (lambda v: 1 / v, jl.positive()),
    ],
    ids=["positive", "exponential", "square", "reciprocal"],
)
def test_a_limit_is_found_however_it_is_written(extra, start):
    small = fitted(lambda p, d: norm.logpdf(d.y, p.m), {"m": 0.0})
    large = fitted(
        lambda p, d: norm.logpdf(d.y, p.a, jnp.sqrt(1 + extra(p.v))), {"a": 0.0, "v": start}
    )
    assert Y.var() > 1
    statistic = N * (Y.var() - 1 - np.log(Y.var()))
    assert jl.lr_test(small, large).pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2)


def test_a_limit_that_is_lost_in_rounding():
    def negbin(p, d):
        ways = gammaln(d.count + p.k) - gammaln(p.k) - gammaln(d.count + 1)
        return ways + p.k * jnp.log(p.k / (p.k + p.m)) + d.count * jnp.log(p.m / (p.k + p.m))

    large = fitted(negbin, {"m": jl.positive(), "k": jl.positive()})
    counts = DATA["count"]
    statistic = 2 * (large.loglik - stats.poisson.logpmf(counts, counts.mean()).sum())
    small = fitted(lambda p, d: poisson.logpmf(d.count, p.rate), {"rate": jl.positive()})
    assert jl.lr_test(small, large).pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2)


def test_a_parameter_that_vanishes_under_the_null_is_refused():
    def growth(p, d):
        return norm.logpdf(d.y, p.m + p.a * jnp.exp(p.b * d.x), jnp.exp(p.log_s))

    data = DATA.assign(y=DATA.y + np.exp(DATA.x))
    small = fitted(level, {"m": 0.0, "log_s": 0.0}, data)
    large = fitted(growth, {"m": 0.0, "a": 1.0, "b": 1.0, "log_s": 0.0}, data)
    with pytest.raises(jl.ModelError, match="no standard distribution"):
        jl.lr_test(small, large)
    with pytest.raises(jl.ModelError):
        large.test({"a": 0}, "lr")


@pytest.mark.parametrize("method", ["lr", "score"])
def test_a_weight_of_zero_is_refused(method):
    def mixture(p, d):
        return jnp.log(p.w * norm.pdf(d.y, p.m, p.wide) + (1 - p.w) * norm.pdf(d.y, p.m))

    data = DATA.assign(y=DATA.y + 4 * (DATA.g < 2))
    fit = fitted(mixture, {"m": 0.0, "wide": jl.positive(3.0), "w": jl.bounded(0.2, 0, 1)}, data)
    with pytest.raises(jl.ModelError, match="no standard distribution"):
        fit.test({"w": 0}, method)


def test_a_total_is_matched_by_labels_alone():
    def total(p, d):
        return line_density(p, d).sum()

    large = fitted(total, LINE, joint=True)
    held = fitted(total, LINE | {"b": jl.fixed(0.0)}, joint=True)
    assert jl.lr_test(held, large).statistic == pytest.approx(slope_statistic(DATA))
    with pytest.raises(jl.ModelError, match="only its total"):
        jl.lr_test(jl.glm("y ~ 1").fit(DATA), large)


def student(p, d):
    return student_t.logpdf(d.y, p.df, p.m + p.b * d.x, p.sigma)


def light_tailed(count, seed):
    """Rows whose t fit ends at its limit, where `gammaln` drowns in rounding."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": rng.normal(size=count), "x": rng.normal(size=count)})


STUDENT = {"m": 0.0, "b": 0.0, "sigma": jl.positive(), "df": jl.positive(5.0)}


def test_a_null_that_stops_short_of_its_own_limit():
    data = light_tailed(50_000, 3)
    small = fitted(student, STUDENT | {"b": jl.fixed(0.0)}, data)
    result = jl.lr_test(small, fitted(student, STUDENT, data))
    assert small.status == "boundary"
    assert result.pvalue == pytest.approx(stats.chi2.sf(slope_statistic(data), 1), 1e-2)


def test_rounding_near_a_limit_adds_up_over_many_rows():
    data = light_tailed(600_000, 3)
    normal = fitted(level, {"m": 0.0, "log_s": 0.0}, data)
    result = jl.lr_test(normal, fitted(student, STUDENT, data))
    assert result.statistic == pytest.approx(slope_statistic(data), abs=0.01)
    assert "boundary" in result.note
    assert "constants" not in result.note


def test_a_constant_is_found_before_the_noise_of_a_limit():
    data = light_tailed(50_000, 3)
    small = fitted(without_constant, LINE | {"b": jl.fixed(0.0)}, data)
    result = jl.lr_test(small, fitted(student, STUDENT, data))
    assert result.statistic == pytest.approx(slope_statistic(data), abs=0.01)
