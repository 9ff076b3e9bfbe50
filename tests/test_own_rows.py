"""An expression that reads other rows is found by what it does, whatever it is called."""

import numpy as np
import pandas as pd
import pytest

import jaxlik as jl

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.uniform(1, 9, 60), "z": rng.uniform(1, 9, 60), "g": list("abc") * 20})
DATA["y"] = DATA.x + rng.normal(size=60)
ROW = DATA.iloc[[7]]
OF_OTHER_ROWS = [
    "I(x / np.amax(x))",
    "I(x / np.linalg.norm(x))",
    "I(x - x.mean())",
    "I(x - x.iloc[0])",
    "I(x / x.size)",
    "I(x > np.sort(x)[30])",
    "np.minimum(x, np.quantile(x, 0.9))",
    "np.sort(x)",
    "x.cummax()",
    "x.shift(1, fill_value=0)",
    "x + offset(z / np.amax(z))",
    "x + offset(poly(z, 1)[:, 0])",
]


@pytest.mark.parametrize("right", [*OF_OTHER_ROWS, "I(g.cat.codes)"])
def test_it_gives_no_prediction_on_new_rows(right):
    fit = jl.glm(f"y ~ {right}").fit(DATA)
    assert len(fit.predict()) == len(fit.prediction_interval()) == 60
    with pytest.raises(jl.ModelError, match="reads other rows"):
        fit.predict(ROW)


@pytest.mark.parametrize("right", OF_OTHER_ROWS[:5] + OF_OTHER_ROWS[6:])
def test_nor_on_one_row_after_loading(right, tmp_path):
    model = jl.glm(f"y ~ {right}")
    model.fit(DATA).save(tmp_path / "fit")
    with pytest.raises(jl.ModelError, match="reads other rows"):
        jl.load(tmp_path / "fit", model=model).predict(ROW)


@pytest.mark.parametrize("right", ["I(x / np.amax(x))", "x + offset(z / np.amax(z))"])
def test_nor_held_out_likelihoods_nor_fits_by_part(right):
    model = jl.glm(f"y ~ {right}")
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.loglik(model.fit(DATA).params, DATA[:20])
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.fit(jl.stream([DATA[:20], DATA[20:]]))
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.fit_many(DATA, by="g")


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("C(g, contr.sum())", [DATA.g == "a", DATA.g == "b"]),
        ("np.max([x, z], axis=0)", [np.maximum(DATA.x, DATA.z)]),
        ("scale(x.clip(2, 8))", [DATA.x.clip(2, 8)]),
        ("I(np.sqrt(np.arange(9))[x.astype(int)])", [np.sqrt(np.floor(DATA.x))]),
        ("g.isin(['b'])", [DATA.g == "b"]),
    ],
)
def test_one_that_reads_its_own_row_predicts(right, columns, tmp_path):
    matrix = np.column_stack([np.ones(60), *columns])
    expected = matrix[7] @ np.linalg.lstsq(matrix, DATA.y)[0]
    model = jl.glm(f"y ~ {right}")
    fit = model.fit(DATA)
    fit.save(tmp_path / "fit")
    for each in fit, jl.load(tmp_path / "fit", model=model):
        assert each.predict(ROW).estimate.item() == pytest.approx(expected)


def test_the_fitted_rows_are_not_new_when_some_were_dropped():
    data = DATA.assign(y=DATA.y.where(DATA.x < 8))
    fit = jl.glm("y ~ I(x - x.mean())").fit(data, missing="drop")
    assert len(fit.prediction_interval().dropna()) == data.y.count()


def test_nor_are_new_rows_put_in_strata_by_a_statistic():
    fit = jl.cox("z ~ y", strata="x > np.median(x)").fit(DATA)
    assert len(fit.predict(None, "survival", at=3)) == 60
    with pytest.raises(jl.ModelError, match="reads other rows"):
        fit.predict(ROW, "survival", at=3)


def test_a_held_out_response_is_not_put_on_a_scale_of_its_own():
    model = jl.glm("scale(y) ~ x")
    fit = model.fit(DATA)
    assert len(fit.predict(ROW)) == 1
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.loglik(fit.params, DATA[:20])
