"""The accelerator's path. Without one, the CPU takes that path in its place."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from numpy.testing import assert_allclose, assert_array_equal
from oracles import answer, assert_fit, canonical_glm, with_ones

import jaxlik as jl
from jaxlik import device
from jaxlik.data import blocks
from jaxlik.data.source import InPlace
from jaxlik.data.threads import pool
from jaxlik.likelihood import kernels

ROWS = 2500
POISSON = jl.glm("y ~ 0 + X", "poisson")


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    """Its sizes are shrunk, so that a few rows are resident and fill several blocks."""
    monkeypatch.setattr(device, "on_accelerator", lambda: True)
    monkeypatch.setattr(device, "_LEAST_RESIDENT", 1000)
    monkeypatch.setattr(blocks, "_ACCELERATOR_ROWS", 1024)


@pytest.fixture
def counts(rng):
    x = with_ones(*rng.normal(size=(2, ROWS)))
    return {"X": x, "y": rng.poisson(np.exp(0.3 * x[:, 1]))}


def resident(data):
    return jax.tree.map(jnp.asarray, data)


def buffers_of(fit):
    return [buffer for block in fit._solution.problem.source.blocks for buffer in block.buffers]


def own_poisson(p, d):
    return d.y * (d.X @ p.b) - jnp.exp(d.X @ p.b)


@pytest.mark.parametrize("model", [POISSON, jl.Model(own_poisson, {"b": np.zeros(3)})])
def test_resident_arrays_are_read_in_place(counts, model):
    data = resident(counts)
    fit = model.fit(data)
    assert_fit(fit, canonical_glm(*counts.values(), "poisson"), 1e-6)
    assert all(isinstance(buffer, InPlace) for buffer in buffers_of(fit))
    assert any(buffer.arrays[0] is data["X"] for buffer in buffers_of(fit))


def test_resident_vectors_serve_as_terms_and_offsets(counts, rng):
    x, y, shift = *counts.values(), rng.normal(size=ROWS) / 5
    data = resident({"a": x[:, 1], "b": x[:, 2], "y": y, "shift": shift})
    fit = jl.glm("y ~ a + b", "poisson", offset="shift").fit(data)
    assert_fit(fit, canonical_glm(x, y, "poisson", shift), 1e-6)
    on_host = [buffer for buffer in buffers_of(fit) if not isinstance(buffer, InPlace)]
    assert len(on_host) == len(fit._solution.problem.source.blocks)  # the intercept
    mean = np.exp(x @ fit.params.mu + shift)
    assert_allclose(fit.predict().estimate, mean)
    assert_allclose(fit.residuals(), y - mean, atol=1e-10)


def test_every_place_of_the_data_gives_one_fit(counts, rng):
    x, y = counts.values()
    more = {"g": rng.integers(0, 5, ROWS), "w": rng.integers(0, 3, ROWS), "a": x[:, 1].copy()}
    more["a"][7] = np.nan
    model = jl.glm("y ~ C(g) + a + np.exp(a)", "poisson")
    kept = ~np.isnan(more["a"])
    design = with_ones(*(more["g"] == k for k in range(1, 5)), more["a"], np.exp(more["a"]))
    repeated = np.repeat(np.flatnonzero(kept), more["w"][kept])
    for data in more | {"y": y}, resident(more | {"y": y}):
        fit = model.fit(data, weights="w", missing="drop")
        assert_fit(fit, canonical_glm(design[repeated], y[repeated], "poisson"), 1e-6)
        assert np.isfinite(fit.with_cov(cluster="g").se["a"])


def test_resident_columns_that_are_read_while_tracing(rng):
    groups = np.arange(1200) % 6
    y = groups + rng.normal(size=1200)
    means = np.bincount(groups, y) / 200
    data = resident({"g": groups[:, None], "y": y, "x": np.arange(1200) // 6 % 2 * 1.0})
    by_index = jl.Model(lambda p, d: -((d.y - p.mean[d.g]) ** 2), {"mean": np.zeros(6)})
    assert_allclose(by_index.fit(data).params.mean, means)
    balanced = jl.glm("y ~ x + (1 | g)", reml=True).fit(data)
    assert balanced.params["x"] == pytest.approx(np.polyfit(np.asarray(data["x"]), y, 1)[0])


@pytest.mark.parametrize(
    ("column", "value", "words"), [("y", 0.5, "0.5 in row 2100"), ("X", np.inf, "inf in row 2100")]
)
def test_a_bad_resident_value_is_named(counts, column, value, words):
    counts[column] = counts[column] * 1.0
    counts[column][2100] = value
    with pytest.raises(jl.DataError, match=words):
        POISSON.fit(resident(counts))


def test_a_warm_pass_moves_no_rows(counts):
    for data in counts, resident(counts):
        likelihood = POISSON.fit(data)._solution.target.likelihood
        run = partial(likelihood.kernel(kernels.second_order), jnp.zeros(3))
        with jax.transfer_guard("disallow"):
            values = [run(block)[0] for block in likelihood.source.blocks]
        assert sum(map(float, values)) == pytest.approx(POISSON.loglik(np.zeros(3), counts))


def test_resident_stacks_give_each_fit_and_each_verdict(counts, rng):
    x = counts["X"][:50]
    y = rng.poisson(np.exp(0.3 * x[:, 1]), (90, 50)) * 1.0
    y[3], y[60, 4] = 0, -1
    with pytest.warns(jl.FitWarning, match="88 converged"):
        fits = POISSON.fit_many({"X": x}, each={"y": (given := jnp.asarray(y))})
    assert fits._solutions.cohort.members.own["y"] is given
    assert_array_equal(fits.status[[3, 60]], ["diverged", "invalid"])
    for k in 0, 59, 89:
        expected = canonical_glm(x, y[k], "poisson")
        assert_allclose([part[k] for part in answer(fits)], expected, 1e-6)
        assert_fit(fits[k], expected, 1e-6)


def test_ragged_groups_of_resident_columns(counts):
    groups = np.arange(ROWS) ** 2 // 10**6
    fits = POISSON.fit_many(resident(counts | {"g": groups}), by="g")
    expected = canonical_glm(*(part[groups == 4] for part in counts.values()), "poisson")
    assert_allclose([part[4] for part in answer(fits)], expected, 1e-6)


def test_sums_in_another_order_are_not_taken_for_changed_data(rng):
    x = with_ones(*rng.normal(size=(49, ROWS)) / 10)
    fit = POISSON.fit({"X": x, "y": rng.poisson(1, ROWS)})
    likelihood, theta = fit._solution.target.likelihood, fit._solution.estimate.theta
    value, score, _ = likelihood.expand(theta, False)
    assert likelihood.repeats(theta, False, value * (1 + 1e-15), score + 1e-13)
    x[5, 1] += 1e-3
    with pytest.raises(jl.DataError, match="changed"):
        fit.marginal_effects()


def test_workers_use_their_callers_device():
    place = jax.devices("cpu")[-1]
    with jax.default_device(place):
        assert pool("blocks").submit(lambda: jax.config.jax_default_device).result() is place
    assert pool("blocks").submit(lambda: jax.config.jax_default_device).result() is not place


def test_kernels_lower_for_cuda(counts, monkeypatch):
    lowered, compiled = set(), kernels.compiled

    def exporting(kernel, *static):
        def run(*arguments):
            if (kernel, *static) not in lowered:
                lowered.add((kernel, *static))
                export.export(compiled(kernel, *static), platforms=["cuda"])(*arguments)
            return compiled(kernel, *static)(*arguments)

        return run

    monkeypatch.setattr(kernels, "compiled", exporting)
    fit = POISSON.fit(resident(counts))
    fit.predict(), fit.with_cov("sandwich"), fit.residuals(), fit.derive(lambda p: p.mu.sum())
    fit.bootstrap(4)
    used = {kernel for kernel, *_ in lowered}
    assert {kernels.second_order, kernels.predictions, kernels.in_batch} <= used


def test_solve_closes_over_a_resident_matrix(counts):
    x = jnp.asarray(counts["X"])
    solved = jax.jit(lambda y: POISSON.solve({"X": x, "y": y}))(counts["y"])
    assert_allclose(answer(solved), canonical_glm(*counts.values(), "poisson"), 1e-6)


@pytest.mark.parametrize("family", ["normal", "negbin", "weibull", "zip"])
def test_solve_needs_no_callback_to_the_host(family):
    def estimate(y):
        return jl.glm("y ~ 0 + x", family).solve({"x": np.arange(9.0), "y": y}).loglik

    exported = export.export(jax.jit(estimate), platforms=["cuda"])(np.ones(9))
    assert "python_gpu_callback" not in exported.mlir_module()  # export refuses one too
