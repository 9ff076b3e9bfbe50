"""What `model.check` returns."""

import textwrap
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass(frozen=True, repr=False)
class Report:
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return not self.failed

    @property
    def failed(self) -> list[str]:
        return [finding.check for finding in self.findings if finding.outcome == "failed"]

    @property
    def skipped(self) -> list[str]:
        return [finding.check for finding in self.findings if finding.outcome == "skipped"]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(f"{outcome:8}{check}: {detail}", 100, subsequent_indent=" " * 8)
            for check, outcome, detail in self.findings
        )
