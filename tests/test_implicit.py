"""Roots have exact derivatives in every mode, under vmap too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlik.implicit import as_root, without_derivatives


def cube_root(a):
    def newton():
        return jax.lax.while_loop(
            lambda x: jnp.abs(x**3 - a) > 1e-13, lambda x: (2 * x + a / x**2) / 3, a
        )

    return as_root(lambda x: x**3 - a, without_derivatives(newton), lambda g, y: y / g(1.0))


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.grad])
def test_three_derivatives_of_mapped_cube_roots(mode):
    a, function, factor = np.array([0.5, 8.0]), jax.vmap(cube_root), 1.0
    for order in 1, 2, 3:
        function = mode(lambda at, inner=function: inner(at).sum())
        factor *= 4 / 3 - order
        assert_allclose(jax.jit(function)(a), factor * a ** (1 / 3 - order), 1e-11)
