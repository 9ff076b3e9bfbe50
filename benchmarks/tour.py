"""Every public feature, small and large, first call and warm, beside a peer where there is one.

Words select features. It ends with the worst ratios, and fails if a warm call loses to its peer.
"""

import statistics
import sys
import tempfile
import time
import warnings
from functools import cached_property
from operator import attrgetter

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, WeibullAFTFitter
from scipy import signal
from sklearn.mixture import GaussianMixture
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlik as jl

SIZES = {"small": 437, "large": 130_000}
TERMS, NUMBERS = "a + b + c + f", ["a", "b", "c", "f1", "f2"]


class Study:
    """One table that has a response of every kind, and fits to it that are made when first used."""

    def __init__(self, rows):
        rng = np.random.default_rng(rows)
        d = pd.DataFrame(
            rng.normal(size=(rows, 3)) * [1, 10, 0.1] + [0, 50, 0], columns=list("abc")
        )
        d["f"], d["g"] = rng.choice(list("pqr"), rows), rng.integers(rows // 11, size=rows)
        d["f1"], d["f2"], d["w"] = 1.0 * (d.f == "q"), 1.0 * (d.f == "r"), rng.integers(1, 4, rows)
        predictor = 0.6 * d.a + 0.02 * (d.b - 50) + 0.4 * d.f1
        latent = predictor + rng.logistic(size=rows)
        d["y"], d["level"] = 1 * (latent > 0), np.digitize(latent, [-1, 0.3, 1.5])
        d["count"] = rng.poisson(np.exp(predictor) * rng.gamma(2, 0.5, rows))
        d["z"] = predictor + rng.normal(size=rows // 11)[d.g] + rng.normal(size=rows)
        d["t"], d["e"] = np.exp(predictor) * rng.weibull(1.4, rows), 1 * (rng.random(rows) < 0.7)
        d["two"] = rng.normal(4 * (rng.random(rows) < 0.3))
        d["series"] = signal.lfilter([1, 0.3], [1, -0.6], rng.normal(size=rows))
        d["walk"] = np.cumsum(rng.normal(size=rows)) + 2 * rng.normal(size=rows)
        d["gappy"] = d.z.where(rng.random(rows) < 0.8)
        self.frame, self.x = d, sm.add_constant(d[NUMBERS].to_numpy())
        self.mapping, self.polars = {name: d[name].to_numpy() for name in d}, pl.from_pandas(d)
        self.matrix = {"X": self.x, "y": d.y.to_numpy()}
        self.series, self.some = d[:20_000], d[d.g < 150]
        self.folder = tempfile.TemporaryDirectory()
        d.to_parquet(f"{self.folder.name}/data")

    @cached_property
    def fit(self):
        return LOGIT.fit(self.frame)

    @cached_property
    def peer(self):
        return logit(self.frame)

    @cached_property
    def mixed(self):
        return jl.glm("z ~ a + (1 | g)").fit(self.frame)

    @cached_property
    def cox(self):
        return jl.cox(f"t ~ {TERMS}", event="e").fit(self.frame)

    @cached_property
    def arma(self):
        return jl.arma("series ~ 1", (1, 1)).fit(self.series)

    @cached_property
    def peer_arma(self):
        return sm.tsa.ARIMA(self.series.series, order=(1, 0, 1)).fit()

    @cached_property
    def linear(self):
        return jl.glm(f"z ~ {TERMS}").fit(self.frame)

    @cached_property
    def peer_linear(self):
        return smf.ols(f"z ~ {TERMS}", self.frame).fit()


LOGIT = jl.glm(f"y ~ {TERMS}", "binomial")


def own(p, d):
    predictor = d.X @ p.b
    return d.y * predictor - jax.nn.softplus(predictor)


def logit(frame, terms=TERMS, **options):
    return smf.logit(f"y ~ {terms}", frame).fit(disp=0, **options)


def loglik(fit):
    """Its errors are part of the time."""
    ours = isinstance(fit, jl.Fit)
    np.asarray(fit.se if ours else fit.bse)
    return fit.loglik if ours else fit.llf


def family(name, response, peer, **options):
    def ours(s):
        return loglik(jl.glm(f"{response} ~ {TERMS}", name, **options).fit(s.frame))

    return ours, lambda s: peer(s.frame, f"{response} ~ {TERMS}")


def through(kind):
    data = attrgetter(kind)
    return {
        f"fit, {kind}": (lambda s: loglik(LOGIT.fit(data(s))), lambda s: loglik(logit(s.frame))),
        f"predict, {kind}": (
            lambda s: s.fit.predict(data(s)).lower,
            lambda s: s.peer.get_prediction(s.frame).summary_frame().ci_lower,
        ),
        f"fit_many, {kind}": (lambda s: jl.glm("z ~ a").fit_many(data(s), by="g").se, None),
    }


def drawn(axes):
    plt.close(axes.figure)


def survival(fitter, s):
    return fitter().fit(s.frame[[*NUMBERS, "t", "e"]], "t", "e").log_likelihood_


def saved(s):
    s.fit.save(path := f"{s.folder.name}/fit")
    return jl.load(path).loglik


# Where there is a peer, both give the numbers that must agree.
FEATURES = {
    **through("frame"),
    **through("mapping"),
    **through("polars"),
    "fit, matrix": (
        lambda s: loglik(jl.glm("y ~ 0 + X", "binomial").fit(s.matrix)),
        lambda s: loglik(sm.Logit(s.matrix["y"], s.x).fit(disp=0)),
    ),
    "fit, own density": (
        lambda s: loglik(jl.Model(own, {"b": np.zeros(6)}).fit(s.matrix)),
        lambda s: loglik(sm.Logit(s.matrix["y"], s.x).fit(disp=0)),
    ),
    "fit, Parquet": (
        lambda s: loglik(LOGIT.fit(jl.stream(f"{s.folder.name}/data"))),
        lambda s: loglik(logit(pd.read_parquet(f"{s.folder.name}/data"))),
    ),
    "fit, spline": (
        lambda s: loglik(jl.glm("y ~ bs(a, df=5)", "binomial").fit(s.frame)),
        lambda s: loglik(logit(s.frame, "bs(a, df=5)")),
    ),
    "fit, weights": (
        lambda s: loglik(LOGIT.fit(s.frame, weights="w")),
        lambda s: loglik(
            smf.glm(
                f"y ~ {TERMS}", s.frame, family=sm.families.Binomial(), freq_weights=s.frame.w
            ).fit()
        ),
    ),
    "fit, BFGS": (
        lambda s: loglik(LOGIT.fit(s.frame, method="bfgs")),
        lambda s: loglik(logit(s.frame, method="bfgs", maxiter=200)),
    ),
    "normal": family("normal", "z", lambda d, f: loglik(smf.ols(f, d).fit())),
    "negbin": family(
        "negbin", "count", lambda d, f: loglik(smf.negativebinomial(f, d).fit(disp=0, maxiter=200))
    ),
    "multinomial": family(
        "multinomial", "level", lambda d, f: loglik(smf.mnlogit(f, d).fit(disp=0))
    ),
    "ordered": family(
        "ordered",
        "level",
        lambda d, _: loglik(
            OrderedModel(d.level, d[NUMBERS], distr="logit").fit(disp=0, method="bfgs")
        ),
    ),
    "weibull": (
        family("weibull", "t", None, event="e")[0],
        lambda s: survival(WeibullAFTFitter, s),
    ),
    "cox": (
        lambda s: loglik(jl.cox(f"t ~ {TERMS}", event="e").fit(s.frame)),
        lambda s: survival(CoxPHFitter, s),
    ),
    "cox curves": (lambda s: s.cox.predict(s.frame, "survival", at=1.0), None),
    "random effects": (
        lambda s: loglik(jl.glm("z ~ a + (1 | g)").fit(s.some)),
        lambda s: loglik(smf.mixedlm("z ~ a", s.some, groups="g").fit(reml=False)),
    ),
    "quadrature": (lambda s: jl.glm("1 * (z > 0) ~ a + (1 | g)", "binomial").fit(s.frame).se, None),
    "modes": (lambda s: (s.mixed.random_effects(), s.mixed.predict()), None),
    "arma": (
        lambda s: loglik(jl.arma("series ~ 1", (1, 1)).fit(s.series)),
        lambda s: loglik(sm.tsa.ARIMA(s.series.series, order=(1, 0, 1)).fit()),
    ),
    "forecast": (
        lambda s: s.arma.forecast(12).upper,
        lambda s: s.peer_arma.get_forecast(12).conf_int().iloc[:, 1],
    ),
    "local level": (
        lambda s: loglik(jl.local_level("walk").fit(s.series)),
        lambda s: loglik(sm.tsa.UnobservedComponents(s.series.walk, "llevel").fit(disp=0)),
    ),
    "mixture": (
        lambda s: loglik(jl.mixture("two ~ 1").fit(s.frame)) / len(s.x),
        lambda s: GaussianMixture(2, tol=1e-8, n_init=12).fit(s.frame[["two"]]).lower_bound_,
    ),
    "mvnormal": (lambda s: jl.mvnormal(["a", "b", "gappy"]).fit(s.frame).se, None),
    "EM": (lambda s: jl.mvnormal(["a", "b", "gappy"]).fit(s.frame, method="em").se, None),
    "fit and print": (
        lambda s: bool(repr(LOGIT.fit(s.frame))),
        lambda s: bool(repr(logit(s.frame).summary())),
    ),
    "table": (lambda s: s.fit.table().lower["a"], lambda s: s.peer.conf_int()[0]["a"]),
    "derive": (lambda s: s.fit.derive(lambda p: jnp.exp(p.a / p.b)).confint(), None),
    "Wald test": (
        lambda s: s.fit.test({"a": 0, "c": 0}).statistic,
        lambda s: s.peer.wald_test("a = 0, c = 0", scalar=True).statistic,
    ),
    "LR test": (
        lambda s: s.fit.test(["f"], "lr").statistic,
        lambda s: 2 * (s.peer.llf - logit(s.frame, "a + b + c").llf),
    ),
    "score test": (lambda s: s.fit.test(["f"], "score"), None),
    "term tests": (
        lambda s: s.fit.test_terms().statistic["f"],
        lambda s: s.peer.wald_test_terms(scalar=True).table.statistic["f"],
    ),
    "profiles": (lambda s: s.fit.confint(method="profile"), None),
    "sandwich": (
        lambda s: s.fit.with_cov("sandwich").se.a,
        lambda s: sm.stats.sandwich_covariance.cov_white_simple(s.peer, False)[3, 3] ** 0.5,
    ),
    "clusters": (
        lambda s: s.fit.with_cov(cluster="g", small_sample=True).se.a,
        lambda s: sm.stats.sandwich_covariance.cov_cluster(s.peer, s.frame.g)[3, 3] ** 0.5,
    ),
    "marginal effects": (
        lambda s: s.fit.marginal_effects().se["a"],
        lambda s: s.peer.get_margeff(dummy=True).margeff_se[2],
    ),
    "odds ratios": (lambda s: s.fit.odds_ratios(per={"b": 10}), None),
    "prediction intervals": (
        lambda s: s.linear.prediction_interval(s.frame).upper,
        lambda s: s.peer_linear.get_prediction(s.frame).summary_frame().obs_ci_upper,
    ),
    "residuals": (lambda s: s.fit.residuals("quantile"), None),
    "influence": (lambda s: s.fit.influence(), None),
    "backward": (lambda s: jl.backward(s.fit), None),
    "simulate": (lambda s: s.fit.simulate(20), None),
    "bootstrap": (lambda s: s.fit.bootstrap(100).table(), None),
    "coverage": (lambda s: s.fit.coverage(100), None),
    "exact posterior": (lambda s: s.linear.posterior().table(), None),
    "NUTS": (lambda s: s.fit.posterior(draws=400, warmup=100), None),
    "loglik": (
        lambda s: LOGIT.loglik(s.fit.params, s.frame),
        lambda s: smf.logit(f"y ~ {TERMS}", s.frame).loglike(s.peer.params),
    ),
    "check": (lambda s: jl.Model(own, {"b": np.zeros(6)}).check(s.matrix), None),
    "plot": (lambda s: drawn(s.fit.plot_fit("a")), None),
    "save and load": (saved, None),
}


def timed(work, study):
    """The first call's seconds and result, then the median of some warm ones."""
    seconds = []
    while len(seconds) < 2 or (sum(seconds[1:]) < 0.3 and len(seconds) < 16):
        start = time.perf_counter()
        result = work(study)
        seconds.append(time.perf_counter() - start)
    return seconds[0], result, statistics.median(seconds[1:])


def main(words):
    ratios = {}
    for size, rows in SIZES.items():
        study = Study(rows)
        for name, (ours, peer) in FEATURES.items():
            if words and not any(word in f"{name}, {size}" for word in words):
                continue
            first, answer, warm = timed(ours, study)
            line = f"{name + ', ' + size:30} first {first:6.2f} s  warm {1000 * warm:8.2f} ms"
            if peer:
                _, theirs, seconds = timed(peer, study)
                np.testing.assert_allclose(answer, theirs, 0.01, 0.005, err_msg=name)
                ratios[f"{name}, {size}"] = seconds / warm
                line += f"  peer {1000 * seconds:8.2f} ms  ratio {seconds / warm:6.1f}"
            print(line, flush=True)
    print(
        "Worst:",
        "; ".join(f"{name} {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.get)[:8]),
    )
    return min(ratios.values(), default=1) >= 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    raise SystemExit(0 if main(sys.argv[1:]) else 1)
