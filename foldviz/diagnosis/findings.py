"""One fault, as users see it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from foldviz.diagnosis.contrast import Contrast
from foldviz.quantizing.remedies import Remedies
from foldviz.table import Table
from foldviz.text import counted, html_text, listed, printable

COLUMNS = ("cause", "layer", "nodes", "converted_nodes", "channels", "explanation", "evidence", "share", "fix")
COSTLY = 0.5  # a finding is marked if its share is at least this part of the largest one


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    cause: str  # an id from the catalogue of mistakes, or one of those that cannot be planted, such as "unknown"
    layer: str  # the row of the comparison where it first shows
    nodes: tuple[str, ...]  # in the original, in its order
    converted_nodes: tuple[str, ...]
    channels: tuple[int, ...]  # of `layer`, the worst first
    explanation: str
    evidence: str
    fix: str
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the fitted values
    output_errors: tuple[float, float] | None = None  # as it is, and with this fault alone put right
    samples: int = 0  # how many those were measured on
    contrast: Contrast | None = None  # the two settings, curves or weights that differ
    costliest: bool = False  # whether it is among those of several findings that cost most at the outputs

    @property
    def share(self) -> float | None:
        """How much of the output error goes away when this fault is put right, from 0 to 1."""
        if self.output_errors is None or not math.isfinite(self.output_errors[1]):
            return None
        before, after = self.output_errors
        return max(0.0, 1 - after / before) if before else 0.0

    @property
    def effect(self) -> str:
        if self.output_errors is None or self.share is None:
            return ""
        before, after = self.output_errors
        data = f"on {counted(self.samples, 'sample')}"
        if not math.isfinite(before):
            return f"With this put right, the outputs can be compared again, and differ by {after:.1e} {data}."
        if self.share < 0.005:
            return f"Putting only this right does not lower the output error ({before:.1e} to {after:.1e} {data})."
        return f"Putting this right removes {self.share:.0%} of the output error ({before:.1e} to {after:.1e} {data})."

    @property
    def details(self) -> str:
        worst = f"Worst channels in '{self.layer}': {listed(map(str, self.channels), 9)}." if self.channels else ""
        return " ".join(filter(None, [self.evidence, worst, self.effect, "It costs most." * self.costliest]))

    def __str__(self) -> str:
        return " ".join(filter(None, [f"{self.cause}:", self.explanation, self.details, "Fix:", self.fix]))

    def __repr__(self) -> str:
        return f"<Finding {self.cause} at {self.layer!r}>"


def with_costliest_marked(findings: Sequence[Finding]) -> list[Finding]:
    least = COSTLY * max((finding.share or 0 for finding in findings), default=0)
    marks = (len(findings) > 1 and 0 < least <= (finding.share or 0) for finding in findings)
    return [replace(finding, costliest=mark) for finding, mark in zip(findings, marks, strict=True)]


def with_largest_share(findings: Iterable[Finding]) -> Finding | None:
    """The one to look at first. If none has a share, that is the earliest."""
    return max(findings, key=lambda finding: finding.share or 0, default=None)


class Findings(Table[Finding]):
    """Sentences do not fit into columns, so this table shows a paragraph for each row."""

    def __init__(self, rows: Iterable[Finding], remedies: Callable[[], Remedies] = Remedies) -> None:
        super().__init__(rows, COLUMNS)
        self._remedies = remedies

    def __repr__(self) -> str:
        found = "\n\n".join(printable(str(finding)) for finding in self) or "No findings."
        return f"{found}\n\n{tried!r}" if (tried := self._remedies()).caption else found

    def _repr_html_(self) -> str:
        def text(words: str) -> str:
            return html_text(printable(words))

        paragraphs = (
            f"<p><b>{text(f.cause)}</b>: {text(f.explanation)}<br>{text(f.details)}<br><b>Fix:</b> {text(f.fix)}</p>"
            for f in self
        )
        found = "".join(paragraphs) or "<p>No findings.</p>"
        return found + tried._repr_html_() if (tried := self._remedies()).caption else found
