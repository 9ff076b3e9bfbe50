"""A regression's predictors may not read its outcome, but may read its past or its baseline."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlik as jl


@pytest.fixture
def data(line):
    return line.assign(y=np.exp(line.y / 3), cause=np.arange(80) % 3, start=0.0)


@pytest.mark.parametrize(
    "model",
    [
        jl.cox("y ~ x + x:log(y)"),
        jl.cox("y ~ x + x:log(y)", entry="start"),
        jl.cox("y ~ x", strata="y > 2"),
        jl.cox("y ~ x + C(cause)", event="cause == 1"),
        jl.glm("y ~ x + I(y > 2)", "weibull"),
        jl.glm("log(y) ~ x + y"),
        jl.glm("y ~ x + I(y - y.mean())"),
        jl.glm("I(y - x) ~ x + y"),
        jl.glm("y ~ x", "gamma", offset="log(y)"),
        jl.glm("y ~ x", formulas={"sigma": "bs(y, df=3)"}),
    ],
)
def test_a_leak_is_refused(model, data):
    with pytest.raises(jl.ModelError, match="its own predictors"):
        model.fit(data)


def test_a_baseline_and_a_lag_are_no_leaks(data):
    change = jl.glm("I(y - x) ~ x").fit(data)
    assert_allclose(change.params.mu[::-1], np.polyfit(data.x, data.y - data.x, 1))
    lagged = jl.glm("y ~ np.roll(y, 1)").fit(data)
    assert_allclose(lagged.params.mu[::-1], np.polyfit(np.roll(data.y, 1), data.y, 1))


def test_rows_that_are_split_where_the_term_changes(data):
    early = data.assign(y=np.minimum(data.y, 2), died=data.y <= 2)
    split = pd.concat([early, data[data.y > 2].assign(start=2.0, died=True)], ignore_index=True)
    at = [0.5, -0.3]
    by_end, by_start = (
        jl.cox(f"y ~ x + I(x * ({late}))", event="died", entry="start").loglik(at, split)
        for late in ("y > 2", "start == 2")
    )
    assert by_end == by_start
