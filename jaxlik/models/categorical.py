"""Multinomial and ordered regression, whose parameters depend on the levels in the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlik.arrays import Floats, library_of
from jaxlik.data.columns import Factor, as_factor
from jaxlik.data.expressions import evaluate
from jaxlik.data.formula import parse, split
from jaxlik.data.table import Table
from jaxlik.data.text import refuse_doubtful_text
from jaxlik.errors import DataError, ModelError, listing
from jaxlik.families import categories
from jaxlik.models.regression import Regression
from jaxlik.parameters import specs
from jaxlik.parameters.links import link_named
from jaxlik.parameters.views import given_parameters

_MOST_LEVELS = 200


@dataclass(frozen=True)
class CategoricalRegression(Regression):
    levels: tuple[Any, ...] = ("first", "other levels")  # until there are data

    def __post_init__(self) -> None:
        if self._is_ordered:
            object.__setattr__(self, "law", categories.ordered(self.link))
        elif self.link != "logit":
            raise ModelError("The multinomial family has the logit link alone.")
        elif self.offset or ("offset(" in self.formula and parse(split(self.formula)[1]).offsets):
            raise ModelError("A multinomial model takes no offset: it would favour no one level.")

    @property
    def _is_ordered(self) -> bool:
        return "cut" in self.law.links

    def _factor(self, table: Table) -> Factor:
        values = evaluate(self.response, table).values
        if isinstance(values, Factor):
            refuse_doubtful_text(self.response, values)
        elif values.ndim > 1:
            raise DataError(
                f"The response {self.response!r} must hold one level in each row. Give counts as "
                "weights=."
            )
        else:
            table.require_finite(f"The response {self.response!r}", values)
        factor = as_factor(values).used()
        if factor.codes.min() < 0:
            raise DataError(
                f"The response {self.response!r} has no value in row "
                f"{table.position(int(factor.codes.argmin()))}."
            )
        return factor

    def state_in(self, table: Table) -> tuple[Any, ...]:
        factor, name = self._factor(table), self.response
        if not 2 <= len(levels := factor.levels) <= _MOST_LEVELS:
            raise DataError(
                f"The response {name!r} must have from 2 to {_MOST_LEVELS} levels, but it has "
                f"{len(levels):,}: {listing(levels, 4)}."
            )
        if len(set(map(str, levels))) < len(levels):
            raise DataError(f"Two levels of {name!r} read the same: {listing(levels)}.")
        text = all(isinstance(level, str) for level in levels)
        if (
            self._is_ordered
            and text
            and not factor.ranked
            and list(levels) == sorted(levels, key=str)
        ):
            raise DataError(
                f"The levels of {name!r} are only in alphabetical order: {listing(levels)}. Give "
                "their order "
                f"with an ordered categorical type, or with C(..., levels=[...]) in the formula."
            )
        return levels

    def _read_response(self, table: Table) -> tuple[Floats, list[str]]:
        factor = self._factor(table).with_levels(self.levels, f"The levels of {self.response!r}")
        note = (
            f"The levels are {' < '.join(map(str, self.levels))}"
            if self._is_ordered
            else f"Log-odds are against {self.response} = {self.levels[0]!r}"
        )
        return factor.codes.astype(float), [note]

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        y = columns[self.response]
        xp = library_of(y)
        counts = xp.stack([(y == code).sum(axis=-1) for code in range(len(self.levels))], -1) + 1e-3
        if self._is_ordered:
            shares = counts.cumsum(axis=-1) / counts.sum(axis=-1, keepdims=True)
            return {"cut": link_named(self.link).forward(shares[..., :-1])}
        return {
            str(level): xp.log(counts[..., k] / counts[..., 0])
            for k, level in enumerate(self.levels)
            if k
        }

    def _specs(self) -> dict[str, specs.Spec]:
        main, levels = self._main("identity"), self.levels
        if not self._is_ordered:
            return {str(level): main for level in levels[1:]}
        labels = tuple(f"cut[{low}|{high}]" for low, high in pairwise(levels))
        cut = replace(specs.ordered(np.arange(len(labels))), labels=labels)
        return {"mu": replace(main, absorbed=True), "cut": cut}

    def _known(self, p: Any, d: Any) -> Any:
        return (
            p
            if self._is_ordered
            else given_parameters({"mu": [p[str(level)] for level in self.levels[1:]]})
        )

    def _ratios(self) -> dict[str, Any]:
        return dict(self.law.ratios)
