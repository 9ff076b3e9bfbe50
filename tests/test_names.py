"""A column is known by its exact name, so renaming the columns never changes a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import least_squares, with_ones

import jaxlik as jl

NAMES = [
    *("0", "1", "2", "1.5", "-1", "1e3", "2020", "", " ", ".", "..", "_", "v0", "v1", "_name0"),
    *("class", "lambda", "None", "True", "in", "print", "id", "keys", "values", "index", "df"),
    *("np", "pi", "C", "Q", "I", "log", "scale", "poly", "offset", "contr", "Sum", "Treatment"),
    *("Intercept", "sigma", "mu", "cut", "time", "effect", "weights", "estimate", "se", "label"),
    *("a b", "a  b", "ab", "a.b", "a_b", "a-b", "a+b", "a:b", "b:a", "a*b", "a/b", "a^2", " a"),
    *("a~b", "a|b", "(1|a)", "a,b", "a)", "(a", "[a]", "{a}", "a#", "%in%", "a\\", "a\nb", "a=b"),
    *("it's", '"a"', "a`b", "`", "`a`", "log(a)", "offset(a)", "mean(a)", "Q('a')", "a", "A"),
    *("(Intercept)", "(weights)", "(at)", "(trials)", "(event)", "(latent 0)", "(cluster)"),
    # The micro sign and mu, then two spellings of one letter: Python takes each pair for one name.
    *(
        "\u00b5",
        "\u03bc",
        "\u00e9",
        "e\u0301",
        "x\u00b2",
        "x2",
        "\ufb01",
        "\u0906\u092f\u0941",
        "年齢",
    ),
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    z = rng.uniform(50, 90, 120)
    group = np.arange(120) % 12
    columns = {"x": x, "z": z, "g": rng.choice(["p", "q", "r"], 120), "k": group}
    columns |= {"w": rng.integers(1, 4, 120), "o": rng.normal(size=120) / 5}
    columns |= {"y": x + z / 20 + np.sin(group) + np.cos(2 * group) * x + rng.normal(size=120)}
    return pd.DataFrame(columns | {"t": rng.exponential(np.exp(-x)), "e": rng.random(120) < 0.7})


def renamings(table, count, seed):
    """Each has the data, their names, and the names as a formula quotes them."""
    rng = np.random.default_rng(seed)
    plain = {name: name for name in table}
    yield table, plain, plain
    for _ in range(count):
        names = dict(zip(table, (NAMES[k] for k in rng.permutation(len(NAMES))), strict=False))
        quoted = {
            old: f"Q({new!r})" if rng.random() < 0.3 else f"`{new.replace('`', '``')}`"
            for old, new in names.items()
        }
        yield table.rename(columns=names), names, quoted


def assert_unchanged(answers, table, count, seed=0):
    cases = renamings(table, count, seed)
    wanted = np.hstack(answers(*next(cases)))
    for data, names, quoted in cases:
        try:
            assert_allclose(np.hstack(answers(data, names, quoted)), wanted, 1e-7, 1e-10)
        except Exception as error:
            error.add_note(f"With the names {quoted}")
            raise


def figures(fit):
    return np.r_[np.asarray(fit.params), np.asarray(fit.se), fit.loglik]


def test_terms_transforms_weights_clusters_new_rows_and_files(table, tmp_path):
    formula = "{y} ~ scale({x}) + scale({z}) + {g} + poly({x}, 2):{o} + I({x} * center({z}))"

    def answers(data, n, q):
        model = jl.glm(formula.format(**q), offset=n["t"])
        fit = model.fit(data, weights=n["w"])
        fit.save(tmp_path / "fit")
        new = data[[n[name] for name in "xzgot"]][:5]
        return [
            figures(fit),
            fit.with_cov(cluster=n["k"]).se,
            fit.test([q["g"]]).statistic,
            fit.predict(new, "survival", 4.0).se,
            jl.load(tmp_path / "fit").predict(new).estimate,
            jl.load(tmp_path / "fit", model).predict(new).estimate,
        ]

    assert_unchanged(answers, table, 40)


def test_the_dot_stands_for_any_names(table):
    def answers(data, n, q):
        formula = "{y} ~ . - {t} - {k} + offset({o})".format(**q)
        fit = jl.glm(formula).fit(data, weights=np.arange(120) % 3 + 1)
        return [figures(fit), fit.test_terms().pvalue, fit.predict(data[:3]).estimate]

    assert_unchanged(answers, table, 60, seed=1)


def test_events_streams_and_groups(table):
    def answers(data, n, q):
        model = jl.glm("{t} ~ scale({x}) + scale({z})".format(**q), "exponential", event=n["e"])
        streamed = model.fit(jl.stream([data[:50], data[50:]]), weights=n["w"])
        many = model.fit_many(data, by=n["g"])
        return [figures(streamed), many.table().estimate]

    assert_unchanged(answers, table, 15, seed=2)


def test_random_terms(table):
    def answers(data, n, q):
        fit = jl.glm("{y} ~ {x} + ({x} || {k})".format(**q)).fit(data)
        return [figures(fit), fit.predict(data[:3]).estimate, fit.random_effects()["mode"]]

    assert_unchanged(answers, table, 6, seed=3)


def assert_least_squares(formula, data, *columns):
    fit = jl.glm(formula).fit(data)
    assert_allclose(np.asarray(fit.params), least_squares(with_ones(*columns), data["y"])[0])
    return fit


def test_columns_labelled_by_numbers(rng):
    data = pd.DataFrame(rng.normal(size=(50, 3))).assign(y=rng.normal(size=50))
    fit = assert_least_squares("y ~ .", data, data[0], data[1], data[2])
    assert fit.labels == ["Intercept", "0", "1", "2", "sigma"]
    assert_least_squares("y ~ 1 + `0` + Q(2)", data, data[0], data[2])
    with pytest.raises(jl.ModelError, match="name is a number, put it in `backticks`"):
        jl.glm("y ~ 1 + 2").fit(data)
    with pytest.raises(jl.DataError, match="2 columns are named '1'"):
        jl.glm("y ~ .").fit(data.assign(**{"1": 0.0}))
    with pytest.raises(jl.ModelError, match="For that column, write '2'"):
        jl.glm("y ~ 1").fit(data, weights=2)
    labelled = data.assign(k=np.arange(50) % 2).rename(columns={"k": 3})
    assert len(jl.glm("y ~ `0` + `1` + `2`").fit_many(labelled, by=3)) == 2
    fit = jl.glm("y ~ `0` + `1` + `2`").fit(labelled.assign(**{"4": np.arange(50) % 9}))
    assert fit.with_cov(cluster=4).table().df.iloc[0] == 8
    counts = {"y": [1, 2, 3], "10": [4, 4, 4]}
    assert jl.glm("y ~ 1", "binomial", trials=10).fit(counts).params.Intercept == pytest.approx(
        np.log(6 / 24)
    )


def test_a_column_does_not_hide_an_expression_or_a_label(table):
    data = table.assign(**{"log(z)": table.x, "x:z": table.o, "Intercept": table.t})
    fit = assert_least_squares("y ~ log(z) + `log(z)`", data, np.log(data.z), data.x)
    assert fit.labels[1:3] == ["log(z)", "Q('log(z)')"]
    assert_least_squares("y ~ `x:z` + Intercept + x:z", data, data.o, data.t, data.x * data.z)
    data = table.assign(**{"g[T.q]": table.x})
    assert_least_squares("y ~ `g[T.q]` + g", data, data.x, data.g == "q", data.g == "r")


def test_new_rows_are_read_as_the_fitted_ones_were(table):
    inflation = jl.glm("y ~ log(pi)").fit(table.rename(columns={"z": "pi"}))
    with pytest.raises(jl.DataError, match="no column 'pi'"):
        inflation.predict({"z": [60.0]})
    yearly = jl.glm("y ~ x", offset="2020").fit(table.rename(columns={"o": "2020"}))
    with pytest.raises(jl.DataError, match="no column '2020'"):
        yearly.predict({"x": [1.0]})
    wave = jl.glm("y ~ sin(pi * x)").fit(table)
    assert wave.predict({"x": [0.5], "pi": [0.0]}).estimate[0] == pytest.approx(sum(wave.params.mu))
    with pytest.raises(jl.ModelError, match="another for new rows"):
        jl.glm("y ~ x + offset(center(z))").fit(table).predict(table[:3])


def test_terms_are_found_by_their_own_names(table):
    data = table.rename(columns={"g": "a b"}).assign(ab=np.tile(["u", "v"], 60))
    fit = jl.glm("y ~ ab * `a b`").fit(data)
    terms = ["ab", "a b", "`a b`", "a b:ab", "Q('a b') : ab"]
    assert [fit.test([term]).df for term in terms] == [1, 2, 2, 2, 2]
    with pytest.raises(jl.ModelError, match="no term or label 'a  b'"):
        fit.test(["a  b"])


def test_a_transform_that_occurs_twice_keeps_its_constants(table):
    fit = jl.glm("y ~ I(center(z) * center(z))").fit(table)
    assert_allclose(fit.predict(table[:3]).estimate, fit.predict().estimate[:3])


def test_a_dotted_name_is_not_taken_for_an_attribute(table):
    with pytest.raises(jl.ModelError, match=r"as `z\.size`"):
        jl.glm("y ~ log(z.size)").fit(table.assign(**{"z.size": table.w}))


def test_names_that_could_pass_for_none_or_for_a_parameter(table):
    def answers(data, n, q):
        model = jl.glm("{y} ~ {x} + {z}".format(**q), formulas={"sigma": q["x"]}, offset=n["o"])
        fit = model.fit(data, precision_weights=n["w"])
        return np.r_[figures(fit), fit.test_terms().pvalue]

    wanted = answers(*next(renamings(table, 0, 0)))
    for names in {"o": "", "z": "sigma.x"}, {"w": "", "z": "mu.x"}, {"y": "", "z": "sigma"}:
        names = {name: names.get(name, name) for name in table}
        quoted = {old: f"`{new}`" for old, new in names.items()}
        assert_allclose(answers(table.rename(columns=names), names, quoted), wanted)
