"""Data as users hold it gives the clean answer, or an error that names the column."""

import datetime
import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles import assert_fit, canonical_glm, with_ones

import jaxlik as jl

MODEL = jl.glm("low ~ lwt + I(lwt * age) + smoke + race", "binomial")
LABELS = ["Intercept", "lwt", "I(lwt * age)", "smoke", "race[T.other]", "race[T.white]"]


@pytest.fixture
def clean(births):
    race = births.race.map({1: "white", 2: "black", 3: "other"})
    return births[["low", "lwt", "age", "smoke"]].assign(race=race)


def arrays(frame):
    return {name: frame[name].to_numpy() for name in frame}


def polars(frame, **types):
    return pl.from_pandas(frame).cast(types)


def with_blank_rows(frame):
    return frame.reindex([-1, *frame.index[:50], -2, *frame.index[50:]])


FORMS = {
    "narrow": lambda f: f.astype({"lwt": "uint8", "age": "int8", "low": "float32"}),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "decimals": lambda f: f.assign(lwt=f.lwt.map(decimal.Decimal)),
    "booleans": lambda f: f.astype({"low": bool, "smoke": "boolean"}),
    "text response": lambda f: f.assign(low=f.low.map({0: "No", 1: "Yes"})),
    "unused level": lambda f: f.assign(
        race=pd.Categorical(f.race, ["asian", "black", "other", "white"])
    ),
    "duplicated index": lambda f: f.set_axis([7] * len(f)),
    "unread columns": lambda f: f.assign(when=pd.Timestamp("2020-01-01"), note=None),
    "blank rows": with_blank_rows,
    "blank text": lambda f: with_blank_rows(f).fillna({"race": " "}),
    "arrays": arrays,
    "lists": lambda f: f.to_dict("list"),
    "series": dict,
    "bytes": lambda f: arrays(f) | {"race": f.race.to_numpy("S")},
    "records": lambda f: f.to_records(),
    "(n, 1) columns": lambda f: {name: f[[name]].to_numpy() for name in f},
    "polars": lambda f: polars(f, lwt=pl.UInt8, smoke=pl.Boolean, age=pl.Decimal(5, 1)),
    "polars categorical": lambda f: polars(f, race=pl.Categorical),
    "polars enum": lambda f: polars(f, race=pl.Enum(["black", "none", "other", "white"])),
    "polars blank rows": lambda f: polars(with_blank_rows(f), smoke=pl.Boolean),
    "polars series": lambda f: polars(f).to_dict(),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda f: pa.table(
        arrays(f) | {"race": pa.array(f.race).dictionary_encode()[:]}
    ),
    "arrow chunks": lambda f: pa.concat_tables(
        pa.table(part.astype({"race": "category"})) for part in (f[:3], f[3:])
    ),
    "arrow arrays": lambda f: {name: pa.array(f[name]) for name in f},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_fit(form, clean):
    c = clean[::-1].reset_index(drop=True)
    x = with_ones(c.lwt, c.lwt * c.age, c.smoke, c.race == "other", c.race == "white")
    fit = MODEL.fit(FORMS[form](c))
    assert (fit.labels, fit.nobs) == (LABELS, 189)
    assert_fit(fit, canonical_glm(x, c.low, "binomial"))


@pytest.mark.parametrize("kind", ["bool", "int8", "float64", "boolean", "object"])
def test_a_density_gets_the_type_that_it_needs(kind):
    flag = pd.Series([False, False, True, True, False]).astype(kind)
    data = pd.DataFrame({"t": np.int8([100, 100, 100, 100, 100]), "flag": flag})
    for frame in data, data.reindex(range(6)):
        events = jl.Model(
            lambda p, d: jnp.where(~d.flag, p.raw.rate, 0) - p.rate * d.t * d.t,
            {"rate": jl.positive()},
        )
        assert events.fit(frame).params.rate == pytest.approx(3 / 50_000)
        means = jl.Model(
            lambda p, d: -((d.t + d.flag + d.flag - p.m[d.flag]) ** 2), {"m": np.zeros(2)}
        )
        assert means.fit(frame).params.m == pytest.approx([100, 102])


def test_one_column_matrices_and_array_columns(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    for matrix, given in (
        (x[:, :1], x[:, :1]),
        (x, pl.Series(x)),
        (x, pd.Series(list(x))),
        (x, pa.array(x.tolist())),
        (x, pd.DataFrame(x)),
    ):
        model = jl.Model(lambda p, d: -((d.y - d.X @ p.b) ** 2), {"b": np.zeros(matrix.shape[1])})
        assert model.fit({"X": given, "y": y}).params.b == pytest.approx(
            np.linalg.lstsq(matrix, y)[0]
        )


def test_awkward_names(clean):
    data = clean.rename(columns={"low": "bajo peso", "lwt": "ph.wt", "age": "âge"})
    fit = jl.glm(
        "`bajo peso` ~ ph.wt + log(âge) + I(`ph.wt` ** 2)", "binomial", offset="ph.wt"
    ).fit(data.assign(**{"ph.wt": data["ph.wt"] / 100}))
    assert fit.labels == ["Intercept", "ph.wt", "log(âge)", "I(`ph.wt` ** 2)"]


def test_dropped_rows_are_counted(clean):
    data = with_blank_rows(clean)
    data.iloc[[5, 9], 1] = np.nan
    with pytest.raises(jl.DataError, match=r"'lwt' has no value in row 5 \(2 rows"):
        MODEL.fit(data)
    fit = MODEL.fit(data, missing="drop")
    assert fit.nobs == 187
    assert "2 rows dropped: missing lwt" in str(fit)
    assert "2 rows ignored" in str(fit)


def changed(frame, name, row, value):
    column = frame[name].astype(object)
    column[row] = value
    return frame.assign(**{name: column})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: changed(f, "lwt", 7, np.inf), "'lwt' is inf in row 7"),
        (lambda f: changed(f, "race", 7, None), "'race' has no value in row 7"),
        (lambda f: changed(f, "race", 7, "White "), "'race'.*case or spaces"),
        (lambda f: changed(f, "race", 7, "\uff57hite\u200b"), "'race'.*encoding"),
        (lambda f: changed(f, "lwt", 7, "n/a"), "'lwt'.*row 7 is 'n/a'"),
        (
            lambda f: changed(f.astype({"lwt": str}), "lwt", 7, "unknown"),
            "'lwt' holds numbers as text",
        ),
        (lambda f: f.assign(lwt=[f"{v},5" for v in f.lwt]), "'lwt' holds numbers as text"),
        (lambda f: f.assign(age=f.age.astype(str)), "'age'.*text"),
        (lambda f: f.assign(lwt=pd.to_datetime(f.lwt)), "'lwt' holds dates"),
        (lambda f: f.assign(lwt=datetime.date(2020, 1, 1)), "'lwt' holds dates"),
        (lambda f: polars(f, lwt=pl.Date), "'lwt' holds dates"),
        (
            lambda f: f.assign(race=[f"2020-01-0{i % 9 + 1}" for i in f.index]),
            "'race' holds dates as text",
        ),
        (lambda f: f.assign(race="white"), "'race' has the one level"),
        (lambda f: arrays(f) | {"age": f.age.to_numpy()[1:]}, "189 rows and 'age' has 188"),
        (
            lambda f: arrays(f) | {"age": np.ma.masked_equal(f.age.to_numpy(), 33)},
            "'age' has no value in row 1",
        ),
        (lambda f: dict(f) | {"age": f.age[::-1]}, "different pandas indexes"),
        (lambda f: pd.concat([f, f.age], axis=1), "2 columns are named 'age'"),
        (lambda f: f[:0], "no rows"),
        (lambda f: polars(f).lazy(), "collect"),
        (lambda f: f.to_numpy(), "dict of columns"),
    ],
)
def test_what_is_ambiguous(spoil, message, clean):
    with pytest.raises(jl.DataError, match=message):
        MODEL.fit(spoil(clean))


def test_text_that_is_meant_as_codes(clean):
    data = clean.assign(code=["01", "1", "a", "A"] * 47 + ["1"])
    assert len(jl.glm("lwt ~ C(code)").fit(data).labels) == 5
    assert len(jl.glm("lwt ~ code").fit(data.astype({"code": "category"})).labels) == 5


@pytest.mark.parametrize(
    ("weights", "message"),
    [("age - 30", "-11.0 in row 0.*negative"), ("age / 2", "sampling_weights.*precision_weights")],
)
def test_bad_weights(weights, message, clean):
    with pytest.raises(jl.DataError, match=message):
        MODEL.fit(clean, weights=weights)


@pytest.mark.parametrize(("rows", "levels"), [(3000, 3000), (100_000, 20_000)])
def test_an_identifier_as_a_factor(rows, levels):
    data = {"id": [f"p{i % levels}" for i in range(rows)], "y": np.arange(rows)}
    with pytest.raises(jl.DataError, match=r"'id' would have.*identifier"):
        jl.glm("y ~ id").fit(data)
