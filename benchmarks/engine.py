"""Single large fits, from NumPy or pandas input to estimates and standard errors."""

import math
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats
from scipy.special import expit
from timing import Race, answer_of, main

import jaxlik as jl


def covariates(rng, rows, width, correlated):
    x = rng.normal(size=(rows, width))
    if correlated:  # neighbours correlate at 0.9, in units that span a factor of 100
        for j in range(1, width):
            x[:, j] = 0.9 * x[:, j - 1] + math.sqrt(0.19) * x[:, j]
        x = (x + 1) * np.geomspace(0.1, 10, width)
    x[:, 0] = 1.0
    return x


def coefficients(rng, x, intercept, spread):
    """Random coefficients that give the predictor this mean and standard deviation."""
    slopes = np.append(0, rng.normal(size=x.shape[1] - 1) / x[:5000, 1:].std(axis=0))
    slopes *= spread / np.std(x[:5000] @ slopes)
    slopes[0] = intercept - np.mean(x[:5000] @ slopes)
    return slopes


def logistic(rows, width, target, correlated=False, by_outcome=False, way="matrix", intercept=-0.5):
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(rows + width)
    x = covariates(rng, rows, width, correlated)
    y = (rng.random(rows) < expit(x @ coefficients(rng, x, intercept, 1.2))).astype(float)
    if by_outcome:
        order = np.argsort(y, kind="stable")
        x, y = x[order], y[order]
    data, formula = {"y": y, "X": x}, "y ~ 0 + X"
    if way == "frame":
        data = pd.DataFrame(x[:, 1:]).add_prefix("x")
        formula, data["y"] = "y ~ " + " + ".join(data.columns), y

    def by_hand(p, d):
        eta = d.X @ p.b
        return d.y * eta - jax.nn.softplus(eta)

    def ours():
        model = (
            jl.Model(by_hand, {"b": np.zeros(width)})
            if way == "density"
            else jl.glm(formula, "binomial")
        )
        return answer_of(model.fit(data))

    def scikit():
        fit = LogisticRegression(
            C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-6
        ).fit(x, y)
        chance = expit(x @ fit.coef_[0])
        scaled = x * np.sqrt(chance * (1 - chance))[:, None]
        return fit.coef_[0], np.sqrt(np.diag(np.linalg.inv(scaled.T @ scaled)))

    def statsmodels():
        fit = sm.Logit(y, x, check_rank=False).fit(disp=0)
        return fit.params, fit.bse

    return Race(ours, {"scikit-learn": scikit, "statsmodels": statsmodels}, target)


def poisson_factor(rows, levels, width=5, uneven=False, text=False, by_outcome=False):
    from glum import GeneralizedLinearRegressor

    rng = np.random.default_rng(rows + levels)
    shares = 1 / np.arange(1, levels + 1) if uneven else np.ones(levels)
    group = rng.choice(levels, rows, p=shares / shares.sum())
    x = covariates(rng, rows, width + 1, uneven)
    eta = x @ coefficients(rng, x, 0.0, 0.4) + rng.normal(0, 0.4, levels)[group]
    data = pd.DataFrame(x[:, 1:]).add_prefix("x")
    formula = "y ~ " + " + ".join(data.columns) + " + g"
    data["g"] = pd.Categorical.from_codes(group, [f"g{i:04}" for i in range(levels)])
    data["g"] = data["g"].astype(str) if text else data["g"]
    data["y"] = rng.poisson(np.exp(eta))
    data = data.sort_values("y", ignore_index=True) if by_outcome else data

    def glum():
        # Given columns rather than a formula, which is glum's faster way.
        design = data.drop(columns="y").astype({"g": "category"})
        fit = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True).fit(
            design, data["y"]
        )
        errors = fit.std_errors(
            design, data["y"], dispersion=1.0, robust=False, expected_information=True
        )
        return np.append(fit.intercept_, fit.coef_), errors

    return Race(lambda: answer_of(jl.glm(formula, "poisson").fit(data)), {"glum": glum}, 2)


def zip_logpdf(y, log_rate, zero_logit):
    count = y * log_rate - jnp.exp(log_rate) - jax.scipy.special.gammaln(y + 1)
    return jnp.where(y == 0, jnp.logaddexp(zero_logit, count), count) - jax.nn.softplus(zero_logit)


def zero_inflated(rows, count_width, zero_width, correlated=False, by_outcome=False, way="linear"):
    from scipy.optimize import minimize

    rng = np.random.default_rng(rows + count_width)
    x, z = covariates(rng, rows, count_width, correlated), covariates(rng, rows, zero_width, False)
    y = rng.poisson(np.exp(x @ coefficients(rng, x, 0.7, 0.4)))
    y = y * (rng.random(rows) > expit(z @ coefficients(rng, z, -0.8, 0.7)))
    if by_outcome:
        order = np.argsort(y, kind="stable")
        x, z, y = x[order], z[order], y[order]

    def ours():
        if way == "linear":
            params = {
                "rate": jl.linear("0 + X", link="log"),
                "zero": jl.linear("0 + Z", link="logit"),
            }
            model = jl.Model(lambda p, d: zip_logpdf(d.y, p.raw.rate, p.raw.zero), params)
        else:
            params = {"b": np.zeros(count_width), "g": np.zeros(zero_width)}
            model = jl.Model(lambda p, d: zip_logpdf(d.y, d.X @ p.b, d.Z @ p.g), params)
        return answer_of(model.fit({"y": y, "X": x, "Z": z}))

    def loss(theta, y, x, z):
        return -zip_logpdf(y, x @ theta[:count_width], z @ theta[count_width:]).mean()

    gradient, hessian = jax.jit(jax.value_and_grad(loss)), jax.jit(jax.hessian(loss))

    def scipy():
        arrays = jax.device_put((y.astype(float), x, z))
        start, options = (
            np.zeros(count_width + zero_width),
            {"ftol": 1e-12 if correlated else 1e-10},
        )
        theta = minimize(gradient, start, arrays, "L-BFGS-B", jac=True, options=options).x
        return theta, np.sqrt(np.diag(np.linalg.inv(rows * np.asarray(hessian(theta, *arrays)))))

    return Race(ours, {"SciPy L-BFGS": scipy}, 4)


@cache
def peak_cost():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def cost(x, share, mu, sigma, rate):
        peak = share / (sigma * math.sqrt(2 * math.pi))
        background = (1 - share) * rate / (1 - math.exp(-10 * rate))
        total = 0.0
        for i in numba.prange(len(x)):
            z = (x[i] - mu) / sigma
            total -= math.log(peak * math.exp(-0.5 * z * z) + background * math.exp(-rate * x[i]))
        return total

    return cost


def peak_and_background(rows, share=0.2, in_order=False):
    from iminuit import Minuit

    rng = np.random.default_rng(rows)
    background = -np.log1p(rng.random(rows) * np.expm1(-10 * 0.3)) / 0.3
    x = np.where(rng.random(rows) < share, rng.normal(5, 0.4, rows), background)
    x = np.sort(x) if in_order else x

    def logpdf(p, d):
        falling = p.rate * jnp.exp(-p.rate * d.x) / (1 - jnp.exp(-10 * p.rate))
        return jnp.log(p.share * stats.norm.pdf(d.x, p.mu, p.sigma) + (1 - p.share) * falling)

    def ours():
        params = {
            "share": jl.bounded(0.3, 0, 1),
            "mu": 4.8,
            "sigma": jl.positive(0.5),
            "rate": jl.positive(0.2),
        }
        return answer_of(jl.Model(logpdf, params).fit({"x": x}))

    def iminuit():
        minuit = Minuit(lambda theta: peak_cost()(x, *theta), [0.3, 4.8, 0.5, 0.2])
        minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, [(0, 1), None, (0, None), (0, None)]
        minuit.migrad().hesse()
        return np.array(minuit.values), np.array(minuit.errors)

    return Race(ours, {"iminuit": iminuit}, 4)


RACES = {
    "logistic 1M x 20": partial(logistic, 1_000_000, 20, 3),
    "logistic 1M x 20 correlated sorted": partial(logistic, 1_000_000, 20, 3, True, True),
    "logistic 1M x 20 data frame": partial(logistic, 1_000_000, 20, 3, way="frame"),
    "logistic 1M x 20 own density": partial(logistic, 1_000_000, 20, 3, way="density"),
    "logistic 1M x 20 rare events": partial(logistic, 1_000_000, 20, 3, intercept=-5.5),
    "logistic 600k x 37": partial(logistic, 600_000, 37, 3, True),
    "logistic 2M x 9": partial(logistic, 2_000_000, 9, 3),
    "logistic 200k x 200": partial(logistic, 200_000, 200, 2.5),
    "logistic 200k x 200 correlated sorted": partial(logistic, 200_000, 200, 2.5, True, True),
    "logistic 300k x 130": partial(logistic, 300_000, 130, 2.5),
    "logistic 150k x 270": partial(logistic, 150_000, 270, 2.5, True),
    "poisson 500k, 100 levels": partial(poisson_factor, 500_000, 100),
    "poisson 500k, 500 levels": partial(poisson_factor, 500_000, 500),
    "poisson 500k, 300 uneven text sorted": partial(
        poisson_factor, 500_000, 300, 10, True, True, True
    ),
    "zip 500k x 18": partial(zero_inflated, 500_000, 12, 6),
    "zip 500k x 18 vectors": partial(zero_inflated, 500_000, 9, 9, way="vectors"),
    "zip 700k x 13 correlated sorted": partial(zero_inflated, 700_000, 9, 4, True, True),
    "peak 1M": partial(peak_and_background, 1_000_000),
    "peak 700k faint sorted": partial(peak_and_background, 700_000, 0.03, True),
}

if __name__ == "__main__":
    main(RACES.items(), __doc__)
