"""NUTS from blackjax, in the coordinates that whiten the posterior at its mode."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Numbers
from jaxlik.bayes.density import LogPosterior, log_density
from jaxlik.data.threads import in_parallel
from jaxlik.likelihood.plan import Plan
from jaxlik.progress import progress


class Chains(NamedTuple):
    """Each has the axes chains and draws."""

    thetas: Floats
    diverging: Numbers
    energy: Floats
    lp: Floats


def _blackjax() -> Any:
    try:
        import blackjax
    except ImportError:
        raise ImportError("NUTS needs blackjax, which is jaxlik's `bayes` extra.") from None
    return blackjax


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _chain(
    plans: tuple[Plan, ...],
    warmup: int,
    draws: int,
    acceptance: float,
    data: Any,
    mode: Array,
    root: Array,
    seed: Array,
) -> Chains:
    blackjax = _blackjax()

    def density(whitened: Array) -> Array:
        return log_density(plans, data, mode + root @ whitened)

    def step(state: Any, key: Array) -> Any:
        state, info = kernel.step(key, state)
        return state, Chains(
            mode + root @ state.position, info.is_divergent, info.energy, state.logdensity
        )

    first, second, third = jax.random.split(jax.random.wrap_key_data(seed), 3)
    start = jax.random.normal(first, mode.shape)
    start = jnp.where(jnp.isfinite(density(start)), start, 0.0)
    adaptation = blackjax.window_adaptation(
        blackjax.nuts, density, target_acceptance_rate=acceptance
    )
    (state, settings), _ = adaptation.run(second, start, warmup)
    kernel = blackjax.nuts(density, **settings)
    return lax.scan(step, state, jax.random.split(third, draws))[1]


def sample(
    posterior: LogPosterior, chains: int, warmup: int, draws: int, acceptance: float, seed: int
) -> Chains:
    """A chain is a call of its own, so that none waits for another's long trajectory."""
    plans, data = posterior._arguments

    def chain(number: int) -> Chains:
        key = np.random.SeedSequence([seed, number]).generate_state(2)
        arguments = plans, warmup, draws, acceptance, data, posterior.mode, posterior.root, key
        result = jax.device_get(_chain(*arguments))
        bar.update()
        return result

    with progress(chains, "Chains") as bar:
        together = not any(term.factors_matrices for term in posterior._terms)
        each = in_parallel(chain, range(chains)) if together else list(map(chain, range(chains)))
    return Chains(*map(np.stack, zip(*each, strict=True)))


@jax.jit
def _measures(values: Array) -> list[Array]:
    diagnostics = _blackjax().diagnostics
    return [f(values) for f in (diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail)]


def measures(values: Floats) -> Floats:
    """For each of the last axis: rank-normalized R-hat, and the bulk and tail sample sizes."""
    columns = [np.ascontiguousarray(column) for column in np.moveaxis(values, -1, 0)]
    return np.array([_measures(c) if np.ptp(c) else [np.nan] * 3 for c in columns], float)
