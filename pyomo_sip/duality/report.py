"""The checker's argument."""

import textwrap
from dataclasses import dataclass
from typing import Literal

Evidence = Literal["proved", "searched", "declared"]


@dataclass(frozen=True)
class Finding:
    """Whether something `holds` (None: not established), on what `basis`, and the reason in words."""

    holds: bool | None
    basis: Evidence | None
    reason: str

    def __str__(self) -> str:
        verdict = {True: "yes", False: "no", None: "not established"}[self.holds]
        return f"{verdict}{f' ({self.basis})' if self.basis else ''}: {self.reason}"


@dataclass(frozen=True)
class DualityReport:
    """It prints as a short argument.

    strong: True for no duality gap, False for a proved one, None for undecided.
    closed_cone: whether the cone of attainable (right-hand side, value) pairs is closed on some side.
    attained: the side whose cone is shown closed, and whose optimum is therefore attained; or "both".
    primal_witness, dual_witness: a feasible point of that side that is strict in every for-all and curved
        cone, and whose measures have full support. It closes the cone of the *other* side.
    """

    strong: bool | None
    closed_cone: bool | None
    attained: Literal["primal", "dual", "both"] | None
    compact: Finding
    continuous: Finding
    feasible: Finding
    finite: Finding
    primal_witness: Finding
    dual_witness: Finding
    conclusion: str

    def __repr__(self) -> str:
        findings = {
            "compact domains": self.compact,
            "continuous data": self.continuous,
            "feasibility": self.feasible,
            "finite value": self.finite,
            "primal witness": self.primal_witness,
            "dual witness": self.dual_witness,
        }
        verdict = {True: "holds", False: "fails", None: "is undecided"}[self.strong]
        lines = [textwrap.fill(f"Strong duality {verdict}. {self.conclusion}", 100)]
        for name, finding in findings.items():
            lines.append(textwrap.fill(f"  {name:17}{finding}", 100, subsequent_indent=" " * 19))
        return "\n".join(lines)
