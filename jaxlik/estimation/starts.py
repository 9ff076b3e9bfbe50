"""Gives each predictor its coefficients, their labels, and a start."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, Numbers, library_of
from jaxlik.data.design import Design
from jaxlik.data.names import quoted_label
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.estimation.definition import Definition
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear, Value
from jaxlik.parameters.transforms import Transform

_NEUTRAL = dict.fromkeys(["inverse", "inverse_squared", "sqrt"], 1.0)  # at 0 they have no slope
_MOST_SOLVED = 60  # coefficients; more start from zero if there is no intercept


def lay_out(
    definition: Definition,
    designs: Mapping[str, tuple[Design, Floats | None]],
    columns: Mapping[str, Any],
    weights: Floats | None,
) -> Layout:
    """A built-in's starts come from the `columns` of its density, if there are any."""
    specs = {}
    prefixes = {}
    for name, spec in definition.specs.items():
        if isinstance(spec, Value):
            specs[name] = spec
            continue
        design = designs[name][0]
        start = _coefficients(name, spec, design)
        specs[name] = Value(Transform(start.shape), start)
        several = sum(isinstance(s, Linear) and s.main for s in definition.specs.values()) > 1
        plain = spec.main and not (several or (definition.levels and not spec.absorbed))
        prefixes[name] = "" if plain else f"{name}."
    labels = _labels(specs, prefixes, designs)
    log_links = [
        n for n, s in definition.specs.items() if isinstance(s, Linear) and s.link.name == "log"
    ]
    layout = Layout(specs, labels, log_links)
    if definition.regression is None or not columns:
        return layout
    rows = len(next(iter(columns.values())))
    constants = {name: constant_of(design, rows) for name, (design, _) in designs.items()}
    offsets = {name: offset for name, (_, offset) in designs.items()}
    entries = typical_entries(definition, layout, constants, columns, offsets, weights)
    specs = {
        n: replace(b.spec, start=b.spec.transform.from_entries(entries[b.labelled]))
        for n, b in layout.blocks.items()
    }
    return Layout(specs, labels, log_links, definition.regression.smooth)


def _labels(
    specs: Mapping[str, Value],
    prefixes: Mapping[str, str],
    designs: Mapping[str, tuple[Design, Floats | None]],
) -> dict[str, list[str]]:
    """A coefficient that would be named like another parameter or label is put in quotes."""
    taken = {*specs, *(label for spec in specs.values() for label in spec.labels or ())}
    labels = {}
    # Those without a prefix come last, since they can look like any other.
    for name, prefix in sorted(prefixes.items(), key=lambda item: not item[1]):
        design = designs[name][0]
        if not prefix:  # a hypothesis can name its terms with a prefix too
            taken.update(f"{name}.{term}" for term in design.terms)
        columns = design.names
        labels[name] = [prefix + (quoted_label(c) if prefix + c in taken else c) for c in columns]
        taken.update(labels[name], (prefix + term for term in design.terms))
    return labels


def typical_entries(
    definition: Definition,
    layout: Layout,
    constants: Mapping[str, Floats],
    columns: Mapping[str, Floats],
    offsets: Mapping[str, Floats | None],
    weights: Floats | None,
    xp: Any = np,
) -> Numbers:
    """A built-in's start for each label. Rows are along the last axis, so fits may be many.

    The summaries of the rows are taken wherever the rows are, and the result is an array of `xp`.
    """
    assert definition.regression is not None
    typical = definition.regression.typical(columns)
    fits = next(iter(columns.values())).shape[:-1]
    parts = []
    with np.errstate(all="ignore"):
        for name, spec in definition.specs.items():
            given = xp.asarray(typical[name], float) if name in typical else None
            if isinstance(spec, Linear):
                level = _level(given, offsets[name], spec, weights, xp)
                value = constants[name] * level[..., None]
            else:
                value = _admitted(given, spec, xp)
            parts.append(xp.broadcast_to(value, (*fits, len(layout.blocks[name].labels))))
    return xp.concatenate(parts, axis=-1)


def _level(
    typical: Numbers | None, offset: Numbers | None, spec: Linear, weights: Numbers | None, xp: Any
) -> Numbers:
    """The constant predictor that, with the offset, gives a parameter its typical value."""
    neutral = xp.asarray(_NEUTRAL.get(spec.link.name, 0.0))
    if typical is None:
        return neutral
    level = spec.link.forward(typical) - xp.asarray(_mean_offset(offset, spec, weights))
    return xp.where(xp.isfinite(level), level, neutral)


def _admitted(typical: Numbers | None, spec: Value, xp: Any) -> Numbers:
    """The entries of a typical value, or the declared ones where it is out of range."""
    transform = spec.transform
    declared = transform.entries(spec.start)
    if typical is None:
        return declared
    entries = typical if spec.start.ndim else typical[..., None]
    if transform.elementwise or entries.ndim > 1 or xp is not np:
        admitted = xp.isfinite(transform.unconstrain(entries, xp)).all(axis=-1, keepdims=True)
    else:
        admitted = transform.admits(transform.from_entries(entries))
    return xp.where(admitted, entries, declared)


def constant_of(design: Design, rows: int) -> Floats:
    """The coefficients that come nearest to making the predictor one in every row."""
    if "Intercept" in design.terms or len(design.names) > _MOST_SOLVED:
        return np.array([name == "Intercept" for name in design.names], float)
    sample = design.rows(np.linspace(0, rows - 1, min(rows, 20 * len(design.names)), dtype=int))
    lengths = np.linalg.norm(sample, axis=0) + 1e-300
    return np.linalg.lstsq(sample / lengths, np.ones(len(sample)), rcond=1e-8)[0] / lengths


def _mean_offset(offset: Numbers | None, spec: Linear, weights: Numbers | None) -> Numbers:
    """The constant that an offset amounts to."""
    if offset is None:
        return 0.0
    xp = library_of(offset)
    if spec.link.name != "log":
        return xp.average(offset, -1, weights)
    top = offset.max(axis=-1, keepdims=True)
    return top[..., 0] + xp.log(xp.average(xp.exp(offset - top), -1, weights))


def _coefficients(name: str, spec: Linear, design: Design) -> Floats:
    start, given, intercept = np.zeros(len(design.names)), spec.start, "Intercept" in design.names
    if given is None:
        given = {"Intercept": _NEUTRAL.get(spec.link.name, 0.0)} if intercept else {}
    if not isinstance(given, Mapping) and given.ndim == 0:
        given = dict.fromkeys(["Intercept"] if intercept else design.names, float(given))
    if isinstance(given, Mapping):
        for column, value in given.items():
            if column not in design.names:
                raise ModelError(unknown(f"coefficient of {name!r} called", column, design.names))
            start[design.names.index(column)] = value
    elif given.shape != start.shape:
        raise ModelError(
            f"The start of {name!r} needs a number for each of {listing(design.names)}."
        )
    else:
        start[:] = given
    return start
