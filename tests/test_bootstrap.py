import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import jaxlik as jl
from jaxlik.progress import progress

MEAN = jl.Model(lambda p, d: -((d.y - p.mu) ** 2), {"mu": 0.0})


def test_percentile_and_bca_limits_against_scipy(rng):
    y = rng.lognormal(size=30)
    result = MEAN.fit({"y": y}).bootstrap(20_000)
    for method in "percentile", "bca":
        expected = stats.bootstrap(
            [y], np.mean, n_resamples=20_000, method=method, rng=rng
        ).confidence_interval
        assert_allclose(
            result.confint(method=method).iloc[0], expected, atol=0.12 * y.std() / np.sqrt(30)
        )
    assert result.table().se.iloc[0] == pytest.approx(y.std() / np.sqrt(30), rel=0.02)
    assert_allclose(
        result.derive(lambda p: jnp.log(p.mu)).confint(method="bca"),
        np.log(result.confint(method="bca")),
        rtol=1e-5,
    )


def test_parametric_bca_is_nearly_exact_for_a_scale(rng):
    model = jl.Model(
        lambda p, d: -p.raw.m - d.y / p.m,
        {"m": jl.positive()},
        response="y",
        sample=lambda key, p, d: p.m * jax.random.exponential(key),
    )
    y = rng.exponential(size=15)
    limits = (
        model.fit({"y": y}).bootstrap(10_000, "parametric").confint(level=0.9, method="bca").iloc[0]
    )
    assert_allclose(limits, y.sum() / stats.gamma.ppf([0.95, 0.05], 15), rtol=0.04)


def test_clusters_and_frequencies_are_resampled_whole(rng):
    values, counts = rng.normal(size=25), rng.integers(1, 9, 25)
    clustered = MEAN.fit({"y": values.repeat(4), "g": np.arange(25).repeat(4)}).bootstrap(
        4000, cluster="g"
    )
    assert clustered.table().se.iloc[0] == pytest.approx(values.std() / 5, rel=0.04)
    weighted, repeated = jl.glm("y ~ 1").fit({"y": values}, weights=counts), values.repeat(counts)
    for kind in "row", "parametric":
        assert weighted.bootstrap(4000, kind).table().se.iloc[0] == pytest.approx(
            repeated.std() / np.sqrt(counts.sum()), rel=0.04
        )


def test_failed_refits_are_reported():
    fit = jl.glm("y ~ 0 + g", "poisson").fit(
        {"g": ["a"] * 30 + ["b"] * 10, "y": [3] * 30 + [2] + [0] * 9}
    )
    with pytest.warns(jl.FitWarning, match=r"diverged.*'g\[b\]'"):
        result = fit.bootstrap(200)
    assert result.failed == (result.status != "converged").sum() == result.table().failed["g[b]"]
    assert result.failed / 200 == pytest.approx((39 / 40) ** 40, abs=0.1)
    assert_allclose(result.estimates["g[a]"], np.log(3))
    assert result.estimates["g[b]"].min() > -4


def test_a_seed_fixes_the_refits_on_many_blocks(rng):
    fit = MEAN.fit({"y": rng.normal(size=40_000)})
    first = fit.bootstrap(100, seed=5)
    assert first.estimates.equals(fit.bootstrap(100, seed=5).estimates)
    assert not first.estimates.equals(fit.bootstrap(100, seed=6).estimates)
    assert first.table().se.iloc[0] == pytest.approx(1 / 200, rel=0.25)


def test_dependent_rows_are_not_resampled(line):
    fit = jl.Model(lambda p, d: norm.logpdf(d.y, p.mu).sum(), {"mu": 0.0}, joint=True).fit(line)
    with pytest.raises(jl.ModelError, match="parametric"):
        fit.bootstrap(kind="row")
    with pytest.raises(jl.ModelError, match="contributions"):
        fit.with_cov("sandwich")


def test_progress_is_silent_when_no_one_watches(monkeypatch):
    assert progress(3, "work").disable
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with progress(3, "work") as bar:
        assert not bar.disable


def test_a_penalty_applies_to_every_refit():
    model = jl.Model(lambda p, d: -((d.y - p.mu) ** 2), {"mu": 0.0}, penalty=lambda p: -5 * p.mu**2)
    assert_allclose(model.fit({"y": np.full(5, 3.0)}).bootstrap(10).estimates, 1.5)


def test_a_row_that_is_left_out_may_lie_outside_the_support():
    def pareto(p, d):
        return -jnp.log(p.s) - (1 + 1 / p.xi) * jnp.log1p(p.xi * d.e / p.s)

    data = {"e": stats.genpareto.rvs(-0.2, size=200, random_state=0)}
    own = jl.Model(pareto, {"s": jl.positive(), "xi": 0.1}).fit(data).bootstrap(40, seed=1)
    built_in = jl.glm("e ~ 1", "generalized_pareto").fit(data).bootstrap(40, seed=1)
    assert (-own.estimates.s / own.estimates.xi < data["e"].max()).any()
    assert_allclose(own.estimates.xi, built_in.estimates["shape"], atol=1e-4)
