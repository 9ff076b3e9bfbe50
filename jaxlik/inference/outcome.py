"""The result of a test."""

from dataclasses import dataclass

import numpy as np
import scipy.special

from jaxlik.arrays import Numbers


@dataclass(frozen=True, repr=False)
class TestResult:
    """A chi-squared statistic on `df` degrees of freedom or, with a finite `dof`, an F one."""

    __test__ = False  # not a test class, whatever pytest makes of the name

    method: str
    hypothesis: str
    statistic: float
    df: int
    pvalue: float
    dof: float = np.inf
    note: str = ""

    def __repr__(self) -> str:
        return f"{self.method} test of {self.hypothesis}: {self.outcome}" + (
            self.note and f". {self.note}"
        )

    @property
    def outcome(self) -> str:
        law = (
            ("chi-squared", f"{self.df}")
            if self.dof == np.inf
            else ("F", f"{self.df} and {self.dof:.12g}")
        )
        return f"{law[0]} {self.statistic:.6g} on {law[1]} df, p = {self.pvalue:.4g}"


def tail_area(statistic: Numbers, df: Numbers, dof: Numbers) -> Numbers:
    """Of a chi-squared statistic or, with a finite `dof`, of it over `df` as an F statistic."""
    if np.isinf(dof).all():
        return scipy.special.chdtrc(df, statistic)
    return scipy.special.fdtrc(df, dof, reported(statistic, df, dof))


def reported(statistic: Numbers, df: Numbers, dof: Numbers) -> Numbers:
    """A chi-squared statistic as it is or, with a finite `dof`, as an F statistic."""
    return statistic if np.isinf(dof).all() else statistic / np.maximum(df, 1)


def referred(
    method: str,
    hypothesis: str,
    statistic: float,
    df: int,
    dof: float = np.inf,
    at_limit: bool = False,
    note: str = "",
) -> TestResult:
    """A chi-squared statistic with its p-value."""

    pvalue = float(tail_area(statistic, df, dof))
    if at_limit:  # half of all samples put the estimate at the limit too
        pvalue = (
            (float(tail_area(statistic, df - 1, dof) if df > 1 else 0) + pvalue) / 2
            if statistic > 0
            else 1.0
        )
        law = f"an equal mixture of {df - 1} and {df} df"
        note = f"{note} The null is on the boundary, so p is from {law}.".strip()
    shown = float(reported(statistic, df, dof))
    return TestResult(method, hypothesis, shown, df, pvalue, float(dof), note)
