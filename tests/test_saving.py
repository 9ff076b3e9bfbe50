"""Saved fits. `data/version_N.jaxlik` holds a file of each format version, and never changes."""

import json
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import canonical_glm, with_ones
from scipy.special import expit

import jaxlik as jl
from jaxlik.storage import archive


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_each_version_opens(version, births):
    fit = jl.load(Path(__file__).parent / f"data/version_{version}.jaxlik")
    x = with_ones(
        (births.lwt - births.lwt.mean()) / births.lwt.std(), births.race == 2, births.race == 3
    )
    beta, errors = canonical_glm(x, births.low, "binomial")
    assert fit.labels == ["Intercept", "scale(lwt)", "C(race)[T.2]", "C(race)[T.3]"]
    assert_allclose([np.asarray(fit.params), np.asarray(fit.se)], [beta, errors])
    assert_allclose(fit.predict(births[:5]).estimate, expit(x[:5] @ beta))
    assert (fit.nobs, fit.terms, list(fit.path.dropped[1:])) == (
        189,
        ["scale(lwt)", "C(race)"],
        ["ftv"],
    )
    assert (fit.table().df == np.inf).all()
    assert "LR test against the intercept alone: chi-squared" in str(fit)


@pytest.mark.parametrize(
    ("formula", "family", "options", "at"),
    [
        ("ftv ~ age", jl.families.negbin.fixed(theta=20).truncated(None, 9).zero_inflated(), {}, 0),
        ("C(race, levels=[3, 1, 2]) ~ age + C(smoke)", "ordered", {"link": "probit"}, 1),
        ("race ~ age", "multinomial", {}, 3),
        ("bwt ~ age", "weibull", {"event": "low == 0", "entry": "lwt"}, 3000),
    ],
)
def test_a_family_comes_back_without_its_model(formula, family, options, at, births, tmp_path):
    fit = jl.glm(formula, family, **options).fit(births)
    fit.save(tmp_path / "fit")
    loaded, new = jl.load(tmp_path / "fit"), births[["age", "smoke"]][:3]
    assert str(loaded) == str(fit)
    assert loaded.predict(new, "probability", at).equals(fit.predict(new, "probability", at))


@pytest.mark.filterwarnings("ignore:Status:jaxlik.FitWarning")
def test_a_fit_comes_back_whole(births, tmp_path):
    data = births.assign(band=pd.cut(births.age, 3), **{"a b": births.ftv, "w.t": births.lwt / 100})
    formula = (
        "ptl ~ bs(lwt, df=4) + poly(age, 2) + cr(bwt, df=3, constraints='center') + C(race, "
        "contr.sum) + band + log1p(`a b`) + I(ui > 0)"
    )
    fit = jl.glm(formula, "poisson", offset="w.t").fit(data, starts=3)
    fit.save(tmp_path / "first")
    jl.load(tmp_path / "first").save(tmp_path / "second")
    loaded = jl.load(tmp_path / "second")
    assert (str(loaded), loaded.flagged, loaded.deviance, loaded.bic) == (
        str(fit),
        fit.flagged,
        fit.deviance,
        fit.bic,
    )
    for verb in (
        lambda f: f.predict(data[:9]),
        lambda f: f.cov,
        lambda f: f.maxima,
        lambda f: f.rate_ratios(reference={"race": 2}),
    ):
        assert verb(loaded).equals(verb(fit))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "second"]


def test_a_custom_fit_needs_its_own_model(tmp_path):
    def model(spec):
        return jl.Model(
            lambda p, d: jnp.log(p.w[d.k]), {"w": spec}, mean=lambda p, d: p.w[1] + 2 * p.w[2]
        )

    model(shares := jl.simplex([0.2, 0.3, 0.5])).fit({"k": [0, 1, 2, 2]}).save(
        path := tmp_path / "fit"
    )
    assert jl.load(path).derive(lambda p: p.w[2]).se == pytest.approx(0.25)
    assert jl.load(path, model(shares)).predict({"k": [0]}).estimate[0] == pytest.approx(1.25)
    with pytest.raises(jl.ModelError, match="model=model"):
        jl.load(path).predict({"k": [0]})
    with pytest.raises(jl.ModelError, match="differs in 'w'"):
        jl.load(path, model(jl.positive([1, 1, 1])))


def rewritten(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    members["fit.json"] = change(members["fit.json"].decode())
    with zipfile.ZipFile(path, "w") as target:
        for name, content in members.items():
            target.writestr(name, content)


@pytest.mark.parametrize("place", ["log(x + 9)", "abs(x)", "y + 0"])
def test_a_file_cannot_run_code(place, line, tmp_path):
    jl.glm("y + 0 ~ log(x + 9)", offset="abs(x)").fit(line).save(path := tmp_path / "fit")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    rewritten(path, lambda text: text.replace(place, json.dumps(code)[1:-1]))
    with pytest.raises(jl.ModelError, match="runs no code"):
        jl.load(path)
    assert not (tmp_path / "ran").exists()


def test_the_users_own_model_vouches_for_an_expression(line, tmp_path):
    model = jl.glm("y ~ np.copysign(1, x)")
    (fit := model.fit(line)).save(path := tmp_path / "fit")
    with pytest.raises(jl.ModelError, match="copysign"):
        jl.load(path)
    assert jl.load(path, model).predict(line).equals(fit.predict(line))


def test_damaged_and_newer_files(line, tmp_path):
    jl.glm("y ~ x").fit(line).save(path := tmp_path / "fit")
    whole = path.read_bytes()
    for content in b"", b"x,y\n", whole[:-30], whole[:200] + b"????" + whole[204:]:
        path.write_bytes(content)
        with pytest.raises(jl.Error, match="damaged"):
            jl.load(path)
    for old, new, message in (
        (f'"version": {archive.VERSION}', '"version": 99', "version 99.*Upgrade"),
        ('"theta"', '"other"', "damaged"),
    ):
        path.write_bytes(whole)
        rewritten(path, lambda text, old=old, new=new: text.replace(old, new))
        with pytest.raises(jl.Error, match=message):
            jl.load(path)


def test_a_failed_save_leaves_the_old_file(line, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("no space")

    (path := tmp_path / "fit").write_text("old")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        jl.glm("y ~ x").fit(line).save(path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("fit", "old")]
