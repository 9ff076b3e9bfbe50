"""The limits of a built-in's prediction keep to the range of what is predicted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlik as jl

X = np.arange(10.0)
NEW = {"x": np.array([-6.0, 0, 4, 9, 25])}
COUNTS = np.array([0, 0, 1, 0, 3, 0, 2, 6, 0, 4.0])
AMOUNTS = np.array([0.2, 3.1, 0.4, 9.0, 0.1, 2.2, 0.7, 14.0, 1.1, 5.0])
FAMILIES = jl.families


@pytest.mark.parametrize(
    ("family", "y", "what", "at", "low", "high"),
    [
        ("weibull", AMOUNTS, "mean", None, 0, np.inf),
        (FAMILIES.poisson.zero_inflated(), COUNTS, "mean", None, 0, np.inf),
        (FAMILIES.poisson.truncated(1), COUNTS + 1, "mean", None, 1, np.inf),
        (FAMILIES.normal.censored(1, 6), AMOUNTS.clip(1, 6), "mean", None, 1, 6),
        ("beta", AMOUNTS / 15, "quantile", 0.9, 0, 1),
    ],
)
def test_a_function_of_several_parameters(family, y, what, at, low, high):
    found = jl.glm("y ~ x", family).fit({"x": X, "y": y}).predict(NEW, what, at)
    assert not (
        (found.estimate - 1.96 * found.se > low) & (found.estimate + 1.96 * found.se < high)
    ).all()
    assert (low <= found.lower).all()
    assert (found.lower < found.estimate).all()
    assert (found.estimate < found.upper).all()
    assert (found.upper <= high).all()


@pytest.mark.parametrize("what", ["mean", "mu"])
def test_a_link_that_reaches_past_the_range(what):
    data = {"x": np.array([0, 0, 1, 1.0]), "y": [0, 1, 6, 8]}
    fit = jl.glm("y ~ x", "poisson", link="identity").fit(data)
    found, reach = fit.predict({"x": [0, 1, -1]}, what), stats.norm.ppf(0.975)
    assert_allclose(found.lower, [0, 7 - reach * 3.5**0.5, np.nan], atol=1e-6)
    assert_allclose(found.upper, [0.5 + reach * 0.5, 7 + reach * 3.5**0.5, np.nan], 1e-6)


@pytest.mark.parametrize(("link", "power"), [("inverse", -1), ("sqrt", 2)])
def test_a_predictor_whose_interval_holds_zero(link, power):
    fit = jl.glm("y ~ x", "poisson", link=link).fit({"x": [0, 0, 1, 1.0], "y": [0, 1, 6, 8]})
    found = fit.predict({"x": [-0.1 if link == "sqrt" else 0.0]})
    predictor = fit.predict({"x": [-0.1 if link == "sqrt" else 0.0]}, "link")
    assert predictor.lower[0] < 0 < predictor.estimate[0]
    ends = sorted([predictor.upper[0] ** power, 0 if power > 0 else np.inf])
    assert_allclose([found.lower[0], found.upper[0]], ends)
    assert found.se[0] == pytest.approx(
        abs(power) * predictor.estimate[0] ** (power - 1) * predictor.se[0]
    )
