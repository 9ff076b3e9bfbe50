"""The records through which users see parameters: `p` in a function, and `fit.params`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats
from jaxlik.lazy import pd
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
        inputs: Mapping[str, Array] | Record,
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


def labelled_parameters(layout: Layout, inputs: Mapping[str, Array], natural: bool) -> Parameters:
    """The `p` of a function of the parameters alone: it has coefficients, and labels too."""

    def entry(label: str) -> Array:
        block = layout.block_of(label)
        entries = block.spec.transform.entries(p[block.name])
        return entries[layout.position[label] - block.labelled.start]

    specs = {name: block.spec for name, block in layout.blocks.items()}
    p = Parameters(specs, inputs, natural=natural, extras=layout.labels, extra=entry)
    return p


def given_parameters(values: Mapping[str, Any] | Record) -> Parameters:
    """A `p` of natural-scale values."""

    def value(name: str) -> Any:
        given = values[name]
        return given if isinstance(given, list) else jnp.asarray(given, float)

    names = values._layout.blocks if isinstance(values, _ByLabel) else values.keys()
    return Parameters({}, {}, extras=list(names), extra=value)


def _altered(
    p: Parameters,
    names: list[str],
    value: Callable[[str], Any],
    raw: Callable[[str], Any],
    without: Collection[str] = (),
) -> Parameters:
    altered, specs = (
        object.__new__(Parameters),
        {n: s for n, s in p._specs.items() if n not in without},
    )
    Record.__init__(altered, "parameter", dict.fromkeys(names), value)
    altered.__dict__.update(raw=Record("parameter", specs, raw), _specs=specs)
    return altered


def extended(p: Parameters, known: Mapping[str, Callable[[], Any]]) -> Parameters:
    """`p` with known values beside the parameters, or in place of some."""
    return _altered(
        p, [*p, *known], lambda n: known[n]() if n in known else p[n], p.raw.__getitem__, known
    )


def rescaled(p: Parameters, name: str, log_factor: Callable[[], Array]) -> Parameters:
    """`p` with a log-linked parameter multiplied by a factor."""
    return _altered(
        p,
        list(p),
        lambda n: p[n] * jnp.exp(log_factor()) if n == name else p[n],
        lambda n: p.raw[n] + log_factor() if n == name else p.raw[n],
    )


def shifted(p: Parameters, name: str, shift: Callable[[], Array]) -> Parameters:
    """`p` with something added to a predictor."""
    spec = p._specs[name]

    def raw(n: str) -> Array:
        return p.raw[n] + shift() if n == name else p.raw[n]

    return _altered(p, list(p), lambda n: spec.link.inverse(raw(n)) if n == name else p[n], raw)


def renamed(p: Parameters, names: Mapping[str, str]) -> Parameters:
    """`p` with further names for some parameters: each key stands for its value."""
    result = _altered(p, [*p, *names], lambda n: p[names.get(n, n)], p.raw.__getitem__)
    specs = result._specs | {new: p._specs[old] for new, old in names.items() if old in p._specs}
    result.__dict__.update(
        raw=Record("parameter", specs, lambda n: p.raw[names.get(n, n)]), _specs=specs
    )
    return result


def frozen(p: Parameters) -> Parameters:
    """`p` with no derivatives."""
    return _altered(
        p, list(p), lambda n: lax.stop_gradient(p[n]), lambda n: lax.stop_gradient(p.raw[n])
    )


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


class _ByLabel(Record):
    """A mapping from each label to its number, or to one for each fit.

    A whole parameter can be read by its name too. As an attribute, a name hides any method but
    `keys`, so that a parameter may be called `values`.
    """

    def __init__(
        self,
        layout: Layout,
        entries: Any,
        designs: Collection[Any] = (),
        state: Any = (),
    ) -> None:
        def lookup(name: str) -> float | Floats:
            if name in layout.position:
                return self._handed_out(entries[..., layout.position[name]])
            block = layout.blocks[name]
            return self._handed_out(block.spec.transform.from_entries(entries[..., block.labelled]))

        super().__init__(
            "parameter or label", dict.fromkeys([*layout.blocks, *layout.labels]), lookup
        )
        self.__dict__.update(_layout=layout, _entries=entries, _designs=designs, _state=state)

    def __getattribute__(self, name: str) -> Any:
        hides = not name.startswith("_") and name != "keys" and name in self._names
        return self[name] if hides else super().__getattribute__(name)

    @staticmethod
    def _handed_out(values: Any) -> Any:
        return values.copy() if values.ndim else float(values)

    def __len__(self) -> int:
        return len(self._layout.labels)

    def keys(self) -> list[str]:
        return list(self._layout.labels)

    def values(self) -> list[Any]:
        return [self[label] for label in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(label, self[label]) for label in self]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._entries, dtype=dtype)

    def __repr__(self) -> str:
        if self._entries.ndim > 1:
            return repr(pd.DataFrame(self._entries, columns=self._layout.labels))
        return pd.Series(self._entries, self._layout.labels).to_string(max_rows=60)


class Values(_ByLabel, dict[str, Any]):  # type: ignore[misc]
    """It is a `dict` because a pandas DataFrame takes its labels from no other mapping."""

    def __init__(self, layout: Layout, entries: Floats, *coding: Any) -> None:
        _ByLabel.__init__(self, layout, entries, *coding)
        dict.__init__(self, zip(layout.labels, self._stored(entries), strict=True))

    @staticmethod
    def _stored(entries: Floats) -> Any:
        read_only = np.broadcast_to(entries, entries.shape)
        return entries.tolist() if entries.ndim == 1 else np.moveaxis(read_only, -1, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self._layout, self._entries, self._designs, self._state)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A fit's values are read-only. Change a copy, which dict(...) makes.")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


@dataclass(frozen=True)
class _Outline:
    """A layout as part of a pytree's structure, which equal layouts must share."""

    layout: Layout = field(compare=False)
    labels: tuple[tuple[str, ...], ...]


@Mapping.register
@jax.tree_util.register_pytree_node_class
class TracedValues(_ByLabel):
    """`Values` of JAX arrays, as a pytree. `jnp.asarray` goes by label."""

    @staticmethod
    def _handed_out(values: Any) -> Any:
        return values

    def __jax_array__(self) -> Array:
        return self._entries

    def __repr__(self) -> str:
        return f"{self._layout.labels}: {self._entries}"

    def tree_flatten(self) -> tuple[list[Array], _Outline]:
        labels = tuple((name, *block.labels) for name, block in self._layout.blocks.items())
        return [self._entries], _Outline(self._layout, labels)

    @classmethod
    def tree_unflatten(cls, outline: _Outline, leaves: list[Array]) -> TracedValues:
        return cls(outline.layout, leaves[0])
