"""Designs against formulaic's dense matrices, both small and in the pieces used for large data."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_fit, canonical_glm, large_sample, least_squares, with_ones

import jaxlik as jl
from jaxlik.data import design

FORMULAS = [
    "x + g + h",
    "0 + g + x",
    "g * h + z",
    "g:h + x:g",
    "g / x + C(k)",
    "C(g, contr.sum) * x + C(k, contr.helmert)",
    "C(g, Treatment('c')) + C(k, levels=[3, 1, 0, 2]):z",
    "bs(x, df=4):h + poly(z, 2) + center(x):g",
    "I(x ** 2) + log(abs(z)) + `odd name` + g:C(k):x",
]


@pytest.fixture
def table(rng):
    columns = {name: rng.normal(size=400) for name in ("x", "z", "odd name")}
    columns |= {"g": rng.choice(list("abcde"), 400), "h": rng.choice(["no", "yes"], 400)}
    return pd.DataFrame(columns | {"k": rng.integers(4, size=400), "y": rng.poisson(3, 400)})


@pytest.mark.parametrize("pieces", [False, True], ids=["dense", "pieces"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_same_matrix_as_formulaic(formula, pieces, table, rng, monkeypatch):
    if pieces:
        monkeypatch.setattr(design, "_SMALL_CELLS", 0)
    matrix = formulaic.model_matrix(formula, table, context={"abs": abs})
    x, model = matrix.to_numpy(float), jl.glm(f"y ~ {formula}", "poisson")
    beta = rng.normal(size=x.shape[1]) / 10
    information = model.information(beta, table)
    assert list(information.index) == list(matrix.columns)
    assert_allclose(information, x.T @ (x * np.exp(x @ beta)[:, None]), atol=1e-8)


def test_two_predictors_with_coded_factors(table, rng, monkeypatch):
    model = jl.glm("y ~ x + g + C(k, contr.sum)", formulas={"sigma": "~ z + C(k) + g:x"})
    theta = rng.normal(size=19) / 10
    dense = model.information(theta, table)
    monkeypatch.setattr(design, "_SMALL_CELLS", 0)
    assert_allclose(model.information(theta, table), dense, atol=1e-8)


def test_matrix_columns(rng):
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    fit = jl.glm("y ~ X").fit({"X": x, "y": y})
    assert fit.labels == ["Intercept", "X[0]", "X[1]", "X[2]", "sigma"]
    assert_fit(large_sample(fit), least_squares(with_ones(x), y))
    assert fit.test(["X"]).df == 3


def test_dot_offset_and_transformed_response(table):
    data = table[["x", "z", "y"]]
    assert_fit(
        large_sample(jl.glm("log(y + 1) ~ .").fit(data)),
        least_squares(with_ones(data.x, data.z), np.log(data.y + 1)),
    )
    expected = canonical_glm(with_ones(data.x), data.y, "poisson", data.z / 2)
    assert_fit(jl.glm("y ~ x + offset(z / 2)", "poisson").fit(data), expected)
    assert_fit(jl.glm("y ~ x", "poisson", offset="z / 2").fit(data), expected)


def test_columns_named_like_functions_and_parameters(table):
    data = table.rename(columns={"x": "sigma", "k": "C"})
    labels = jl.glm("y ~ sigma + C(C)").fit(data).labels
    assert labels == ["Intercept", "Q('sigma')", "C(C)[T.1]", "C(C)[T.2]", "C(C)[T.3]", "sigma"]


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ xx", jl.DataError, "no column 'xx'. Did you mean 'x'"),
        ("y ~ log(xx)", jl.DataError, "no column 'xx'"),
        ("y ~ log(x)", jl.DataError, r"'log\(x\)' is nan in row \d"),
        ("y ~ x^2", jl.ModelError, r"I\(x \*\* 2\)"),
        ("y ~ I(k^2)", jl.ModelError, r"write \*\*"),
        ("y ~ x | g", jl.ModelError, "several parts"),
        ("y ~ x +", jl.ModelError, "Cannot read"),
        ("x + z", jl.ModelError, "needs a response"),
        ("y ~ spline(x)", jl.ModelError, "no function 'spline'"),
        ("y ~ C(k, levels=[0, 1])", jl.DataError, "leave out 2, 3"),
    ],
)
def test_bad_formulas(formula, error, message, table):
    with pytest.raises(error, match=message):
        jl.glm(formula).fit(table)
