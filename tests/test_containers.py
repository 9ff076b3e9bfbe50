"""The same table gives the same fit, whatever holds it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from oracles import least_squares, with_ones

import jaxlik as jl
from jaxlik.data import distinct, origin, snapshots

DOSES = ["low", "mid", "high"]


@pytest.fixture
def frame(rng):
    """Its rows meet the doses in the wrong order, and its index is no range."""
    dose = np.r_[np.full(30, 2), np.full(30, 1), rng.integers(3, size=30)]
    columns = {"x": rng.normal(size=90), "dose": pd.Categorical.from_codes(dose, DOSES, True)}
    return pd.DataFrame(columns | {"y": dose + rng.normal(size=90)}, np.arange(90) ** 2)


def assert_is_the_fit(data, frame):
    fit = jl.glm("y ~ .").fit(data)
    assert fit.labels == ["Intercept", "x", "dose[T.mid]", "dose[T.high]", "sigma"]
    x = with_ones(frame.x, frame.dose == "mid", frame.dose == "high")
    assert_allclose(np.asarray(fit.params), least_squares(x, frame.y)[0])


def with_own_dictionaries(frame):
    parts = [frame.dose[:30].cat.remove_unused_categories(), frame.dose[30:]]
    return dict(frame, dose=pa.chunked_array([pa.array(part) for part in parts]))


@pytest.mark.parametrize(
    "held",
    [
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda f: pa.Table.from_pandas(f.rename_axis("patient")),
        lambda f: pa.Table.from_pandas(f.assign(dose=f.dose.cat.as_unordered())),
        lambda f: pa.Table.from_pandas(f).to_pandas(types_mapper=pd.ArrowDtype),
        lambda f: pl.from_arrow(pa.Table.from_pandas(f)).cast({"dose": pl.Enum(DOSES)}),
        lambda f: {name: pa.array(f[name]) for name in f},
        with_own_dictionaries,
        lambda f: jl.stream(pa.Table.from_pandas(f).to_batches(30)),
    ],
)
def test_arrow(held, frame):
    assert_is_the_fit(held(frame), frame)


@pytest.mark.parametrize(
    "write",
    [
        lambda f, path: f.to_parquet(path, row_group_size=30),
        lambda f, path: f.set_index([f.index, f.index.rename("visit")]).to_parquet(path),
        lambda f, path: f.assign(dose=f.dose.cat.as_unordered()).to_parquet(path),
        lambda f, path: (
            pl.from_pandas(f)
            .cast({"dose": pl.Enum(DOSES)})
            .write_parquet(path, partition_by="dose")
        ),
    ],
    ids=["index", "two indexes", "unordered", "polars' folders"],
)
def test_parquet(write, frame, tmp_path):
    write(frame, tmp_path / "rows")
    assert_is_the_fit(jl.stream(tmp_path / "rows"), frame)


def test_numbers_keep_their_kind_in_parquet(frame, tmp_path):
    data = frame.assign(dose=frame.dose.cat.codes)
    model = jl.glm("y ~ dose")
    data.astype({"dose": "category"}).to_parquet(tmp_path / "categories")
    for held in jl.stream(tmp_path / "categories"), pq.read_table(tmp_path / "categories"):
        assert model.fit(held).labels[1:-1] == ["dose[T.1]", "dose[T.2]"]
    pl.from_pandas(data).write_parquet(tmp_path / "numbers", partition_by="dose")
    assert model.fit(jl.stream(tmp_path / "numbers")).labels[1:-1] == ["dose"]
    data.assign(dose=data.dose.map({0: "01", 1: "1", 2: "a/b"})).to_parquet(
        tmp_path / "text", partition_cols=["dose"]
    )
    assert model.fit(jl.stream(tmp_path / "text")).labels[1:-1] == ["dose[T.1]", "dose[T.a/b]"]


def test_a_stored_index_does_not_fill_an_empty_row(frame, tmp_path):
    frame.iloc[5] = np.nan
    frame.rename_axis("patient").to_parquet(tmp_path / "rows")
    assert_is_the_fit(jl.stream(tmp_path / "rows"), frame.dropna())


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %dth %Y", "%Y-%b-%d"),
        *("%a, %d %b %Y %H:%M", "%A, %B %d, %Y", "%d. März %Y", "%d. %m. %Y", "%Y年%m月%d日"),
    ],
)
def test_dates_as_text_are_no_factor(spelling, frame):
    days = pd.Timestamp("2023-01-10") + pd.to_timedelta(np.arange(90) % 5, "D")
    with pytest.raises(jl.DataError, match="'day' holds dates as text"):
        jl.glm("y ~ day").fit(frame.assign(day=[day.strftime(spelling) for day in days]))


def test_a_minus_after_its_number_makes_no_factor(frame):
    with pytest.raises(jl.DataError, match="holds numbers as text"):
        jl.glm("y ~ owed").fit(frame.assign(owed=["1.5-", "2.0", "3.5-"] * 30))


def test_text_that_only_resembles_dates_is_a_factor(frame):
    for levels in ["Jan", "May", "June"], ["12-ABC-34", "13-ABD-35", "14-ABE-36"]:
        assert len(jl.glm("y ~ g").fit(frame.assign(g=levels * 30)).labels) == 4


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("kind", ["frame", "series", "records"])
@pytest.mark.parametrize("dtype", ["int64", "object"])
def test_a_later_edit_never_reaches_a_fit(kind, dtype, large, frame, monkeypatch):
    if large:
        monkeypatch.setattr(snapshots, "MOST_COPIED", 0)
        monkeypatch.setattr(origin, "MOST_COPIED", 0)
    frame = frame[["x", "y"]].assign(firm=(np.arange(90) % 9).astype(dtype))
    data = {
        "frame": frame,
        "series": {n: c.copy() for n, c in frame.items()},
        "records": frame.to_records(index=False),
    }[kind]
    wanted = jl.glm("y ~ x").fit(frame.copy()).with_cov(cluster="firm").se.x
    fit = jl.glm("y ~ x").fit(data)
    if kind == "frame":
        frame.iloc[:40, 2] = 0
    else:
        getattr(data["firm"], "iloc", data["firm"])[:40] = 0
    try:
        assert fit.with_cov(cluster="firm").se.x == pytest.approx(wanted)
    except jl.DataError as error:  # a column too large to copy
        assert large, error  # noqa: PT017


def test_a_swap_in_a_large_column_is_noticed():
    firm = np.arange(200_000)
    (fetch,) = snapshots.guarded({"firm": firm}).values()
    firm[[7, 8]] = 8, 7
    with pytest.raises(jl.DataError, match="'firm' has been changed"):
        fetch()


@pytest.mark.parametrize("held_at_once", [2**23, 64])
@pytest.mark.parametrize(
    "term",
    [
        "cr(x, df=4, constraints='center')",
        "cc(np.round(x, 1), 4, constraints='center')",
        "cs(scale(x), df=4, constraints='center', upper_bound=1, extrapolation='clip')",
        "cr(x, knots=[-0.3, 0.2, 0.5], constraints='center')",
        "bs(x, df=4, lower_bound=-1, extrapolation='extend')",
    ],
)
def test_a_stream_has_the_knots_of_all_its_rows(term, held_at_once, rng, monkeypatch):
    monkeypatch.setattr("jaxlik.streaming.survey._MOST_ROWS", 200)
    monkeypatch.setattr(distinct, "_LEAST_HELD", held_at_once)
    monkeypatch.setattr(distinct, "_SPACING", 8)
    x = np.sort(np.r_[rng.normal(size=500), np.zeros(300)])
    data = pd.DataFrame({"x": x, "y": np.sin(2 * x) + rng.normal(size=800)})
    model = jl.glm(f"y ~ {term}")
    streamed = model.fit(jl.stream([data[:1], data[1:400], data[400:]]))
    assert_allclose(np.asarray(streamed.params), np.asarray(model.fit(data).params), 1e-7)


def test_dates_are_clusters_in_any_container(frame, tmp_path):
    data = frame.assign(day=np.arange(90) % 9)
    model = jl.glm("y ~ x")
    wanted = model.fit(data).with_cov(cluster="day").se.x
    data = data.assign(day=pd.to_datetime(data.day, unit="D", utc=True))
    data.to_parquet(tmp_path / "rows")
    in_tokyo = data.assign(day=data.day.dt.tz_convert("Asia/Tokyo"))
    streams = jl.stream(tmp_path / "rows"), jl.stream([data[:40], in_tokyo[40:]])
    for held in data, pl.from_pandas(data), pa.Table.from_pandas(data), *streams:
        assert model.fit(held).with_cov(cluster="day").se.x == pytest.approx(wanted)
