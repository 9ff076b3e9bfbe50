"""Nothing hangs, and neither threads, forks nor JAX's settings spoil a fit."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from threading import Barrier

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jax.lax.linalg import triangular_solve
from numpy.testing import assert_allclose
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import jaxlik as jl
from jaxlik import lapack
from jaxlik.optimize.definite import inverse_root


def in_a_new_process(script):
    """A deadlock could not be stopped in this one."""
    imports = "import jax, jax.numpy as jnp, numpy as np, jaxlik as jl\n"
    subprocess.run([sys.executable, "-c", imports + script], check=True, timeout=300)


def test_many_patterns_of_gaps():
    in_a_new_process("""
rng = np.random.default_rng(0)
y = rng.normal(size=(10, 2000)) + rng.normal(size=2000)
y[rng.random(y.shape) < 0.1] = np.nan
assert jl.mvnormal(list("abcdefghij")).fit(dict(zip("abcdefghij", y))).converged
""")


def batched_on_a_cpu(jaxpr):
    """The factorizations of more than one matrix, on the branches that a CPU takes."""
    for equation in jaxpr.eqns:
        if equation.primitive in lapack._FACTORIZATIONS and equation.invars[0].aval.ndim > 2:
            yield equation.primitive.name
        inner = list(jaxprs_in_params(equation.params))
        for part in inner[:1] if equation.params.get("branches_platforms") else inner:
            yield from batched_on_a_cpu(part)


def test_no_batch_reaches_lapack_from_a_loop_a_branch_or_a_derivative(rng):
    def value(matrix):
        def step(total, k):
            solved = jnp.linalg.solve(matrix + k * jnp.eye(3), jnp.ones(3)).sum()
            return total + jax.lax.cond(k > 0, lambda: solved, lambda: 0.0), None

        looped = jax.lax.scan(step, 0.0, jnp.arange(3.0))[0]
        spectrum = jnp.linalg.eigvalsh(matrix)[0] + jnp.linalg.svd(matrix, compute_uv=False)[0]
        triangles = jnp.linalg.cholesky(matrix) + jnp.linalg.qr(matrix)[1]
        return looped + spectrum + triangles.sum()

    slopes = jax.vmap(jax.vmap(jax.grad(value)))
    roots = rng.normal(size=(2, 2, 3, 3))
    matrices = roots @ roots.mT + np.eye(3)
    assert len(set(batched_on_a_cpu(jax.make_jaxpr(slopes)(matrices).jaxpr))) == 6
    assert not list(batched_on_a_cpu(jax.make_jaxpr(lapack.unbatched(slopes))(matrices).jaxpr))
    assert_allclose(jax.jit(lapack.unbatched(slopes))(matrices), jax.jit(slopes)(matrices), 1e-9)


def test_small_triangles_are_solved_as_lapack_solves_them(rng):
    names = "left_side", "lower", "transpose_a", "unit_diagonal"

    def every_way(a, b):
        ways = (dict(zip(names, way, strict=True)) for way in product((True, False), repeat=4))
        return [triangular_solve(a, b if way["left_side"] else b.mT, **way) for way in ways]

    a, b = rng.normal(size=(5, 3, 3)), rng.normal(size=(5, 3, 2))
    for got, expected in zip(lapack.unbatched(every_way)(a, b), every_way(a, b), strict=True):
        assert_allclose(got, expected, 1e-10)


@pytest.mark.parametrize("size", [3, 30])
def test_no_batch_reaches_lapack_from_solve_under_vmap(size):
    def error(x):
        return jl.glm("y ~ 0 + X", "poisson").solve({"X": x, "y": np.ones(40)}).se.mu.sum()

    traced = jax.make_jaxpr(jax.vmap(jax.grad(error)))(np.ones((5, 40, size)))
    assert not list(batched_on_a_cpu(traced.jaxpr))


@pytest.mark.parametrize("size", [4, 26])
def test_inverse_root_and_its_slope_under_vmap(rng, size):
    factors = rng.normal(size=(3, size, 2 * size))
    matrices = factors @ factors.mT
    roots = jax.vmap(inverse_root)(matrices)
    assert_allclose(roots, np.linalg.inv(np.linalg.cholesky(matrices)).mT, atol=1e-12)
    slopes = jax.vmap(jax.grad(lambda m: (inverse_root(m) ** 2).sum()))(matrices)
    assert_allclose(slopes, -np.linalg.matrix_power(matrices, -2), atol=1e-12)


def test_a_density_with_a_covariance_for_each_row(rng):
    errors = rng.uniform(0.2, 1, (300, 2))
    y = rng.normal(size=(300, 2)) * np.hypot(1, errors)

    def density(p, d):
        return jax.scipy.stats.multivariate_normal.logpdf(d.y, p.mean, p.cov + jnp.diag(d.e**2))

    model = jl.Model(density, {"mean": np.zeros(2), "cov": jl.covariance(np.eye(2))})
    fit = model.fit({"y": y, "e": errors})
    covs = fit.params.cov + errors[:, :, None] ** 2 * np.eye(2)
    weights = np.linalg.inv(covs)
    weighted_mean = np.linalg.solve(weights.sum(axis=0), np.einsum("nij,nj->i", weights, y))
    assert_allclose(fit.params.mean, weighted_mean, 1e-7)
    rows = map(stats.multivariate_normal.logpdf, y - fit.params.mean, [None] * 300, covs)
    assert fit.loglik == pytest.approx(sum(rows))
    posterior = fit.log_posterior(lambda p: -jnp.trace(p.cov))
    assert not list(batched_on_a_cpu(jax.make_jaxpr(jax.grad(posterior))(posterior.mode).jaxpr))


def test_threaded_fits_give_blas_its_threads_back(rng):
    data = {"X": rng.normal(size=(200, 60)), "y": rng.normal(size=200)}
    both_started = Barrier(2, timeout=120)

    def fit(_):
        first = [True]
        return jl.glm("y ~ 0 + X").fit(
            data, callback=lambda _: first and first.pop() and both_started.wait()
        )

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as threads:
        for _ in range(5):
            assert all(fit.converged for fit in threads.map(fit, range(2)))
            assert {b["num_threads"] for b in threadpool_info() if b["user_api"] == "blas"} == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_reads_results_and_refuses_work():
    in_a_new_process("""
import multiprocessing
data = {"x": np.arange(9.0), "y": np.arange(9) % 4}
model = jl.glm("y ~ x", "poisson")
VERBS = [
    lambda: model.fit(data),
    lambda: model.fit_many(data, by=np.arange(9) % 2),
    lambda: model.solve(data),
    lambda: model.loglik([0, 0], data),
    lambda: model.check(data),
    lambda: fit.predict(data),
    lambda: fit.derive(lambda p: p.x),
    lambda: fit.confint(method="profile"),
    lambda: fit.simulate(),
    lambda: fit.bootstrap(5),
    lambda: fit.posterior(),
]

def work(number):
    try:
        return repr(VERBS[number]() if number >= 0 else fit.table())
    except jl.Error as error:
        return str(error)

def forked(numbers):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(work, numbers).get(60)

assert "Intercept" in forked([0])[0]  # JAX had not started
fit = model.fit(data)
table, *refusals = forked(range(-1, len(VERBS)))
assert table == repr(fit.table())
assert all("spawn" in refusal for refusal in refusals), refusals
""")


@contextmanager
def strict_settings():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.default_prng_impl("rbg"),
        jax.threefry_partitionable(False),
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.debug_key_reuse(True),
        jax.check_tracer_leaks(True),
    ):
        yield


def test_strict_settings_change_no_answer(line):
    model = jl.glm("y ~ x", "normal", left=0)

    def answers():
        fit = model.fit(line)
        fits = model.fit_many(line, by=np.arange(80) % 2)
        draws = fit.bootstrap(20, "parametric")
        return [
            fit.table(),
            fit.predict(),
            fit.simulate(2).values,
            fit.derive(lambda p: p.x / p.sigma).confint(method="profile"),
            draws.derive(lambda p: p.x**2).table(),
            fits.derive(lambda p: p.x**2).se,
            jl.lr_test(jl.glm("y ~ 1", "normal", left=0).fit(line), fit).pvalue,
        ]

    with strict_settings(), jax.disable_jit(), jax.transfer_guard("disallow"):
        strict = answers()
        assert jax.config.jax_numpy_rank_promotion == "raise"
    for got, expected in zip(strict, answers(), strict=True):
        assert_allclose(got, expected, 1e-12)


def test_strict_settings_leave_a_family_differentiable_in_the_users_program():
    y = jnp.array([0.5, 1.0, 4.0])

    def total(log_mean):
        return jl.families.gamma.logsf(y, mu=jnp.exp(log_mean[0]), shape=1.0).sum()

    with strict_settings():
        assert_allclose(jax.hessian(total)(jnp.zeros(1)), [[-5.5]])  # of -sum(y) exp(-log_mean)


def test_a_warning_points_at_the_users_line():
    with pytest.warns(jl.FitWarning) as caught:
        jl.glm("y ~ x", "poisson").fit({"x": np.arange(9.0), "y": np.zeros(9)})
    assert caught[0].filename == __file__
