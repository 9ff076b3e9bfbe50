"""Knots and centres are the same for a table of counts as for the rows that it stands for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import least_squares, with_ones

import jaxlik as jl
from jaxlik.streaming import survey

TERMS = [
    "scale(x)",
    "poly(x, 3)",
    "bs(x, df=5)",
    "bs(x, df=5, lower_bound=0.1, upper_bound=9, extrapolation='clip')",
    "cr(x, df=4, constraints='center')",
    "I(center(x) ** 2) + scale(log(x))",
]


@pytest.fixture
def counted(rng):
    x = rng.lognormal(size=300)
    counts = rng.integers(0, 3, 300) + 40 * (x > 3)
    counts[x.argmin()] = 900  # a sample is likely to miss this row
    return pd.DataFrame({"x": x, "y": np.log(x) + rng.normal(size=300), "n": counts})


@pytest.mark.parametrize("terms", TERMS)
def test_in_memory_and_on_a_stream(counted, terms, monkeypatch):
    model = jl.glm(f"y ~ {terms}")
    expected = model.fit(counted.loc[counted.index.repeat(counted.n)])
    monkeypatch.setattr(survey, "_MOST_ROWS", 120)
    for data in counted, jl.stream([counted[:100], counted[100:]]):
        fit = model.fit(data, weights="n")
        assert_allclose([fit.params, fit.se], [expected.params, expected.se], 1e-6)


def test_many_fits_share_the_constants_of_all_their_counts(counted):
    x, y = counted.x.to_numpy(), counted.y.to_numpy()
    counts = np.array([counted.n + 1, counted.n[::-1] + 1])
    fits = jl.glm("y ~ scale(x)").fit_many({"x": x, "y": y}, weights=counts)
    pooled = np.repeat(x, counts.sum(axis=0))
    scaled = np.repeat(x - pooled.mean(), counts[1]) / pooled.std(ddof=1)
    assert_allclose(fits[1].params, least_squares(with_ones(scaled), np.repeat(y, counts[1]))[0])
