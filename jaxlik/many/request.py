"""Reads the arguments of `fit_many`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlik.arrays import Numbers
from jaxlik.data.names import as_name
from jaxlik.data.table import read_table
from jaxlik.errors import ModelError
from jaxlik.estimation.binding import weighted
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.search import Options
from jaxlik.lazy import pd
from jaxlik.many.cohort import cohort_of
from jaxlik.many.members import Members, by_key, groups, stacks
from jaxlik.many.solutions import Solutions, fit_all
from jaxlik.parameters.layout import Layout
from jaxlik.parameters.specs import Linear, Value, numbers


def fit_many(
    definition: Definition,
    data: Any,
    by: Any,
    each: Any,
    start: Any,
    weights: dict[str, Any],
    options: Options,
    missing: str,
    devices: tuple[Any, ...],
) -> Solutions:
    """`weights` has the three kinds, by their arguments' names."""
    if not isinstance(each, Mapping | None):
        raise ModelError("each= takes a dict of arrays with a row for each fit, such as {'y': Y}.")
    table, each = (
        read_table({} if data is None else data),
        {str(k): v for k, v in (each or {}).items()},
    )
    if isinstance(by, list | tuple) and len(by) != len(table):  # or they are the rows' labels
        by = [as_name(part) for part in by]
    by = as_name(by)
    for name, given in weights.items():
        if given is None and name in each and name not in table.names:
            weights[name] = name
        elif np.ndim(given) == 2 and np.shape(given)[1] > 1:
            each[f"({name})"], weights[name] = given, f"({name})"
    if start is None and "start" in each and "start" not in table.names:
        start = each.pop("start")
    count = None if by is not None else _count_of(start, definition)
    if (by is None) == (not each and count is None):
        raise ModelError(
            "fit_many needs either by=, to fit each group of rows, or each=, to fit each row of "
            "some arrays, and not both."
        )
    definition, table, chosen = weighted(definition, table, **weights)
    members: Members = stacks(table, each, count) if by is None else groups(table, by, missing)
    cohort = cohort_of(definition, members, chosen, missing, options.most_parameters)
    return fit_all(cohort, _starts(cohort.template.layout, start, members.keys), options, devices)


def _count_of(start: Any, definition: Definition) -> int | None:
    """The number of fits, if the starts have a row for each."""
    if not hasattr(start, "keys"):
        return len(start) if np.ndim(start) == 2 else None
    for name, value in dict(start).items():
        spec = definition.specs.get(name)
        axes = spec.start.ndim if isinstance(spec, Value) else int(isinstance(spec, Linear))
        if np.ndim(value) > axes:
            return len(value)
    return None


def _starts(layout: Layout, start: Any, keys: pd.Index) -> dict[int, Numbers]:
    """By label: one value for all the fits, or one for each."""
    if start is None:
        return {}
    count = len(keys)
    if not hasattr(start, "keys"):
        start = (
            dict(zip(layout.labels, np.transpose(start), strict=True))
            if np.shape(start)[1:] == (len(layout.labels),)
            else start
        )
    if not hasattr(start, "keys"):
        return _shared(layout, start)
    given: dict[int, Numbers] = {}
    for name, values in dict(start).items():
        positions, what = layout.positions(name), f"The start of {name!r}"
        values = numbers(by_key(f"the start of {name!r}", values, keys), what)
        transform = (
            layout.blocks[name].spec.transform
            if name in layout.blocks and name not in layout.position
            else None
        )
        shape = transform.shape if transform else ()
        if values.ndim <= len(shape):
            given |= _shared(layout, {name: values})
        elif values.shape != (count, *shape):
            raise ModelError(
                f"The starts of {name!r} have shape {values.shape}, and {count:,} fits need "
                f"{(count, *shape)}."
            )
        else:
            columns = [
                np.moveaxis(values, 0, -1)[index]
                for index in (transform.indices() if transform else [()])
            ]
            given |= {p: c for p, c in zip(positions, columns, strict=True) if layout.estimated[p]}
    return given


def _shared(layout: Layout, start: Any) -> dict[int, Numbers]:
    layout.start(start)  # one that is out of range is the caller's mistake, and no fit's
    return dict(layout.given(start))
