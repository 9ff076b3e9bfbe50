"""One hypothesis, tested in every fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik.arrays import Floats, Indices, Numbers
from jaxlik.errors import Error
from jaxlik.estimation.estimate import Status
from jaxlik.estimation.settling import settle
from jaxlik.inference.constrained import (
    are_suprema,
    raw_values,
    require_true_likelihood,
)
from jaxlik.inference.hypotheses import Hypothesis
from jaxlik.inference.outcome import reported, tail_area
from jaxlik.inference.tests import METHODS, checked_hypothesis, rounding, run_test
from jaxlik.inference.wald import wald_statistic
from jaxlik.lazy import pd
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.many.derived import linearized, ratio_laws
from jaxlik.many.slabs import Slab
from jaxlik.many.solutions import Solutions


def adjusted(pvalues: Floats) -> Floats:
    """Benjamini and Hochberg's, among those that are not NaN."""
    from scipy.stats import false_discovery_control

    result, known = pvalues.copy(), ~np.isnan(pvalues)
    result[known] = false_discovery_control(pvalues[known]) if known.any() else []
    return result


@dataclass(frozen=True, eq=False, repr=False)
class TestResults:
    """Arrays by fit, with NaN where a fit cannot be tested."""

    __test__ = False  # not a test class, whatever pytest makes of the name

    method: str
    hypothesis: str
    statistic: Floats
    df: Numbers
    pvalue: Floats
    keys: pd.Index

    @cached_property
    def qvalue(self) -> Floats:
        """The p-values adjusted by Benjamini and Hochberg's method, over the fits that have one."""
        return adjusted(self.pvalue)

    def table(self) -> pd.DataFrame:
        names = "statistic", "df", "pvalue", "qvalue"
        return pd.DataFrame({name: getattr(self, name) for name in names}, self.keys)

    def __repr__(self) -> str:
        return f"{self.method} tests of {self.hypothesis}\n\n{self.table()}"


def run_tests(solutions: Solutions, given: Any, method: str, refusals: list[Error]) -> TestResults:
    template, estimates, layout = solutions.cohort.template, solutions.estimates, solutions.layout
    hypothesis, at_limit = checked_hypothesis(template, given, method)
    statistic, df = np.full(len(estimates), np.nan), np.zeros(len(estimates), int)
    keys = solutions.cohort.members.keys
    left = ~estimates.has(Status.INVALID)
    if method == "lr":
        require_true_likelihood(template)
        left &= are_suprema(estimates)
    scale = None if at_limit else solutions.scale_law
    if scale and scale.decides(hypothesis, method, solutions.covariance.kind):
        statistic = scale.statistic(layout.entries_of_many(estimates.theta), hypothesis)
        df = np.isfinite(statistic).astype(int)
        pvalue = tail_area(statistic, df, np.inf)
        return TestResults(METHODS[method], hypothesis.text, statistic, df, pvalue, keys)
    blocks = {layout.block_of(layout.labels[position]) for position in hypothesis.values or ()}
    if method == "wald" and solutions.covariance.cluster is None:
        statistic, df = _wald(solutions, hypothesis)
        left[:] = False
    elif (
        method == "lr"
        and blocks
        and not at_limit
        and all(b.spec.transform.elementwise for b in blocks)
    ):
        for ids, values, ranks in _nulls(solutions, hypothesis, np.flatnonzero(left)):
            gains = 2 * (estimates.value[ids] - values)
            # Where more is lost than is held, a parameter has vanished, and the single fit refuses.
            regular = estimates.rank[ids] - ranks <= len(hypothesis.values or ())
            usable = regular & (gains > -rounding(values))
            ids, gains, ranks = (a[usable] for a in (ids, gains, ranks))
            statistic[ids], df[ids], left[ids] = (
                np.maximum(gains, 0),
                estimates.rank[ids] - ranks,
                False,
            )
    statistic[df <= 0] = np.nan  # the data do not identify what is tested
    dof = solutions.dof
    if method == "lr":
        law = ratio_laws(solutions)
        statistic = law.rescaled(statistic)
        dof = law.dof
    pvalue = tail_area(statistic, df, dof)
    statistic = reported(statistic, df, dof)
    for index, result in solutions.one_by_one(
        lambda s: run_test(s, given, method), np.flatnonzero(left), "Testing", refusals
    ):
        statistic[index], df[index], pvalue[index] = result.statistic, result.df, result.pvalue
    return TestResults(METHODS[method], hypothesis.text, statistic, df, pvalue, keys)


def _wald(solutions: Solutions, hypothesis: Hypothesis) -> tuple[Floats, Numbers]:
    function = of_parameters("The hypothesis", hypothesis.function, solutions.layout, jnp.ravel)
    estimates = solutions.estimates
    robust = solutions.covariance.kind == "sandwich"
    statistic = np.full(len(estimates), np.nan)
    df = np.zeros(len(estimates), int)
    for part, gaps, jacobians in linearized(solutions, function):
        roots = (
            estimates.take(part).roots(jacobians) if robust else solutions.roots(jacobians, part)
        )
        usable = (
            np.isfinite(roots).all(axis=(1, 2))
            & np.isfinite(gaps).all(axis=1)
            & np.all(roots.any(axis=2), axis=1)
        )
        ids = part.start + np.flatnonzero(usable)
        sandwich = partial(solutions.roots, ids=ids) if robust else None
        statistic[ids], df[ids] = wald_statistic(
            gaps[usable], jacobians[usable], roots[usable], sandwich
        )
    return statistic, df


def _nulls(solutions: Solutions, hypothesis: Hypothesis, ids: Indices) -> Any:
    """For slab after slab: its members, and their null fits' values and ranks. NaN if in doubt."""
    template, layout = solutions.cohort.template, solutions.layout
    held = raw_values(layout, layout.start(), hypothesis.values or {})
    free, unimodal = ~np.isin(np.arange(layout.size), list(held)), template.definition.unimodal

    def work(slab: Slab) -> tuple[Indices, Floats, Numbers]:
        own, usual = solutions.estimates.take(slab.ids), solutions.starts[slab.ids]
        near = np.where(own.has(Status.CONVERGED)[:, None], own.theta, usual)
        values, ranks = [], []
        for starts in [usual] if unimodal else [usual, near]:
            starts[:, list(held)] = list(held.values())
            null = settle(
                slab.objectives, starts, slab.slots, layout.constraints, unimodal, free, 1e-7
            )
            values.append(null.value)
            ranks.append(null.rank)
        return (
            slab.ids,
            np.fmax.reduce(values),
            np.choose(np.nan_to_num(values, nan=-np.inf).argmax(axis=0), ranks),
        )

    return solutions.in_bulk(work, ids, "Testing")
