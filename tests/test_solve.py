"""`model.solve` under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import LINE, canonical_glm, least_squares, line_density, with_ones

import jaxlik as jl


def test_under_jit_and_vmap_each_result_has_its_own_verdict(rng):
    x = rng.normal(size=40)
    ys = np.vstack([rng.random((3, 40)) < 0.5, x > 0]).astype(np.int32)
    model = jl.glm("y ~ x + I(x**2)", "binomial")
    solved = jax.jit(jax.vmap(lambda y, x: model.solve({"x": x, "y": y}), (0, None)))(ys, x)
    assert solved.converged.tolist() == [True, True, True, False]
    for row in range(3):
        found = np.asarray(solved.params)[row], np.asarray(solved.se)[row]
        assert_allclose(found, canonical_glm(with_ones(x, x**2), ys[row], "binomial"))
    assert solved.params.mu.shape == (4, 3)
    assert np.isnan(solved.se["x"][3])


def test_derivatives_in_the_data_are_those_of_least_squares(line):
    x, y, model = line.x.to_numpy(), line.y.to_numpy(), jl.Model(line_density, LINE)
    slope = jax.jit(jax.grad(lambda y: model.solve({"x": x, "y": y}).params.b))
    assert_allclose(slope(y), np.linalg.pinv(with_ones(x))[1], atol=1e-12)
    variance = jax.jit(jax.hessian(lambda y: model.solve({"x": x, "y": y}).params.sigma ** 2))
    hat = with_ones(x) @ np.linalg.pinv(with_ones(x))
    assert_allclose(variance(y), 2 * (np.eye(80) - hat) / 80, atol=1e-12)
    assert_allclose(np.asarray(model.solve(line).se), least_squares(with_ones(x), y)[1])


def test_a_linear_models_errors_are_those_of_least_squares(line):
    counts = 1 + np.arange(80) % 3
    rows = line.loc[line.index.repeat(counts)]
    errors = least_squares(with_ones(rows.x), rows.y)[1] * np.sqrt(len(rows) / (len(rows) - 2))
    assert_allclose(np.asarray(jl.glm("y ~ x").solve(line, weights=counts).se), errors)


def test_derivatives_in_a_penalty_that_is_closed_over(rng):
    x, y = rng.normal(size=(30, 6)), rng.normal(size=30)

    def fitted(strength):
        model = jl.Model(
            lambda p, d: -((d.y - d.X @ p.b) ** 2) / 2,
            {"b": np.zeros(6)},
            penalty=lambda p: -strength * p.b @ p.b / 2,
        )
        return model.solve({"X": x, "y": y}).params.b.sum()

    def exact(strength):
        return jnp.linalg.solve(x.T @ x + strength * np.eye(6), x.T @ y).sum()

    for transform in jax.grad, jax.hessian:
        assert_allclose(jax.jit(transform(fitted))(2.5), transform(exact)(2.5))


def test_the_derivative_in_a_weight_is_that_rows_influence(rng):
    y = rng.exponential(3e6, 25)
    seen = np.arange(25) % 4 > 0
    model = jl.glm("y ~ 1", "exponential", event="seen")

    def log_mean(weights, y):
        return model.solve({"y": y, "seen": seen}, weights=weights).params["Intercept"]

    assert_allclose(jax.jit(jax.grad(log_mean))(np.ones(25), y), y / y.sum() - seen / seen.sum())


def test_a_known_factor_beside_traced_columns(births):
    model = jl.glm("low ~ C(race) * log(lwt)", "binomial", offset="age / 100", firth=True)
    columns = {name: births[name].to_numpy() for name in ("lwt", "age", "low")}
    solved, fit = (
        jax.jit(lambda d: model.solve(d | {"race": births.race}))(columns),
        model.fit(births),
    )
    assert_allclose([solved.params, solved.se], [fit.params, fit.se], 1e-7)
    with pytest.raises(jl.ModelError, match="Close over that column"):
        jax.jit(model.solve)(columns | {"race": births.race.to_numpy()})


def test_mistakes_are_not_solved_in_silence(line):
    model = jl.Model(lambda p, d: -((d.y - p.b[d.g]) ** 2), {"b": np.zeros(2)})
    converged = jax.jit(lambda g: model.solve({"y": line.y, "g": g}).converged)
    assert [converged(np.arange(80) % levels) for levels in (2, 3)] == [True, False]
    with pytest.raises(jl.ModelError, match="statistic of a column"):
        jl.Model(lambda p, d: -((d.y - p.b * (d.x - d.x.mean())) ** 2), {"b": 0.0}).solve(line)


def test_a_failed_fit_does_not_spoil_a_shared_gradient(line):
    x, y, model = line.x.to_numpy(), line.y.to_numpy(), jl.Model(line_density, LINE)

    def total(unit):
        solved = jax.vmap(lambda y: model.solve({"x": x / unit, "y": y}))(np.array([y, y * np.nan]))
        return jnp.where(solved.converged, solved.params.b, 0).sum()

    assert_allclose(jax.jit(jax.grad(total))(1.0), np.polyfit(x, y, 1)[0])


def test_traced_event_codes_of_one_and_two_do_not_converge(rng):
    model, time = jl.glm("t ~ 1", "exponential", event="e"), rng.exponential(size=30)
    converged = jax.jit(lambda e: model.solve({"t": time, "e": e}).converged)
    assert [bool(converged(np.arange(30) % 2 + first)) for first in (0, 1)] == [True, False]
