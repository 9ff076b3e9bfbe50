"""A maximum on a wall is the nearest point of the wall, wherever and however that is written."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxlik as jl

pytestmark = pytest.mark.filterwarnings("ignore::jaxlik.FitWarning")
TARGET = {"u": [0.9], "v": [0.4]}


def bowl(p, d):
    return -50 * ((d.u - p.a) ** 2 + (d.v - p.b) ** 2)


@pytest.mark.parametrize(
    "wall",
    [
        lambda p: jnp.where(p.a + p.b <= 1, 0.0, -jnp.inf),
        lambda p: jnp.where(p.a + p.b > 1, jnp.nan, 0.0),
        lambda p: jnp.where(p.a + p.b <= 1, 0.0, -1e10),
        lambda p: 0 * jnp.sqrt(1 - p.a - p.b),
        lambda p: jnp.log(1.0 * (p.a + p.b < 1)),
    ],
)
def test_a_wall_in_the_penalty(wall):
    fit = jl.Model(bowl, {"a": 0.1, "b": 0.1}, penalty=wall).fit(TARGET)
    assert_allclose(fit.params, [0.75, 0.25], atol=1e-5)
    assert not fit.converged


def test_with_a_limit_on_the_steps_and_among_many_fits():
    model = jl.Model(bowl, {"a": 0.1, "b": 0.1}, penalty=lambda p: 0 * jnp.sqrt(1 - p.a - p.b))
    assert_allclose(model.fit(TARGET, max_iter=500).params, [0.75, 0.25], atol=1e-5)
    fits = model.fit_many(each={"u": [[0.8], [0.2]], "v": [[0.6], [0.3]]})
    assert_allclose(fits.params, [[0.6, 0.4], [0.2, 0.3]], atol=1e-5)


def test_a_wall_in_a_branch_of_the_density():
    def density(p, d):
        return lax.cond(p.a + p.b <= 1, lambda: bowl(p, d), lambda: -jnp.inf)

    fit = jl.Model(density, {"a": 0.1, "b": 0.1}).fit(TARGET)
    assert_allclose(fit.params, [0.75, 0.25], atol=1e-5)


def test_a_start_on_every_wall_gives_the_isotonic_regression():
    model = jl.Model(
        lambda p, d: -((d.y - p.mu) ** 2).sum(),
        {"mu": np.zeros(6)},
        joint=True,
        penalty=lambda p: jnp.where((jnp.diff(p.mu) >= 0).all(), 0.0, -jnp.inf),
    )
    fit = model.fit({"y": [2.0, 1, 3, 6, 4, 7]})
    assert_allclose(fit.params, [1.5, 1.5, 3, 5, 5, 7], atol=1e-5)
