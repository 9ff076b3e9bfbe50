"""A law with some of its parameters held at known values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxlik.errors import ModelError, unknown
from jaxlik.families.law import Law
from jaxlik.parameters.links import link_named
from jaxlik.parameters.specs import numbers
from jaxlik.parameters.views import extended

_OF_PARAMETERS = "logpdf both_tails inverse sample mean variance deviance nodes atoms"


def fixed(base: Law, given: Mapping[str, Any]) -> Law:
    values, (_, *others) = {}, base.links
    for name, value in given.items():
        if name not in others:
            raise ModelError(
                unknown(f"other parameter of the {base.name} family called", name, others)
            )
        link, value = link_named(base.links[name]), numbers(value, f"The value of {name!r}")
        if value.ndim or not link.low < value < link.high:
            raise ModelError(f"{name!r} must be one number between {link.low} and {link.high}.")
        values[name] = float(value)

    def completed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            *first, p = arguments
            known = {name: lambda v=value: jnp.asarray(v) for name, value in values.items()}
            return function(*first, p if p is None else extended(p, known))

        return call

    fields = {n: completed(f) for n in _OF_PARAMETERS.split() if (f := getattr(base, n))}
    dispersion = None if base.dispersion and base.dispersion[0] in values else base.dispersion
    if base.variance and not dispersion:
        fields["variance"] = completed(lambda p: base.variance(p) * base.scale(p))  # type: ignore[misc]
    return replace(
        base,
        name=f"{base.name} with {', '.join(f'{n} = {v:g}' for n, v in values.items())}",
        links={name: link for name, link in base.links.items() if name not in values},
        start=base.start
        and (lambda y: {n: v for n, v in base.start(y).items() if n not in values}),  # type: ignore[misc]
        dispersion=dispersion,
        ratios={kind: completed(factor) for kind, factor in base.ratios.items()},
        steps=(*base.steps, ("fixed", values)),
        **fields,  # type: ignore[arg-type]
    )
