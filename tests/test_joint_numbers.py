"""A number in a joint model's data is counted once, whatever the verb."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm, poisson
from numpy.testing import assert_allclose

import jaxlik as jl

TIMES = np.linspace(0, 20, 40)
DATA = {"t": TIMES, "horizon": 20.0}


def process(p, d):
    assert d.horizon.shape == ()
    return jnp.log(p.rate + 0 * d.t).sum() - p.rate * d.horizon


MODEL = jl.Model(process, {"rate": jl.positive()}, joint=True)


@pytest.mark.parametrize("horizon", [20.0, 20, np.float32(20), np.array(20.0), jnp.array(20.0)])
def test_a_poisson_process(horizon):
    data = {"horizon": horizon, "t": TIMES}
    fit, loglik = MODEL.fit(data), 40 * np.log(2) - 40
    assert_allclose([fit.params.rate, fit.se.rate, fit.loglik], [2, 2 / 40**0.5, loglik], 1e-6)
    assert fit.nobs == 40
    assert MODEL.loglik({"rate": 2}, data) == pytest.approx(loglik)


def test_solve_and_check():
    def rate_and_error(horizon):
        solved = MODEL.solve({"t": TIMES, "horizon": horizon})
        return jnp.array([solved.params.rate, solved.se.rate])

    assert_allclose(jax.jit(rate_and_error)(10.0), [4, 4 / 40**0.5], 1e-6)
    assert MODEL.check(DATA).ok


@pytest.mark.parametrize(
    ("arguments", "counts", "horizons"),
    [
        ({"data": DATA, "by": np.arange(40) >= 10}, [10, 30], [20, 20]),
        ({"data": {"horizon": 20.0}, "each": {"t": [TIMES, TIMES]}}, [40, 40], [20, 20]),
        ({"data": {"t": TIMES}, "each": {"horizon": [20.0, 80.0]}}, [40, 40], [20, 80]),
    ],
)
def test_many_fits(arguments, counts, horizons):
    fits = MODEL.fit_many(**arguments)
    assert_allclose(fits.params.rate, np.divide(counts, horizons), 1e-6)
    assert_allclose(fits.se.rate, np.sqrt(counts) / horizons, 1e-6)


def test_simulation_and_prediction():
    def centre(p, d):
        return p.b * d.x / jnp.sum(d.scale)

    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, centre(p, d), 1e-3),
        {"b": 0.0},
        joint=True,
        response="y",
        mean=centre,
        sample=lambda key, p, d: centre(p, d) + 1e-3 * jax.random.normal(key, d.x.shape),
    )
    fit = model.fit({"x": TIMES, "y": 3 * TIMES, "scale": 2.0})
    assert fit.params.b == pytest.approx(6)
    assert_allclose(fit.simulate().values[0], 3 * TIMES, atol=0.01)
    assert_allclose(fit.predict().estimate, 3 * TIMES)
    assert_allclose(fit.predict({"x": [1, 2], "scale": 3.0}).estimate, [2, 4])
    assert fit.marginal_effects().estimate.to_dict() == pytest.approx({"x": 3})


def test_a_response_that_is_a_number():
    model = jl.Model(
        lambda p, d: poisson.logpmf(d.n, p.rate * d.t.sum()),
        {"rate": jl.positive()},
        joint=True,
        response="n",
        sample=lambda key, p, d: jax.random.poisson(key, p.rate * d.t.sum()),
    )
    fit = model.fit({"n": 100, "t": TIMES})
    assert_allclose([fit.params.rate, fit.se.rate], [100 / 400, 10 / 400], 1e-6)
    assert fit.simulate(200).values[:, 0].std() == pytest.approx(10, rel=0.2)
