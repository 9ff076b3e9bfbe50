"""A code that is out of range is refused inside a loop too, unless its entry is discarded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxlik as jl

CODES = np.array([0, 1, 2, 2, 1, 2, 0, 2])


def categorical(discarded=-1):
    def density(p, d):
        def step(total, code):
            return total + jnp.where(code == discarded, 0.0, jnp.log(p.w)[code]), None

        return lax.scan(step, 0.0, d.y)[0]

    return jl.Model(density, {"w": jl.simplex(np.ones(3) / 3)}, joint=True)


def test_in_a_scan():
    assert_allclose(categorical().fit({"y": CODES}).params, [0.25, 0.25, 0.5], 1e-6)
    with pytest.raises(jl.ModelError, match="out of range"):
        categorical().fit({"y": CODES + 1})
    assert categorical(3).loglik([0.2, 0.3, 0.5], {"y": CODES + 1}) == pytest.approx(
        2 * np.log(0.15)
    )


def test_in_a_branch():
    def density(p, d):
        return lax.cond(p.w[0] < 9, lambda: jax.nn.log_softmax(p.w)[d.y], lambda: 0.0)

    with pytest.raises(jl.ModelError, match="out of range"):
        jl.Model(density, {"w": np.zeros(3)}).fit({"y": CODES + 1})
