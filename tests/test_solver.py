"""Reaching the maximum: bad starts, bad units, bad conditioning, and several maxima."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from oracles import (
    LINE,
    answer,
    assert_fit,
    canonical_glm,
    large_sample,
    least_squares,
    line_density,
    with_ones,
)
from scipy.optimize import minimize_scalar
from scipy.special import expit

import jaxlik as jl
from jaxlik.estimation import binding

normal = stats.norm.logpdf


@pytest.mark.parametrize("start", [[1, 1], [100, 0.75]])
def test_box_bod(start):
    """Data, starts and certified values from NIST's Statistical Reference Datasets."""
    data = {"x": [1, 2, 3, 5, 7, 10], "y": [109, 149, 149, 191, 213, 224]}
    model = jl.Model(
        lambda p, d: normal(d.y, p.b[0] * (1 - jnp.exp(-p.b[1] * d.x)), p.sigma),
        {"b": start, "sigma": jl.positive(100)},
    )
    assert_allclose(model.fit(data).params.b, [2.1380940889e02, 5.4723748542e-01], rtol=1e-9)


def test_a_polynomial_whose_information_is_singular_in_float64(rng):
    x, y = np.vander(np.linspace(-9, -3, 60), 11), rng.normal(size=60)
    with mpmath.workdps(60):
        exact = mpmath.matrix(x)
        inverse = (exact.T * exact) ** -1
        beta = inverse * exact.T * mpmath.matrix(y)
        sigma = float(mpmath.norm(mpmath.matrix(y) - exact * beta)) / np.sqrt(60)
    errors = [sigma * float(inverse[i, i]) ** 0.5 for i in range(11)]
    assert_fit(
        large_sample(jl.glm("y ~ 0 + X").fit({"X": x, "y": y})),
        ([*map(float, beta), sigma], [*errors, sigma / np.sqrt(120)]),
        1e-5,
    )


def test_nearly_separated_is_regular(rng):
    x = np.sort(rng.normal(size=100))
    y = np.isin(np.arange(100), [49, *range(51, 100)])
    fit = jl.glm("y ~ x", "binomial").fit({"x": x, "y": y})
    chance, design = expit(with_ones(x) @ np.asarray(fit.params)), with_ones(x)
    assert_allclose(design.T @ (y - chance), 0, atol=1e-10)
    assert_allclose(np.linalg.inv(fit.cov), design.T @ (design * (chance * (1 - chance))[:, None]))


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e15, 0), (1, 1e8), (86400, 1.7e9)])
def test_any_units_and_offsets(unit, offset, line):
    estimates, errors = least_squares(with_ones(line.x), line.y)
    fit = jl.Model(line_density, LINE).fit(line * unit + offset)
    assert_allclose(
        [fit.params.b, fit.se.b, fit.params.sigma / unit],
        [estimates[1], errors[1], estimates[2]],
        rtol=1e-6,
    )


@pytest.mark.parametrize("seed", range(6))
def test_residuals_near_the_spacing_of_floats(seed):
    """Three exponentials rounded to 13 digits, as in NIST's Lanczos1."""

    def curve(b, x):
        return sum(b[i] * jnp.exp(-b[i + 1] * x) for i in (0, 2, 4))

    truth, x = np.array([0.0951, 1, 0.8607, 3, 1.5576, 5]), np.arange(24) / 20
    y = np.array([float(f"{value:.12e}") for value in curve(truth, x)])
    start = truth * np.random.default_rng(seed).uniform(0.8, 1.2, 6)
    fit = jl.Model(
        lambda p, d: normal(d.y, curve(p.b, d.x), p.sigma), {"b": start, "sigma": jl.positive()}
    ).fit({"x": x, "y": y})
    assert fit.converged
    assert_allclose(fit.params.b, truth, rtol=1e-8)
    root = np.linalg.pinv(jax.jacobian(curve)(truth, x))
    assert_allclose(fit.se.b, fit.params.sigma * np.linalg.norm(root, axis=1), rtol=0.05)


def test_a_start_on_a_saddle(line):
    fit = jl.Model(
        lambda p, d: normal(d.y, p.a * (1 + p.b * d.x)),
        {"a": 0.0, "b": -line.y.sum() / (line.x @ line.y)},
    ).fit(line)
    a, slope, _ = least_squares(with_ones(line.x), line.y)[0]
    assert_allclose(np.asarray(fit.params), [a, slope / a])


@pytest.mark.parametrize(
    ("density", "sigma"),
    [
        (lambda p, d: normal(d.y, p.mu, p.sigma), 0.0),
        (lambda p, d: jnp.log(stats.norm.pdf(d.y, p.mu, p.sigma)), jl.positive()),
    ],
    ids=["a scale of zero", "underflow"],
)
def test_a_start_outside_the_support(density, sigma, rng):
    y = rng.normal(5000, 10, 50)
    fit = jl.Model(density, {"mu": 0.0, "sigma": sigma}).fit({"y": y})
    assert_allclose([fit.params.mu, abs(fit.params.sigma)], [y.mean(), y.std()])
    assert "start was moved" in str(fit)


@pytest.mark.parametrize(
    "effect",
    [lambda x, k: jnp.where(x > 0, jnp.exp(k * jnp.log(x)), 0), lambda x, k: (x / k) ** k * k**k],
    ids=["unused branch", "power of zero"],
)
def test_nan_slopes_at_a_dose_of_zero(effect, rng):
    x = np.repeat([0, 0.5, 1, 2, 4], 6)
    y = np.sqrt(x) + rng.normal(size=30) / 10
    best = minimize_scalar(
        lambda k: np.sum((y - x**k) ** 2), bounds=(0.3, 0.7), options={"xatol": 1e-10}
    ).x
    slope, log = (x**best)[6:], np.log(x[6:])
    information = np.sum(slope * log**2 * (2 * slope - y[6:]))
    assert_fit(
        jl.Model(lambda p, d: normal(d.y, effect(d.x, p.k)), {"k": 1.0}).fit({"x": x, "y": y}),
        ([best], [information**-0.5]),
        1e-6,
    )


def test_an_outlier_that_the_subsample_misses(rng):
    x = rng.normal(size=100_000)
    y, x[17] = rng.poisson(np.exp(x / 4)), 3000
    fit = jl.glm("y ~ x", "poisson").fit({"x": x, "y": y}, max_iter=30)
    assert_allclose(with_ones(x).T @ fit.residuals(), 0, atol=1e-4)


def test_control_flow_in_a_density(line):
    def branching(p, d):
        return jax.lax.cond(d.x > 0, lambda: line_density(p, d), lambda: line_density(p, d))

    def scanning(p, d):
        squares, _ = jax.lax.scan(
            lambda s, r: (s + (r / p.sigma) ** 2, None), 0.0, d.y - p.a - p.b * d.x
        )
        return -squares / 2 - len(d.y) * jnp.log(p.sigma)

    def looping(p, d):
        return jax.lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + line_density(p, d) / 2), (0, 0.0)
        )[1]

    for model in (
        jl.Model(branching, LINE),
        jl.Model(scanning, LINE, joint=True),
        jl.Model(looping, LINE),
        jl.Model(jax.jit(line_density), LINE),
    ):
        assert_fit(model.fit(line), least_squares(with_ones(line.x), line.y))


def test_many_starts_find_each_maximum():
    y = np.array([-6.0, -5.8, 0.0, 7.0, 7.1, 7.3])
    model = jl.Model(lambda p, d: -jnp.log1p((d.y - p.mu) ** 2), {"mu": 0.0})
    peaks = [
        minimize_scalar(lambda m: np.log1p((y - m) ** 2).sum(), bounds=b, options={"xatol": 1e-9}).x
        for b in [(6, 8), (-7, -5), (-1, 1)]
    ]
    assert model.fit({"y": y}).params.mu == pytest.approx(peaks[2], abs=1e-6)
    for starts, total in (30, 30), ([{"mu": -6}, {"mu": 7}, [6.5]], 4):
        fit = model.fit({"y": y}, starts=starts)
        assert_allclose(fit.maxima.mu, peaks, atol=1e-6)
        assert (fit.params.mu, fit.maxima.starts.sum()) == (fit.maxima.mu[0], total)
    assert "distinct regular maxima: 3" in str(fit)


def test_many_starts_pass_over_a_collapsed_component(rng):
    def mixture(p, d):
        return jax.nn.logsumexp(jnp.log(p.w) + normal(d.y, p.mu, p.sd))

    data = {"y": np.r_[rng.normal(0, 1, 40), rng.normal(5, 1, 40), 9.5]}
    model = jl.Model(
        mixture, {"w": jl.simplex([0.95, 0.05]), "mu": [2, 9.4], "sd": jl.positive([3, 0.1])}
    )
    with pytest.warns(jl.FitWarning, match="without bound"):
        assert "sd[1]" in model.fit(data).flagged
    fit = model.fit(data, starts=20)
    assert_allclose(np.sort(fit.params.mu), [0, 5], atol=1.2)
    assert "diverged" in set(fit.maxima.status)


def test_weights_order_and_scale_never_change_a_fit(rng):
    model = jl.glm("y ~ x + C(g)", "poisson")
    for rows in rng.integers(30, 6000, 6):
        x, g, counts = rng.normal(size=rows), rng.integers(3, size=rows), rng.integers(0, 4, rows)
        data = {"x": x, "g": g, "y": rng.poisson(np.exp(1 + x / 3))}
        order = rng.permutation(np.repeat(np.arange(rows), counts))
        repeated = {name: values[order] for name, values in data.items()}
        expected = canonical_glm(with_ones(x, g == 1, g == 2)[order], repeated["y"], "poisson")
        assert_fit(model.fit(repeated), expected)
        assert_fit(model.fit(data, weights=counts), expected)
        unit = 10 ** rng.uniform(-9, 9)
        assert_fit(
            model.fit(repeated | {"x": repeated["x"] * unit}), np.array(expected) / [1, unit, 1, 1]
        )


@pytest.mark.parametrize(("chunk", "capacity"), [(16, 32), (64, 128), (512, 512)])
def test_chunk_size_never_changes_a_fit(chunk, capacity, rng, monkeypatch):
    data = {"X": rng.normal(size=(701, 3)), "z": rng.normal(size=701), "y": rng.normal(size=701)}
    model = jl.Model(
        lambda p, d: normal(d.y, d.X @ p.b, p.sigma),
        {"b": np.zeros(3), "sigma": jl.linear("z", link="log")},
    )
    whole, choose = answer(model.fit(data)), binding.choose_geometry
    monkeypatch.setattr(
        binding,
        "choose_geometry",
        lambda *a, **k: replace(choose(*a, **k), chunk=chunk, tile=chunk, capacity=capacity),
    )
    assert_fit(model.fit(data), whole, 1e-10)
