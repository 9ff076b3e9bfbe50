"""A marginal effect's error needs the second derivatives of a censored mean."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlik as jl


def second_derivative(function, at):
    def slope(inner):
        return lambda x: jax.jvp(inner, (x,), (1.0,))[1]

    return jax.jit(jax.grad(slope(function)))(at)


def test_a_tobit_mean():
    tobit = jl.families.normal.censored(0, None)
    found = second_derivative(lambda mu: tobit.mean(mu=mu, sigma=2.0), 1.0)
    assert found == pytest.approx(stats.norm.pdf(0.5) / 2, 1e-6)


def test_a_quantile_that_is_found_by_search():
    family = jl.Family(
        lambda y, p: -jl.logs(p, "scale")[0] - y / p.scale,
        {"scale": "log"},
        logsf=lambda y, p: -jax.numpy.maximum(y, 0) / p.scale,
        mean=lambda p: p.scale,
        discrete=False,
    )
    found = second_derivative(lambda root: family.quantile(0.9, scale=root**2), 1.5)
    assert_allclose(found, 2 * np.log(10), 1e-8)
