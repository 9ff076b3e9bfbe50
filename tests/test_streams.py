"""Streams: the fit is the one in memory, and a fault is an error."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import LINE, answer, assert_fit, canonical_glm, line_density, with_ones
from scipy import special, stats

import jaxlik as jl
from jaxlik.streaming import survey

EDGES = [0, 1, 700, 700, 2900, 2950, 6000]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "_MOST_ROWS", 1000)


@pytest.fixture
def data(rng):
    """Sorted by site, so that "a", the base level, comes last. Clusters span the chunks."""
    table = pd.DataFrame(
        {
            "x": rng.normal(size=6000),
            "site": np.repeat(list("dbca"), [3000, 2000, 970, 30]),
            "id": rng.integers(0, 300, 6000),
            "w": rng.integers(0, 4, 6000),
        }
    )
    table["y"] = 1 * (rng.random(6000) < special.expit(table.x + np.sin(table.id)))
    return table.assign(z=1 + table.x + rng.normal(size=6000), said=np.where(table.y, "yes", "no"))


def chunked(data):
    return jl.stream(lambda: (data[a:b] for a, b in pairwise(EDGES)))


def test_a_streamed_fit_answers_as_the_one_in_memory(data, tmp_path):
    model = jl.glm("said ~ x + site", "binomial")
    fit, whole = model.fit(chunked(data)), model.fit(data)
    assert_fit(
        fit,
        canonical_glm(with_ones(data.x, *(data.site == s for s in "bcd")), data.y, "binomial"),
        1e-8,
    )
    assert_allclose([fit.loglik, fit.bic], [whole.loglik, whole.bic], 1e-12)
    for options in (
        {"kind": "sandwich"},
        {"kind": "expected"},
        {"cluster": "id", "small_sample": True},
    ):
        assert_allclose(fit.with_cov(**options).table(), whole.with_cov(**options).table(), 1e-8)
    for method in "lr", "score":
        assert_allclose(*(f.test(["site"], method).statistic for f in (fit, whole)), 1e-7)
    assert_allclose(*(f.confint("x", method="profile") for f in (fit, whole)), 1e-7)
    null = jl.backward(fit, "bic")
    assert null.terms == ["x"]
    assert_allclose(jl.lr_test(null, fit).statistic, whole.test(["site"], "lr").statistic, 1e-7)
    assert_allclose(model.loglik(whole.params, chunked(data)), whole.loglik)
    fit.save(tmp_path / "fit")
    assert_allclose(jl.load(tmp_path / "fit").predict(data[-3:]), whole.predict(data[-3:]))
    for verb in (
        fit.predict,
        fit.residuals,
        fit.bootstrap,
        fit.simulate,
        fit.influence,
        fit.marginal_effects,
        fit.posterior,
        fit.plot_fit,
    ):
        with pytest.raises(jl.ModelError, match="streamed"):
            verb()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (jl.glm("z ~ bs(x, df=6) + scale(log(id + 1))"), {"weights": "w"}),
        (jl.glm("z ~ poly(x, 3) + bs(center(id), knots=[0], degree=1)"), {"sampling_weights": "w"}),
        (jl.glm("w ~ x", "ordered"), {}),
        (jl.Model(line_density, LINE), {"missing": "drop"}),
    ],
    ids=["spline", "poly", "ordered", "own"],
)
def test_knots_levels_and_weights_are_those_of_all_the_rows(model, options, data):
    data = data.sort_values("x" if "weights" in options else "w")
    data.loc[data.index[:800], "x"] *= np.nan if "missing" in options else 1
    fit, whole = model.fit(chunked(data), **options), model.fit(data, **options)
    assert_fit(fit, answer(whole), 1e-8)
    assert (fit.labels, fit.nobs) == (whole.labels, whole.nobs)
    assert "missing" not in options or "800 rows left out" in repr(fit)


def test_every_kind_of_source_and_no_compile_for_other_chunks(data, tmp_path, compiles):
    model, columns = jl.glm("y ~ x + site", "binomial"), ["x", "y", "site"]
    wanted, before = answer(model.fit(chunked(data))), compiles()
    data.assign(when=pd.Timestamp(0)).to_parquet(tmp_path / "one.parquet", row_group_size=777)
    data.to_parquet(tmp_path / "parts", partition_cols=["site"])
    np.save(tmp_path / "x.npy", data.x)
    buffer = np.empty(1000)

    def refilled():
        for first in range(0, 6000, 1000):
            buffer[:] = data.x[first : first + 1000]
            yield {
                "x": buffer,
                **{n: data[n].to_numpy()[first : first + 1000] for n in columns[1:]},
            }

    for source in (
        tmp_path / "one.parquet",
        str(tmp_path / "parts"),
        {
            "x": np.load(tmp_path / "x.npy", mmap_mode="r"),
            "y": data.y.to_numpy(),
            "site": list(data.site),
        },
        lambda: pl.from_pandas(data).iter_slices(1234),
        lambda: pa.table(data).to_batches(999),
        lambda: [data.sample(frac=1)],
        refilled,
    ):
        assert_fit(model.fit(jl.stream(source)), wanted, 1e-8)
    assert compiles() == before


def test_the_verdict_and_a_start_that_a_late_row_rules_out(data):
    with pytest.warns(jl.FitWarning, match="diverged"):
        fit = jl.glm("y ~ x + I(id == 7)", "binomial").fit(
            chunked(data.assign(y=data.y | (data.id == 7)))
        )
    assert fit.flagged == ["I(id == 7)"]
    shifted = jl.Model(lambda p, d: 3 * jnp.log(d.v - p.low) - d.v + p.low, {"low": -1.0})
    data["v"] = np.r_[stats.gamma.rvs(4, size=5999, random_state=0), -2]
    assert_fit(shifted.fit(chunked(data)), answer(shifted.fit(data)))


def test_a_killed_fit_resumes_from_its_callback(data):
    model, seen, passes = jl.glm("y ~ x", "binomial"), [], []
    stream = jl.stream(lambda: passes.append(1) or [data])

    def watch(point):
        seen.append(point)
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(stream, callback=watch)
    assert (np.diff([model.loglik(point, data) for point in seen]) > 0).all()
    again = []
    assert_fit(
        model.fit(stream, start=seen[-1], callback=again.append), answer(model.fit(data)), 1e-8
    )
    assert again[0].equals(seen[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d[:-1], "6,000 rows at first, and 5,999"),
        (lambda d: pd.concat([d, d[:1]]), "and more"),
        (lambda d: d.assign(y=np.roll(d.y, 1)), "other values"),
        (lambda d: d.assign(x=d.x + 1e-9 * (d.index == 5000)), "other values"),
    ],
)
def test_a_source_that_changes_is_refused(change, message, data):
    versions = [data] * 3
    with pytest.raises(jl.DataError, match=message):
        jl.glm("y ~ x", "binomial").fit(
            jl.stream(lambda: [versions.pop() if versions else change(data)])
        )


def test_faults_are_named(data, tmp_path):
    model = jl.glm("y ~ x", "binomial")
    with pytest.raises(jl.DataError, match="fresh one"):
        jl.stream(iter([data]))
    for count in 1, 3:
        once = iter([data] * count)
        with pytest.raises(jl.DataError, match="fresh one"):
            model.fit(jl.stream(lambda once=once: once))
    for row in range(5990, 5996):  # some are in the sample, and some are not
        with pytest.raises(jl.DataError, match=f"is 2 in row {row},"):
            model.fit(chunked(data.assign(y=np.where(data.index == row, 2, data.y))))
    with pytest.raises(jl.DataError, match="'x' has no value in row 4000"):
        model.fit(chunked(data.assign(x=data.x.where(data.index != 4000))))
    with pytest.raises(jl.DataError, match="changes its kind"):
        model.fit(jl.stream([data, data.astype({"x": str})]))
    lookup = jl.Model(lambda p, d: -((d.z - p.m[d.y]) ** 2), {"m": np.zeros(2)})
    with pytest.raises(jl.ModelError, match="out of range, in row 5999"):
        lookup.fit(chunked(data.assign(y=np.where(data.index == 5999, 2, data.y))))
    with pytest.raises(jl.ModelError, match="all its rows at once"):
        jl.cox("exp(z) ~ x").fit(chunked(data))
    for name in "ab":
        data.to_parquet(tmp_path / f"{name}.parquet")
    fit = model.fit(jl.stream(tmp_path))
    data[::-1].assign(y=data.y.to_numpy()).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(jl.DataError, match="has changed"):
        fit.with_cov("sandwich")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "b.parquet").read_bytes()[:-100])
    with pytest.raises(jl.DataError, match=r"b\.parquet' is damaged"):
        model.fit(jl.stream(tmp_path))


@pytest.mark.parametrize("term", ["np.roll(x, 1)", "I(x.shift(1).fillna(0))", "np.sort(x)"])
def test_a_term_that_reads_other_rows_is_refused(term, data):
    model = jl.glm(f"z ~ {term}")
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.fit(chunked(data))
    with pytest.raises(jl.ModelError, match="reads other rows"):
        model.fit_many(data, by="id")


def test_parquet_is_read_as_pandas_reads_it(data, tmp_path):
    model = jl.glm("z ~ x + w")
    data.to_parquet(tmp_path / "parts", partition_cols=["w"])
    assert_fit(
        model.fit(jl.stream(tmp_path / "parts")), answer(model.fit(data.astype({"w": "category"})))
    )
    with pytest.raises(jl.DataError, match="listed twice"):
        model.fit(jl.stream([tmp_path / "parts", tmp_path / "parts/w=1"]))
    data.reindex(range(6002)).to_parquet(tmp_path / "blank", row_group_size=3001)
    assert_fit(model.fit(jl.stream(tmp_path / "blank")), answer(model.fit(data)))
    dated = model.fit(data.assign(day=pd.to_datetime(data.id, unit="D")))
    assert_allclose(dated.with_cov(cluster="day").se, dated.with_cov(cluster="id").se)
