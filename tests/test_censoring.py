"""Censored and truncated responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlik as jl
from jaxlik.data.lifetimes import product_limit


@pytest.fixture
def study(rng):
    """Exponential times in two arms, with late entry and random censoring."""
    arm, entry = np.arange(400) % 2, rng.uniform(0, 1, 400) * (np.arange(400) % 3 == 0)
    time, stop = entry + rng.exponential(np.exp(0.5 * arm)), entry + rng.exponential(1.0, 400)
    return pd.DataFrame(
        {"arm": arm, "entry": entry, "t": np.minimum(time, stop), "died": time < stop}
    )


def test_exponential_rates_are_deaths_over_time_at_risk(study):
    fit = jl.glm("t ~ arm", "exponential", event="died", entry="entry").fit(study)
    deaths, exposure = (
        column.groupby(study.arm).sum() for column in (study.died, study.t - study.entry)
    )
    ratio, error = deaths[1] / exposure[1] / (deaths[0] / exposure[0]), np.sqrt((1 / deaths).sum())
    limits = ratio * np.exp(np.array([0, -1, 1]) * 1.959963985 * error)
    assert_allclose(fit.hazard_ratios().loc["arm"], limits)
    assert_allclose(fit.predict({"arm": [0]}).estimate, exposure[0] / deaths[0])
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.01
    assert fit.residuals().isna().equals(~study.died)
    # New studies are censored as this one was. Uncensored ones would give two thirds the error.
    assert fit.with_cov("expected").se.arm == pytest.approx(error, rel=0.05)
    assert fit.bootstrap(400, "parametric").table().se.arm == pytest.approx(error, rel=0.12)
    assert (fit.simulate(5).values > study.entry.to_numpy()).all()
    assert fit.plot_fit().get_ylabel() == "survival"


def test_a_weibull_hazard_ratio_allows_for_the_error_in_sigma(study):
    fit = jl.glm("t ~ arm", "weibull", event="died").fit(study)
    log_ratio = fit.derive(lambda p: -p.arm / p.sigma)
    assert_allclose(
        np.log(fit.hazard_ratios().loc["arm"]), [log_ratio.estimate, *log_ratio.confint()]
    )
    with pytest.raises(jl.ModelError, match="one sigma"):
        jl.glm("t ~ arm", "weibull", formulas={"sigma": "arm"}).fit(study).hazard_ratios()


def test_kaplan_meier_with_ties_and_late_entry():
    y, entry = np.array([2.0, 2, 2, 3, 5, 6]), np.array([0.0, 0, 0, 0, 2, 4])
    times, hazards = product_limit(y, np.array([1, 1, 0, 1, 1, 0], bool), entry, None)
    assert_allclose([times, np.exp(-hazards)], [[2, 3, 5], [1 / 2, 1 / 4, 1 / 8]])


@pytest.mark.parametrize(
    ("family", "frozen"),
    [
        ("gamma", lambda b: stats.gamma(b[1], scale=np.exp(b[0]) / b[1])),
        ("student_t", lambda b: stats.t(b[2], b[0], b[1])),
        ("negbin", lambda b: stats.nbinom(b[1], b[1] / (b[1] + np.exp(b[0])))),
    ],
)
def test_every_kind_of_interval_gives_the_errors_of_scipys_likelihood(family, frozen, rng):
    law = frozen([1.5, 2.0, 3.0])
    y, kind = law.rvs(300, rng).astype(float), np.arange(300) % 4
    below, above = (kind == 1) & (y <= 2), (kind == 2) & (y >= 4)
    lower = np.select([below, above, kind == 3], [np.nan, 4, np.floor(y / 2) * 2], y)
    upper = np.select([below, above, kind == 3], [2, np.nan, lower + 2], y)
    fit = jl.glm("lower ~ 1", family, upper="upper").fit({"lower": lower, "upper": upper})

    def loglik(b):
        law, counts = frozen(b), family == "negbin"
        before = law.cdf(np.nan_to_num(lower, nan=-np.inf) - counts)
        mass = law.cdf(np.nan_to_num(upper, nan=1e300)) - before
        return np.log(mass if counts else np.where(lower == upper, law.pdf(y), mass)).sum()

    at, steps = np.asarray(fit.params), np.diag(1e-3 * np.asarray(fit.se))
    bends = [
        [
            loglik(at + a + b) - loglik(at + a - b) - loglik(at - a + b) + loglik(at - a - b)
            for a in steps
        ]
        for b in steps
    ]
    assert fit.loglik == pytest.approx(loglik(at), abs=1e-8)
    assert_allclose(np.diag(np.linalg.inv(-np.array(bends) / 4e-6)), 1, 1e-4)


def test_limits_by_number_by_column_and_by_interval_agree(line):
    data = line.assign(low=0.0, high=3.0, z=line.y.clip(0, 3))
    data = data.assign(a=data.z.where(data.z > 0), b=data.z.where(data.z < 3))
    fits = [
        jl.glm("z ~ x", left=0, right=3).fit(data),
        jl.glm("y ~ x", left="low", right="high").fit(data),
        jl.glm("z ~ x", jl.families.normal.censored(0, 3)).fit(data),
        jl.glm("z ~ x", left=0, event="z < 3").fit(data),
        jl.glm("a ~ x", upper="b").fit(data),
    ]
    for fit in fits[1:]:
        assert_allclose(fit.table(), fits[0].table(), 1e-6)
    assert "which they pass" in str(fits[1])
    with pytest.raises(jl.DataError, match="censored or truncated differently"):
        jl.compare(fits[0], jl.glm("z ~ x").fit(data))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": "status"}, "2 in row 1.*'status == 2'"),
        ({"event": "fate"}, "Say which level"),
        ({"entry": "status"}, "2 in row 1, but must be after its entry"),
        ({"upper": "status"}, "3 in row 0, but must be at most its upper end"),
        ({"upper": "t", "event": "status"}, "Leave out event="),
        ({"left": 2, "right": 1}, "must be below"),
        ({"event": "gap"}, "'gap' has no value in row 2"),
    ],
)
def test_doubtful_censoring_is_named(options, message):
    data = {
        "t": [3, 2, 4],
        "status": [1, 2, 1],
        "fate": ["dead", "lost", "dead"],
        "gap": [0, 1, None],
    }
    with pytest.raises(jl.Error, match=message):
        jl.glm("t ~ 1", "weibull", **options).fit(data)


@pytest.mark.parametrize(
    ("event", "message"), [("t < 0", "Every row is censored"), ("died * arm", "is always censored")]
)
def test_a_lack_of_events_is_named(event, message, study):
    with pytest.warns(jl.FitWarning, match=message):
        jl.glm("t ~ C(arm)", "weibull", event=event).fit(study)
