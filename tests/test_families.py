"""One grid over every family, built in, composed or a user's own."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from oracles import large_sample
from scipy import optimize, stats

import jaxlik as jl
from jaxlik import families as f

geometric = jl.Family(
    lambda y, p: y * jnp.log(p.mu) - (y + 1) * jnp.log1p(p.mu),
    {"mu": "log"},
    logsf=lambda y, p: -(y + 1) * jnp.log1p(1 / p.mu),
    mean=lambda p: p.mu,
)
rayleigh = jl.Family(
    lambda y, p: jnp.log(y / p.scale**2) - (y / p.scale) ** 2 / 2,
    {"scale": "log"},
    logcdf=lambda y, p: jnp.log(-jnp.expm1(-(jnp.where(y > 0, y / p.scale, 0) ** 2) / 2)),
    start=lambda y: {"scale": y.mean()},
)

# `units` is the power of the response's unit that each parameter carries, if the family has units.
Case = namedtuple("Case", "family truth scipy units", defaults=(None, None))
CASES = {
    "normal": Case(f.normal, {"mu": 1.5, "sigma": 2}, stats.norm(1.5, 2), (1, 1)),
    "logistic": Case(f.logistic, {"mu": -1, "scale": 0.5}, stats.logistic(-1, 0.5), (1, 1)),
    "student_t": Case(f.student_t, {"mu": 1, "sigma": 2, "df": 3.5}, stats.t(3.5, 1, 2), (1, 1, 0)),
    "beta": Case(f.beta, {"mu": 0.3, "precision": 5}, stats.beta(1.5, 3.5)),
    "exponential": Case(f.exponential, {"mu": 3}, stats.expon(0, 3), (1,)),
    "gamma": Case(f.gamma, {"mu": 4, "shape": 2.5}, stats.gamma(2.5, 0, 1.6), (1, 0)),
    "inverse_gaussian": Case(
        f.inverse_gaussian, {"mu": 2, "dispersion": 0.25}, stats.invgauss(0.5, 0, 4), (1, -1)
    ),
    "tweedie": Case(f.tweedie, {"mu": 2, "dispersion": 1.5, "power": 1.4}, None, (1, None, 0)),
    "weibull": Case(f.weibull, {"scale": 3, "sigma": 0.5}, stats.weibull_min(2, 0, 3), (1, 0)),
    "lognormal": Case(f.lognormal, {"scale": 3, "sigma": 0.7}, stats.lognorm(0.7, 0, 3), (1, 0)),
    "loglogistic": Case(f.loglogistic, {"scale": 3, "sigma": 0.25}, stats.fisk(4, 0, 3), (1, 0)),
    "gev": Case(
        f.gev, {"mu": 10, "scale": 2, "shape": 0.2}, stats.genextreme(-0.2, 10, 2), (1, 1, 0)
    ),
    "generalized_pareto": Case(
        f.generalized_pareto, {"scale": 2, "shape": -0.15}, stats.genpareto(-0.15, 0, 2), (1, 0)
    ),
    "binomial": Case(f.binomial, {"mu": 0.3, "trials": 12}, stats.binom(12, 0.3)),
    "beta_binomial": Case(
        f.beta_binomial, {"mu": 0.3, "precision": 5, "trials": 12}, stats.betabinom(12, 1.5, 3.5)
    ),
    "poisson": Case(f.poisson, {"mu": 3.5}, stats.poisson(3.5)),
    "negbin": Case(f.negbin, {"mu": 6, "theta": 2}, stats.nbinom(2, 0.25)),
    "zip": Case(f.zip, {"mu": 3, "zero": 0.3}),
    "zinb": Case(f.zinb, {"mu": 6, "zero": 0.2, "theta": 3}),
    "hurdle_poisson": Case(f.hurdle_poisson, {"mu": 1.2, "positive": 0.6}),
    "hurdle_negbin": Case(f.hurdle_negbin, {"mu": 4, "positive": 0.6, "theta": 2}),
    "hurdle gamma": Case(f.gamma.hurdle(), {"mu": 4, "positive": 0.7, "shape": 2}, None, (1, 0, 0)),
    "zero-inflated normal": Case(f.normal.zero_inflated(), {"mu": 1, "zero": 0.2, "sigma": 2}),
    "truncated normal": Case(
        f.normal.truncated(0, 5), {"mu": 1.5, "sigma": 2}, stats.truncnorm(-0.75, 1.75, 1.5, 2)
    ),
    "truncated poisson": Case(f.poisson.truncated(2, 9), {"mu": 4}),
    "tobit": Case(f.normal.censored(0, 4), {"mu": 1.5, "sigma": 2}),
    "censored poisson": Case(f.poisson.censored(right=5), {"mu": 4}),
    "t on 4 df": Case(f.student_t.fixed(df=4), {"mu": 1, "sigma": 2}, stats.t(4, 1, 2)),
    "own": Case(rayleigh, {"scale": 2}, stats.rayleigh(0, 2), (1,)),
    "own hurdle": Case(geometric.hurdle(), {"mu": 3, "positive": 0.6}),
    "own zero-inflated": Case(geometric.zero_inflated(), {"mu": 3, "zero": 0.3}),
    "own truncated": Case(rayleigh.truncated(1, None), {"scale": 2}),
}
LUMPS = {"tweedie": [0], "hurdle gamma": [0], "zero-inflated normal": [0], "tobit": [0, 4]}
grid = pytest.mark.parametrize("name", CASES)


def test_the_grid_has_every_built_in():
    assert f.catalogue.BY_NAME.keys() - CASES.keys() == {"gaussian", "multinomial", "ordered"}


def compiled(method, truth):
    return lambda x: np.asarray(jax.jit(lambda x: method(x, truth))(np.asarray(x, float)))


@grid
def test_density_sums_to_one_and_all_else_follows_from_it(name):
    family, truth, reference, _ = CASES[name]
    lumps = np.array(LUMPS.get(name, []), float)
    if family.law.discrete:
        y, widths = np.arange(300.0), 1.0
    else:  # Gauss-Legendre on panels, with an edge wherever the density may jump
        far = np.geomspace(1e-14, 1e5, 400)
        edges = np.unique(np.r_[-far, 0, far, 1 - far[far < 0.1], np.arange(6), 40 / 3])
        nodes, weights = np.polynomial.legendre.leggauss(8)
        half = np.diff(edges)[:, None] / 2
        y = np.r_[(edges[:-1, None] + half * (1 + nodes)).ravel(), lumps]
        widths = np.r_[(half * weights).ravel(), np.ones(len(lumps))]
    logpdf = compiled(family.logpdf, truth)(y)
    logpdf = np.nan_to_num(logpdf, nan=-np.inf, neginf=-np.inf) if "own" in name else logpdf
    masses = np.exp(logpdf) * widths
    assert masses.sum() == pytest.approx(1, abs=1e-9)
    at, chances = np.array([-1.0, 0, 1, 2, 3, 4, 5]), np.array([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])

    @jax.jit
    def companions(at, chances):
        points = family.quantile(chances, truth)
        around = jnp.concatenate([at, points, points - 1e-7 * (1e-3 + abs(points))])
        return family.logcdf(around, truth), family.logsf(at, truth)

    logcdf, logsf = companions(at, chances)
    below = np.array([masses[y <= point].sum() for point in at])
    np.testing.assert_allclose(np.exp(logcdf[:7]), below, atol=1e-9)
    np.testing.assert_allclose(np.exp(logsf), 1 - below, atol=1e-9)
    assert (np.exp(logcdf[7:12]) > chances - 1e-12).all()
    assert (np.exp(logcdf[12:]) < chances).all()
    if name != "own":
        mean = jax.jit(lambda: family.mean(truth))() * truth.get("trials", 1)
        assert mean == pytest.approx(masses @ y, rel=1e-7)
    if reference:
        theirs = reference.logpmf(y) if family.law.discrete else reference.logpdf(y)
        np.testing.assert_allclose(logpdf[theirs > -500], theirs[theirs > -500], 1e-9, 1e-9)


@grid
def test_sampler_follows_the_cdf_and_the_fit_recovers_the_truth_in_any_units(name, rng):
    family, truth, _, units = CASES[name]
    (main, link), *others = family.links.items()
    x, count = rng.uniform(-1, 1, 3000), 3000
    forward, inverse = {
        "identity": (float, np.asarray),
        "log": (np.log, np.exp),
        "logit": (lambda p: np.log(p / (1 - p)), lambda z: 1 / (1 + np.exp(-z))),
    }[link]
    rows = truth | {main: inverse(forward(truth[main]) + 0.4 * x)}

    @jax.jit
    def draw(rows):
        y = family.sample(jax.random.key(5), rows)
        return y, jnp.exp(family.logcdf(jnp.stack([y - 1e-9, y]), rows))

    y, (before, upto) = map(np.asarray, draw(rows))
    assert stats.kstest(before + rng.random(count) * (upto - before), "uniform").pvalue > 1e-3
    model = jl.glm("y ~ x", family, trials=truth.get("trials"))
    fit = model.fit({"y": y, "x": x})
    wanted = [forward(truth[main]), 0.4, *(truth[other] for other, _ in others)]
    assert fit.converged
    assert np.abs((np.asarray(fit.params) - wanted) / fit.se).max() < 3.5
    for unit in (1e-9, 1e9) if units else ():
        scaled = model.fit({"y": y * unit, "x": x / unit})
        factors = np.array([unit, unit**2] if link == "identity" else [1, unit])
        factors = np.r_[factors, [np.nan if u is None else unit**u for u in units[1:]]]
        known = ~np.isnan(factors)
        np.testing.assert_allclose((scaled.se / factors)[known], np.asarray(fit.se)[known], 1e-6)
        assert scaled.params.x / factors[1] == pytest.approx(fit.params.x, rel=1e-7)


def mp_negbin(y, t):
    theta = mp.exp(t)
    return (
        mp.loggamma(theta + y)
        - mp.loggamma(theta)
        - mp.loggamma(y + 1)
        + y * mp.log(3 / (theta + 3))
        + theta * mp.log(theta / (theta + 3))
    )


def mp_t(y, t):
    df = mp.exp(t)
    return (
        mp.loggamma((df + 1) / 2)
        - mp.loggamma(df / 2)
        - mp.log(df * mp.pi) / 2
        - (df + 1) / 2 * mp.log(1 + y**2 / df)
    )


def mp_beta_binomial(y, t):
    a, b = mp.exp(t) / 4, mp.exp(t) * 3 / 4
    return mp.log(mp.binomial(9, y) * mp.beta(y + a, 9 - y + b) / mp.beta(a, b))


def mp_gev(y, shape):
    u = mp.log(1 + shape * y) / shape if shape else y
    return -(1 + shape) * u - mp.exp(-u)


def mp_tweedie(y, t):
    power, dispersion = mp.mpf(13) / 10, mp.exp(t)
    rate, shape = 2 ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    scale = dispersion * (power - 1) * 2 ** (power - 1)
    terms = (
        rate**j / mp.factorial(j) * (y / scale) ** (j * shape) / mp.gamma(j * shape)
        for j in range(1, 900)
    )
    return mp.log(mp.fsum(terms) / y) - rate - y / scale


LIMITS = {
    "negbin": (lambda t: f.negbin.logpdf(7, mu=3, theta=jnp.exp(t)), mp_negbin, [-9, 0, 9, 20, 35]),
    "t": (lambda t: f.student_t.logpdf(7, mu=0, sigma=1, df=jnp.exp(t)), mp_t, [-3, 1, 9, 20, 35]),
    "beta_binomial": (
        lambda t: f.beta_binomial.logpdf(7, mu=0.25, trials=9, precision=jnp.exp(t)),
        mp_beta_binomial,
        [-5, 1, 9, 20, 35],
    ),
    "gev": (
        lambda s: f.gev.logpdf(7, mu=0, scale=1, shape=s),
        mp_gev,
        [0, 1e-9, -0.008, 0.009, -0.1],
    ),
    "tweedie": (
        lambda t: f.tweedie.logpdf(7, mu=2, power=1.3, dispersion=jnp.exp(t)),
        mp_tweedie,
        [4, 0, -2, -3, -4.5],
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_smooth_through_the_limits(name):
    ours, exact, points = LIMITS[name]
    three = jax.jit(lambda t: (ours(t), jax.grad(ours)(t), jax.grad(jax.grad(ours))(t)))
    with mp.workdps(60):
        for point in points:
            wanted = mp.diffs(lambda t: exact(mp.mpf(7), t), mp.mpf(point), 2)
            np.testing.assert_allclose(three(float(point)), list(map(float, wanted)), rtol=1e-9)


@pytest.mark.parametrize("mean", [2e4, 1e9])
def test_large_counts_are_drawn_with_the_right_spread(mean):
    y = np.asarray(f.poisson.sample(jax.random.key(0), mu=np.full(200_000, mean)))
    assert y.var() / mean == pytest.approx(1, abs=0.01)
    assert abs(y.mean() - mean) < 4 * np.sqrt(mean / len(y))


def test_a_density_can_be_called_inside_a_users_own(rng):
    x = rng.uniform(1, 3, 200)
    data = {"x": x, "y": rng.gamma(3, x / 3)}
    built_in = jl.glm("y ~ 0 + x", "gamma", link="identity").fit(data)
    own = jl.Model(
        lambda p, d: f.gamma.logpdf(d.y, p, mu=p.b * d.x), {"b": 1.0, "shape": jl.positive(1.0)}
    ).fit(data)
    np.testing.assert_allclose(own.table(), large_sample(built_in).table(), rtol=1e-6)
    with pytest.raises(jl.ModelError, match="no parameter 'rate'"):
        f.gamma.logpdf(1.0, mu=1, rate=2)


def test_a_density_alone_is_enough_for_extra_zeros(rng):
    counts = jl.Family(lambda y, p: y * jnp.log(p.mu) - p.mu - gammaln(y + 1), {"mu": "log"})
    amounts = jl.Family(lambda y, p: -jnp.log(p.mu) - y / p.mu, {"mu": "log"})
    data = {"y": rng.poisson(2, 300) * (rng.random(300) < 0.7)}
    for own, name in (counts.zero_inflated(), "zip"), (counts.hurdle(), "hurdle_poisson"):
        fits = [jl.glm("y ~ 1", family).fit(data) for family in (own, name)]
        np.testing.assert_allclose(fits[0].se, fits[1].se, rtol=1e-7)
    fit = jl.glm("y ~ 1", amounts.zero_inflated()).fit(data)
    assert fit.params.zero == pytest.approx(np.mean(data["y"] == 0))
    with pytest.raises(jl.ModelError, match="discrete=True"):
        jl.Family(lambda y, p: y * jnp.log(p.mu) - p.mu, {"mu": "log"}).hurdle()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: f.poisson.truncated(0, None), r"truncated\(1, None\)"),
        (lambda: f.normal.truncated(3, 1), "the lower first"),
        (lambda: f.zip.hurdle(), "already has"),
        (lambda: f.ordered.zero_inflated(), "cannot be composed"),
        (lambda: f.tweedie.fixed(power=2.5), "between 1.0 and 2.0"),
        (lambda: jl.Family(lambda y, p: -y, {"mu": "log"}).censored(1), "needs logcdf="),
        (lambda: jl.glm("y ~ 1", "gamma").fit({"y": [1, 0]}), "0 in row 1, but must be above zero"),
        (lambda: jl.glm("y ~ 1", "beta").fit({"y": [0.5, 1]}), "strictly between"),
        (lambda: jl.glm("y ~ 1", f.poisson.truncated(1)).fit({"y": [1, 0]}), "truncated from 1"),
    ],
)
def test_misuse_is_named(build, message):
    with pytest.raises(jl.Error, match=message):
        build()


@pytest.mark.parametrize(
    ("small", "large", "name"),
    [("poisson", "negbin", "theta"), ("poisson", "zip", "zero"), ("normal", "student_t", "df")],
)
def test_a_family_at_its_limit_is_the_smaller_one(small, large, name, rng):
    x = np.arange(200) % 2
    data = {"x": x, "y": rng.binomial(6, 0.5 + 0.1 * x)}  # less spread, and thinner tails
    null = jl.glm("y ~ x", small).fit(data)
    with pytest.warns(jl.FitWarning, match="boundary"):
        fit = jl.glm("y ~ x", large).fit(data)
    assert fit.flagged == [name]
    np.testing.assert_allclose(fit.table().loc[null.labels], large_sample(null).table(), 1e-5)
    data["y"] = data["y"] * rng.poisson(1.0, 200)
    test = jl.lr_test(*(jl.glm("y ~ x", family).fit(data) for family in (small, large)))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


def test_families_that_are_not_nested_are_not_tested(rng):
    fits = [
        jl.glm("y ~ 1", name).fit({"y": np.arange(1.0, 30)})
        for name in ("exponential", "lognormal")
    ]
    with pytest.raises(jl.ModelError, match="not nested"):
        jl.lr_test(*fits)


def test_a_hurdle_on_its_way_to_the_logarithmic_series_keeps_its_other_errors():
    y = np.repeat([0, 1, 2, 3, 40], [50, 40, 3, 1, 1])
    with pytest.warns(jl.FitWarning, match="diverged"):
        fit = jl.glm("y ~ 1", "hurdle_negbin").fit({"y": y})
    assert fit.flagged == ["Intercept", "theta"]
    limit = max(stats.logser.logpmf(y[y > 0, None], np.linspace(0.7, 0.8, 2001)).sum(axis=0))
    assert fit.loglik == pytest.approx(
        limit + 50 * np.log(50 / 95) + 45 * np.log(45 / 95), abs=1e-5
    )


def test_a_steep_trend_does_not_send_a_gev_to_its_pole():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=40)
        fit = jl.glm("y ~ x", "gev").fit(
            {"x": x, "y": 1e3 + 50 * x + stats.genextreme(0.3).rvs(40, rng)}
        )
        assert abs(fit.params.x - 50) < 5 * fit.se.x


def test_a_null_must_lie_within_the_full_model(rng):
    data = {"x": rng.normal(size=60), "z": rng.normal(size=60), "y": 1.0 + rng.geometric(0.3, 60)}

    def fit(formula, family="normal", **options):
        return jl.glm(formula, family, **options).fit(data)

    for null, full in [
        (fit("y ~ x", "weibull"), fit("y ~ x + z", "weibull", entry="y / 2")),
        (fit("y ~ x", f.student_t.fixed(df=30)), fit("y ~ x + z", f.student_t.fixed(df=3))),
        (fit("y ~ 1", formulas={"sigma": "z"}), fit("y ~ x + z")),
        (fit("y ~ 1", geometric), fit("y ~ x", geometric.truncated(1))),
    ]:
        with pytest.raises(jl.Error, match=r"not nested|differently"):
            jl.lr_test(null, full)


def test_means_of_limited_families_far_out():
    pareto, wide = f.generalized_pareto.truncated(1), f.negbin.censored(right=10**7)
    assert jax.jit(lambda: pareto.mean(scale=1, shape=0.95))() == pytest.approx(40)
    assert np.isnan(jax.jit(lambda: pareto.mean(scale=1, shape=0.999))())
    masses = stats.nbinom.sf(np.arange(10**7, step=10) + 4.5, 0.2, 0.2 / 100_000.2)
    assert jax.jit(lambda: wide.mean(mu=1e5, theta=0.2))() == pytest.approx(
        10 * masses.sum(), rel=1e-3
    )
    assert jax.jit(lambda: f.poisson.truncated(None, 10).quantile(0.5, mu=1000))() == 10
    assert f.poisson.logpdf(0, mu=0) == f.binomial.logpdf(1, mu=1) == 0
    with pytest.raises(jl.ModelError, match="whole number"):
        f.poisson.censored(right=2.5)


@pytest.mark.parametrize("seed", [6, 11])
def test_a_maximum_on_a_slanting_edge_is_reached(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(150), rng.normal(size=(150, 2)), rng.integers(0, 2, 150)])
    y = 1.0 * (x @ [0, 1, 0.7, 0.5] + rng.logistic(size=150) > 0)

    def logpdf(eta, y, xp):
        return y * eta + (1 - y) * xp.log(-xp.expm1(eta))

    best = -optimize.minimize(
        lambda b: -logpdf(np.minimum(x @ b, -1e-12), y, np).sum(),
        [-1, 0, 0, 0],
        constraints=optimize.LinearConstraint(x, ub=0),
        tol=1e-12,
    ).fun
    own = jl.Model(lambda p, d: logpdf(d.X @ p.b, d.y, jnp), {"b": [-1.0, 0, 0, 0]})
    for model in jl.glm("y ~ 0 + X", "binomial", link="log"), own:
        with pytest.warns(jl.FitWarning, match="edge of the support"):
            assert model.fit({"y": y, "X": x}).loglik == pytest.approx(best, abs=1e-5)
