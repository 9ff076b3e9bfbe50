import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr

import jaxlik as jl


@pytest.fixture
def counts(rng):
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 4, 200),
            "g": rng.choice(list("abc"), 200),
            "t": rng.uniform(1, 3, 200),
        }
    )
    return data.assign(y=rng.poisson(data.t * data.x))


def test_limits_are_made_on_the_link_scale(births):
    fit = jl.glm("low ~ lwt", "binomial", link="probit").fit(births)
    new = {"lwt": [80, 400]}
    assert_allclose(
        fit.predict(new).iloc[:, [0, 2, 3]], ndtr(fit.predict(new, "link").iloc[:, [0, 2, 3]])
    )


def test_a_count(counts):
    fit = jl.glm("y ~ log(x)", "poisson", offset="log(t)").fit(counts)
    mean = fit.predict().estimate
    assert_allclose(fit.predict(what="probability", at=3).estimate, stats.poisson.pmf(3, mean))
    assert_allclose(fit.predict(what="survival", at=2.5).estimate, stats.poisson.sf(2, mean))
    assert_allclose(fit.predict(what="quantile", at=0.9).estimate, stats.poisson.ppf(0.9, mean))
    limits, (lower, upper) = fit.prediction_interval(), stats.poisson.interval(0.95, mean)
    assert set(lower - limits.lower) | set(limits.upper - upper) <= {0, 1}
    residuals = ndtr(fit.residuals("quantile"))
    assert (
        (stats.poisson.cdf(counts.y - 1, mean) < residuals)
        & (residuals < stats.poisson.cdf(counts.y, mean))
    ).all()


def test_whole_numbers_can_be_measurements(counts):
    fit = jl.glm("y ~ 1").fit(counts)
    assert fit.predict({"any": [0]}, "quantile", at=0.3).estimate[0] == pytest.approx(
        stats.norm.ppf(0.3, counts.y.mean(), np.std(counts.y))
    )


def test_new_rows_are_coded_as_the_fitted_ones(counts):
    fit = jl.glm("y ~ bs(x, df=4) + scale(t) * g", formulas={"sigma": "~ t"}).fit(counts)
    chosen = counts[counts.g == "c"].iloc[[4, 2]]
    assert_allclose(fit.predict(chosen[["x", "t", "g"]]), fit.predict().loc[chosen.index])
    assert_allclose(
        fit.predict(chosen[["t"]], "sigma"), fit.predict(what="sigma").loc[chosen.index]
    )


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"g": ["d"]}, "'g'.*'d'"),
        ({"g": [1.0]}, "'g' was a factor"),
        ({"x": ["big"]}, "'x' was numbers"),
        ({"t": None}, "no column 't'"),
    ],
)
def test_new_data_that_do_not_fit(new, message, counts):
    new = {name: v for name, v in ({"x": [2.0], "g": ["a"], "t": [1.0]} | new).items() if v}
    with pytest.raises(jl.DataError, match=message):
        jl.glm("y ~ x + g", "poisson", offset="log(t)").fit(counts).predict(new)


@pytest.mark.filterwarnings("ignore:Status:jaxlik.FitWarning")
def test_rows_that_rest_on_a_flagged_estimate(counts):
    fit = jl.glm("y ~ g", "poisson").fit(counts.assign(y=counts.y * (counts.g != "a")))
    b = counts.y[counts.g == "b"]
    assert_allclose(
        fit.predict({"g": ["a", "b"]}).se, [np.nan, np.sqrt(b.mean() / len(b))], rtol=1e-6
    )


def test_effects_pass_through_every_term_and_predictor(counts):
    model = jl.Model(
        lambda p, d: d.y * jnp.log(p.a * p.b) - p.a * p.b,
        {"a": jl.linear("log(x) * g", link="log"), "b": jl.linear("0 + I(x ** 2)", link="log")},
        mean=lambda p, d: p.a * p.b,
    )
    fit, x, b, c = (
        model.fit(counts),
        counts.x.to_numpy(),
        counts.g.to_numpy() == "b",
        counts.g.to_numpy() == "c",
    )

    def mean(p, b, c):
        power = p.a[1] + p.a[4] * b + p.a[5] * c
        value = jnp.exp(p.a[0] + p.a[2] * b + p.a[3] * c + p.b[0] * x**2) * x**power
        return value, value * (power / x + 2 * p.b[0] * x)

    expected = fit.derive(
        lambda p: jnp.stack(
            [
                mean(p, b, c)[1],
                mean(p, 1, 0)[0] - mean(p, 0, 0)[0],
                mean(p, 0, 1)[0] - mean(p, 0, 0)[0],
            ]
        ).mean(axis=1)
    )
    effects = fit.marginal_effects()
    assert list(effects.index) == ["x", "g[b]", "g[c]"]
    assert_allclose(effects.iloc[:, :2], np.transpose([expected.estimate, expected.se]), rtol=1e-6)


def test_effects_of_splines_and_matrices(counts):
    cubic = jl.glm("y ~ X").fit(
        {"y": counts.y, "X": np.vander(counts.x, 4, increasing=True)[:, 1:]}
    )
    assert_allclose(cubic.marginal_effects().estimate, cubic.params.mu[1:], rtol=1e-6)
    slope = cubic.params.mu[1:] @ [1, 2 * counts.x.mean(), 3 * (counts.x**2).mean()]
    for term in "bs(x, df=3)", "poly(x, 3)":
        assert jl.glm(f"y ~ {term}").fit(counts).marginal_effects().estimate["x"] == pytest.approx(
            slope, rel=1e-6
        )


@pytest.mark.parametrize("term", ["g", "C(g, contr.sum)"])
def test_ratios_against_any_level(term, counts):
    ratios = (
        jl.glm(f"y ~ {term}", "poisson", offset="log(t)")
        .fit(counts)
        .rate_ratios(reference={"g": "b"})
    )
    totals = counts.groupby("g")[["y", "t"]].sum()
    logs = np.log(totals.y / totals.t)
    upper = logs - logs.b + stats.norm.ppf(0.975) * np.sqrt(1 / totals.y + 1 / totals.y.b)
    assert list(ratios.index) == [f"{term}[T.a]", f"{term}[T.c]"]
    assert_allclose(ratios.upper, np.exp(upper[["a", "c"]]))


def test_ratios_only_where_they_have_a_meaning(births):
    fit = jl.glm("low ~ smoke", "binomial", link="cloglog").fit(births)
    hazards = np.log1p(-births.groupby("smoke").low.mean())
    assert fit.hazard_ratios().estimate["smoke"] == pytest.approx(hazards[1] / hazards[0])
    for refused in (
        fit.rate_ratios,
        jl.glm("lwt ~ age", formulas={"sigma": "~ age"}).fit(births).rate_ratios,
    ):
        with pytest.raises(jl.ModelError, match="log link"):
            refused()


def test_a_verb_says_what_the_model_lacks(line):
    fit = jl.Model(lambda p, d: -((d.y - p.a) ** 2), {"a": 0.0}).fit(line)
    verbs = {
        "mean=": fit.predict,
        "sample=": fit.simulate,
        "logcdf=": fit.prediction_interval,
        "response=": lambda: fit.with_cov("expected"),
    }
    for option, verb in verbs.items():
        with pytest.raises(jl.ModelError, match=option):
            verb()


def test_what_would_change_its_meaning_is_refused(counts):
    centred = jl.glm("y ~ I(x - x.mean())").fit(counts)
    assert centred.predict().estimate.mean() == pytest.approx(counts.y.mean())
    for verb in lambda: centred.predict(counts[:2]), centred.marginal_effects:
        with pytest.raises(jl.ModelError, match="center"):
            verb()
    with pytest.raises(jl.ModelError, match="interaction"):
        jl.glm("y ~ x * g", "poisson").fit(counts).rate_ratios(reference={"g": "b"})
    scale = jl.Model(
        lambda p, d: -p.raw.scale - d.t / p.scale, {"scale": jl.linear("x", link="log")}
    )
    with pytest.raises(jl.ModelError, match="is the hazard"):
        scale.fit(counts).hazard_ratios()
    assert jl.glm("y ~ I(x > 2)").fit(counts).marginal_effects().isna().all(axis=None)
