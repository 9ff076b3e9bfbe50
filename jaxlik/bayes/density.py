"""The log-posterior as a pure JAX function, with its mode and its curvature there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik import lapack
from jaxlik.arrays import Floats
from jaxlik.bayes.priors import prior_of
from jaxlik.data.blocks import one_block
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.estimate import Estimate, Status
from jaxlik.estimation.fitting import Solution, refit
from jaxlik.estimation.regularity import scale_of, whitener
from jaxlik.inference.constrained import require_true_likelihood
from jaxlik.likelihood import kernels
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.plan import Plan
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.optimize.objective import Objective, Sum
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.views import Values
from jaxlik.settings import entry_points

_MOST_PROBED = 50
_WITHIN_REACH = 25.0  # below the mode, in the log-density


@partial(lapack.unbatched, static=(0,))
def _value_and_score(plans: tuple[Plan, ...], data: Any, theta: Array) -> tuple[Array, Array]:
    parts = [
        kernels.first_order(plan, constants, theta, block)
        for plan, (constants, block) in zip(plans, data, strict=True)
    ]
    return parts[0][0] + parts[1][0], parts[0][1] + parts[1][1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_density(plans: tuple[Plan, ...], data: Any, theta: Array) -> Array:
    """Its gradient is the engine's own score, with whatever guards the fit found it to need."""
    return _value_and_score(plans, data, theta)[0]


@log_density.defjvp
def _(plans: tuple[Plan, ...], points: Any, moves: Any) -> tuple[Array, Array]:
    value, score = _value_and_score(plans, *points)
    return value, score @ moves[1]


@entry_points()
@dataclass(frozen=True, eq=False, repr=False)
class LogPosterior:
    """A function of one unconstrained vector, up to a constant and with its Jacobians.

    It is near the normal density with mean `mode` and covariance `root @ root.T`.
    """

    prior: str
    mode: Floats
    root: Floats
    _smooth: bool
    _layout: Layout
    _objective: Objective
    _terms: tuple[Likelihood, Likelihood]

    @property
    def _arguments(self) -> tuple[tuple[Plan, ...], Any]:
        data = [(term.constants, term.source.blocks[0]) for term in self._terms]
        return tuple(term.plan for term in self._terms), data

    def __call__(self, vector: Any) -> Array:
        if jnp.shape(vector) != self.mode.shape:
            raise ModelError(f"It takes a vector of {len(self.mode)}, not {jnp.shape(vector)}.")
        return _compiled(*self._arguments, jnp.asarray(vector, float))

    def params(self, vectors: Any) -> Values:
        """A vector, or each row of a matrix, on the natural scale."""
        layout, vectors = self._layout, np.asarray(vectors, float)
        return Values(
            layout, (layout.entries if vectors.ndim == 1 else layout.entries_of_many)(vectors)
        )

    def __repr__(self) -> str:
        return f"Log-posterior in {len(self.mode)} unconstrained numbers. Prior: {self.prior}"


_compiled = jax.jit(log_density, static_argnums=0)


def require_bayes(solution: Solution) -> None:
    require_true_likelihood(solution.problem)
    if solution.problem.definition.reml:
        raise ModelError("A posterior needs the whole likelihood. Fit without reml=True.")


def log_posterior(solution: Solution, given: Callable[[Any], Any] | None) -> LogPosterior:
    require_bayes(solution)
    problem, target, layout = solution.problem, solution.target, solution.problem.layout
    rows = len(solution.table())
    target.verify_functions()
    prior = prior_of(solution, given)
    penalty = of_parameters("The prior", prior.logpdf, layout)
    objective = Sum(target.likelihood, penalty)
    start = _inside(objective, penalty, solution)
    mode = refit(solution, objective, start, np.arange(layout.size))
    if mode.status not in (Status.CONVERGED, Status.NONSMOOTH, Status.STALLED):
        _refuse(
            layout, mode.spread.of(layout.jacobian(mode.theta))[1], f"its mode is {mode.status}"
        )
    if (endless := _endless(objective, penalty, mode, layout)).any():
        _refuse(layout, abs(layout.jacobian(mode.theta)) @ endless > 0, "it does not fall off")
    information = objective.expand(mode.theta, True).information
    assert information is not None
    if (root := whitener(information)) is None:
        root = np.diag(1 / scale_of(information, mode.theta))
    likelihood = target.density
    if not likelihood.plan.joint:
        source = one_block(problem.wiring.fields, problem.source.geometry, rows)
        likelihood = likelihood.on(source, problem.wiring.weights).with_data_terms_stored()
        if target.likelihood.plan.forward:
            likelihood.guard()
    smooth = mode.status is Status.CONVERGED
    return LogPosterior(
        prior.text, mode.theta, root, smooth, layout, objective, (likelihood, penalty)
    )


def _inside(objective: Objective, prior: Likelihood, solution: Solution) -> Floats:
    """The estimate, the start or, if the prior rules both out, some point around them."""
    rng, theta = np.random.default_rng(0), solution.estimate.theta
    around = (
        theta
        + (np.abs(theta) + 0.1)
        * rng.normal(size=(1022, len(theta)))
        * np.geomspace(0.3, 10, 1022)[:, None]
    )
    points = np.vstack([theta, solution.start, around])
    if not np.isfinite([prior.expand(at, False).value for at in points[:2]]).any():
        points = points[np.isfinite(prior.over_points(points))]
    values = [objective.expand(at, False).value for at in points[:2]]
    if not np.isfinite(values).any():
        raise ModelError(
            "The prior is zero, or NaN, at and around the estimate. Fit from a start= inside it, "
            "or declare its limits with jl.bounded."
        )
    return points[np.nanargmax(values)]


def _endless(objective: Objective, prior: Objective, mode: Estimate, layout: Layout) -> Floats:
    """The coordinates in which the density stays level, or rises, however far out.

    For an unconstrained one, that counts only at a height that a chain could come down to.
    """
    found, limited = np.zeros(layout.size), layout.constrained
    for index, side in product(np.argsort(~limited, kind="stable")[:_MOST_PROBED], (-1, 1)):
        unit = side * (np.arange(layout.size) == index)
        if not limited[index]:
            unit = unit * max(1.0, abs(mode.theta[index]), *np.abs(mode.spread.regular[index]))
        near = objective.expand(mode.theta + 16 * unit, False).value
        if near > (-np.inf if limited[index] else mode.value - _WITHIN_REACH):
            (far, last), (far_prior, last_prior) = (
                [part.expand(mode.theta + k * unit, False).value for k in (21, 200)]
                for part in (objective, prior)
            )
            # Rounding alone can lower a likelihood so far out, but the prior's fall is real.
            falls = last < -1e100 or (last < far - 1 and last_prior < far_prior - 1)
            found[index] += far > near - 1e-3 and not falls
    return found


def _refuse(layout: Layout, at_fault: Any, reason: str) -> None:
    labels = listing(layout.labels[i] for i in np.flatnonzero(at_fault))
    raise ModelError(
        f"The posterior seems improper in {labels}: {reason}. Give those a proper prior. Whatever "
        "prior= leaves out is flat on its natural scale."
    )
