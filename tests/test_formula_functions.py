"""Functions and operators in formulas give their values, before and after saving."""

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
