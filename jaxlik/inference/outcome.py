"""The result of a test."""

from dataclasses import dataclass

import numpy as np
import scipy.special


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
            else ("F", f"{self.df} and {self.dof:g}")
        )
        return f"{law[0]} {self.statistic:.6g} on {law[1]} df, p = {self.pvalue:.4g}"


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

    def tail(count: int) -> float:
        if dof == np.inf or not count:
            return float(scipy.special.chdtrc(count, statistic)) if count else 0.0
        return float(scipy.special.fdtrc(count, dof, statistic / count))

    pvalue = tail(df)
    if at_limit:  # half of all samples put the estimate at the limit too
        pvalue = (tail(df - 1) + pvalue) / 2 if statistic > 0 else 1.0
        note = (
            f"{note} The null is on the boundary, so p is from a mixture with {df - 1} df.".strip()
        )
    return TestResult(
        method, hypothesis, statistic if dof == np.inf else statistic / df, df, pvalue, dof, note
    )
