"""Answers from textbook formulas in NumPy, and the small models that many tests share."""

import numpy as np
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlik as jl

LINE = {"a": 0.0, "b": 0.0, "sigma": jl.positive(1.0)}


def line_density(p, d):
    return norm.logpdf(d.y, p.a + p.b * d.x, p.sigma)


def with_ones(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def least_squares(x, y):
    """ML estimates and standard errors of the coefficients, then of sigma."""
    q, r = np.linalg.qr(x)
    beta = np.linalg.solve(r, q.T @ y)
    sigma = np.sqrt(np.mean((y - x @ beta) ** 2))
    errors = sigma * np.linalg.norm(np.linalg.inv(r), axis=1)
    return np.append(beta, sigma), np.append(errors, sigma / np.sqrt(2 * len(y)))


def canonical_glm(x, y, family, offset=0.0):
    """Logistic or Poisson regression by iteratively reweighted least squares."""
    y, offset = np.asarray(y, float), np.asarray(offset)
    mean = (y + 0.5) / 2 if family == "binomial" else y + 0.5
    eta = np.log(mean / (1 - mean)) if family == "binomial" else np.log(mean)
    for _ in range(14):
        weight = mean * (1 - mean) if family == "binomial" else mean
        information = x.T @ (x * weight[:, None])
        beta = np.linalg.solve(information, x.T @ (weight * (eta - offset) + y - mean))
        eta = x @ beta + offset
        mean = expit(eta) if family == "binomial" else np.exp(eta)
    return beta, np.sqrt(np.diag(np.linalg.inv(information)))


def assert_fit(fit, expected, tolerance=1e-7):
    """The estimates are within `tolerance` standard errors, and those are as close."""
    estimates, errors = map(np.asarray, expected)
    assert fit.converged, fit.status
    assert_allclose((np.asarray(fit.params) - estimates) / errors, 0, atol=tolerance)
    assert_allclose(np.asarray(fit.se), errors, rtol=tolerance)


def answer(fit):
    return np.asarray(fit.params), np.asarray(fit.se)


def large_sample(fit):
    """The fit, or the fits, with the figures that these formulas give."""
    return fit.with_cov("observed", small_sample=False)
