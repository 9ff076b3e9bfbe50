"""The score and information, by whichever route, against plain autodiff of the whole sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import LINE, line_density, with_ones

import jaxlik as jl

SPELLINGS = {
    "dot": lambda b, s, d: jnp.sin(d["X"] @ b) * s,
    "sum of products": lambda b, s, d: jnp.exp((d["X"] * b).sum() / 4 + s),
    "intercept apart": lambda b, s, d: jnp.cos(b[0] + d["X"][1:] @ b[1:]) + s**3,
    "two halves": lambda b, s, d: jnp.sin(d["X"][:3] @ b[:3]) * jnp.cos(d["X"][3:] @ b[3:] + s),
    "scalars": lambda b, s, d: jnp.tanh(s + b[0] * d["X"][0] + b[1] * d["X"][1] - b[5] / 2),
    "by group": lambda b, s, d: jnp.sin(b[d["g"]] + s * d["X"][0]),
    "by group, twice": lambda b, s, d: jnp.sin(b[d["g"]] * b[5 - d["g"]] + d["X"] @ b),
    "take": lambda b, s, d: jnp.sin(jnp.take(b, d["g"]) * s),
    "used whole as well": lambda b, s, d: jnp.sin(d["X"] @ b + s) * (b @ b),
    "part used whole": lambda b, s, d: jnp.sin(d["X"] @ b * s) * jnp.exp(b[2:4]).sum(),
    "predictor reused": lambda b, s, d: (
        s * (eta := d["X"] @ b) * d["X"][0] - jnp.exp(eta / 3) * jnp.sin(-eta)
    ),
    "matrix": lambda b, s, d: jax.nn.logsumexp(d["X"][:3] @ b.reshape(3, 2) * s),
    "unpacked": lambda b, s, d: jnp.sin(sum(v**2 * x for v, x in zip(b, d["X"], strict=True)) + s),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling(spelling, rng):
    row, theta = SPELLINGS[spelling], rng.normal(size=7)
    data, weights = (
        {"X": rng.normal(size=(300, 6)), "g": rng.integers(6, size=300)},
        rng.integers(1, 4, 300),
    )
    model = jl.Model(lambda p, d: row(p.b, p.s, d), {"b": np.zeros(6), "s": 0.0})

    def total(theta):
        return weights @ jax.vmap(lambda d: row(theta[:6], theta[6], d))(data)

    score, hessian = jax.jit(lambda t: (jax.grad(total)(t), jax.hessian(total)(t)))(theta)
    assert_allclose(model.score(theta, data, weights=weights), score, atol=1e-9)
    assert_allclose(model.information(theta, data, weights=weights), -hessian, atol=1e-9)


def test_elementary_functions_compile_correctly():
    names = ["arctan", "arcsin", "arcsinh", "tanh", "sin", "tan", "exp", "expm1", "log1p", "cbrt"]
    model = jl.Model(lambda p, d: sum(getattr(jnp, name)(p.b * d.x) for name in names), {"b": 1.0})
    x = np.linspace(-0.9, 0.9, 300)
    expected = sum(getattr(np, name)(x) for name in names)
    assert_allclose(model.loglik([1.0], {"x": x}, per_row=True), expected, rtol=1e-13)


def test_natural_scale_and_rows(line):
    model, a, b, sigma = jl.Model(line_density, LINE), 0.5, 1.0, 2.0
    params, x, r = (
        {"a": a, "b": b, "sigma": sigma},
        with_ones(line.x),
        (line.y - a - b * line.x).to_numpy(),
    )
    rows = np.column_stack([x * r[:, None] / sigma**2, r**2 / sigma**3 - 1 / sigma])
    cross = 2 * x.T @ r / sigma**3
    corner = np.sum(3 * r**2 / sigma**4 - 1 / sigma**2)
    assert_allclose(
        model.loglik(params, line, per_row=True),
        -((r / sigma) ** 2 + np.log(2 * np.pi * sigma**2)) / 2,
    )
    assert_allclose(model.score(params, line, per_row=True), rows)
    assert_allclose(model.score(params, line)[["a", "b", "sigma"]], rows.sum(axis=0))
    assert_allclose(
        model.information(params, line),
        np.block([[x.T @ x / sigma**2, cross[:, None]], [cross, corner]]),
    )
    with pytest.raises(jl.ModelError, match="'sigma'"):
        model.loglik({"a": 0, "b": 0}, line)


def test_a_joint_density_couples_its_rows(rng):
    """Cox's partial likelihood, whose information a product over single rows would miss."""
    x = rng.normal(size=50)
    model = jl.Model(
        lambda p, d: p.eta - jax.lax.cumlogsumexp(p.eta), {"eta": jl.linear("0 + x")}, joint=True
    )
    risk = np.exp(0.4 * x)
    mean, square = (np.cumsum(risk * x**k) / np.cumsum(risk) for k in (1, 2))
    assert_allclose(model.score([0.4], {"x": x}, per_row=True).iloc[:, 0], x - mean, atol=1e-12)
    assert_allclose(model.information([0.4], {"x": x}), np.sum(square - mean**2))
