import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from oracles import LINE, large_sample, least_squares, line_density, with_ones
from scipy import stats

import jaxlik as jl


def sigma_of(x, y):
    return least_squares(x, y)[0][-1]


def test_delta_method(line):
    fit, x = jl.Model(line_density, LINE).fit(line), with_ones(line.x)
    (a, b, sigma), errors = least_squares(x, line.y)
    slope = np.array([-1 / b, a / b**2])
    se = sigma * np.sqrt(slope @ np.linalg.inv(x.T @ x) @ slope)
    root = fit.derive(lambda p: -p.a / p.b)
    assert_allclose([root.estimate, root.se], [-a / b, se])
    assert_allclose(root.confint(0.9), stats.norm.interval(0.9, -a / b, se))
    both = fit.derive(lambda p: jnp.array([[p.sigma**2, p.raw.sigma]]))
    assert_allclose(both.se, [[2 * sigma * errors[2], errors[2] / sigma]])


def test_every_form_of_hypothesis(line):
    fit = large_sample(jl.glm("y ~ x").fit(line))
    x = with_ones(line.x)
    (_, b, sigma), errors = least_squares(x, line.y)
    lr = 160 * np.log(np.std(line.y - 1.9 * line.x) / sigma)
    for hypothesis in {"x": 1.9}, lambda p: p.x - 1.9:
        assert fit.test(hypothesis).statistic == pytest.approx(((b - 1.9) / errors[1]) ** 2)
        result = fit.test(hypothesis, "lr")
        assert_allclose(
            [result.statistic, result.df, result.pvalue], [lr, 1, stats.chi2.sf(lr, 1)], rtol=1e-6
        )
    assert fit.test(lambda p: jnp.exp(p.x) - np.exp(1.9), "lr").statistic == pytest.approx(lr)
    ratio = (sigma / 0.6) ** 2
    assert fit.test({"sigma": 0.6}, "lr").statistic == pytest.approx(
        80 * (ratio - 1 - np.log(ratio))
    )
    everything = fit.test({"Intercept": 1, "x": 2, "sigma": 0.5}, "lr")
    null = stats.norm.logpdf(line.y, 1 + 2 * line.x, 0.5).sum()
    assert (everything.statistic, everything.df) == (pytest.approx(2 * (fit.loglik - null)), 3)


def test_a_nonlinear_constraint(line):
    """a / b = 1/2 leaves a regression on x + 1/2."""
    lr = 160 * np.log(
        sigma_of(line[["x"]].to_numpy() + 0.5, line.y) / sigma_of(with_ones(line.x), line.y)
    )
    fit = jl.Model(line_density, LINE).fit(line)
    assert fit.test(lambda p: p.a / p.b - 0.5, "lr").statistic == pytest.approx(lr, rel=1e-6)


def test_a_null_at_the_limit_uses_the_mixture(rng):
    y = rng.normal(0, 1.2, 60)
    fit = jl.Model(
        lambda p, d: norm.logpdf(d.y, 0, jnp.sqrt(1 + p.extra)), {"extra": jl.positive()}
    ).fit({"y": y})
    lr = 60 * (np.mean(y**2) - 1 - np.log(np.mean(y**2)))
    result = fit.test({"extra": 0}, "lr")
    assert_allclose([result.statistic, result.pvalue], [lr, stats.chi2.sf(lr, 1) / 2])
    with pytest.raises(jl.ModelError, match="limit"):
        fit.test({"extra": 0})


def test_lr_test_of_two_fits(births):
    def fit(formula, data=births, **options):
        return jl.glm(formula, "binomial", **options).fit(data, missing="drop")

    full = fit("low ~ age + lwt + C(race) + smoke + ptl + ht + ui + ftv")
    result = jl.lr_test(fit("low ~ age + lwt + smoke + ptl + ht + ui + ftv"), full)
    assert (result.statistic, result.df) == (pytest.approx(7.46800508288), 2)  # R's drop1
    assert jl.lr_test(fit("low ~ I(age + lwt)"), full).df == 8
    for null, message in [
        (fit("low ~ age", births[5:]), "184 observations .* 189"),
        (fit("low ~ age", births[::-1]), "different values of 'low'"),
        (fit("ui ~ age"), "different responses"),
        (fit("low ~ log(age)"), r"lacks 'log\(age\)'"),
        (fit("low ~ age", link="probit"), "not nested"),
        (full, "nothing to test"),
    ]:
        with pytest.raises(jl.Error, match=message):
            jl.lr_test(null, full)


def test_odds_ratios_of_a_two_by_two_table():
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 15, 25]}
    fit = jl.glm("y ~ x", "binomial").fit(data, weights="n")
    log_ratios = np.array(
        [np.log(5), *stats.norm.interval(0.95, np.log(5), np.sqrt(np.sum(1 / np.array(data["n"]))))]
    )
    assert_allclose(fit.odds_ratios().loc["x"], np.exp(log_ratios))
    assert_allclose(fit.odds_ratios(per={"x": -2}).loc["x"], np.exp(-2 * log_ratios[[0, 2, 1]]))
    with pytest.raises(jl.ModelError, match="logit"):
        jl.glm("y ~ x", "binomial", link="probit").fit(data, weights="n").odds_ratios()


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda fit: fit.test(["z"]), "no term or label 'z'"),
        (lambda fit: fit.test({"sigma": -1}), "its range"),
        (lambda fit: fit.test([]), "empty"),
        (lambda fit: fit.test(["x"], "t"), "'wald', 'lr'"),
        (lambda fit: fit.test(lambda p: 0 * p.x), "does not change"),
        (lambda fit: fit.confint(level=95), "between 0 and 1"),
        (lambda fit: fit.confint(0.9), "level=0.9"),
        (lambda fit: fit.derive(lambda p: np.exp(p.x)), "jax.numpy"),
    ],
)
def test_bad_requests(request_, message, line):
    with pytest.raises(jl.ModelError, match=message):
        request_(jl.glm("y ~ x").fit(line))


def test_names_stay_text_in_html(line):
    name = "<script>alert(1)</script>"
    fit = jl.glm(f"y ~ `{name}` + g").fit(
        line.rename(columns={"x": name}).assign(g=["<b>&", "<i>"] * 40)
    )
    page = fit._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert "g[T.&lt;i&gt;]" in page
    assert name in str(fit)
