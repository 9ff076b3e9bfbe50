"""The log-likelihood and its derivatives at any point, on the natural scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlik.errors import ModelError, listing
from jaxlik.estimation.attaching import require_own_rows
from jaxlik.estimation.mistakes import refuse_mistakes
from jaxlik.estimation.problem import Problem
from jaxlik.lazy import pd
from jaxlik.parameters.views import Values


class Evaluation:
    def __init__(self, open_with: Callable[..., Problem], params: Any) -> None:
        """`open_with(like=, state=)` binds the model to its data."""
        # A fit's coefficients mean something only with the levels and knots that it learned.
        like, state = (params._designs, params._state) if isinstance(params, Values) else ((), ())
        problem = open_with(like=like, state=state)
        if like:
            regression = problem.definition.regression
            reads = regression.reads if regression else ()
            require_own_rows(problem, problem.held.rows.table, problem.designs, reads)
        layout = problem.layout
        given = layout.given(params)
        self.problem = problem
        self.labels = [
            label for label, free in zip(layout.labels, layout.estimated, strict=True) if free
        ]
        if absent := [label for label in self.labels if layout.position[label] not in given]:
            raise ModelError(f"No value was given for {listing(absent)}.")
        self.point = layout.completed(given)[layout.estimated]
        low, high = (limit[layout.estimated] for limit in layout.limits)
        if (outside := ~((low <= self.point) & (self.point <= high))).any():
            i = outside.argmax()
            raise ModelError(
                f"{self.labels[i]!r} cannot be {self.point[i]}: its range is {low[i]} to {high[i]}."
            )
        self.likelihood = problem.likelihood(natural=True)
        refuse_mistakes(
            problem, self.likelihood, layout.start() if problem.definition.whole else self.point
        )

    def _weighted_rows(self, values: np.ndarray, labels: list[str] | None = None) -> Any:
        if values.ndim == (labels is not None):
            raise ModelError(
                "per_row needs a joint density that returns its contributions, not their total."
            )
        weights = None if self.problem.definition.whole else self.problem.rows.weights
        return self.problem.rows.table.aligned(
            values if weights is None else (values.T * weights).T, labels
        )

    def loglik(self, per_row: bool) -> float | pd.Series:
        if per_row:
            return self._weighted_rows(self.likelihood.values(self.point))
        return self.likelihood.expand(self.point, False).value

    def score(self, per_row: bool) -> pd.Series | pd.DataFrame:
        score = self.likelihood.expand(
            self.point, False
        ).score  # settles the mode of differentiation
        if per_row:
            return self._weighted_rows(self.likelihood.scores(self.point), self.labels)
        return pd.Series(score, self.labels)

    def information(self) -> pd.DataFrame:
        return pd.DataFrame(
            self.likelihood.expand(self.point, True).information, self.labels, self.labels
        )
