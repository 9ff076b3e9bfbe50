"""The log-posterior as a pure JAX function, with its mode and its curvature there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.bayes.priors import prior_of
from jaxlik.data.source import one_block
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.estimate import Status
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

_MOST_PROBED = 50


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
    starts = solution.estimate.theta, solution.start
    values = np.nan_to_num([objective.expand(at, False).value for at in starts], nan=-np.inf)
    if values.max() < -1e300:
        raise ModelError(
            "The prior is zero, or NaN, at both the estimate and the start. Fit from a start= "
            "inside it, or declare its limits with jl.bounded."
        )
    mode = refit(solution, objective, starts[values.argmax()], np.arange(layout.size))
    if mode.status not in (Status.CONVERGED, Status.NONSMOOTH):
        _refuse(
            layout, mode.spread.of(layout.jacobian(mode.theta))[1], f"its mode is {mode.status}"
        )
    if (endless := _endless(objective, mode.theta, layout)).any():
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
    return LogPosterior(prior.text, mode.theta, root, smooth, layout, (likelihood, penalty))


def _endless(objective: Objective, mode: Floats, layout: Layout) -> Floats:
    """The coordinates in which the density stays level, or rises, on the way to a limit."""
    found = np.zeros(len(mode))
    for index in np.flatnonzero(layout.constrained)[:_MOST_PROBED]:
        for side in -1, 1:
            unit = side * (np.arange(len(mode)) == index)
            near, far, last = (
                objective.expand(mode + k * unit, False).value for k in (16, 21, 200)
            )
            found[index] += np.isfinite(near) and far > near - 1e-3 and not last < -1e100
    return found


def _refuse(layout: Layout, at_fault: Any, reason: str) -> None:
    labels = listing(layout.labels[i] for i in np.flatnonzero(at_fault))
    raise ModelError(
        f"The posterior seems improper in {labels}: {reason}. Give those a proper prior. Whatever "
        "prior= leaves out is flat on its natural scale."
    )
