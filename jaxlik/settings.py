"""The state of JAX that jaxlik's own code needs, whatever its caller has chosen."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, wraps
from typing import Any, TypeVar

import jax
from jax._src.xla_bridge import backends_are_initialized

from jaxlik import device
from jaxlik.arrays import require_float64
from jaxlik.errors import Error

Public = TypeVar("Public", bound=Callable[..., Any])

# By option: the context manager that sets it for one thread, and the value that jaxlik needs.
_NEEDED: dict[str, tuple[Callable[[Any], AbstractContextManager[Any]], Any]] = {
    "jax_numpy_rank_promotion": (jax.numpy_rank_promotion, "allow"),
    "jax_numpy_dtype_promotion": (jax.numpy_dtype_promotion, "standard"),
    "jax_disable_jit": (jax.disable_jit, False),
    "jax_check_tracer_leaks": (jax.check_tracer_leaks, False),
    # A trial point outside the support gives NaN or infinity, and the optimizer steps back.
    "jax_debug_nans": (jax.debug_nans, False),
    "jax_debug_infs": (jax.debug_infs, False),
    # A seed gives the same draws in every program.
    "jax_default_prng_impl": (jax.default_prng_impl, "threefry2x32"),
    "jax_threefry_partitionable": (jax.threefry_partitionable, True),
    "jax_debug_key_reuse": (jax.debug_key_reuse, False),
}
_TRANSFER_GUARDS = {
    "jax_transfer_guard_host_to_device": jax.transfer_guard_host_to_device,
    "jax_transfer_guard_device_to_host": jax.transfer_guard_device_to_host,
    "jax_transfer_guard_device_to_device": jax.transfer_guard_device_to_device,
}
_SPECIAL_METHODS = ("__call__", "__getitem__", "__repr__", "_repr_html_")

_forked_from_jax = False


def _after_fork() -> None:
    global _forked_from_jax
    _forked_from_jax = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def require_jax() -> None:
    """Call before handing JAX any work."""
    require_float64()
    if _forked_from_jax:
        raise Error(
            "This process was forked from one in which JAX had started. JAX's threads do not "
            "survive a fork, so its work would never finish. Start workers with "
            "multiprocessing.get_context('spawn'), or use threads or fit_many."
        )


@contextmanager
def working_on(place: Any = None) -> Iterator[None]:
    """Sets up this thread for jaxlik's work, on a device or else on JAX's default one."""
    with ExitStack() as stack:
        for name, (setting, value) in _NEEDED.items():
            if getattr(jax.config, name) != value:
                stack.enter_context(setting(value))
        for name, guard in _TRANSFER_GUARDS.items():
            # Parameters go to the device in every pass, and sums come back.
            if (getattr(jax.config, name) or "").startswith("disallow"):
                stack.enter_context(guard("allow"))
        # JAX compiles anew once a device is named, even if that is the default one.
        if place is not None and place != device.current():
            stack.enter_context(jax.default_device(place))
        yield


def entry_point(function: Public, place: Callable[[Any], Any] | None = None) -> Public:
    """For a function that users call. `place` gives the device from its first argument."""

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        with working_on(place and place(given[0])):
            return function(*given, **named)

    return call  # type: ignore[return-value]


def entry_points(place: Callable[[Any], Any] | None = None) -> Callable[[Public], Public]:
    """For a class that users hold: each public method and property is an `entry_point`."""

    def decorate(cls: Public) -> Public:
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name not in _SPECIAL_METHODS:
                continue
            if inspect.isfunction(member):
                setattr(cls, name, entry_point(member, place))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(entry_point(member.fget, place)))
            elif isinstance(member, cached_property):
                member.func = entry_point(member.func, place)
        return cls

    return decorate
