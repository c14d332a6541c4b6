"""`Diagnosis`: a measurement with its findings and its repaired network."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from foldviz.diagnosis import rounding_cost
from foldviz.diagnosis.causes.collapse import COLLAPSE, collapse
from foldviz.diagnosis.causes.shared_quantiser import shared_quantisers
from foldviz.diagnosis.describing import finding_of
from foldviz.diagnosis.diagnoser import Diagnoser
from foldviz.diagnosis.faults import Fault
from foldviz.diagnosis.findings import Finding, Findings, with_costliest_marked
from foldviz.diagnosis.repair import repaired
from foldviz.drift import Measurement, Outcome
from foldviz.drift.rows import LAYER_COLUMNS
from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.progress import one_bar, track
from foldviz.quantizing.ranges import Ranges
from foldviz.quantizing.remedies import MAX_GROWTH, Remedies, stored_bytes
from foldviz.quantizing.sensitivity import Sensitivity
from foldviz.table import Table, plain
from foldviz.text import counted, html_text, listed, printable

ROUNDS = 6  # repair is repeated, since putting a block right can push later values out of their quantisers' ranges


class Diagnosis(Measurement):
    calibration: Any = None  # for an int8 twin, the inputs if they can be read again

    @cached_property
    @one_bar()
    def sensitivity(self) -> Table[Sensitivity]:
        """A float16 or int8 twin's rounded tensors and weights, by what each costs at the outputs."""
        return rounding_cost.sensitivity(self.runnable("rounded one tensor at a time")).protecting(self.read_from)

    @cached_property
    def remedies(self) -> Remedies:
        """Where int8 rounding has a cost: the ways to quantise again that were tried and lower it, the best first."""
        return self._requantise() if self._is_costly else Remedies()

    @cached_property
    @one_bar()
    def ranges(self) -> Ranges:
        """The original's channel ranges on an 8-bit grid: before folding, after it, and after equalising."""
        return Ranges(self.original, self.kept)

    @property
    def has_sensitivity(self) -> bool:
        """Whether the twin rounds, and its graph can show what each rounding costs."""
        return self.models.number_type.is_coarse and self.models.is_editable

    @cached_property
    def costliest_tensors(self) -> list[Sensitivity]:
        """`sensitivity` under the original's layer names. Without a rounded twin, that of a plain quantisation."""
        if not self.has_sensitivity:
            return self.ranges.costliest_tensors
        return rounding_cost.in_original(self.sensitivity, self.models)

    @cached_property
    def _requantise(self) -> Callable[[], Remedies]:
        """Findings call it only when they are shown. A reference to the comparison would be a cycle."""
        return cache(partial(rounding_cost.remedies, self.models, self.calibration, self.kept, self.read_from))

    @cached_property
    def _is_costly(self) -> bool:
        """Whether rounding alone is at fault. A shared quantiser has a smaller repair of its own."""
        return self.verdict.outcome is Outcome.LOSSY or (self.verdict.collapsed and self._faults()[0].cause == COLLAPSE)

    @cached_property
    @one_bar()
    @np.errstate(all="ignore")
    def findings(self) -> Findings:
        """One for each fault, in the original's order, with its cause, its nodes and what to change."""
        remedies = self._requantise if self._is_costly else Remedies
        if self.verdict.same:
            return Findings([], remedies).protecting(self.read_from)
        models, faults = self.models, self._faults()
        error = models.output_error() if models.is_editable else None
        measured = track(faults, "Measuring each fault", len(faults))
        findings = [finding_of(self, fault, faults, error) for fault in measured]
        if findings and findings[0].cause == COLLAPSE:
            fix = rounding_cost.best_advice(self.remedies) or findings[0].fix
            findings[0] = replace(findings[0], fix=fix, output_errors=None)  # no single block can be put right
        return Findings(with_costliest_marked([*findings, *self._beyond_blocks()]), remedies).protecting(self.read_from)

    @np.errstate(all="ignore")
    def repaired(self) -> Graph:
        """The converted network with every faulty block put right. It is returned only if it then passes.

        Where only int8 rounding is at fault, it is the result of the best remedy.
        """
        models, result = self.runnable("repaired"), self
        if models.twin.graph.source.is_deployed:
            raise FoldvizError(self.changes_to_make())
        if self.remedies:
            return self.remedies[0].network.derive(read_from=self.read_from)
        for _ in range(ROUNDS):
            if result.verdict.same:
                return self._still_small(result.models.twin.graph).derive(inexact=(), read_from=self.read_from)
            faults = [fault for fault in result._faults() if fault.blocks[0].non_finite != "original"]
            # `against` runs the batches that are at hand, so it would not see a failure on larger ones.
            if not faults or faults[0].cause == COLLAPSE or models.batching.failure:
                break
            result = result.against(repaired(result.models, faults))
        if not result.findings:
            raise FoldvizError(f"No fault was found that could be repaired. {result.verdict}")
        left = listed(f"{finding.cause} at '{finding.layer}'" for finding in result.findings)
        fixes = " ".join(dict.fromkeys(finding.fix for finding in result.findings))
        raise FoldvizError(f"{self.converted.name} cannot be repaired here, because this remains: {left}. {fixes}")

    def changes_to_make(self) -> str:
        """What stands in for repair where only a converter writes the file."""
        changes = [f"At '{found.layer}' ({found.cause}): {found.fix}" for found in self.findings]
        changes += [remedy.advice for remedy in self.remedies[:1]]
        if not changes:
            return f"No fault was found that could be repaired. {self.verdict}"
        advice = "Change the source model or the converter, and convert again."
        return " ".join([f"{self.converted.name} is not patched.", advice, *changes])

    def _still_small(self, repair: Graph) -> Graph:
        """Repaired blocks are floats. If they make an int8 network much larger, it is quantised again instead."""
        growth = stored_bytes(repair) / max(1, stored_bytes(self.models.twin.graph))
        if self.number_type != "int8" or growth <= MAX_GROWTH:
            return repair
        if remedies := self._requantise():
            return remedies[0].network
        message = f"The repaired blocks are floats, so the network is {growth:.1f} times as large. Quantise it again."
        warnings.warn(f"{message} {remedies.caption}", stacklevel=5)
        return repair

    def to_dict(self) -> dict[str, Any]:
        """Everything but the per-channel arrays, as plain values."""
        verdict = self.verdict
        content = {
            "original": self.original.name,
            "converted": self.converted.name,
            "same": verdict.same,
            "outcome": verdict.outcome.value,
            "verdict": verdict.text,
            "remedy": verdict.remedy,
            "output_error": verdict.output_error,
            "number_type": self.number_type,
            "samples": self.samples,
            "random_inputs": self.generated,
            "findings": [] if verdict.same else self.findings.records(),
            "agreement": self.agreement,
            "accuracy": self.accuracy and self.accuracy.to_dict(),
            "outputs": self.outputs.records(),
            "layers": Table(self.layers, (*LAYER_COLUMNS, "largest", "nodes", "converted_nodes")).records(),
            "unmatched": self.unmatched.records(),
        }
        return dict(plain(content))

    def summary(self) -> list[str]:
        """The verdict and what goes with it, a sentence or two to a line."""
        matched = f"{counted(len(self.layers), 'layer')} matched, {len(self.unmatched)} without a partner."
        lines = [f"{self.original.name} against {self.converted.name}: {matched}", self.verdict.text]
        if not self.verdict.same:
            lines += [str(found) for found in self.findings]
        return lines + [self.scores] * bool(self.scores)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.summary()))

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html_text(printable(line))}</p>" for line in self.summary())
        return lines + self.layers._repr_html_()

    def _faults(self) -> list[Fault]:
        if not self.verdict.collapsed:
            return Diagnoser(self.models, self.blocks).faults()
        shared = [Fault([seen], blocks=[seen.block]) for seen in shared_quantisers(self.models, self.blocks)]
        return shared or [collapse(list(self.ranking))]

    def _beyond_blocks(self) -> Iterator[Finding]:
        """The differences that no block shows."""
        for outcome, reason, remedy, nodes in self.verdict.objections:
            if outcome is Outcome.DIFFERENT:
                names = tuple(node.name for node in nodes or self.blocks[-1].nodes) or (self.layers[-1].name,)
                row = next((row for row in self.layers if names[0] in row.nodes), self.layers[-1])
                yield Finding("unknown", row.name, names, (), (), f"{reason[0].upper()}{reason[1:]}.", "", remedy)
