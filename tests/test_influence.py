"""The row that decides a coefficient is found, though its residual is nil."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlik as jl

CODE = 99_999_999  # for a missing value


def slope(x, y):
    return np.polyfit(x, y, 1)[0]


def test_among_many_rows(rng):
    x = rng.normal(size=20_000)
    y = x + rng.normal(size=20_000)
    x[7] = CODE
    found = jl.glm("y ~ x").fit({"x": x, "y": y}).influence()
    assert found.cooks_distance.idxmax() == 7
    assert found.x[7] == pytest.approx(slope(x, y) - slope(np.delete(x, 7), np.delete(y, 7)), 1e-5)


def test_rows_that_are_not_refitted_allow_for_their_leverage(rng):
    x = np.r_[np.zeros(19_700), rng.lognormal(0, 1.5, 300)]
    y = x + rng.normal(size=20_000)
    found = jl.glm("y ~ x").fit({"x": x, "y": y}).influence()
    design = np.column_stack([np.ones_like(x), x])
    inverse = np.linalg.pinv(design)
    residuals, leverages = y - design @ (inverse @ y), np.sum(design * inverse.T, axis=1)
    assert_allclose(found.x, inverse[1] * residuals / (1 - leverages), rtol=2e-3, atol=1e-10)


def test_a_row_that_overflows_once_it_is_left_out(rng):
    x = rng.normal(size=60)
    y = rng.poisson(np.exp(x))
    x[0], y[0] = CODE, 3
    model = jl.glm("y ~ x", "poisson")
    fit, rest = model.fit({"x": x, "y": y}), model.fit({"x": x[1:], "y": y[1:]})
    assert fit.influence().x[0] == pytest.approx(fit.params.x - rest.params.x, 1e-5)


def test_in_a_joint_density(rng):
    x = rng.normal(size=60)
    y = x + rng.normal(size=60)
    x[0] = CODE
    model = jl.Model(
        lambda p, d: -jnp.square(d.y - p.a - p.b * d.x) / 2, {"a": 0.0, "b": 0.0}, joint=True
    )
    found = model.fit({"x": x, "y": y}).influence()
    assert found.b[0] == pytest.approx(slope(x, y) - slope(x[1:], y[1:]), 1e-5)


def test_in_a_cox_model(rng):
    x = rng.normal(size=60)
    time = rng.exponential(np.exp(-x))
    row = np.argsort(time)[30]
    x[row] = 9999
    model = jl.cox("time ~ x")
    fit = model.fit({"x": x, "time": time})
    rest = model.fit({"x": np.delete(x, row), "time": np.delete(time, row)})
    assert fit.influence().x[row] == pytest.approx(fit.params.x - rest.params.x, 1e-5)
