"""Draws of some labelled numbers, and their summaries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlik import plotting
from jaxlik.arrays import Floats
from jaxlik.bayes import nuts
from jaxlik.errors import ModelError, unknown
from jaxlik.inference.intervals import critical_value
from jaxlik.lazy import pd
from jaxlik.settings import entry_points

COLUMNS = ["mean", "sd", "lower", "upper"]


def summaries(values: Floats, level: float) -> Floats:
    """`COLUMNS` for each column of the draws. The limits are equal-tailed."""
    critical_value(level)
    with np.errstate(all="ignore"):
        limits = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.column_stack([values.mean(axis=0), values.std(axis=0, ddof=1), *limits])


@entry_points()
@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    _values: Floats  # draws by labels, one chain after another
    _labels: list[str]
    _chains: int  # 0 if the draws are independent

    @property
    def draws(self) -> pd.DataFrame:
        """Draws by labels, one chain after another."""
        return pd.DataFrame(self._values, columns=self._labels, copy=True)

    def _by_chain(self, values: Floats) -> Floats:
        return values.reshape(max(self._chains, 1), -1, *values.shape[1:])

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """By label: `mean`, `sd`, and the equal-tailed limits `lower` and `upper`."""
        return pd.DataFrame(summaries(self._values, level), self._labels, COLUMNS)

    def diagnostics(self) -> pd.DataFrame:
        """By label: `rhat`, and the effective sample sizes `ess` and `ess_tail`."""
        count = len(self._values)
        values = (
            nuts.measures(self._by_chain(self._values)) if self._chains else [[1.0, count, count]]
        )
        return pd.DataFrame(
            np.broadcast_to(values, (len(self._labels), 3)),
            self._labels,
            ["rhat", "ess", "ess_tail"],
            copy=True,
        )

    def _label(self, label: str | None) -> str:
        if label not in (None, *self._labels):
            raise ModelError(unknown("label", label, self._labels))
        return label or self._labels[-1]

    def plot(self, label: str | None = None, ax: Any = None) -> Any:
        """A histogram of one label's draws, the last by default, with its mean and interval."""
        row = self.table().loc[label := self._label(label)]
        return plotting.histogram(ax, self.draws[label], row[["mean", "lower", "upper"]], "draws")

    def plot_trace(self, label: str | None = None, ax: Any = None) -> Any:
        """One label's draws in order, with a line for each chain."""
        label = self._label(label)
        return plotting.traces(ax, self._by_chain(self.draws[label].to_numpy()), label)

    def __repr__(self) -> str:
        return repr(self.table())
