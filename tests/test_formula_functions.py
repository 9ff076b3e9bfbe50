"""Functions and operators in formulas give their values, before and after saving."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlik as jl

t = np.arange(60.0)
DATA = pd.DataFrame({"x": np.sin(t), "z": np.cos(3 * t), "b": t % 3 == 0})
DATA["y"] = DATA.x + np.sin(7 * t)
x, z, b = DATA.x, DATA.z, DATA.b


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(~b)", 1 - b),
        ("{b & ~(x > 0)}", b * (x <= 0)),
        ("exp10(x)", 10**x),
        ("np.hypot(x, z)", (x**2 + z**2) ** 0.5),
        ("np.logical_and(b, x > 0)", b * (x > 0)),
        ("np.digitize(x, [-0.5, 0.5])", 1 * (x >= -0.5) + (x >= 0.5)),
    ],
)
def test_a_term_has_its_values_and_opens_without_the_model(term, values, tmp_path):
    slope, intercept = np.polyfit(np.asarray(values, float), DATA.y, 1)
    jl.glm(f"y ~ {term}").fit(DATA).save(tmp_path / "fit")
    predicted = jl.load(tmp_path / "fit").predict(DATA).estimate
    np.testing.assert_allclose(predicted, intercept + slope * values, atol=1e-7)


def test_a_tilde_in_brackets_does_not_end_the_response():
    fit = jl.glm("I(~b) ~ 1", formulas={"sigma": "I(~(x > 0))"}).fit(DATA)
    assert fit.params["Intercept"] == pytest.approx(2 / 3, abs=0.01)
    assert len(fit.labels) == 3


def test_exp10_has_its_slope():
    fit = jl.glm("y ~ exp10(x)").fit(DATA)
    expected = fit.params["exp10(x)"] * np.log(10) * (10**x).mean()
    assert fit.marginal_effects().estimate["x"] == pytest.approx(expected)


def test_an_old_fit_with_the_wrong_exp10_opens_and_says_why_it_cannot_predict(tmp_path):
    """jaxlik 0.2.0 saved it, from a fit to these rows."""
    path = Path(__file__).parent / "data/version_2_exp10.jaxlik"
    jl.load(path).save(tmp_path / "again")
    for fit in jl.load(path, model=jl.glm("y ~ exp10(x)")), jl.load(tmp_path / "again"):
        assert fit.params["exp10(x)"] == pytest.approx(np.polyfit(x**10, DATA.y, 1)[0])
        with pytest.raises(jl.ModelError, match="wrongly gave"):
            fit.predict(DATA)


def test_a_dot_stands_for_a_random_slope_too():
    data = DATA[["y", "x", "z"]].assign(g=t % 6, y=DATA.y + x * (t % 6))
    fit = jl.glm("y ~ . + (0 + x | g)").fit(data)
    assert fit.labels == ["Intercept", "x", "z", "g.sd[x]", "sigma"]


def test_ratios_take_whole_number_labels():
    data = pd.DataFrame({0: 1 * (DATA.y > 0), 1: z, 2: np.where(b, "u", "v")})
    fit = jl.glm("`0` ~ `1` + `2`", "binomial").fit(data)
    ratios = fit.odds_ratios(per={1: 2}, reference={2: "v"}).estimate
    expected = np.exp([2 * fit.params["1"], -fit.params["2[T.v]"]])
    np.testing.assert_allclose(ratios, expected)


def test_firths_penalty_takes_an_outcome_that_is_cut_from_its_covariate():
    cut = jl.glm("I(x > 0) ~ x", "binomial", firth=True).fit(DATA)
    column = jl.glm("up ~ x", "binomial", firth=True).fit(DATA.assign(up=x > 0))
    assert cut.params["x"] == pytest.approx(column.params["x"])
