"""Profile intervals, bootstraps and predictions, for a built-in and for a user's density."""

from functools import cache, partial

import jax
import numpy as np
from engine import coefficients, covariates
from scipy.special import expit
from timing import Race, main

import jaxlik as jl


def logistic_fit(rows, width, own, correlated=False):
    rng = np.random.default_rng(rows + width)
    x = covariates(rng, rows, width, correlated)
    y = (rng.random(rows) < expit(x @ coefficients(rng, x, -0.5, 1.2))).astype(float)
    model = jl.glm("y ~ 0 + X", "binomial")
    if own:
        model = jl.Model(
            lambda p, d: d.y * (d.X @ p.b) - jax.nn.softplus(d.X @ p.b),
            {"b": np.zeros(width)},
            mean=lambda p, d: jax.nn.sigmoid(d.X @ p.b),
        )
    return model.fit({"y": y, "X": x}), x, y


@cache
def logistic_cost():
    import numba

    @numba.njit(fastmath=True)
    def cost(x, y, beta):
        eta = x @ beta
        return np.sum(np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0) - y * eta)

    return cost


def profiles(rows, width, own, correlated=False):
    """Both sides start from a finished fit. The answer is the two limits, with the fit's SEs."""
    from iminuit import Minuit

    fit, x, y = logistic_fit(rows, width, own, correlated)
    errors = np.asarray(fit.se).repeat(2)
    minuit = Minuit(partial(logistic_cost(), x, y), np.zeros(width))
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.migrad().hesse()

    def minos():
        found = minuit.minos(cl=0.95).merrors.values()
        return np.ravel([(e.min + e.lower, e.min + e.upper) for e in found]), errors

    return Race(
        lambda: (fit.confint(method="profile").to_numpy().ravel(), errors), {"MINOS": minos}, 3
    )


def bootstraps(rows, width, own, correlated=False, tuned=False):
    """The peer gets the same resamples, ready made. If `tuned`, it also starts at the estimate."""
    import statsmodels.api as sm

    from jaxlik.inference.bootstrap import _resampler

    fit, x, y = logistic_fit(rows, width, own, correlated)
    draw, start = _resampler(fit._solution, None, 0), np.asarray(fit.params)
    counts = np.vstack(
        [draw(range(first, min(first + 256, 1000))) for first in range(0, 1000, 256)]
    )
    resamples = [np.repeat(np.arange(rows), row.astype(int)) for row in counts]

    def summarized(estimates):
        return np.mean(estimates, axis=0), np.std(estimates, axis=0)

    def loop():
        return summarized(
            [
                sm.Logit(y[i], x[i], check_rank=not tuned)
                .fit(start if tuned else None, disp=0)
                .params
                for i in resamples
            ]
        )

    return Race(
        lambda: summarized(fit.bootstrap(1000).estimates.to_numpy()), {"statsmodels": loop}, 10
    )


def predictions(rows, width, own):
    import statsmodels.api as sm

    fit, x, y = logistic_fit(5000, width, own)
    new = covariates(np.random.default_rng(0), rows, width, False)
    peer = sm.GLM(y, x, sm.families.Binomial()).fit()

    def ours():
        table = fit.predict({"X": new})
        return table.estimate.to_numpy(), table.se.to_numpy()

    def statsmodels():
        result = peer.get_prediction(new)
        result.conf_int()
        return result.predicted_mean, result.se_mean

    return Race(ours, {"statsmodels": statsmodels}, 2)


RACES = {
    "profile 1k x 10": partial(profiles, 1000, 10, False),
    "profile 1k x 10 own density": partial(profiles, 1000, 10, True),
    "profile 200 x 10 own correlated": partial(profiles, 200, 10, True, True),
    "profile 20k x 10 own density": partial(profiles, 20_000, 10, True),
    "bootstrap 1k x 10": partial(bootstraps, 1000, 10, False),
    "bootstrap 1k x 10 own density": partial(bootstraps, 1000, 10, True),
    "bootstrap 700 x 14 correlated": partial(bootstraps, 700, 14, False, True),
    "bootstrap 1k x 10, tuned peer": partial(bootstraps, 1000, 10, False, tuned=True),
    "bootstrap 1k x 10 own, tuned peer": partial(bootstraps, 1000, 10, True, tuned=True),
    "predict 1M x 10": partial(predictions, 1_000_000, 10, False),
    "predict 1M x 20 own density": partial(predictions, 1_000_000, 20, True),
}

if __name__ == "__main__":
    main(RACES.items(), __doc__)
