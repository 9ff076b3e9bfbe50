"""NUTS from blackjax, in the coordinates that whiten the posterior at its mode."""

import math
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from threading import Event
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Mask, Numbers
from jaxlik.bayes.density import LogPosterior, log_density
from jaxlik.data.threads import pool
from jaxlik.likelihood.plan import Plan
from jaxlik.optimize.rules import pick
from jaxlik.progress import progress

_STRETCH_SECONDS = 0.2  # each call costs a gradient and a fraction of a millisecond besides
_MOST_STEPS = 1024  # in one call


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


def _tuners(acceptance: float) -> tuple[_Tuner, _Tuner]:
    """Of the step size, and of the mass matrix."""
    adaptation = _blackjax().adaptation
    return (
        _Tuner(*adaptation.step_size.dual_averaging_adaptation(acceptance)),
        _Tuner(*adaptation.mass_matrix.mass_matrix_adaptation(is_diagonal_matrix=True)),
    )


@partial(jax.jit, static_argnums=0)
def _untuned(acceptance: float, start: Array) -> Any:
    size, mass = _tuners(acceptance)
    return start, size.init(1.0), mass.init(len(start))


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    plans: tuple[Plan, ...],
    acceptance: float,
    data: Any,
    mode: Array,
    root: Array,
    seed: Array,
    tuning: Any,
    first: Array,
    count: Array,
    schedule: Array,
) -> tuple[Any, Chains]:
    """`count` steps of a chain, from step `first`. The draws are whitened, and padded."""
    blackjax = _blackjax()
    kernel = blackjax.nuts.build_kernel()
    size, mass = _tuners(acceptance)

    def density(whitened: Array) -> Array:
        return log_density(plans, data, mode + root @ whitened)

    def end_window(sizes: Any, moments: Any) -> Any:
        return size.init(size.final(sizes)), mass.final(moments)

    def step(index: Array, carry: Any) -> Any:
        state, sizes, moments, chain = carry
        warming, in_window, at_end = schedule[index]
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), first + index)
        length = jnp.where(warming, jnp.exp(sizes.log_step_size), size.final(sizes))
        state, info = kernel(key, state, density, length, moments.inverse_mass_matrix)
        sizes = pick(warming, size.update(sizes, info.acceptance_rate), sizes)
        moments = pick(in_window, mass.update(moments, state.position), moments)
        sizes, moments = pick(at_end, end_window(sizes, moments), (sizes, moments))
        draw = Chains(state.position, info.is_divergent, info.energy, state.logdensity)
        chain = jax.tree.map(lambda part, value: part.at[index].set(value), chain, draw)
        return state, sizes, moments, chain

    position, sizes, moments = tuning
    numbers: Any = jnp.zeros(len(schedule))
    blank = Chains(numbers[:, None] * position, numbers > 0, numbers, numbers)
    carry = blackjax.nuts.init(position, density), sizes, moments, blank
    state, sizes, moments, chain = lax.fori_loop(0, count, step, carry)
    return (state.position, sizes, moments), chain


@lru_cache(maxsize=8)
def _windows(warmup: int) -> Mask:
    """Stan's. JAX takes milliseconds to build them."""
    windows = _blackjax().adaptation.window_adaptation.build_schedule(warmup)
    return np.asarray(windows, bool).reshape(-1, 2)


def _schedule(warmup: int, draws: int) -> Mask:
    """By step: whether it warms up, lies in a window, and ends one."""
    schedule = np.zeros((warmup + draws + _MOST_STEPS, 3), bool)
    schedule[:warmup] = np.column_stack([np.ones(warmup), _windows(warmup)])
    return schedule


def sample(
    posterior: LogPosterior, chains: int, warmup: int, draws: int, acceptance: float, seed: int
) -> Chains:
    """Each chain runs in a worker, so that none waits for another's long trajectory.

    Compiled code cannot be interrupted. So the caller only waits, and a chain runs in short
    stretches, between which it sees whether the caller has left.
    """
    (plans, data), mode, root = posterior._arguments, posterior.mode, posterior.root
    schedule, total = _schedule(warmup, draws), warmup + draws
    abandoned = Event()

    def chain(number: int) -> list[Chains]:
        rng = np.random.default_rng([seed, number])
        start, key = rng.normal(size=len(mode)), rng.integers(2**32, size=2, dtype=np.uint32)
        if not np.isfinite(posterior._objective.expand(mode + root @ start, False).value):
            start = np.zeros(len(mode))
        advance = partial(_advance, plans, acceptance, data, mode, root, key)
        tuning, stretches = _untuned(acceptance, start), []
        done, count = 0, 1
        while done < total and not abandoned.is_set():
            began = perf_counter()
            # On the host, the tuning has the same types every time, so nothing is compiled again.
            tuning, stretch = advance(
                jax.device_get(tuning), done, count, schedule[done:][:_MOST_STEPS]
            )
            stretches.append(Chains(*(np.asarray(part)[:count].copy() for part in stretch)))
            bar.update(count)
            done += count
            affordable = math.ceil(count * _STRETCH_SECONDS / (perf_counter() - began))
            count = min(affordable, 16 * count, _MOST_STEPS, total - done)
        return stretches

    with progress(chains * total, "NUTS") as bar:
        try:
            running = [pool("chains").submit(chain, number) for number in range(chains)]
            each = [_joined(_awaited(future), warmup) for future in running]
        finally:
            abandoned.set()
    whitened = Chains(*map(np.stack, zip(*each, strict=True)))
    return whitened._replace(thetas=mode + whitened.thetas @ root.T)


def _awaited(future: Future[list[Chains]]) -> list[Chains]:
    """Python cannot always break off a wait for Ctrl-C, as after polars is imported."""
    while not future.done():
        wait([future], _STRETCH_SECONDS)
    return future.result()


def _joined(stretches: list[Chains], warmup: int) -> Chains:
    return Chains(*(np.concatenate(parts)[warmup:] for parts in zip(*stretches, strict=True)))


@jax.jit
def _measures(values: Array) -> list[Array]:
    diagnostics = _blackjax().diagnostics
    return [f(values) for f in (diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail)]


def measures(values: Floats) -> Floats:
    """For each of the last axis: rank-normalized R-hat, and the bulk and tail sample sizes."""
    columns = [np.ascontiguousarray(column) for column in np.moveaxis(values, -1, 0)]
    return np.array([_measures(c) if np.ptp(c) else [np.nan] * 3 for c in columns], float)
