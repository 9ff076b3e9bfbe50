"""The records through which users see parameters: `p` in a function, and `fit.params`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxlik.arrays import Floats
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.links import LINKS
from jaxlik.parameters.specs import Linear, Spec
from jaxlik.parameters.transforms import Interval
from jaxlik.record import Record
from jaxlik.special import Pair


class Parameters(Record):
    """The `p` that a user's function receives. `p.raw` has the values before any transform."""

    def __init__(
        self,
        specs: Mapping[str, Spec],
        inputs: Mapping[str, Array],
        *,
        natural: bool = False,
        extras: Collection[str] = (),
        extra: Callable[[str], Any] = str,
    ) -> None:
        """`inputs` are raw values or, with `natural`, each `Value`'s natural-scale entries."""

        # Nothing is cached: a value first read inside a `scan` or a `cond` belongs to it.
        def value(name: str) -> Array:
            if name not in specs:
                return extra(name)
            spec = specs[name]
            if isinstance(spec, Linear):
                return spec.link.inverse(inputs[name])
            if natural and not spec.transform.elementwise:
                return spec.transform.from_entries(inputs[name])
            return inputs[name] if natural else spec.transform.constrain(inputs[name], jnp)

        def raw(name: str) -> Array:
            spec = specs[name]
            if natural and not isinstance(spec, Linear):
                return spec.transform.unconstrain(value(name), jnp)
            return inputs[name]

        super().__init__("parameter", dict.fromkeys([*specs, *extras]), value)
        self.__dict__.update(raw=Record("parameter", specs, raw), _specs=specs)


def labelled_parameters(layout: Layout, inputs: Mapping[str, Array]) -> Parameters:
    """The `p` of a function of the parameters alone: it has coefficients, and labels too."""

    def entry(label: str) -> Array:
        block = layout.block_of(label)
        entries = block.spec.transform.entries(p[block.name])
        return entries[layout.position[label] - block.labelled.start]

    specs = {name: block.spec for name, block in layout.blocks.items()}
    p = Parameters(specs, inputs, extras=layout.labels, extra=entry)
    return p


def extended(p: Parameters, values: Mapping[str, Array]) -> Parameters:
    """`p` with known values beside the parameters."""
    wider = object.__new__(Parameters)
    wider.__dict__.update(p.__dict__)
    Record.__init__(wider, "parameter", [*p, *values], lambda n: values[n] if n in values else p[n])
    return wider


def logs(p: Any, name: str) -> Pair:
    """`log(p[name])` and `log(1 - p[name])`, computed on the link scale where there is one.

    Both stay accurate where the parameter itself has rounded to 0 or 1.
    """
    spec = p._specs.get(name) if isinstance(p, Parameters) else None
    if isinstance(spec, Linear):
        return spec.link.logs(p.raw[name])
    if spec is not None and isinstance(spec.transform, Interval):
        for link in LINKS["log"], LINKS["logit"]:
            if np.all(spec.transform.low == link.low) and np.all(spec.transform.high == link.high):
                return link.logs(p.raw[name])
    return LINKS["identity"].logs(p[name])


class Values(Record):
    """One number for each label. `dict()` goes by parameter, and `np.asarray()` by label."""

    def __init__(self, layout: Layout, entries: Floats, designs: Collection[Any] = ()) -> None:
        def lookup(name: str) -> float | Floats:
            if name in layout.position:
                return float(entries[layout.position[name]])
            block = layout.blocks[name]
            return block.spec.transform.from_entries(entries[block.labelled]).copy()

        super().__init__(
            "parameter or label", dict.fromkeys([*layout.blocks, *layout.labels]), lookup
        )
        self.__dict__.update(_layout=layout, _entries=entries, _designs=designs)

    def keys(self) -> list[str]:
        return list(self._layout.blocks)

    def _by_label(self) -> dict[str, float]:
        return dict(zip(self._layout.labels, self._entries, strict=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._entries, dtype=dtype)

    def __repr__(self) -> str:
        return pd.Series(self._entries, self._layout.labels).to_string(max_rows=60)
