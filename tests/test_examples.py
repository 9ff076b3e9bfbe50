"""Runs each example, and holds its results to closed forms."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from oracles import assert_fit, canonical_glm, least_squares, with_ones
from scipy import stats

Z = stats.norm.ppf(0.975) * np.array([-1, 1])


def run(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py")))


def test_normal_samples():
    example = run("normal_samples")
    first, second = example.sleep.to_numpy().T
    variance = second.var()
    assert_allclose(example.one.params, [second.mean(), second.std()])
    assert_allclose(example.variance.confint(), variance * (1 + Z * np.sqrt(2 / 10)))
    assert_allclose(example.log_sigma.confint(), np.log(variance) / 2 + Z / np.sqrt(20))
    ratios = variance / np.array(example.variance.confint(method="profile"))
    assert_allclose(10 * (ratios - 1 - np.log(ratios)), Z**2, 1e-6)
    assert_allclose(example.student.iloc[0], stats.ttest_ind(second, first).confidence_interval())
    pooled = (first.var() + variance) / 2
    assert_allclose(example.unequal.se["drug[T.second]"], np.sqrt(2 * pooled / 10))
    assert_allclose(example.same_spread.statistic, 10 * np.log(pooled**2 / first.var() / variance))
    assert_allclose(example.paired.params.cov, np.cov(first, second, bias=True))
    assert_allclose(
        [example.gain.estimate, example.gain.se], [1.58, (second - first).std() / np.sqrt(10)]
    )


def test_picture():
    example = run("picture")
    assert len(example.left.lines[0].get_xdata()) == 25
    assert_allclose(example.right.lines[1].get_ydata(), Z**2)


def test_proportions():
    example = run("proportions")
    assert_fit(example.few, [[0.15], [np.sqrt(0.15 * 0.85 / 20)]])
    assert_allclose(example.wald.statistic, 0.35**2 / (0.15 * 0.85 / 20))
    assert_allclose(example.ratio.statistic, 2 * (3 * np.log(0.3) + 17 * np.log(1.7)))
    exact = stats.beta(4, 18)
    assert_allclose(
        example.posterior.table().iloc[0], [exact.mean(), exact.std(), *exact.interval(0.95)], 0.1
    )
    counts = np.array(example.peas["count"])
    shares = counts / 556
    assert_allclose(example.shares.cov, (np.diag(shares) - np.outer(shares, shares)) / 556)
    statistic = stats.power_divergence(counts, 556 * np.array([9, 3, 3, 1]) / 16, lambda_=0)[0]
    assert_allclose([example.mendel.statistic, example.mendel.df], [statistic, 3], 1e-6)


def test_regression():
    example = run("regression")
    students, visits = example.students, example.visits
    estimates, errors = least_squares(with_ones(students.aptitude, students.hours), students.grade)
    assert_fit(example.large_sample, (estimates, errors))
    exact = stats.t(11, estimates[2], errors[2] * np.sqrt(14 / 11))
    assert_allclose(
        example.posterior.table().loc["hours"],
        [exact.mean(), exact.std(), *exact.interval(0.95)],
        atol=0.03 * exact.std(),
    )
    x = with_ones(visits.age)
    for kind in "observed", "expected":
        assert_fit(example.poisson.with_cov(kind), canonical_glm(x, visits["count"], "poisson"))
    weights = 2 + 2 * visits["count"].to_numpy() / (x @ example.rooted.params.mu) ** 2
    assert_allclose(example.rooted.cov, np.linalg.inv(x.T * weights @ x))
    assert_allclose(example.rooted.with_cov("expected").cov, np.linalg.inv(4 * x.T @ x))


def test_odds_ratios():
    example = run("odds_ratios")
    cohort = example.cohort
    assert example.final.terms == ["age", "bmi", "family", "lead"]  # those that made the data
    assert_fit(
        example.final,
        canonical_glm(
            with_ones(*cohort[example.final.terms].to_numpy(float).T),
            cohort.hypertensive,
            "binomial",
        ),
    )
    assert example.crude.params.lead > example.adjusted.params.lead + example.adjusted.se.lead
    cells = pd.crosstab(cohort.band, cohort.hypertensive).loc[["low", "high"]].to_numpy()
    ratio, error = (
        stats.contingency.odds_ratio(cells, kind="sample").statistic,
        np.sqrt((1 / cells).sum()),
    )
    woolf = ratio * np.exp([0, *(Z * error)])
    assert_allclose(example.bands.odds_ratios().loc["band[T.high]"], woolf)
    assert_allclose(
        example.bands.odds_ratios(reference={"band": "high"}).iloc[0], 1 / woolf[[0, 2, 1]]
    )


def test_fire_losses():
    """Against roots of the score and of the profile, found with SciPy."""
    example = run("fire_losses")
    found = example.fit.params.shape, example.quantile.estimate, example.lower, example.upper
    assert_allclose(found, [0.4969858024, 94.33935206, 63.16923879, 189.0976743])


def test_life_expectancy():
    """Against R's lm, predict.lm and p.adjust."""
    example = run("life_expectancy")
    found = (
        example.slopes.estimate["Japan"],
        example.trend_tests.qvalue["Zimbabwe"],
        example.japan_line.lower[0],
    )
    assert_allclose([*found, example.bent_countries], [3.529041958, 0.4645722537, 82.71405336, 93])


def test_contraception():
    """Against lme4's glmer with 25 points."""
    example = run("contraception")
    found = example.fit.loglik, example.district_test.statistic, example.district_sd
    assert_allclose(found, [-1182.4584695, 44.46025952, 0.4756572], 1e-6)
    assert list(example.fit.influence().index) == sorted(set(example.women.district))
    rare = example.fit.predict({"age": 25.0, "children": False, "urban": "N"}, effects="average")
    assert 0 < rare.lower[0] < rare.estimate[0] < 2 * rare.se[0]
