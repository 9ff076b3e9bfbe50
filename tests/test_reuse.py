"""Compiled code is reused for the same computation, and for no other."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.stats import norm, poisson

import jaxlik as jl
from jaxlik.likelihood import tracing
from jaxlik.likelihood.fingerprint import Fingerprint
from jaxlik.likelihood.integration import Groups

DATA = {"y": np.arange(5.0)}
NUMBER = jax.ShapeDtypeStruct((), float)


def located(centre):
    return jl.Model(
        lambda p, d: norm.logpdf(d.y, centre(p.mu)),
        {"mu": 0.0},
        response="y",
        mean=lambda p, d: centre(p.mu),
    )


def value_of(function):
    graph, constants = tracing.trace(function, [NUMBER])
    known = dict(zip(graph.inputs, [*constants, 0.0], strict=True))
    return graph.evaluate([graph.output], known)[0]


def in_a_loop(helper):
    def body(_, x):
        return helper(x)

    return lambda x: lax.fori_loop(0, 1, body, x)


def with_the_labels_of_jax(helper):
    helper.__code__ = helper.__code__.replace(co_filename=jnp.__file__)
    return jax.jit(functools.wraps(jnp.sum)(helper))


@pytest.mark.parametrize(
    "cached",
    [
        in_a_loop,
        with_the_labels_of_jax,
        jax.checkpoint,
        lambda f: jax.jit(f, inline=True),
        lambda f: jax.jit(jnp.vectorize(f)),
        lambda f: jax.jit(jax.grad(lambda x: x * f(x))),
        lambda f: lambda x: lax.cond(x < 1, f, f, x),
        lambda f: lambda x, jitted=jax.jit(f, inline=True): f(x) * 0 + jitted(x),  # noqa: B008
    ],
)
def test_a_change_behind_a_cache_of_jax(cached):
    shift = [1.0]
    function = cached(lambda x: x + shift[0])
    assert [value_of(function), value_of(function)] == [1, 1]
    shift[0] = 2.0
    assert value_of(function) == 2


def test_solve_sees_a_change_behind_a_jit():
    shift = [1.0]
    model = located(jax.jit(lambda x: x + shift[0]))
    first = model.solve(DATA).params.mu
    shift[0] = 5.0
    assert [first, model.solve(DATA).params.mu] == pytest.approx([1, -3])


@pytest.mark.parametrize("looped", [False, True])
def test_a_graph_keeps_no_array_of_the_caller(looped):
    def reading(shift):
        helper = jax.jit(lambda x: x + jnp.sum(shift))
        return in_a_loop(helper) if looped else helper

    first = np.ones(3)
    assert value_of(reading(first)) == 3
    first[0] = 10
    assert value_of(reading(np.ones(3))) == 3
    assert value_of(reading(first)) == 12


def test_a_jax_array_that_is_deleted_after_the_fit():
    shift = jnp.ones(1)
    fit = located(lambda x: x + jnp.sum(shift)).fit(DATA)
    shift.delete()
    assert fit.test({"mu": -1}, "lr").statistic == pytest.approx(20)


def with_derivative(order, value):
    """Zero, with derivatives of zero, but for one."""
    function = jax.custom_jvp(lambda x: x * 0 + (value if order == 0 else 0.0))
    function.defjvps(lambda dx, _, x: with_derivative(order - 1, value)(x) * dx)
    return function


@pytest.mark.parametrize("order", [1, 2, 4])
def test_rules_that_differ_at_one_order(order):
    def derivative(value):
        function = with_derivative(order, value)
        for _ in range(order - 1):
            function = jax.grad(function)
        return jl.Model(lambda p, d: function(p.a) * d.y, {"a": 0.0}).score([0.0], DATA)["a"]

    assert [derivative(1.0), derivative(2.0)] == [10, 20]


def test_a_rule_is_frozen_to_every_order():
    def growth(rate):
        function = jax.custom_jvp(lambda x: jnp.exp(rate[0] * x))
        function.defjvps(lambda dx, value, _: rate[0] * value * dx)
        return tracing.trace(function, [NUMBER]).graph

    rate = [2.0]
    graph = growth(rate)
    rate[0] = 3.0
    assert growth([2.0]) is graph
    assert growth(rate) is not graph

    def value(x):
        return graph.evaluate([graph.output], {graph.inputs[0]: x})[0]

    assert jax.grad(jax.grad(jax.grad(value)))(0.0) == 8


def test_a_backward_rule_that_reads_a_global(compiles):
    factor = [1.0]
    scaled = jax.custom_vjp(lambda x: factor[0] * x)
    scaled.defvjp(lambda x: (factor[0] * x, None), lambda _, slope: (factor[0] * slope,))
    model = located(scaled)
    first = model.fit(DATA)
    before = compiles()
    assert model.fit(DATA).params.mu == pytest.approx(2)
    assert compiles() == before
    assert first.test({"mu": 0}, "lr").statistic == pytest.approx(20)
    factor[0] = 2.0
    second = model.fit(DATA)
    assert [second.params.mu, second.se.mu] == pytest.approx([1, 20**-0.5])
    with pytest.raises(jl.ModelError, match="changed"):
        first.with_cov("sandwich")


def test_roots_that_differ_only_in_their_equation():
    def slope(factor):
        def root(a):
            return lax.custom_root(
                lambda x: x - factor * a, a, lambda _, x: x, lambda linear, y: y / linear(1.0)
            )

        return jl.Model(lambda p, d: root(p.a) * d.y, {"a": 0.0}).score([0.0], DATA)["a"]

    assert [slope(1.0), slope(2.0)] == [10, 20]


def test_a_root_has_not_changed(compiles):
    def cube_root(a):
        return lax.custom_root(
            lambda x: x**3 - jnp.exp(a),
            1.0,
            lambda *_: jnp.exp(a / 3),
            lambda linear, y: y / linear(1.0),
        )

    fit = located(cube_root).fit(DATA)
    assert fit.params.mu == pytest.approx(np.log(8))
    assert np.asarray(fit.residuals("response")) == pytest.approx(DATA["y"] - 2)
    before = compiles()
    located(cube_root).fit(DATA)
    assert compiles() == before


def test_callbacks(compiles):
    outside = [0.0]

    def model(inside):
        def centre(x):
            return x + jax.pure_callback(lambda: np.float64(inside + outside[0]), NUMBER)

        return located(centre)

    first = model(1.0).fit(DATA)
    assert [first.params.mu, model(3.0).fit(DATA).params.mu] == pytest.approx([1, -1])
    before = compiles()
    assert model(1.0).fit(DATA).params.mu == pytest.approx(1)
    assert compiles() == before
    assert first.test({"mu": -1}, "lr").statistic == pytest.approx(20)
    outside[0] = 5.0
    assert model(1.0).fit(DATA).params.mu == pytest.approx(-4)
    with pytest.raises(jl.ModelError, match="changed"):
        first.test({"mu": -1}, "lr")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: poisson.logpmf(2, jax.nn.softplus(x)),
        lambda x: jax.vmap(norm.logcdf)(x[None])[0],
        lambda x: jnp.linalg.solve(jnp.eye(2) * x, jnp.ones(2))[0],
        lambda x: jl.special.log_gamma_tails(x, x)[0],
    ],
)
def test_the_rules_of_jax_and_jaxlik_take_the_quick_path(function):
    """This fails if JAX changes the private objects that `fingerprint` reads."""
    calls = []

    def counted(x):
        calls.append(x)
        return function(x)

    graph = tracing.trace(counted, [NUMBER]).graph
    assert not graph.opaque
    calls.clear()
    with tracing.afresh():
        assert tracing.trace(counted, [NUMBER]).graph is graph
    assert len(calls) == 1
    assert tracing.route_of(counted) not in tracing._hiding


def test_a_lag_is_known_by_what_it_does():
    def enrollment(x, b):
        return b * x

    def fitted(centre):
        return jl.Model(lambda p, d: norm.logpdf(d.y, centre(d.y / 2, p.b)), {"b": 0.0}).fit(DATA)

    assert fitted(jax.jit(enrollment)).params.b == pytest.approx(2)
    for shift in 1, -1, jnp.array(1):
        with pytest.raises(jl.ModelError, match="joint=True"):
            fitted(lambda x, b, shift=shift: b * jnp.roll(x, shift))


def test_the_rule_for_random_effects_needs_no_tracing_to_be_known_again():
    groups = Groups(lambda effects: -(effects[0] ** 2), jnp.arange(3), 3, 1)
    assert not Fingerprint(jax.make_jaxpr(groups.modes)().jaxpr).opaque
