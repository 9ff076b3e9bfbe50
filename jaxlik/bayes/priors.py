"""A prior as a density of the unconstrained parameters, and the words that state it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlik.errors import ModelError, listing
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.fitting import Solution
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.starts import constant_of
from jaxlik.likelihood.calling import call, one_number
from jaxlik.parameters.layout import Block
from jaxlik.parameters.transforms import Covariance

# A likelihood levels off as these run to a limit, so a flat prior on their link scale is improper.
_MEAN_AND_SD = {
    "theta": ("log", 1.0, 2.5),
    "precision": ("log", 2.0, 2.5),
    "df": ("log", 2.0, 1.5),
    "zero": ("logit", 0.0, 2.0),
    "positive": ("logit", 0.0, 2.0),
    "power": ("logit_1_2", 0.0, 1.5),
    "shape": ("identity", 0.0, 0.5),
}
_SCALES = ("sigma", "scale", "dispersion")
_INVERSE_SCALES = {"gamma": "shape", "beta": "precision"}
_ROWS_READ = 20_000
_ADVICE = "Pass prior=, a function of p that gives a log-density on the natural scale."


class Prior(NamedTuple):
    text: str
    logpdf: Callable[[Any], Any]  # of `p`, with respect to its raw values


def prior_of(solution: Solution, given: Callable[[Any], Any] | None) -> Prior:
    problem, regression = solution.problem, solution.problem.definition.regression
    firth = solution.target.firth if regression and regression.firth else None
    layout, penalty = problem.layout, problem.definition.penalty

    def natural(text: str, function: Callable[[Any], Any]) -> Prior:
        def logpdf(p: Any) -> Any:
            value = one_number("The prior", call("The prior", function, p), " Add up its terms.")
            return value + sum(_uniform(block)(p) for block in layout.free)

        return Prior(text, logpdf)

    if given is not None:
        if not callable(given):
            raise ModelError(f"prior= takes a function of the parameters, not {given!r}.")
        name = getattr(given, "__name__", "<lambda>").replace("<lambda>", "your function")
        return natural(name + ", in place of the penalty" * bool(penalty or firth), given)
    if firth:
        return natural("Jeffreys', which is Firth's penalty", lambda p: firth.traced(p.mu))
    if penalty:
        return natural("the model's penalty", penalty)
    _require_default(solution)
    parts = [_default(problem, block) for block in layout.free if block.labels]
    return Prior(
        "; ".join(dict.fromkeys(part.text for part in parts)),
        lambda p: jnp.zeros(()) + sum(part.logpdf(p) for part in parts),
    )


def _require_default(solution: Solution) -> None:
    definition, layout = solution.problem.definition, solution.problem.layout
    if (status := solution.estimate.status) is not Status.CONVERGED:
        raise ModelError(
            f"The fit has status '{status}', so a flat prior may give no posterior. {_ADVICE}"
        )
    if definition.memberships:
        raise ModelError(
            f"A component can be empty, so a flat prior gives a mixture no posterior. {_ADVICE}"
        )
    if not (definition.regression and definition.regression.recipe()) and (
        names := [b.name for b in layout.free if layout.constrained[b.raw].any()]
    ):
        raise ModelError(
            f"A flat prior on {listing(names)} may be improper, even though the fit has "
            f"converged. {_ADVICE}"
        )


def _uniform(block: Block) -> Callable[[Any], Any]:
    return lambda p: block.spec.transform.log_jacobian(p.raw[block.name], jnp)


def _default(problem: Problem, block: Block) -> Prior:
    name, transform, regression = block.name, block.spec.transform, problem.definition.regression
    if name in problem.mains or not (regression and regression.recipe()):
        return Prior("flat on the coefficients", lambda p: 0.0)
    if name.endswith(".sd") or name.startswith("var_"):
        return _half_t(block, 1.0 if name.endswith(".sd") else 0.5)
    if name in _SCALES or _INVERSE_SCALES.get(regression.law.root) == name:
        return Prior(f"flat on log {name}", lambda p: 0.0)
    if name in _MEAN_AND_SD:
        return _normal_on_link(problem, name)
    if isinstance(transform, Covariance):
        first, second = np.triu_indices(size := transform.shape[0])
        return Prior(
            f"Jeffreys' on {name}",
            lambda p: _uniform(block)(p) - (size + 1) * p.raw[name] @ (first == second),
        )
    return Prior(f"uniform on {name}", _uniform(block))


def _half_t(block: Block, power: float) -> Prior:
    """On a standard deviation. The parameter's start has the units of the data."""
    scales = 5 * block.spec.start**power

    def logpdf(p: Any) -> Any:
        logs = power * p.raw[block.name] - np.log(scales)
        return jnp.sum(logs - 2 * jnp.logaddexp(np.log(3), 2 * logs))

    shown = listing((f"{scale:.3g}" for scale in np.ravel(scales)), quote=False)
    return Prior(
        f"{'the root of ' * (power < 1)}{block.name} half-t on 3 df, scale {shown}", logpdf
    )


def _normal_on_link(problem: Problem, name: str) -> Prior:
    """With a formula, the prior is on the predictor's mean square, so no column's units matter."""
    link, mean, sd = _MEAN_AND_SD[name]
    centre, matrix, rows = np.array([mean]), np.ones((1, 1)), len(problem.rows.table)
    if design := problem.designs.get(name):
        centre = mean * constant_of(design, rows)
        matrix = design.rows(np.linspace(0, rows - 1, min(rows, _ROWS_READ), dtype=int))
    root: Any = np.linalg.qr(matrix / np.sqrt(len(matrix)) / sd, "r")
    shown = name if link == "identity" else f"{link} {name}"
    return Prior(
        f"{shown} normal, mean {mean:g}, SD {sd:g}" + " (a g-prior)" * bool(design),
        lambda p: -jnp.sum((root @ (jnp.ravel(p.raw[name]) - centre)) ** 2) / 2,
    )
