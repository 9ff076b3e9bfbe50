"""Cox's model where the predictor spans more than the floats can hold as an exponential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import jaxlik as jl

N = 40


def study(rng, **options):
    X = rng.normal(size=(N, 2))
    time = np.ceil(20 * rng.exponential(np.exp(-X @ [0.7, 0.7]))) + 1
    data = {"X": X, "time": time, "died": rng.random(N) < 0.8, "site": np.arange(N) % 3}
    data["start"] = time * rng.uniform(-0.5, 0.9, N)
    return jl.cox("time ~ X", event="died", **options), data


def efron(b, data, options):
    """The partial likelihood and its two derivatives, one risk set at a time."""
    X, time = data["X"], data["time"]
    site = data["site"] * ("strata" in options)
    start = data["start"] if "entry" in options else -np.inf
    value, score, information = 0.0, 0.0, 0.0
    for when, where in {*zip(time[data["died"]], site[data["died"]], strict=True)}:
        rows = (site == where) & (time >= when) & (start < when)
        tied = (data["died"] & (time == when))[rows]
        for k, own in enumerate(X[rows][tied]):
            x = X[rows] - own
            logs = x @ b + np.log(1 - tied * k / tied.sum())
            mean = softmax(logs) @ x
            value -= logsumexp(logs)
            score -= mean
            information += (x - mean).T * softmax(logs) @ (x - mean)
    return value, score, information


@pytest.mark.parametrize("options", [{}, {"strata": "site"}, {"entry": "start"}])
def test_extreme_markers(rng, options):
    model, data = study(rng, **options)
    for row, marker in (0, 99_999_999), (1, 9999):
        data["X"][row, 0], data["time"][row], data["start"][row] = marker, 0.5 + row, -1
        data["died"][row] = True
    data["X"][-1, 0], data["died"][-1] = -99_999_999, False
    fit = model.fit(data)
    value, score, information = efron(np.asarray(fit.params), data, options)
    assert fit.converged
    assert fit.loglik == pytest.approx(value, abs=1e-8)
    assert_allclose(score, 0, atol=1e-5)
    assert_allclose(fit.se, np.diag(np.linalg.inv(information)) ** 0.5, 1e-6)
    for far in [300.0, -500.0], [-40.0, 3.0]:
        assert model.loglik(far, data) == pytest.approx(efron(far, data, options)[0], 1e-10)


def test_a_row_that_is_certain_to_die_first_changes_nothing(rng):
    model, data = study(rng)
    data["X"][0, 0], data["time"][0], data["died"][0] = 9999, 0.5, True
    fit = model.fit(data)
    rest = model.fit({name: column[1:] for name, column in data.items()})
    assert_allclose(fit.with_cov("sandwich").se, rest.with_cov("sandwich").se, 1e-6)
    new = {"X": np.array([[0.0, 0], [1, 1], [9999, 0]])}
    assert_allclose(
        fit.predict(new, "survival", 10)[:2], rest.predict(new, "survival", 10)[:2], 1e-6
    )
    assert_allclose(fit.predict(new, "survival", 0.1).estimate, 1)
