"""Chooses how to draw from a posterior, and holds the result."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.bayes import direct, nuts
from jaxlik.bayes.density import log_posterior, require_bayes
from jaxlik.bayes.draws import COLUMNS, Draws, summaries
from jaxlik.bayes.priors import prior_of
from jaxlik.data.table import Table
from jaxlik.errors import ModelError, listing, unknown, warn
from jaxlik.estimation.attaching import attach
from jaxlik.estimation.definition import RowFunction
from jaxlik.estimation.fitting import Solution
from jaxlik.inference import delta, latent, prediction
from jaxlik.inference.distribution import chance_of
from jaxlik.inference.simulation import Simulation, simulate_at, whole_count
from jaxlik.lazy import pd
from jaxlik.parameters.views import Values
from jaxlik.settings import entry_points

_METHODS = {
    "exact": "exact and independent",
    "nuts": "by NUTS",
    "normal": "from a normal approximation",
}
_CELLS_AT_ONCE = 2**24


@entry_points(lambda result: result._solution.place)
@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Draws):
    """Made by `Fit.posterior`. `method` says how the draws were made, and `prior` under what."""

    method: str
    prior: str
    _solution: Solution
    _thetas: Floats
    _run: nuts.Chains | None

    @property
    def params(self) -> Values:
        """The draws by parameter or label, each with a leading axis."""
        return Values(self._solution.problem.layout, self._values)

    @property
    def divergences(self) -> int:
        """How many of the trajectories after the warm-up diverged."""
        return int(self._run.diverging.sum()) if self._run else 0

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        return super().diagnostics()

    def diagnostics(self) -> pd.DataFrame:
        """By label: `rhat`, and the effective sample sizes `ess` and `ess_tail`."""
        return self._diagnostics.copy()

    @property
    def problems(self) -> list[str]:
        """The reasons to doubt the chains, if there are any."""
        if not self._run:
            return []
        table = self._diagnostics[self._solution.problem.layout.estimated]
        found = [f"{self.divergences:,} divergences"] * bool(self.divergences)
        for what, poor in (
            ("R-hat over 1.01", ~(table.rhat <= 1.01)),
            ("under 400 effective draws", table[["ess", "ess_tail"]].min(axis=1) < 400),
        ):
            found += [f"{what} in {listing(table.index[poor], 5)}"] * bool(poor.any())
        return found

    def derive(self, fn: Callable[[Any], Any]) -> Draws:
        """The draws of any scalar or array `fn(p)`, with their `table` and `plot`."""
        values = delta.traced(fn, self._solution.problem.layout).over_points(self._thetas)
        labels = [
            f"fn{list(index) or ''}".replace(" ", "") for index in np.ndindex(values.shape[1:])
        ]
        return Draws(values.reshape(len(values), -1), labels, self._chains)

    def predict(
        self, new: Any = None, what: Any = "mean", level: float = 0.95, effects: str = "average"
    ) -> pd.DataFrame:
        """By row: the columns of `table`, for "mean", "link", a parameter's name or `fn(p, d)`."""
        problem, table = self._solution.problem, prediction.table_of(self._solution, new)
        if what in prediction.NEED_A_VALUE or effects == "modes":
            raise ModelError("For that, summarize the draws of predictive().")
        if what == "mean" and (levels := problem.definition.levels):
            tables = (
                self._by_row(chance_of(problem, code), table, level, effects)
                for code in range(len(levels))
            )
            return pd.concat(tables, axis=1, keys=levels)
        return self._by_row(prediction.function_of(problem, what)[0], table, level, effects)

    def _by_row(
        self, function: RowFunction, table: Table, level: float, effects: str
    ) -> pd.DataFrame:
        problem = self._solution.problem
        if problem.definition.dependent:
            function = latent.under(problem, function, effects)
        table = (attachment := attach(problem, function, table)).complete(table)
        pieces = (
            1 if problem.definition.joint else -(-len(table) * len(self._thetas) // _CELLS_AT_ONCE)
        )
        parts = [
            summaries(attachment.on(table.take(rows)).over_points(self._thetas), level)
            for rows in (np.array_split(np.arange(len(table)), pieces) if len(table) else ())
        ]
        return table.aligned(np.vstack([np.zeros((0, 4)), *parts]), COLUMNS)

    def predictive(self, new: Any = None, n: int = 1000, seed: int = 0) -> Simulation:
        """`n` new responses for each row, each set at another draw of the parameters."""
        picks = np.linspace(0, len(self._thetas), whole_count(n), endpoint=False).astype(int)
        return simulate_at(self._solution, self._thetas[picks], new, seed)

    def to_arviz(self) -> Any:
        """The draws and the sampler's statistics, as ArviZ holds them."""
        import arviz

        layout = self._solution.problem.layout
        named = {b.name: list(b.labels) for b in layout.free if b.spec.start.ndim == 1 and b.labels}
        groups: dict[str, Any] = {
            "posterior": {
                b.name: self._by_chain(np.asarray(self.params[b.name]))
                for b in layout.free
                if b.labels
            },
            "sample_stats": self._run
            and {k: v for k, v in self._run._asdict().items() if k != "thetas"},
        }
        return arviz.from_dict(
            **groups,
            coords={f"{name}_label": labels for name, labels in named.items()},
            dims={name: [f"{name}_label"] for name in named},
        )

    def __repr__(self) -> str:
        table, lines = (
            self.table(),
            [f"Posterior: {len(self._values):,} draws, {_METHODS[self.method]}"],
        )
        if self._run:
            table = table.join(self._diagnostics.round({"rhat": 3, "ess": 0, "ess_tail": 0}))
            lines[0] += f" in {self._chains} chains, with {self.divergences:,} divergences"
        lines += [f"Prior: {self.prior}", *(f"In doubt: {problem}" for problem in self.problems)]
        if self._solution.covariance.kind == "sandwich":
            lines.append("It assumes the model, and does not use the sandwich covariance")
        above = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
        return "\n".join(
            [self._solution.problem.definition.title, *above, "", table.to_string(max_rows=200)]
        )


def posterior(
    solution: Solution,
    prior: Callable[[Any], Any] | None,
    draws: int,
    seed: int,
    method: str | None,
    chains: int,
    warmup: int,
    acceptance: float,
) -> Posterior:
    require_bayes(solution)
    draws, chains = whole_count(draws, "draws"), whole_count(chains, "chains")
    closed = prior is None and direct.is_linear_regression(solution)
    if (method := method or ("exact" if closed else "nuts")) not in _METHODS:
        raise ModelError(unknown("method", method, _METHODS))
    rng, run = np.random.default_rng(seed), None
    if method == "exact":
        if not closed:
            raise ModelError("Exact draws are for normal linear regression with no prior=.")
        text, thetas = prior_of(solution, None).text, direct.exact(solution, draws, rng)
    elif method == "normal":
        density = log_posterior(solution, prior)
        text, thetas = density.prior, direct.normal(density, draws, rng)
    else:
        if draws % chains or draws < 4 * chains or chains < 2 or not 0 < acceptance < 1:
            raise ModelError(
                f"NUTS needs two chains or more, with at least four draws each and none left over, "
                f"and an acceptance between 0 and 1; not {draws} in {chains}, and {acceptance}."
            )
        text = (density := log_posterior(solution, prior)).prior
        run = nuts.sample(
            density, chains, whole_count(warmup, "warmup"), draws // chains, acceptance, seed
        )
        thetas = run.thetas.reshape(draws, -1)
    layout = solution.problem.layout
    result = Posterior(
        layout.entries_of_many(thetas),
        list(layout.labels),
        chains if run else 0,
        method,
        text,
        solution,
        thetas,
        run,
    )
    if result.problems:
        warn(
            f"The chains are in doubt: {'; '.join(result.problems)}. Try more draws, a higher "
            "acceptance= against divergences, or a firmer prior. A prior with an edge causes "
            "divergences too: declare it with jl.bounded."
        )
    return result
