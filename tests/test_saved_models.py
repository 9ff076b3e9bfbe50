"""A saved fit knows its model again, and those of format 2 predict what they predicted."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import least_squares, with_ones

import jaxlik as jl
from jaxlik.storage import archive


def format_2(name):
    """Each was saved by jaxlik 0.2.0, from a fit to the rows below."""
    return jl.load(Path(__file__).parent / f"data/version_2_{name}.jaxlik")


@pytest.fixture
def waves():
    t = np.arange(60.0)
    data = pd.DataFrame({"a b": np.sin(t), "a.b": 50 + 9 * np.cos(2.3 * t), "1": np.sin(3 * t)})
    y = data["a b"] + data["a.b"] / 9 + data["1"] + np.sin(7 * t)
    return data.assign(**{"scale": np.cos(5 * t), "w.t": t / 100, "y": y})


def test_transforms_that_shared_a_state_predict_as_they_did(waves, tmp_path):
    a, b, one, s, w, y = (waves[name] for name in ("a b", "a.b", "1", "scale", "w.t", "y"))
    spanning_poly = [a - a.mean(), a**2 - (a**2).mean()]
    x = with_ones(
        *(a, b, a * (a - a.mean()), b * (b - b.mean()), (s - s.mean()) * one),
        *(column * w for column in spanning_poly),
        *((b - b.mean()) * s, (a - b.mean()) * s),  # center(`a b`) took the mean of `a.b`
    )
    fit = format_2("shared_state")
    assert "'center(`a.b`)', 'scale(`a b`)', 'scale(`a.b`)' wrongly shared" in " ".join(
        str(fit).split()
    )
    fit.save(tmp_path / "again")
    for loaded in fit, jl.load(tmp_path / "again"):
        assert_allclose(loaded.predict(waves[:4]).estimate, x[:4] @ np.linalg.lstsq(x, y)[0])


def test_a_transform_that_had_two_states_says_so(waves):
    fit = format_2("two_states")
    assert fit.table().se.notna().all()
    with pytest.raises(
        jl.ModelError, match=r"not hold the constants of 'scale\(`a.b`\)'.*Fit again"
    ):
        fit.predict(waves)


def test_a_fit_that_dropped_a_column_keeps_its_figures(waves):
    fit = format_2("dropped_column")
    x = with_ones(waves["a b"], waves["a.b"], waves.scale)
    beta = least_squares(x, waves.y - waves["w.t"])[0][:-1]
    assert_allclose(fit.predict(waves).estimate, x @ beta + waves["w.t"])
    assert fit.table().df.iloc[0] == 56


def test_a_linear_fit_keeps_its_degrees_of_freedom(line, tmp_path):
    jl.glm("y ~ x").fit(line).save(tmp_path / "fit")
    assert jl.load(tmp_path / "fit").with_cov().table().df["x"] == 78


def binary(log_cdf=jax.nn.log_sigmoid, **functions):
    return jl.Model(
        lambda p, d: log_cdf((2 * d.up - 1) * p.eta + p.c * d.z),
        {"eta": jl.linear("x"), "c": 0.0},
        response="up",
        **{"mean": lambda p, d: jax.nn.sigmoid(p.eta)} | functions,
    )


def test_edited_functions_are_refused_and_rewritten_ones_are_not(line, rng, tmp_path):
    data = line.assign(up=line.x + rng.logistic(size=80) > 0, z=rng.normal(size=80))
    fit = binary(penalty=lambda p: -(p.c**2)).fit(data)
    fit.save(path := tmp_path / "fit")
    jl.load(path).save(path)  # even without its model, it keeps what it knew of it
    rewritten = binary(lambda t: -jnp.log1p(jnp.exp(-t)), logcdf=lambda p, d: 0 * p.c)
    assert_allclose(jl.load(path, rewritten).predict(data[:3]), fit.predict(data[:3]))
    for model, function in (
        (binary(norm.logcdf), "density"),
        (binary(lambda t: jax.nn.log_sigmoid(jnp.clip(t, -1.5, 1.5))), "density"),
        (binary(mean=lambda p, d: norm.cdf(p.eta)), "mean"),
        (binary(penalty=lambda p: -2 * p.c**2), "penalty"),
    ):
        with pytest.raises(jl.ModelError, match=f"not the model that was saved: its {function}"):
            jl.load(path, model)
    probed = archive.read(path)[0]["probes"]["columns"]["z"]
    assert not np.isin(probed, data.z).any()


def test_a_global_that_changes_after_loading_or_before_saving(tmp_path):
    shift = np.zeros(1)
    model = jl.Model(
        lambda p, d: norm.logpdf(d.y, p.mu + shift[0]),
        {"mu": 0.0},
        mean=lambda p, d: p.mu + shift[0],
    )
    fit = model.fit({"y": np.arange(5.0)})
    fit.save(tmp_path / "before")
    loaded = jl.load(tmp_path / "before", model)
    shift[0] = 10
    with pytest.raises(jl.ModelError, match="a global"):
        loaded.predict({"y": [0.0]})
    fit.save(tmp_path / "after")
    assert jl.load(tmp_path / "after").params.mu == pytest.approx(2)
    with pytest.raises(jl.ModelError, match="had been changed"):
        jl.load(tmp_path / "after", model)


def test_a_joint_density_that_takes_only_its_own_rows(tmp_path):
    trend = np.arange(50.0)

    def model(power):
        return jl.Model(
            lambda p, d: norm.logpdf(d.y, p.b * trend**power, d.sd), {"b": 0.0}, joint=True
        )

    model(1).fit({"y": trend + np.sin(trend), "sd": 2.0}).save(path := tmp_path / "fit")
    jl.load(path, model(1))
    with pytest.raises(jl.ModelError, match="its density"):
        jl.load(path, model(1.01))


@pytest.mark.parametrize(
    ("model", "difference"),
    [
        (jl.glm("y ~ x", "lognormal"), "'family'"),
        (jl.glm("exp(y) ~ x"), "'response'"),
        (jl.glm("y ~ x", left=0), "'left'"),
        (jl.glm("y ~ x + offset(x)"), r"'offset\(x\)'"),
        (jl.Model(lambda p, d: p.mu, {"mu": jl.linear("x"), "sigma": jl.positive()}), "built-in"),
    ],
)
def test_another_built_in_is_refused(model, difference, line, tmp_path):
    jl.glm("y ~ x").fit(line).save(tmp_path / "fit")
    with pytest.raises(jl.ModelError, match=f"not the model that was saved.*{difference}"):
        jl.load(tmp_path / "fit", model)


def test_an_edit_that_only_a_rare_row_shows_is_refused(tmp_path):
    def model(jump):
        return jl.Model(lambda p, d: -((d.y - p.a - jump * d.strike) ** 2), {"a": 0.0})

    rows = np.arange(5000)
    model(1.0).fit({"y": np.sin(rows), "strike": 1.0 * (rows == 1)}).save(tmp_path / "fit")
    jl.load(tmp_path / "fit", model=model(1.0))
    with pytest.raises(jl.ModelError, match="gives other values"):
        jl.load(tmp_path / "fit", model=model(2.0))
