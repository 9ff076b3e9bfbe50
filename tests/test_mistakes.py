"""Mistakes in a user's function, and `model.check`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from oracles import LINE, assert_fit, least_squares, line_density, with_ones

import jaxlik as jl

normal = stats.norm.logpdf


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda p, d: p.a if d.x > 0 else p.b, "jnp.where"),
        (lambda p, d: max(p.a, d.x), "jnp.maximum"),
        (lambda p, d: np.exp(p.a), "jax.numpy"),
        (lambda p, d: math.exp(d.x), "jax.numpy"),
        (lambda p, d: p.sigm, "Did you mean 'sigma'"),
        (lambda p, d: d.X, "no column 'X'.*'x', 'y'"),
        (lambda p, d: jnp.array([p.a, p.b]), r"one number, not an array of shape \(2,\)"),
        (lambda p, d: p.b * (d.x - d.x.mean()), "joint=True"),
        (lambda p, d: p.b * d.x / jnp.std(d.x), "joint=True"),
        (lambda p, d: p.b * d.x / d.x.max(), "joint=True"),
        (lambda p, d: p.b * (d.x > jnp.median(d.x)), "joint=True"),
        (lambda p, d: p.b * jnp.roll(d.y, 1), "joint=True"),
        (lambda p, d: p.b * jnp.cumsum(d.x), "joint=True"),
        (lambda p, d: p.b * d.y[:-1], "joint=True"),
        (lambda p, d: p.b / len(d.x), "joint=True"),
        (lambda p, d: p.a + jnp.log(d.x + 2), r"nan in row \d+ \(.*x = -2"),
        (lambda p, d: special.gammainc(p.sigma, d.x**2), "cannot differentiate"),
    ],
)
def test_mistakes_are_explained(mean, message, line):
    with pytest.raises(jl.ModelError, match=message):
        jl.Model(lambda p, d: normal(d.y, mean(p, d), p.sigma), LINE).fit(line)


def test_a_needless_sum_is_harmless_unless_n_is_counted_too(line):
    def total(count):
        return lambda p, d: (
            -count * jnp.log(p.sigma) - jnp.sum((d.y - p.a - p.b * d.x) ** 2) / (2 * p.sigma**2)
        )

    assert_fit(jl.Model(total(1), LINE).fit(line), least_squares(with_ones(line.x), line.y))
    with pytest.raises(jl.ModelError, match="joint=True"):
        jl.Model(total(len(line)), LINE).fit(line)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(
    ("mean", "codes", "message"),
    [
        (lambda p, d: p.m[d.g], [1, 2, 3], "index 3.* (row|position) 2.*'m', 'g'"),
        (lambda p, d: p.m[d.g], [0, -1, 2], "index -1.* (row|position) 1"),
        (lambda p, d: jnp.take(p.m, d.g), [0, 1, 5], "index 5"),
        (lambda p, d: p.m[0] * jnp.array([1.0, 2.0])[d.g], [0, 1, 2], "index 2"),
        (lambda p, d: p.m[3] + d.g, [0, 1, 2], "index 3"),
    ],
)
def test_an_index_out_of_range(mean, codes, message, joint):
    model = jl.Model(lambda p, d: normal(d.y, mean(p, d)), {"m": np.zeros(3)}, joint=joint)
    with pytest.raises(jl.ModelError, match=message):
        model.fit({"g": codes * 2, "y": np.arange(6.0)})


def test_an_index_out_of_range_behind_a_where_is_fine():
    model = jl.Model(
        lambda p, d: normal(d.y, jnp.where(d.g > 0, p.m[d.g - 1], 0)), {"m": np.zeros(2)}
    )
    assert_allclose(model.fit({"g": [0, 1, 2, 1, 2], "y": np.arange(5.0)}).params.m, [2, 3])


def peak(p, d):
    background = p.rate * jnp.exp(-p.rate * d.x) / (1 - jnp.exp(-10 * p.rate))
    return jnp.log(0.3 * stats.norm.pdf(d.x, 5, 0.3) + 0.7 * background)


POSITIVE = {"a": jl.positive(1.5), "b": jl.positive()}
DENSITIES = {
    "line": (
        line_density,
        LINE | {"b": 1.0},
        lambda r: {"x": r.normal(size=50), "y": r.normal(1e4, 30, 50)},
    ),
    "logistic": (
        lambda p, d: d.won * (p.a + p.b * d.x) - jax.nn.softplus(p.a + p.b * d.x),
        {"a": 0.0, "b": 0.0},
        lambda r: {"x": r.normal(size=50), "won": r.random(50) < 0.4},
    ),
    "poisson": (
        lambda p, d: d.n * jnp.log(p.a) - p.a - special.gammaln(d.n + 1),
        {"a": jl.positive()},
        lambda r: {"n": r.poisson(4, 50)},
    ),
    "exponential": (
        lambda p, d: jnp.log(p.a) - p.a * d.t,
        {"a": jl.positive()},
        lambda r: {"t": np.ceil(r.exponential(400, 50))},
    ),
    "gamma with a pole": (
        lambda p, d: stats.gamma.logpdf(d.t, p.a, scale=p.b),
        POSITIVE,
        lambda r: {"t": r.gamma(0.3, 1e-4, 50)},
    ),
    "beta": (
        lambda p, d: stats.beta.logpdf(d.t, p.a, p.b),
        POSITIVE,
        lambda r: {"t": r.beta(2, 3, 50)},
    ),
    "cauchy": (
        lambda p, d: stats.cauchy.logpdf(d.t, p.a, p.b),
        POSITIVE | {"a": 0.0},
        lambda r: {"t": r.standard_cauchy(50)},
    ),
    "truncated": (peak, {"rate": jl.positive(0.2)}, lambda r: {"x": r.triangular(0, 0, 10, 300)}),
    "categorical": (
        lambda p, d: jnp.log(p.w[d.k]),
        {"w": jl.simplex(np.ones(3) / 3)},
        lambda r: {"k": r.integers(3, size=50)},
    ),
    "tobit": (
        lambda p, d: jnp.where(d.t > 0, normal(d.t, p.a, p.b), stats.norm.logcdf(0, p.a, p.b)),
        POSITIVE | {"a": 0.0},
        lambda r: {"t": np.maximum(r.normal(size=50), 0)},
    ),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_check_passes_a_density_and_fails_its_typo(name, rng):
    density, params, draw = DENSITIES[name]
    data, last = draw(rng), list(params)[-1]
    report = jl.Model(density, params).check(data)
    assert (report.ok, report.skipped) == (True, []), report
    typo = jl.Model(lambda p, d: density(p, d) + 0.2 * jnp.sum(jnp.tanh(p.raw[last]) ** 2), params)
    assert typo.check(data).failed == ["normalization"]


def test_check_tells_a_lost_constant_from_a_wrong_term(line):
    report = jl.Model(lambda p, d: line_density(p, d) + 0.5 * np.log(2 * np.pi), LINE).check(line)
    assert not report.ok
    assert "2.507, not one" in report.findings[2].detail


def test_check_lists_what_it_skips(line, rng):
    assert jl.Model(line_density, LINE, joint=True).check(line).skipped == ["normalization"]
    censored = jl.Model(lambda p, d: d.died * jnp.log(p.a) - p.a * d.t, {"a": jl.positive()})
    report = censored.check({"t": rng.exponential(3, 40), "died": rng.random(40) < 0.7})
    assert (report.ok, report.skipped) == (True, ["normalization"])
    both = jl.Model(lambda p, d: normal(d.x) + line_density(p, d), LINE).check(line)
    assert (both.ok, both.skipped) == (True, ["normalization"])


def test_check_finds_wrong_derivatives(line):
    stopped = jl.Model(
        lambda p, d: normal(d.y, p.a + jax.lax.stop_gradient(p.b) * d.x + p.b, p.sigma), LINE
    )
    assert "derivatives" in stopped.check(line).failed
    assert jl.Model(lambda p, d: p.nothing, LINE).check(line).failed == ["evaluation"]


@pytest.mark.parametrize("wrong", [None, "mean", "logcdf", "sample"])
def test_check_compares_the_other_functions(wrong, line):
    def mean(p, d, name="mean"):
        return p.a + p.b * d.x + (name == wrong) * p.sigma

    model = jl.Model(
        line_density,
        LINE,
        response="y",
        mean=mean,
        logcdf=lambda p, d: stats.norm.logcdf(d.y, mean(p, d, "logcdf"), p.sigma),
        sample=lambda key, p, d: mean(p, d, "sample") + p.sigma * jax.random.normal(key),
    )
    report = model.check(line)
    assert (report.failed, report.skipped) == ([wrong] if wrong else [], [])


@pytest.mark.parametrize(
    ("family", "options"),
    [("normal", {}), ("poisson", {}), ("binomial", {"trials": 9, "link": "probit"})],
)
def test_the_built_ins_pass(family, options, rng):
    report = jl.glm("y ~ x", family, **options).check(
        {"x": rng.normal(size=40), "y": rng.binomial(9, 0.4, 40)}
    )
    assert (report.ok, report.skipped) == (True, []), report


def test_data_read_from_outside(line):
    x, y = line.x.to_numpy(), line.y.to_numpy()
    for density in (
        lambda p, d: normal(y, p.a + p.b * x).sum(),
        lambda p, d: normal(d.y, p.a + p.b * x).sum(),
    ):
        with pytest.raises(jl.ModelError, match="from outside"):
            jl.Model(density, LINE).fit(line)


def test_one_column_matrices_beside_a_column_vector(line):
    model = jl.Model(
        lambda p, d: normal(d.y, p.a + d.X @ p.b, p.sigma).sum(), LINE | {"b": [0.0]}, joint=True
    )
    assert_fit(
        model.fit({"X": line[["x"]], "y": line[["y"]]}), least_squares(with_ones(line.x), line.y)
    )


def test_check_allows_truncation_by_row_and_wide_counts(rng):
    low = rng.uniform(-1, 1, 40)
    truncated = jl.Model(
        lambda p, d: normal(d.y, p.m) - stats.norm.logsf(d.low, p.m), {"m": 0.0}, response="y"
    )
    geometric = jl.Model(
        lambda p, d: d.y * jnp.log1p(-1 / p.m) - jnp.log(p.m), {"m": jl.bounded(5e3, 1, None)}
    )
    for report in (
        truncated.check({"low": low, "y": low + rng.exponential(size=40)}),
        geometric.check({"y": rng.geometric(1e-4, 40)}),
    ):
        assert (report.ok, report.skipped) == (True, []), report
