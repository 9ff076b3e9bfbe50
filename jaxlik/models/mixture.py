"""Finite mixtures of any family, with a regression in each component."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.arrays import Floats, Indices
from jaxlik.data.names import as_expression
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import Definition
from jaxlik.estimation.problem import Problem
from jaxlik.families import Family
from jaxlik.families.catalogue import family_named
from jaxlik.families.family import CATEGORICAL
from jaxlik.families.law import Law
from jaxlik.families.mixing import joint_logs, log_total, mixed, names_in, parts
from jaxlik.model import Model
from jaxlik.models.observation import Observation
from jaxlik.models.regression import Regression, checked_trials, constant_spec
from jaxlik.parameters import specs


def mixture(
    formula: str,
    family: str | Family = "normal",
    components: int = 2,
    *,
    link: str | None = None,
    offset: str | None = None,
    trials: str | int | None = None,
) -> Model:
    """A mixture whose components `c0`, `c1`, ... are in ascending order of their mean.

    Each has the formula's coefficients and the family's other parameters. The rest is as in `glm`.
    """
    base = (family if isinstance(family, Family) else family_named(family)).law
    if not isinstance(components, int | np.integer) or not 2 <= components <= 30:
        raise ModelError(f"components= takes a whole number from 2 to 30, not {components!r}.")
    if base.root in CATEGORICAL:
        raise ModelError(f"A mixture of the {base.name} family is not identified.")
    link, count = link or next(iter(base.links.values())), int(components)
    regression = _Mixture(
        formula,
        mixed(base, count),
        link,
        {},
        offset,
        checked_trials(base, as_expression(trials)),
        Observation(),
        False,
        base=base,
        count=count,
    )
    return Model._of(regression.definition())


@dataclass(frozen=True, kw_only=True)
class _Mixture(Regression):
    base: Law
    count: int

    smooth = False

    def recipe(self) -> dict[str, Any] | None:
        arguments = {
            "formula": self.formula,
            "components": self.count,
            "link": self.link,
            "offset": self.offset,
            "trials": self.trials,
        }
        return (
            None
            if self.base.recipe is None
            else arguments | {"call": "mixture", "family": self.base.recipe}
        )

    def typical(self, columns: Mapping[str, Floats]) -> Mapping[str, Any]:
        """Components that start alike, through ties or for want of a start, would stay alike."""
        typical, link = dict(super().typical(columns)), self._main(self.link).link
        with np.errstate(all="ignore"):
            levels = np.nan_to_num(
                [link.forward(np.float64(typical.get(f"c{k}", np.nan))) for k in range(self.count)],
                posinf=0,
                neginf=0,
            )
        if (np.diff(levels) <= 0).any():
            unit = float(np.std(columns[self.response])) if self.link == "identity" else 1.0
            levels = np.asarray(link.inverse(levels + unit * np.linspace(-0.5, 0.5, self.count)))
            typical |= {f"c{k}": level for k, level in enumerate(levels)}
        return typical

    def _specs(self) -> dict[str, specs.Spec]:
        params: dict[str, Any] = {"weight": specs.simplex(np.full(self.count, 1 / self.count))}
        params |= {f"c{k}": self._main(self.link) for k in range(self.count)}
        for name, link in list(self.base.links.items())[1:]:
            params |= {f"c{k}.{name}": constant_spec(link) for k in range(self.count)}
        return specs.checked_specs(params)

    def _logs(self, p: Any, d: Any) -> list[Array]:
        return joint_logs(self.base, self.count, d[self.response], self._known(p, d))

    def _membership(self, component: int, p: Any, d: Any) -> Array:
        logs = self._logs(p, d)
        return jnp.exp(logs[component] - log_total(logs))

    def _complete(self, p: Any, d: Any) -> Array:
        logs = self._logs(p, d)
        shares = [lax.stop_gradient(jnp.exp(each - log_total(logs))) for each in logs]
        return sum(
            share * jnp.where(share > 0, each, 0.0)
            for share, each in zip(shares, logs, strict=True)
        )  # type: ignore[return-value]

    def _arranged(self, problem: Problem, theta: Floats) -> Indices:
        layout, main = problem.layout, next(iter(self.base.links))

        def centre(component: int, p: Any, d: Any) -> Array:
            own = parts(self.base, self.count, self._known(p, d))[component][1]
            return self.base.mean(own) if self.base.mean else own[main]

        entries, plain = (
            layout.entries(theta),
            len(self.base.links) == 1 or self.base.recipe == ("normal",),
        )
        if plain and self.link == "identity" and problem.designs["c0"].names == ("Intercept",):
            means = [entries[layout.position[f"c{k}.Intercept"]] for k in range(self.count)]
        else:
            totals = (problem.over_rows("The mean", partial(centre, k)) for k in range(self.count))
            means = [total.expand(theta, False).value for total in totals]
        order = np.arange(len(layout.labels))
        for new, old in enumerate(np.argsort(means, kind="stable")):
            order[new] = old
            for mine, theirs in zip(
                names_in(self.base, new).values(), names_in(self.base, old).values(), strict=True
            ):
                order[layout.positions(mine)] = layout.positions(theirs)
        return order

    def definition(self) -> Definition:
        return replace(
            super().definition(),
            memberships=tuple(partial(self._membership, k) for k in range(self.count)),
            complete=lambda problem: problem.over_rows("The density", self._complete),
            arranged=self._arranged,
        )
