"""A fit's values keep their labels in pandas, in a dict and in NumPy."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlik as jl

MODEL = jl.glm("y ~ x")


def test_one_fit(line):
    fit = MODEL.fit(line)
    slope, intercept = np.polyfit(line.x, line.y, 1)
    sigma = np.std(line.y - slope * line.x)
    expected = {"Intercept": intercept, "x": slope, "sigma": sigma}
    for found in pd.Series(fit.params).to_dict(), dict(fit.params), copy.copy(fit.params):
        assert dict(found) == pytest.approx(expected)
    frame = pd.DataFrame({"estimate": fit.params, "se": fit.se})
    pd.testing.assert_frame_equal(frame, fit.table()[["estimate", "se"]], check_names=False)
    assert list(pd.DataFrame([fit.params, fit.se])) == fit.labels
    assert_allclose(np.asarray([fit.params, fit.se]), frame.T)
    assert_allclose(fit.params.mu, [intercept, slope])
    assert MODEL.loglik(dict(fit.params), line) == pytest.approx(fit.loglik)
    with pytest.raises(TypeError, match="read-only"):
        fit.params["x"] = 0


def test_many_fits(line):
    fits = MODEL.fit_many(line[["x"]], each={"y": [line.y, 2 * line.y]})
    frame = pd.DataFrame(fits.params)
    assert list(frame) == ["Intercept", "x", "sigma"]
    assert_allclose(frame.x, np.polyfit(line.x, line.y, 1)[0] * np.array([1, 2]))
    assert_allclose(np.asarray(fits.params), frame)
