"""NUTS from blackjax, in the coordinates that whiten the posterior at its mode."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik import lapack
from jaxlik.arrays import Floats, Numbers
from jaxlik.bayes.density import LogPosterior, log_density
from jaxlik.data.threads import in_parallel
from jaxlik.likelihood.plan import Plan
from jaxlik.optimize.rules import pick
from jaxlik.progress import progress


class Chains(NamedTuple):
    """Each has the axes chains and draws."""

    thetas: Floats
    diverging: Numbers
    energy: Floats
    lp: Floats


class _Tuner(NamedTuple):
    init: Any
    update: Any
    final: Any


def _blackjax() -> Any:
    try:
        import blackjax
    except ImportError:
        raise ImportError("NUTS needs blackjax, which is jaxlik's `bayes` extra.") from None
    return blackjax


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
@partial(lapack.unbatched, static=(0, 1, 2, 3))
def _chain(
    plans: tuple[Plan, ...],
    warmup: int,
    draws: int,
    acceptance: float,
    data: Any,
    mode: Array,
    root: Array,
    start: Array,
    seed: Array,
) -> Chains:
    blackjax = _blackjax()
    adaptation = blackjax.adaptation

    def density(whitened: Array) -> Array:
        return log_density(plans, data, mode + root @ whitened)

    def end_window(sizes: Any, moments: Any) -> Any:
        return size.init(size.final(sizes)), mass.final(moments)

    def step(carry: Any, moment: Any) -> Any:
        (state, sizes, moments), (key, warming, (in_window, at_end)) = carry, moment
        length = jnp.where(warming, jnp.exp(sizes.log_step_size), size.final(sizes))
        state, info = kernel(key, state, density, length, moments.inverse_mass_matrix)
        sizes = pick(warming, size.update(sizes, info.acceptance_rate), sizes)
        moments = pick(in_window, mass.update(moments, state.position), moments)
        sizes, moments = pick(at_end, end_window(sizes, moments), (sizes, moments))
        draw = Chains(state.position, info.is_divergent, info.energy, state.logdensity)
        return (state, sizes, moments), draw

    # Stan's windowed warm-up. One loop serves it and the draws, so NUTS is compiled only once.
    kernel = blackjax.nuts.build_kernel()
    size = _Tuner(*adaptation.step_size.dual_averaging_adaptation(acceptance))
    mass = _Tuner(*adaptation.mass_matrix.mass_matrix_adaptation(is_diagonal_matrix=True))
    windows = adaptation.window_adaptation.build_schedule(warmup).reshape(-1, 2).astype(bool)
    keys = jax.random.split(jax.random.wrap_key_data(seed), warmup + draws)
    schedule = keys, jnp.arange(len(keys)) < warmup, jnp.pad(windows, ((0, draws), (0, 0)))
    state = blackjax.nuts.init(start, density)
    chain = lax.scan(step, (state, size.init(1.0), mass.init(len(mode))), schedule)[1]
    chain = chain._replace(thetas=mode + chain.thetas @ root.T)
    return Chains(*(part[warmup:] for part in chain))


def sample(
    posterior: LogPosterior, chains: int, warmup: int, draws: int, acceptance: float, seed: int
) -> Chains:
    """A chain is a call of its own, so that none waits for another's long trajectory."""
    (plans, data), mode, root = posterior._arguments, posterior.mode, posterior.root

    def chain(number: int) -> Chains:
        rng = np.random.default_rng([seed, number])
        start, key = rng.normal(size=len(mode)), rng.integers(2**32, size=2, dtype=np.uint32)
        if not np.isfinite(posterior._objective.expand(mode + root @ start, False).value):
            start = np.zeros(len(mode))
        result = jax.device_get(
            _chain(plans, warmup, draws, acceptance, data, mode, root, start, key)
        )
        bar.update()
        return result

    with progress(chains, "Chains") as bar:
        each = in_parallel(chain, range(chains))
    return Chains(*map(np.stack, zip(*each, strict=True)))


@jax.jit
def _measures(values: Array) -> list[Array]:
    diagnostics = _blackjax().diagnostics
    return [f(values) for f in (diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail)]


def measures(values: Floats) -> Floats:
    """For each of the last axis: rank-normalized R-hat, and the bulk and tail sample sizes."""
    columns = [np.ascontiguousarray(column) for column in np.moveaxis(values, -1, 0)]
    return np.array([_measures(c) if np.ptp(c) else [np.nan] * 3 for c in columns], float)
