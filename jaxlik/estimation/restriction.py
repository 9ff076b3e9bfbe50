"""The restricted likelihood of a normal model with random effects."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.estimation.problem import Problem
from jaxlik.likelihood.integration import Groups, below, slope


def restriction(
    problem: Problem, groups: Groups, densities: Callable[..., Array], factor: Any
) -> Array:
    """What integrating a normal model's coefficients out as well adds to its log-likelihood."""
    matrix = problem.designs[str(problem.main)].rows(np.arange(len(problem.rows.table)))
    lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    vectors, values, _ = np.linalg.svd(matrix / lengths, full_matrices=False)
    kept = values > 1e-12 * values.max(initial=0)
    basis, hidden = (
        jnp.asarray(vectors[:, kept]),
        np.array([np.log(values[kept]).sum() + np.log(lengths[lengths > 1e-300]).sum()]),
    )
    at, in_predictor = (
        [jnp.zeros(len(matrix))] * (groups.size + 1),
        slope(lambda v: densities(v[:-1], v[-1]), groups.size),
    )
    *across, own = (-slope(in_predictor, i)(at) for i in range(groups.size + 1))
    columns = [[entry[:, None] for entry in row] for row in factor]
    explained = below(columns, [groups.total(basis * weight[:, None]) for weight in across])
    information = (basis.T * own) @ basis - sum(part.T @ part for part in explained)
    log_root = (
        jnp.log(jnp.diagonal(jnp.linalg.cholesky(information))).sum() + jnp.asarray(hidden)[0]
    )
    return kept.sum() * math.log(2 * math.pi) / 2 - log_root
