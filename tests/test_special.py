"""Every special function against mpmath, in value and in first and second derivatives."""

import itertools
import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from mpmath.calculus.quadrature import GaussLegendre
from numpy.testing import assert_allclose, assert_array_equal

from jaxlik import special

INF, NAN = math.inf, math.nan
SIGNS_OF_MINUS_X = np.array([1, -1, 1, 1, -1, -1, 1])  # in the table of a function of (x, df)


def to_second_order(function):
    """A function of points, giving [point, output, (value, gradient, flat Hessian)]."""

    def outputs(point):
        values = jnp.atleast_1d(jnp.asarray(function(*point)))
        return values, values

    def first(point):
        gradient, values = jax.jacrev(outputs, has_aux=True)(point)
        return gradient, (values, gradient)

    def table(point):
        hessian, (values, gradient) = jax.jacfwd(first, has_aux=True)(point)
        return jnp.column_stack([values, gradient, hessian.reshape(len(values), -1)])

    return jax.jit(jax.vmap(table))


def exact_table(function, point):
    """The value, gradient and flat Hessian, by differences at mpmath's working precision."""
    point, units = [mp.mpf(value) for value in point], np.eye(len(point), dtype=int)
    orders = [0 * units[0], *units, *(i + j for i in units for j in units)]
    orders = [tuple(order.tolist()) for order in orders]
    found = {order: mp.diff(function, point, order) for order in set(orders)}
    return [found[order] for order in orders]


def assert_tables(points, ours, exact, rtol=1e-10, atol=1e-300):
    for point, found, expected in zip(points, np.asarray(ours), exact, strict=True):
        assert_allclose(found, np.array(expected, float), rtol, atol, err_msg=f"at {point}")


def around(*edges):
    return [edge * factor for edge in edges for factor in (0.999, 1.001)]


def log_cdf_pair(cdf):
    """Both log tails of a symmetric distribution."""

    def below(x, *shapes):
        return mp.log(cdf(x, *shapes)) if x < 0 else mp.log1p(-cdf(-x, *shapes))

    return [below, lambda x, *shapes: below(-x, *shapes)]


def stirling(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def rising(x, k):
    return mp.loggamma(x + k) - mp.loggamma(x) - k * mp.log(x)


# name: (one exact function for each output, points)
CLOSED_FORMS = {
    "log1p_ratio": (
        [lambda x: mp.log1p(x) / x if x else mp.mpf(1)],
        [0, 1e-9, -0.999, -0.3, 2, 1e12, *around(-0.06, 0.06)],
    ),
    "expm1_ratio": (
        [lambda x: mp.expm1(x) / x if x else mp.mpf(1)],
        [0, 1e-9, -700, -30, 3, 600, *around(-0.5, 0.5)],
    ),
    "log1mexp": (
        [lambda x: mp.log1p(-mp.exp(x))],
        [-1e-20, -1e-3, -5, -40, -600, *around(-math.log(2))],
    ),
    "log_difference": (
        [lambda a, b: a + mp.log1p(-mp.exp(b - a))],
        [(0, -1e-9), (-1, -3), (-1e4, -1e4 - 0.5), (2, -60)],
    ),
    "log_sum": (
        [lambda a, b: mp.log(mp.exp(a) + mp.exp(b))],
        [(0, 0), (-1, 3), (-1e4, -1e4 - 0.5), (800, 795)],
    ),
    "logistic": ([lambda x: 1 / (1 + mp.exp(-x))], [-300, -40, -1, 0, 0.5, 40]),
    "stirling_error": ([stirling], [1e-8, 1e-3, 0.5, 1, 3, *around(10), 10, 200, 1e12]),
    "log_beta": (
        [lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)],
        [(2, 2), (3, 3), (8, 3), (1e-3, 5), (1e12, 0.5), (0.5, 1e12), (1e9, 1e9)],
    ),
    "log_rising_ratio": ([rising], [(0.01, 3), (2, 0.5), (7, 40), (30, 2), (100, 1e6)]),
    "log_logistic_tails": (
        log_cdf_pair(lambda x: 1 / (1 + mp.exp(-x))),
        [-300, -40, -1, 0, 0.5, 40],
    ),
    "log_normal_tails": (
        log_cdf_pair(mp.ncdf),
        [-1e5, -50, -20.5, *around(-12), -5, 0, 1, 7.9, 20],
    ),
    "log_gumbel_tails": (
        [lambda x: mp.log1p(-mp.exp(-mp.exp(x))), lambda x: -mp.exp(x)],
        [-100, -20, *around(math.log(0.05)), 0, 2, 5],
    ),
    "log_cauchy_tails": (
        log_cdf_pair(lambda x: mp.atan2(1, -x) / mp.pi),
        [-1e12, -30, -1, 0, 0.3, 1e6],
    ),
}


def test_every_public_function_is_covered():
    shaped = {"log_gamma_tails", "log_beta_tails", "log_t_tails"}
    assert set(special.__all__) == {*CLOSED_FORMS, *shaped, "Pair"}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms(name):
    functions, points = CLOSED_FORMS[name]
    points = np.array(points, float).reshape(len(points), -1)
    with mp.workdps(120):
        exact = [[exact_table(function, point) for function in functions] for point in points]
    assert_tables(points, to_second_order(getattr(special, name))(points), exact, atol=1e-100)


@pytest.mark.parametrize("k", [0.5, 7])
def test_rising_ratio_fades_in_log_x(k):
    points = np.log([[1e2], [1e4], [1e6], [1e9], [1e12]])
    ours = to_second_order(lambda s: special.log_rising_ratio(jnp.exp(s), k))(points)
    with mp.workdps(60):
        exact = np.array([[exact_table(lambda s: rising(mp.exp(s), k), p)] for p in points], float)
    assert_allclose(ours[..., 0], exact[..., 0], rtol=1e-10, atol=1e-15 * k)
    assert_allclose(ours[..., 1:], exact[..., 1:], rtol=1e-10)


def test_sums_and_differences_take_minus_infinity():
    alone, nothing = [[-2, 1, 0, 0, 0, 0, 0]], [[-INF, 0, 0, 0, 0, 0, 0]]
    points = np.array([(-2, -INF), (-INF, -INF)])
    assert_array_equal(to_second_order(special.log_sum)(points), [alone, nothing])
    differences = to_second_order(special.log_difference)(points)
    assert_array_equal(differences[0], alone)
    assert differences[1, 0, 0] == -INF
    assert np.isfinite(differences[1, 0, 1:]).all()


# mpmath's incomplete gamma and beta stall at large shapes, so these integrate the densities.

with mp.workdps(50):
    RULE = GaussLegendre(mp.mp).calc_nodes(4, mp.mp.prec)


def integrated_tables(density_at, start, step, is_lower, scores, curvature, x_slope, x_curvature):
    """Exact tables of both log tails, for the shapes and then x.

    `density_at(s)` gives the density of s and its statistics, one for each shape; a score is a
    statistic less its entry in `scores`, and has the constant derivative `curvature`. `x_slope`
    is ds/dx at `start`, and `x_curvature` is the slope in x of the log density of x.
    """
    count = len(scores)
    scores, area, first, second = np.array(scores), 0, 0, 0
    low, high = mp.mpf(0), step
    while True:
        for node, weight in RULE:
            distance = (low + high + node * (high - low)) / 2
            density, statistics = density_at(start - distance if is_lower else start + distance)
            mass, score = density * weight * (high - low) / 2, np.array(statistics) - scores
            area, first, second = (
                area + mass,
                first + score * mass,
                second + np.outer(score, score) * mass,
            )
        if density_at(start - high if is_lower else start + high)[0] * high < area * 1e-30:
            break
        low, high = high, 2 * high

    density, statistics = density_at(start)
    edge = density * x_slope * (1 if is_lower else -1)
    gradient, hessian = np.append(first, edge), np.empty((count + 1, count + 1), object)
    hessian[:count, :count] = second + np.array(curvature) * area
    hessian[count] = hessian[:, count] = (
        np.append(np.array(statistics) - scores, x_curvature) * edge
    )

    def table(log_area, scale):
        slope = gradient * scale
        return [log_area, *slope, *(hessian * scale - np.outer(slope, slope)).flat]

    tables = [table(mp.log(area), 1 / area), table(mp.log1p(-area), -1 / (1 - area))]
    return tables if is_lower else tables[::-1]


@mp.workdps(50)
def gamma_tables(a, x):
    a, x = mp.mpf(a), mp.mpf(x)
    constant = mp.loggamma(a)
    return integrated_tables(
        lambda s: (mp.exp(a * s - mp.exp(s) - constant), [s]),
        start=mp.log(x),
        step=1 / (1 + abs(a - x) / 8 + mp.sqrt(x) / 2),
        is_lower=x < a + 1,
        scores=[mp.psi(0, a)],
        curvature=[[-mp.psi(1, a)]],
        x_slope=1 / x,
        x_curvature=(a - 1) / x - 1,
    )


@mp.workdps(50)
def beta_tables(a, b, x):
    a, b, x = mp.mpf(a), mp.mpf(b), mp.mpf(x)
    constant, shared = mp.log(mp.beta(a, b)), mp.psi(1, a + b)

    def density_at(logit):
        log_rest = -mp.log(1 + mp.exp(logit))
        return mp.exp(a * logit + (a + b) * log_rest - constant), [logit + log_rest, log_rest]

    return integrated_tables(
        density_at,
        start=mp.log(x / (1 - x)),
        step=1 / (1 + abs(a - (a + b) * x) / 8 + mp.sqrt((a + b) * x * (1 - x)) / 2),
        is_lower=x < (a + 1) / (a + b + 2),
        scores=[mp.psi(0, shape) - mp.psi(0, a + b) for shape in (a, b)],
        curvature=[[shared - mp.psi(1, a), shared], [shared, shared - mp.psi(1, b)]],
        x_slope=1 / (x * (1 - x)),
        x_curvature=(a - 1) / x - (b - 1) / (1 - x),
    )


def t_cdf(x, df):
    if x * x > df:
        return mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
    series = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -x * x / df)
    return 0.5 + x * series / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def test_the_integrals_agree_with_mpmaths_own_functions():
    with mp.workdps(30):
        gamma = exact_table(lambda a, x: mp.log(mp.gammainc(a, x, regularized=True)), (2.5, 4))
        beta = exact_table(lambda *p: mp.log(mp.betainc(*p[:2], 0, p[2], True)), (0.3, 4, 0.1))
    assert_allclose(np.array(gamma_tables(2.5, 4)[1], float), np.array(gamma, float), rtol=1e-15)
    assert_allclose(np.array(beta_tables(0.3, 4, 0.1)[0], float), np.array(beta, float), rtol=1e-15)


gamma_orders = to_second_order(special.log_gamma_tails)
beta_orders = to_second_order(special.log_beta_tails)
t_orders = to_second_order(special.log_t_tails)


def in_one_shape(orders, points):
    """Every call has the same number of rows, so each function is compiled once."""
    points = np.array(points, float)
    return np.asarray(orders(np.resize(points, (256, points.shape[1]))))[: len(points)]


def test_gamma_tails():
    # The tails swap at a + 1.5; the quadrature starts at a = 249 and ends 3 deviations out.
    points = [
        (a, x)
        for a in (0.05, 0.5, 2, 7.3, 60, 248, 250, 1e5, 1e9)
        for x in (a, a + 1.49, a + 1.51, *(a + z * a**0.5 for z in (-25, -3.01, 2.99, 3.01, 12)))
        if x > 0
    ]
    points += [(1e-3, 1e-100), (1e-3, 1e-3), (1e-3, 1.6), (3, 1e-30), (3, 2e4), (0.5, 1e12)]
    points += [(1e9, 1e3), (1e9, 3e9), *((999, x) for x in around(800, 1200))]
    assert_tables(points, in_one_shape(gamma_orders, points), [gamma_tables(*p) for p in points])


def test_beta_tails():
    points = []
    for a, b in [
        *[(0.1, 0.1), (0.5, 3), (2, 2), (8, 3), (40, 150), (495, 495), (505, 505), (260, 1e6)],
        *[(1e9, 1e9), (3e9, 1e9), (4, 1e15), (0.5, 1e12), (1e9, 1e15), (1e6, 2)],
    ]:
        mean, spread = a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
        near = [mean + z * spread for z in (-20, -3.01, 0, 2.99, 3.01, 20)]
        points += [(a, b, x) for x in (*near, (a + 1.49) / (a + b + 3)) if 0 < x < 1]
    points += [(1e-3, 1e-3, 0.01), (1e-3, 5, 1e-25), (3, 1e4, 0.7), (1e9, 3, 0.999), (2, 3, 1e-20)]
    assert_tables(points, in_one_shape(beta_orders, points), [beta_tables(*p) for p in points])


def test_the_smallest_shapes_lose_a_few_digits():
    """Here the small tail is the complement of the one that is computed."""
    for orders, tables, point in [
        (gamma_orders, gamma_tables, (1e-3, 1.49)),
        (beta_orders, beta_tables, (1e-3, 150, 0.0098)),
    ]:
        ours, exact = in_one_shape(orders, [point])[0], np.array(tables(*point), float)
        mixed = np.append(np.zeros(1 + len(point)), 1 - np.eye(len(point))) > 0
        assert_allclose(ours[:, ~mixed], exact[:, ~mixed], rtol=1e-9)
        assert_allclose(ours[:, mixed], exact[:, mixed], rtol=2e-7)


def test_t_tails():
    points = [(x, df) for df in (2e-3, 1, 4, 300, 1e9, 1e15) for x in (0, -0.3, 1.99, -2.01, 9)]
    points += [(1e-9, 5), (-1e10, 0.5), (1e100, 2), (-1e3, 1e4), (1e20, 1e9)]
    below, _ = log_cdf_pair(t_cdf)
    with mp.workdps(80):  # by symmetry, the upper tail's table is the lower one's at -x
        exact = [
            [exact_table(below, (x, df)), exact_table(below, (-x, df)) * SIGNS_OF_MINUS_X]
            for x, df in points
        ]
    assert_tables(points, in_one_shape(t_orders, points), exact, atol=1e-70)


def test_t_becomes_normal():
    ours = in_one_shape(t_orders, [(-3, 1e200), (-3, INF)])
    with mp.workdps(30):
        exact = [exact_table(function, [-3]) for function in log_cdf_pair(mp.ncdf)]
    assert_tables([1e200, INF], ours[..., [0, 1, 3]], [exact, exact])
    assert_allclose(ours[..., [2, 4, 5, 6]], 0, atol=1e-300)


def test_negative_binomial_nears_poisson_through_rest():
    def cdf(log_size, mean):
        size = mp.exp(log_size)
        terms = (mp.binomial(size + k - 1, k) * (mean / (size + mean)) ** k for k in range(4))
        return mp.fsum(terms) * mp.exp(-size * mp.log1p(mean / size))

    def tails(log_size, mean):
        size = jnp.exp(log_size)
        return special.log_beta_tails(size, 4, size / (size + mean), mean / (size + mean))

    points = np.array([(math.log(s), m) for s in (2, 1e4, 1e9, 1e15, 1e20) for m in (0.01, 3, 50)])
    with mp.workdps(60):
        logs = [lambda *p: mp.log(cdf(*p)), lambda *p: mp.log1p(-cdf(*p))]
        exact = [[exact_table(function, point) for function in logs] for point in points]
    # Slopes in log size fade, but the chain rule forms them from terms that do not.
    assert_tables(points, to_second_order(tails)(points), exact, atol=1e-12)


def test_third_derivatives_at_a_whole_shape():
    def upper(a):
        return special.log_gamma_tails(a, 6)[1]

    with mp.workdps(30):
        exact = mp.diff(lambda a: mp.log(mp.gammainc(a, 6, regularized=True)), 3, 3)
    ours = jax.jit(jax.jacfwd(jax.jacfwd(jax.jacfwd(upper))))(3.0)
    assert_allclose(ours, float(exact), rtol=1e-10)


@pytest.mark.parametrize(
    ("orders", "below", "above"),
    [
        (gamma_orders, [(2, 0), (0.5, -1), (1e9, -INF)], [(2, INF), (1e9, INF)]),
        (beta_orders, [(2, 3, 0), (0.5, 1e9, -1), (1, 1, -INF)], [(2, 3, 1), (1e9, 0.5, INF)]),
        (t_orders, [(-INF, 3), (-INF, INF)], [(INF, 0.5)]),
    ],
    ids=["gamma", "beta", "t"],
)
def test_edges_have_no_slope(orders, below, above):
    ours = in_one_shape(orders, below + above)
    assert_array_equal(ours[..., 0], [(-INF, 0)] * len(below) + [(0, -INF)] * len(above))
    assert_array_equal(ours[..., 1:], 0)


def test_invalid_input_gives_nan():
    bad = [0, -1, -INF, NAN]
    for orders, points in [
        (gamma_orders, [(2, NAN), (INF, 1), *itertools.product(bad, [0, 1, INF])]),
        (beta_orders, [(2, 3, NAN), *((a, 2, 0.3) for a in bad), *((2, b, 1) for b in bad)]),
        (t_orders, [(NAN, 3), *itertools.product([0, 5, INF], bad)]),
    ]:
        assert np.isnan(in_one_shape(orders, points)[..., 0]).all()


def test_wild_points_give_ordered_probabilities():
    shapes = [1e-3, 1, 300, 1e9, 1e20]
    wide = [1e-300, 1e-100, 1e-8, 0.5, 40, 1e9, 1e100, 1e300]
    unit = [1e-300, 1e-100, 1e-8, 0.4, 0.6, 1 - 1e-16]
    signed = [-1e300, -1e100, -40, -1e-300, 1e-300, 1e9, 1e300]
    for orders, points, count in [
        (gamma_orders, itertools.product(shapes, wide), len(wide)),
        (beta_orders, itertools.product(shapes, shapes, unit), len(unit)),
        (t_orders, ((x, df) for df in shapes for x in signed), len(signed)),
    ]:
        ours = in_one_shape(orders, list(points))[..., 0].reshape(-1, count, 2)
        assert np.isfinite(ours).all()
        assert_allclose(np.exp(ours).sum(axis=-1), 1, rtol=1e-14)
        assert (np.diff(ours, axis=1) * [1, -1] >= 0).all()


def test_integers_broadcast():
    x = np.arange(1, 4)
    assert_allclose(special.log_gamma_tails([[1], [2]], x)[1], [-x, np.log1p(x) - x], rtol=1e-13)
    assert_allclose(special.log_beta_tails(x, 1, 0.25)[0], x * np.log(0.25), rtol=1e-13)
    assert_allclose(special.log_t_tails(x, 1)[1], np.log(np.arctan(1 / x) / np.pi), rtol=1e-13)
