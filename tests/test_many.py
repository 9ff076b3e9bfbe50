"""`fit_many`: each fit is the single fit, whatever the others are."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import LINE, canonical_glm, least_squares, line_density, with_ones
from scipy import stats
from scipy.optimize import linprog

import jaxlik as jl
from jaxlik.many import solutions

quietly = pytest.mark.filterwarnings("ignore::jaxlik.FitWarning")


def long_table(rng, sizes):
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return pd.DataFrame(
        {"g": group, "x": rng.normal(size=len(group)), "b": 1.0 * (rng.random(len(group)) < 0.3)}
    )


def assert_as_single(fits, singles):
    assert list(fits.status) == [fit.status for fit in singles]
    errors = np.array([fit.se for fit in singles])
    assert_allclose(fits.se, errors, 1e-5)
    assert (
        np.nanmax(np.abs(np.asarray(fits.params) - [fit.params for fit in singles]) / errors) < 1e-5
    )
    bounded = np.isfinite(errors).any(axis=1)  # a perfect fit has no one value, or rank
    for name in "loglik", "aic", "bic", "nobs":
        wanted = np.array([getattr(fit, name) for fit in singles])
        assert_allclose(getattr(fits, name)[bounded], wanted[bounded], atol=1e-6)


@pytest.fixture
def one_by_one(monkeypatch):
    """The members that the batch left to the single fit."""
    left, fit_one = [], solutions._fit_one
    monkeypatch.setattr(solutions, "_fit_one", lambda s, i: (left.append(i), fit_one(s, i)))
    return left


def test_verdicts_agree_with_a_rank_check_and_a_linear_program(rng, one_by_one):
    data = long_table(rng, rng.integers(2, 22, 1200))
    data["y"] = 1 * (rng.random(len(data)) < stats.logistic.cdf(1.5 * data.x))
    with pytest.warns(jl.FitWarning, match="1,200 fits: .* converged, .* diverged") as caught:
        fits = jl.glm("y ~ x + b", "binomial").fit_many(data, by="g")
    expected = []
    for key, rows in data.groupby("g"):
        x = with_ones(rows.x, rows.b)
        signed = x * (2 * rows.y.to_numpy()[:, None] - 1)
        separated = (
            linprog(-signed.sum(axis=0), -signed, np.zeros(len(x)), bounds=(-1, 1)).fun < -1e-9
        )
        expected.append(
            "diverged"
            if separated
            else "converged"
            if np.linalg.matrix_rank(x) == 3
            else "unidentified"
        )
        if expected[-1] == "converged" and key < 100:
            assert_allclose(
                [fits.params.mu[key], fits.se.mu[key]], canonical_glm(x, rows.y, "binomial"), 1e-5
            )
    assert list(fits.status) == expected
    assert min(map(expected.count, set(expected))) > 15
    assert len(caught) == 1
    assert len(one_by_one) < 12


def own_logistic(p, d):
    return -jnp.logaddexp(0, (1 - 2 * d.y) * (p.a + p.c * d.x + p.b * d.b))


@quietly
@pytest.mark.parametrize(
    ("model", "draw", "statuses"),
    [
        (
            jl.glm("y ~ b", "negbin"),
            lambda r, d: r.poisson(np.exp(d.g % 5 - 2) * r.gamma(3, 1 / 3, len(d))),
            3,
        ),
        (jl.glm("y ~ x + b"), lambda r, d: r.normal(size=len(d)) * 10.0 ** (d.g % 9), 3),
        (jl.glm("y ~ I(x + 1.7e9)", "poisson"), lambda r, d: r.poisson(9, len(d)), 1),
        (jl.Model(own_logistic, {"a": 0, "c": 0, "b": 0}), lambda r, d: r.random(len(d)) < 0.5, 3),
    ],
)
def test_each_fit_is_the_single_fit(model, draw, statuses, rng):
    data = long_table(rng, rng.integers(2, 16, 60))
    data["y"] = draw(rng, data)
    fits = model.fit_many(data, by="g")
    assert_as_single(fits, [model.fit(rows) for _, rows in data.groupby("g")])
    assert len(set(fits.status)) >= statuses


def test_a_bad_group_changes_no_other(rng):
    data = long_table(rng, [30] * 6).sort_values("g", ignore_index=True)
    data = data.assign(
        g=data.g.map(dict(enumerate("abcdef"))), y=rng.poisson(3, 180) * 1.0, f=["u", "v", "w"] * 60
    )
    model = jl.glm("y ~ x + f", "poisson")
    clean = model.fit_many(data, by="g")
    data.loc[3, "x"], data.loc[40, "y"], data.loc[70, "x"] = np.nan, -1, np.inf
    data.loc[(data.g == "d") & (data.f == "w"), "f"] = "v"
    with pytest.warns(jl.FitWarning, match="3 invalid.*'a': Column 'x' has no value in row 3"):
        fits = model.fit_many(pl.from_pandas(data), by="g")
    assert list(fits.status) == ["invalid"] * 3 + ["unidentified"] + ["converged"] * 2
    assert fits.loc["d"].flagged == ["f[T.w]"]
    assert_allclose(np.asarray(fits.params)[4:], np.asarray(clean.params)[4:], 1e-12)
    assert np.isnan(np.asarray(fits.params)[:3]).all()
    assert np.isnan(fits.test(["x"], "lr").pvalue).tolist() == [True] * 3 + [False] * 3
    with pytest.raises(jl.DataError, match="is -1 in row 40"):
        fits.loc["b"]
    with pytest.warns(jl.FitWarning, match="2 invalid"):
        dropped = model.fit_many(data, by="g", missing="drop")
    assert dropped.nobs[0] == 29
    assert "1 rows left out" in str(dropped)


def test_uneven_groups_compile_nothing_new(rng, compiles):
    model = jl.Model(line_density, LINE)
    for sizes in [9, 12, 14, 3000, *[11] * 50], [*[10] * 5000, 7, 20_000]:
        before, data = compiles(), long_table(rng, sizes)
        data["y"] = data.x + rng.normal(size=len(data))
        fits = model.fit_many(data, by="g")
        rows = data[data.g == np.argmax(sizes)]
        fit = fits.table().loc[np.argmax(sizes)]
        assert_allclose([fit.estimate, fit.se], least_squares(with_ones(rows.x), rows.y), 1e-6)
    assert compiles() == before


@quietly
def test_stacked_responses_designs_weights_and_starts(rng):
    x, y, w = (
        rng.normal(size=(5, 20, 2)),
        rng.poisson(4, (5, 20)) * 1.0,
        rng.integers(0, 3, (5, 20)),
    )
    t, model = rng.uniform(1, 2, (5, 20)), jl.glm("y ~ X", "poisson", offset="log(t)")
    columns = {"X": x, "y": y, "t": t, "w": w}
    for own in ["y"], ["y", "t"], ["X"], ["w"], list(columns):
        shared = {name: values[0] for name, values in columns.items() if name not in own}
        weights = "w" if "w" in own else None
        fits = model.fit_many(shared, each={name: columns[name] for name in own}, weights=weights)
        assert_as_single(
            fits,
            [
                model.fit(shared | {n: columns[n][i] for n in own}, weights=weights)
                for i in range(5)
            ],
        )
    y[2, 7] = np.nan
    genes = pd.DataFrame(y, list("vwxyz"))
    fits = model.fit_many({"X": x[0], "t": t[0]}, each={"y": genes})
    assert list(fits.keys[fits.status == "invalid"]) == ["x"]
    cauchy = jl.Model(lambda p, d: -jnp.log1p((d.y - p.m) ** 2), {"m": 0.0})
    ends = cauchy.fit_many({"y": [-5.0, 5.0]}, start={"m": [-4, 4, np.nan]})
    assert_allclose(ends.params.m, [-(24**0.5), 24**0.5, np.nan])


def test_joint_models_penalties_and_a_text_response(rng):
    data = long_table(rng, [12, 15, 12, 15]).assign(y=lambda d: np.where(d.b > 0, "yes", "no"))
    series = jl.Model(
        lambda p, d: norm.logpdf(d.x[1:], p.a * d.x[:-1], p.s),
        {"a": 0.0, "s": jl.positive(1.0)},
        joint=True,
        penalty=lambda p: -(p.a**2),
    )
    for model in series, jl.glm("y ~ x", "binomial", firth=True):
        assert_as_single(
            model.fit_many(data, by="g"), [model.fit(rows) for _, rows in data.groupby("g")]
        )


def test_inference_for_all_fits_is_that_of_each(rng):
    data = long_table(rng, rng.integers(40, 60, 6))
    data = data.assign(
        y=rng.gamma(3, np.exp(0.2 * data.x * data.g)),
        w=rng.uniform(1, 3, len(data)),
        site=np.arange(len(data)) % 7,
    )
    model = jl.glm("y ~ x + b", "gamma")
    fits, singles = model.fit_many(data, by="g"), [model.fit(rows) for _, rows in data.groupby("g")]

    def ratio(p):
        return jnp.stack([p.x / p.shape, p.b])

    def agree(question, many=fits, each=singles):
        assert_allclose(
            np.ravel(question(many)), np.ravel([question(fit) for fit in each]), 2e-5, 1e-9
        )

    for method in "wald", "lr", "score":
        agree(lambda fit, method=method: fit.test(["x", "b"], method).pvalue)
    agree(lambda fit: fit.test({"shape": 2}, "lr").statistic)
    agree(lambda fit: fit.derive(ratio).se)
    agree(lambda fit: fit.cov)
    agree(lambda fit: fit.confint(["x", "shape"], method="profile"))
    agree(lambda fit: fit.with_cov("opg").confint())
    agree(lambda fit: fit.with_cov("sandwich", small_sample=True).test(ratio).pvalue)
    agree(lambda fit: fit.with_cov(cluster="site").se)
    weighted = [model.fit(rows, sampling_weights="w") for _, rows in data.groupby("g")]
    agree(lambda fit: fit.se, model.fit_many(data, by="g", sampling_weights="w"), weighted)
    assert str(fits.with_cov("sandwich")[-1].table()) == str(
        singles[-1].with_cov("sandwich").table()
    )
    test = fits.test(["b"])
    ranks = stats.rankdata(test.pvalue)
    by_definition = [min(test.pvalue[ranks >= r] * 6 / ranks[ranks >= r]) for r in ranks]
    assert_allclose([test.qvalue, fits.table().qvalue.xs("b", level="label")], [by_definition] * 2)


def test_keys_of_several_columns_and_of_dates(line):
    data = line.assign(
        day=pd.to_datetime(["2026-01-02", "2026-01-01"] * 40), half=np.arange(80) // 40
    )
    fits = jl.glm("y ~ .").fit_many(data, by=["day", "half"])
    assert fits.labels == ["Intercept", "x", "sigma"]
    fit = fits.loc[pd.Timestamp("2026-01-01"), 1]
    assert_allclose(fit.params, least_squares(with_ones(line.x[41::2]), line.y[41::2])[0])
    assert fits.table().index.names == ["day", "half", "label"]


def test_fits_notice_data_that_have_changed(rng):
    y = rng.normal(size=(1200, 1000))
    fits = jl.glm("y ~ 1").fit_many(each={"y": y})
    y[5, 5] += 1
    assert fits[4].params.Intercept == pytest.approx(y[4].mean())
    for question in lambda: fits[5], lambda: fits.test({"Intercept": 0}, "lr"):
        with pytest.raises(jl.DataError, match="have been changed"):
            question()


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x", {}, "either by="),
        ("y ~ x", {"each": {"y": np.ones((80, 3))}}, "transposed"),
        ("y ~ x", {"each": {"Y": np.ones((3, 80))}}, "does not read 'Y'"),
        ("y ~ x", {"by": "h"}, "no column 'h'"),
        ("y ~ x", {"by": ["a", "A "] * 40}, "only by case or spaces"),
        ("y ~ x", {"by": [1, None] * 40}, "no value in row 1"),
        ("scale(y) ~ x", {"by": [0, 1] * 40}, "depends on a whole column"),
        ("log(y - 99) ~ x", {"by": [0, 1] * 40}, "None of the 2 fits"),
    ],
)
def test_misuse_is_named(formula, arguments, message, line):
    with pytest.raises(jl.Error, match=message):
        jl.glm(formula).fit_many(line, **arguments)


@quietly
def test_a_size_that_leaps_to_infinity_is_at_the_boundary():
    x, counts = np.linspace(-1, 1, 16), np.array([1, 1, 2, 1, 2, 1, 4, 2, 2, 0, 2, 5, 2, 1, 6, 4])
    mean = np.exp(with_ones(x) @ canonical_glm(with_ones(x), counts, "poisson")[0])
    assert ((counts - mean) ** 2 - counts).sum() < 0  # the score for overdispersion
    model = jl.glm("y ~ x", "negbin")
    assert list(model.fit_many({"x": x}, each={"y": counts[None]}).status) == ["boundary"]
    assert not model.solve({"x": x, "y": counts}).converged


def test_a_derived_function_is_kept_as_it_was(line):
    fits, at = jl.glm("y ~ x").fit_many(line, by=np.arange(80) % 2), np.array([2.0])
    derived = fits.derive(lambda p: p.x * at[0])
    at[0] = 10
    ends = fits.confint("x", method="profile").to_numpy().T
    assert_allclose(derived.confint(method="profile"), 2 * ends, 1e-6)


def test_a_change_that_leaves_the_likelihood_alone_cannot_reach_a_covariance(rng):
    y, clusters = rng.normal(size=(2, 500_000)), np.arange(500_000) // 50
    stacked = jl.glm("y ~ 1").fit_many({"c": clusters}, each={"y": y})
    before = stacked[0].with_cov(cluster="c").se.Intercept
    clusters[:] = clusters % 3
    assert stacked[0].with_cov(cluster="c").se.Intercept == before
    y.sort(axis=1)
    with pytest.raises(jl.DataError, match="changed"):
        stacked[0]


@pytest.mark.parametrize("kind", ["pandas", "polars", "objects"])
def test_long_identifiers_beside_a_gap_do_not_run_together(kind, line):
    ids = [None] + [1234567890123456789 + i % 3 for i in range(79)]
    ids = {"pandas": pd.array(ids, "Int64"), "polars": pl.Series(ids), "objects": ids}[kind]
    with pytest.raises(jl.DataError, match="too long"):
        jl.glm("y ~ 1").fit_many({"y": line.y.to_numpy(), "id": ids}, by="id", missing="drop")


def test_pandas_labels_say_whose_a_value_is(line):
    wells = jl.Model(lambda p, d: -((p.a**2 - 1) ** 2) + 0 * d.y, {"a": 0.5})
    start = {"a": pd.Series({"c": 1.1, "a": -1.1, "b": -1.1})}
    fits = wells.fit_many(line, by=np.resize(list("abc"), 80), start=start)
    assert_allclose(fits.params.a, [-1, -1, 1])
    x = pd.DataFrame([line.x, line.x]).add_prefix("s")
    with pytest.raises(jl.DataError, match="another order"):
        jl.glm("y ~ x").fit_many(each={"y": x, "x": x.iloc[:, ::-1]})


def test_keys_are_what_the_user_grouped_by(line):
    model, halves = jl.glm("y ~ 1"), pd.cut(line.x, [-9, 0, 9])
    assert pd.Interval(0, 9) in model.fit_many(line, by=halves)
    assert model.fit_many(line, by=halves).loc[pd.Interval(0, 9)].nobs == (line.x > 0).sum()
    indexed = line.set_index(pd.Index(np.arange(80) % 2, name="g"))
    assert model.fit_many(indexed, by=["g", indexed.x > 0]).keys.names == ["g", "x"]
    days = pd.date_range("2020-01-01", periods=2, tz="Asia/Tokyo").repeat(40)
    table = pl.from_pandas(line.assign(day=days))
    assert model.fit_many(table, by="day").loc[table["day"][0]].nobs == 40
    with pytest.raises(jl.DataError, match="no column 'typo'"):
        model.fit_many(line, by=["x", "typo"])


@quietly
@pytest.mark.parametrize(
    ("formula", "family", "status"),
    [
        ("k ~ x", "ordered", "diverged"),
        ("x ~ C(k)", "normal", "unidentified"),
        ("x ~ scale(k)", "normal", "unidentified"),
        ("text ~ x", "binomial", "diverged"),
    ],
)
def test_a_degenerate_first_fit_gets_a_status(formula, family, status, rng):
    k = rng.integers(0, 3, (3, 30))
    k[0] = 1
    each = {"text": np.where(k > 0, "yes", "no")} if "text" in formula else {"k": k}
    fits = jl.glm(formula, family).fit_many({"x": rng.normal(size=30)}, each=each)
    assert list(fits.status) == [status, "converged", "converged"]


@pytest.mark.parametrize("code", [2, -1, 0.5])
@pytest.mark.parametrize("row", [0, 79])
def test_a_bad_index_spoils_one_fit(code, row, line):
    data = line.assign(g=np.arange(80) // 20, k=np.arange(80.0) % 2)
    data.loc[row, "k"] = code
    model = jl.Model(lambda p, d: -((d.y - p.m[d.k]) ** 2), {"m": np.zeros(2)})
    with pytest.warns(jl.FitWarning, match=f"1 invalid.*row {row}"):
        fits = model.fit_many(data, by="g")
    assert list(fits.converged) == [g != row // 20 for g in range(4)]
