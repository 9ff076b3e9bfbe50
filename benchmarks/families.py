"""Each family at 200,000 x 10, from data in memory to the main coefficients and their errors."""

import warnings
from contextlib import redirect_stdout
from functools import partial

import jax
import numpy as np
import pandas as pd
from engine import coefficients, covariates
from r_peer import r_peer
from scipy import special
from timing import Race, main

import jaxlik as jl

WIDTH, TARGET = 10, 3
TERMS = " + ".join(f"x{j}" for j in range(1, WIDTH))
FIRST = f"c(b[1:{WIDTH}], sqrt(diag(v))[1:{WIDTH}])"
INVERSES = {"identity": np.asarray, "log": np.exp, "logit": special.expit}


def first(estimates, errors):
    return np.ravel(estimates)[:WIDTH], np.ravel(errors)[:WIDTH]


def statsmodels(build, skip=0, **options):
    """`build(sm, y, x)` gets arrays, which spares statsmodels the formula."""

    def peer(data, x):
        import statsmodels.api as sm

        def work(y=data["y"].to_numpy()):  # noqa: B008
            fit = build(sm, y, x).fit(**options)
            return first(np.ravel(fit.params, "F")[skip:], np.ravel(fit.bse, "F")[skip:])

        return {"statsmodels": work}

    return peer


def by_newton(build, **options):
    return statsmodels(build, **{"method": "newton", "disp": 0} | options)


def glum(family, link):
    def peer(data, x):
        from glum import GeneralizedLinearRegressor

        def work(y=data["y"].to_numpy(), x=x[:, 1:].copy()):  # noqa: B008
            model = GeneralizedLinearRegressor(family=family, link=link, alpha=0, gradient_tol=1e-6)
            errors = model.fit(x, y).std_errors(x, y, robust=False, expected_information=True)
            return np.r_[model.intercept_, model.coef_], errors

        return {"glum": work}

    return peer


def lifelines(name, parameter):
    def peer(data, _):
        import lifelines

        def work():
            fit = getattr(lifelines, name)().fit(data, "y", "seen", fit_options={"ftol": 1e-12})
            table = fit.summary.loc[parameter].loc[["Intercept", *TERMS.split(" + ")]]
            return first(table["coef"], table["se(coef)"])

        return {"lifelines": work}

    return peer


def in_r(package, fit, estimates="coef(m)", covariance="vcov(m)"):
    code = f"m <- {fit.replace('TERMS', TERMS)}; b <- {estimates}; v <- {covariance}; {FIRST}"
    return lambda data, _: r_peer(package, data, code)


def survreg(distribution, response="Surv(y, seen)"):
    return in_r("survival", f"survreg({response} ~ TERMS, d, dist = '{distribution}')")


def tmb(family, response="y"):
    fit = f"glmmTMB({response} ~ TERMS, d, family = {family})"
    return in_r("glmmTMB", fit, "fixef(m)$cond", "vcov(m)$cond")


def beta_model(sm, y, x):
    from statsmodels.othermod.betareg import BetaModel

    return BetaModel(y, x)


def t_model(sm, y, x):
    from statsmodels.miscmodels.tmodel import TLinearModel

    with redirect_stdout(None):
        return TLinearModel(y, x)


def pareto_model(sm, y, x):
    from statsmodels.base.model import GenericLikelihoodModel

    class Pareto(GenericLikelihoodModel):
        def loglikeobs(self, b):
            log_scale = x @ b[:-1]
            return -log_scale - (1 + 1 / b[-1]) * np.log1p(b[-1] * y * np.exp(-log_scale))

    return Pareto(y, x, extra_params_names=["shape"])


def hurdle(name):
    """The two parts share no parameter, and the constant chance of a zero is only a mean."""

    def build(sm, y, x):
        from statsmodels.discrete import truncated_model

        return getattr(truncated_model, name)(y[y > 0], x[y > 0])

    return statsmodels(build, method="bfgs", gtol=1e-6, maxiter=500, disp=0)


def inflated(name):
    """statsmodels' zero-inflated Poisson errors are too small, so only estimates are compared."""
    peer = statsmodels(
        lambda sm, y, x: getattr(sm, name)(y, x), 1, method="bfgs", gtol=1e-6, maxiter=500, disp=0
    )
    return lambda *data: {"statsmodels": lambda work=peer(*data)["statsmodels"]: (work()[0], None)}  # noqa: B008


def race(family, others, peers, rows=200_000, correlated=False, frame=False, **options):
    rng = np.random.default_rng(rows + len(family))
    x = covariates(rng, rows, WIDTH, correlated)
    law, centre = getattr(jl.families, family), 0.7
    predictor = x @ coefficients(rng, x, centre, 0.5)
    main, link = next(iter(law.links.items()))
    truth = others | {main: INVERSES[link](predictor)}
    if family == "multinomial":
        truth["mu"] = [predictor, *(x @ coefficients(rng, x, 0.0, 0.5) for _ in range(2))]
    data = pd.DataFrame(x).add_prefix("x").drop(columns="x0")
    data["y"] = np.asarray(law.sample(jax.random.key(rows), truth), float)
    if "event" in options:
        stop = rng.exponential(6, rows)
        data = data.assign(seen=1 * (data["y"] < stop), y=np.minimum(data["y"], stop))
    if "left" in options:
        data["y"] = data["y"].clip(lower=options["left"])

    arrays = {name: data[name].to_numpy() for name in data} | {"X": x}
    by_formula = frame or family == "ordered"  # whose cuts stand for the column of ones

    def ours():
        model = jl.glm(f"y ~ {TERMS}" if by_formula else "y ~ 0 + X", family, **options)
        fit = model.fit(
            data if by_formula else {k: arrays[k] for k in ("y", "seen", "X") if k in arrays}
        )
        assert fit.converged, fit.status
        return first(np.asarray(fit.params), np.asarray(fit.se))

    return Race(ours, {k: v for peer in peers for k, v in peer(data, x).items()}, TARGET)


def glm(family, link):
    def build(sm, y, x):
        return sm.GLM(y, x, getattr(sm.families, family)(getattr(sm.families.links, link)()))

    return statsmodels(build)


SEEN = {"event": "seen"}
GEV = "gam(list(y ~ TERMS, ~1, ~1), gevlss(list('identity', 'identity', 'identity')), d)"
ORDERED = "clm(ordered(y) ~ TERMS, data = d)", "c(m$beta, m$alpha)", "vcov(m)[names(b), names(b)]"
FIRTH = "logistf(y ~ TERMS, d, pl = FALSE)"
RACES = {
    "normal": (
        "normal",
        {"sigma": 1},
        [statsmodels(lambda sm, y, x: sm.OLS(y, x)), glum("normal", "identity")],
        {},
    ),
    "binomial": (
        "binomial",
        {},
        [by_newton(lambda sm, y, x: sm.Logit(y, x, check_rank=False)), glum("binomial", "logit")],
        {},
    ),
    "probit": (
        "binomial",
        {},
        [by_newton(lambda sm, y, x: sm.Probit(y, x, check_rank=False))],
        {"link": "probit"},
    ),
    "firth": ("binomial", {}, [in_r("logistf", FIRTH)], {"firth": True}),
    "poisson": (
        "poisson",
        {},
        [by_newton(lambda sm, y, x: sm.Poisson(y, x, check_rank=False)), glum("poisson", "log")],
        {},
    ),
    "negbin": (
        "negbin",
        {"theta": 2},
        [by_newton(lambda sm, y, x: sm.NegativeBinomial(y, x, check_rank=False))],
        {},
    ),
    "gamma": ("gamma", {"shape": 3}, [glm("Gamma", "Log"), glum("gamma", "log")], {}),
    "inverse_gaussian": (
        "inverse_gaussian",
        {"dispersion": 0.1},
        [glm("InverseGaussian", "Log"), glum("inverse.gaussian", "log")],
        {},
    ),
    "tweedie": ("tweedie", {"dispersion": 1.5, "power": 1.4}, [tmb("tweedie()")], {}),
    "beta": ("beta", {"precision": 8}, [by_newton(beta_model)], {}),
    "beta_binomial": (
        "beta_binomial",
        {"precision": 8, "trials": 12},
        [tmb("betabinomial()", "cbind(y, 12 - y)")],
        {"trials": 12},
    ),
    "student_t": (
        "student_t",
        {"sigma": 1, "df": 4},
        [statsmodels(t_model, method="bfgs", maxiter=500, disp=0)],
        {},
    ),
    "logistic": ("logistic", {"scale": 1}, [survreg("logistic", "Surv(y)")], {}),
    "zip": (
        "zip",
        {"zero": 0.25},
        [inflated("ZeroInflatedPoisson")],
        {},
    ),
    "zinb": ("zinb", {"zero": 0.25, "theta": 3}, [inflated("ZeroInflatedNegativeBinomialP")], {}),
    "hurdle_poisson": ("hurdle_poisson", {"positive": 0.6}, [hurdle("TruncatedLFPoisson")], {}),
    "hurdle_negbin": (
        "hurdle_negbin",
        {"positive": 0.6, "theta": 3},
        [hurdle("TruncatedLFNegativeBinomialP")],
        {},
    ),
    "multinomial": (
        "multinomial",
        {},
        [by_newton(lambda sm, y, x: sm.MNLogit(y, x, check_rank=False))],
        {},
    ),
    "ordered": (
        "ordered",
        {"cut": np.array([-0.5, 0.5, 1.0, 2.0])},
        [in_r("ordinal", *ORDERED)],
        {},
    ),
    "tobit": (
        "normal",
        {"sigma": 1},
        [survreg("gaussian", "Surv(y, y > 0, type = 'left')")],
        {"left": 0},
    ),
    "exponential": ("exponential", {}, [survreg("exponential")], SEEN),
    "weibull": (
        "weibull",
        {"sigma": 0.7},
        [lifelines("WeibullAFTFitter", "lambda_"), survreg("weibull")],
        SEEN,
    ),
    "lognormal": (
        "lognormal",
        {"sigma": 0.7},
        [lifelines("LogNormalAFTFitter", "mu_"), survreg("lognormal")],
        SEEN,
    ),
    "loglogistic": (
        "loglogistic",
        {"sigma": 0.4},
        [lifelines("LogLogisticAFTFitter", "alpha_"), survreg("loglogistic")],
        SEEN,
    ),
    "gev": ("gev", {"scale": 1, "shape": 0.1}, [in_r("mgcv", GEV)], {}),
    "generalized_pareto": (
        "generalized_pareto",
        {"shape": 0.2},
        [
            statsmodels(
                pareto_model, method="bfgs", disp=0, start_params=np.r_[np.zeros(WIDTH), 0.1]
            )
        ],
        {},
    ),
}
OTHER_DATA = {"rows": 130_000, "correlated": True, "frame": True}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    races = [(name, partial(race, *case[:3], **case[3])) for name, case in RACES.items()]
    races += [
        (f"{name}, other frame", partial(race, *RACES[name][:3], **RACES[name][3], **OTHER_DATA))
        for name in ("normal", "gamma", "inverse_gaussian", "negbin", "weibull")
    ]
    main(races, __doc__)
