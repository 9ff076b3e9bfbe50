"""Random effects, Cox regression, ARMA and mixtures, from a data frame to standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from r_peer import r_peer
from scipy import signal, special
from timing import Race, answer_of, main

import jaxlik as jl


def covariates(rng, rows, width):
    data = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
    return data, data.to_numpy() @ rng.normal(0, 0.3, width), " + ".join(data)


def random_effects(rows, groups, unevenness=0.0, slope=False):
    rng = np.random.default_rng(rows + groups)
    data, predictor, terms = covariates(rng, rows, 4)
    shares = rng.lognormal(0, unevenness, groups)
    data["g"] = group = rng.choice(groups, rows, p=shares / shares.sum())
    effects = rng.normal(0, [0.8, 0.5 * slope], (groups, 2))[group]
    predictor = predictor + effects[:, 0] + effects[:, 1] * data.x0
    data["y"] = 1 * (rng.random(rows) < special.expit(predictor - 0.5))
    formula = f"y ~ {terms} + (1{' + x0' * slope} | g)"

    def ours():
        fit = jl.glm(formula, "binomial", quadrature=1).fit(data)
        return tuple(part[:5] for part in answer_of(fit))

    code = f"m <- glmmTMB({formula}, d, binomial); c(fixef(m)$cond, sqrt(diag(vcov(m)$cond)))"
    return Race(ours, r_peer("glmmTMB", data, code), 10)


def cox(rows, width, peer, days=False, strata=0):
    rng = np.random.default_rng(rows + width)
    data, predictor, terms = covariates(rng, rows, width)
    time, stop = rng.exponential(np.exp(-predictor)), rng.exponential(2, rows)
    # R takes times that differ only by rounding as tied, so they are rounded here.
    data["t"] = np.ceil(np.minimum(time, stop) * (365 if days else 1e6))
    data["e"], data["s"] = 1 * (time < stop), rng.integers(max(strata, 1), size=rows)

    def ours():
        return answer_of(jl.cox(f"t ~ {terms}", event="e", strata=["s"] * bool(strata)).fit(data))

    def lifelines():
        from lifelines import CoxPHFitter

        fit = CoxPHFitter().fit(data.drop(columns="s"), "t", "e")
        return fit.params_.to_numpy(), fit.standard_errors_.to_numpy()

    if peer == "lifelines":
        return Race(ours, {peer: lifelines}, 5)
    formula = f"Surv(t, e) ~ {terms}{' + strata(s)' * bool(strata)}"
    code = f"m <- coxph({formula}, d); c(coef(m), sqrt(diag(vcov(m))))"
    return Race(ours, r_peer("survival", data, code), 3)


def arma(count, ar, ma, gaps=0.0):
    from statsmodels.tsa.arima.model import ARIMA

    rng = np.random.default_rng(count)
    y = 5 + signal.lfilter([1, *ma], [1, *np.negative(ar)], rng.normal(size=count))
    y[rng.random(count) < gaps] = np.nan

    def ours():
        fit = jl.arma("y ~ 1", order=(len(ar), len(ma))).fit({"y": y})
        return tuple(part[:-1] for part in answer_of(fit))

    def theirs():
        fit = ARIMA(y, order=(len(ar), 0, len(ma))).fit()
        fit.bse  # noqa: B018  (timed, but by default from the scores' outer product)
        return fit.params[:-1], None

    # The peer stops short of the top, so its own likelihood is the judge.
    peer, fit = (
        ARIMA(y, order=(len(ar), 0, len(ma))),
        jl.arma("y ~ 1", (len(ar), len(ma))).fit({"y": y}),
    )
    at_ours = peer.loglike(np.append(np.asarray(fit.params)[:-1], fit.params.sigma**2))
    assert abs(at_ours - fit.loglik) < 1e-4
    assert at_ours > peer.fit().llf - 1e-6
    return Race(ours, {"statsmodels": theirs}, 3, tolerance=0.2)


def mixture(rows, shares, means, sds):
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(rows)
    which = rng.choice(len(shares), rows, p=shares)
    y = rng.normal(np.take(means, which), np.take(sds, which))
    model = jl.mixture("y ~ 1", components=len(shares))
    best = model.fit({"y": y}).loglik

    def fitted(tolerance):
        return GaussianMixture(len(shares), tol=tolerance, max_iter=10**4, random_state=0).fit(
            y[:, None]
        )

    # The peer gets the loosest tolerance that brings it within 0.001 of the same log-likelihood.
    tolerances = 10.0 ** -np.arange(8, 14)
    tolerance = next(t for t in tolerances if fitted(t).score(y[:, None]) * rows > best - 1e-3)

    def theirs():
        fit = fitted(tolerance)
        parts = np.array([fit.weights_, fit.means_.ravel(), np.sqrt(fit.covariances_.ravel())])
        return parts[:, np.argsort(parts[1])].ravel(), None

    return Race(lambda: answer_of(model.fit({"y": y})), {"scikit-learn": theirs}, 3)


RACES = {
    "glmm 100k in 5,000": partial(random_effects, 100_000, 5000),
    "glmm 40k in 700, uneven": partial(random_effects, 40_000, 700, 1.5),
    "glmm 30k in 1,500, with a slope": partial(random_effects, 30_000, 1500, slope=True),
    "cox 200k x 10": partial(cox, 200_000, 10, "R"),
    "cox 200k x 10, lifelines": partial(cox, 200_000, 10, "lifelines"),
    "cox 70k x 23, tied, 40 strata": partial(cox, 70_000, 23, "R", days=True, strata=40),
    "arma(2, 1) 10k": partial(arma, 10_000, [0.5, 0.2], [0.4]),
    "arma(1, 2) 3k": partial(arma, 3000, [0.8], [-0.3, 0.4]),
    "arma(2, 1) 10k, gaps": partial(arma, 10_000, [0.5, 0.2], [0.4], 0.05),
    "mixture 1M x 3": partial(mixture, 10**6, [0.3, 0.5, 0.2], [-4, 0, 5], [1, 0.7, 1.5]),
    "mixture 50k x 2": partial(mixture, 50_000, [0.85, 0.15], [10, 14], [1, 2]),
}

if __name__ == "__main__":
    main(RACES.items(), __doc__)
