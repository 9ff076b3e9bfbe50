"""A change reaches the next fit and never the last one, and no change means no compile."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxlik as jl

DATA = {"y": np.arange(5.0)}


@pytest.mark.parametrize("way", ["number", "array", "jitted helper", "scan body"])
def test_a_changed_value(way):
    shift = np.zeros(1)

    def body(total, _):
        return total + float(shift[0]), None

    read = {
        "number": lambda x: x + float(shift[0]),
        "array": lambda x: x + jnp.sum(shift),
        "jitted helper": jax.jit(lambda x: x + float(shift[0])),
        "scan body": lambda x: jax.lax.scan(body, x, length=1)[0],
    }[way]
    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, read(p.mu)),
        {"mu": 0.0},
        response="y",
        mean=lambda p, d: read(p.mu),
    )
    first = model.fit(DATA)
    shift[0] = 10
    assert (first.params.mu, model.fit(DATA).params.mu) == pytest.approx((2, -8))
    assert first.test({"mu": 0}, "lr").statistic == pytest.approx(20)
    with pytest.raises(jl.ModelError, match="changed"):
        first.residuals()


def test_changed_data(line):
    data = {"x": line.x.to_numpy().copy(), "y": line.y.to_numpy().copy()}
    model = jl.glm("y ~ x")
    first, untouched = model.fit(data), model.fit(line)
    data["x"] *= 2
    data["y"][:5] = 0
    assert first.test(["x"], "lr") == untouched.test(["x"], "lr")
    assert np.array_equal(first.residuals(), untouched.residuals())
    assert model.fit(data).loglik < first.loglik


def test_the_same_function_compiles_once(compiles, rng):
    def cell(rows):
        table = rng.normal(size=3)

        def logpdf(p, d):
            return jax.scipy.stats.poisson.logpmf(d.y, jax.nn.softplus(p.a + table @ d.X))

        fit = jl.Model(logpdf, {"a": 0.0}).fit(
            {"y": rng.poisson(2, rows), "X": rng.normal(size=(rows, 3))}
        )
        return str(fit), fit.derive(lambda p: jnp.exp(p.a)), fit.test({"a": 1}, "lr")

    cell(50), cell(300)
    before = compiles()
    cell(51), cell(700)
    assert compiles() == before


def test_equal_values_with_different_rules_are_not_confused():
    def slope(factor):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda x, dx: (x[0], factor * dx[0]))
        return jl.Model(lambda p, d: identity(p.a) * d.y, {"a": 0.0}).score([0.0], DATA)["a"]

    assert (slope(1.0), slope(2.0)) == (10, 20)


def test_a_fit_that_is_gone_holds_no_data(rng):
    matrix = rng.normal(size=(40_000, 3))
    model, reference = jl.glm("y ~ X"), weakref.ref(matrix)
    model.fit({"X": matrix, "y": rng.normal(size=40_000)})
    del matrix
    gc.collect()
    assert reference() is None


def test_new_data_is_coded_as_the_fit_was(line):
    data, model = line.assign(g=list("abcd") * 20), jl.glm("y ~ scale(x) + g")
    fit, kept = model.fit(data), (line.x > 0) & (data.g != "a")
    assert model.loglik(fit.params, data[kept]) == pytest.approx(
        model.loglik(fit.params, data, per_row=True)[kept].sum()
    )
    with pytest.raises(jl.DataError, match="'z'"):
        model.loglik(fit.params, data.replace("a", "z"))


def test_float64_turned_off(line):
    with jax.enable_x64(False), pytest.raises(jl.Error, match="float64"):
        jl.glm("y ~ x").fit(line)
