"""`Diagnosis`: a measurement with its findings and its repaired network."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from foldviz.diagnosis.causes.collapse import COLLAPSE, collapse
from foldviz.diagnosis.causes.shared_quantiser import shared_quantisers
from foldviz.diagnosis.diagnoser import Diagnoser
from foldviz.diagnosis.faults import Fault, Words
from foldviz.diagnosis.findings import Finding, Findings
from foldviz.diagnosis.repair import repaired
from foldviz.drift import Block, Measurement, ModelPair, Outcome
from foldviz.drift.rows import LAYER_COLUMNS
from foldviz.errors import FoldvizError
from foldviz.graph import OPAQUE, Graph
from foldviz.progress import one_bar, track
from foldviz.table import Table, plain
from foldviz.text import counted, html_text, listed, printable

WORST_CHANNELS = 5
ROUNDS = 6  # repair is repeated, since putting a block right can push later values out of their quantisers' ranges


class Diagnosis(Measurement):
    @cached_property
    @one_bar()
    @np.errstate(all="ignore")
    def findings(self) -> Findings:
        """One for each fault, in the original's order, with its cause, its nodes and what to change."""
        if self.verdict.same:
            return Findings([]).protecting(self.read_from)
        models, faults, findings = self.models, self._faults(), []
        error = models.output_error() if models.is_editable else None
        for fault in track(faults, "Measuring each fault", len(faults)):
            block = fault.blocks[0]
            names = {node.name for seen in fault.observations for node in seen.nodes}
            findings.append(
                Finding(
                    fault.cause,
                    self.layer(block.output.original).name,
                    tuple(sorted(names, key=models.original.position.__getitem__)) or (block.name,),
                    tuple(dict.fromkeys(node.name for each in fault.blocks for node in each.shown_nodes)),
                    _worst_channels(block),
                    *_with_kernels(fault.observations[0].describe(fault), block),
                    fault.parameters,
                    None if error is None else (error, _error_without(models, fault, faults)),
                    models.samples,
                )
            )
        return Findings([*findings, *self._beyond_blocks()]).protecting(self.read_from)

    @np.errstate(all="ignore")
    def repaired(self) -> Graph:
        """The converted network with every faulty block put right. It is returned only if it then passes."""
        models, result = self.runnable("repaired"), self
        if models.twin.graph.source.is_deployed:
            raise FoldvizError(self.changes_to_make())
        for _ in range(ROUNDS):
            if result.verdict.same:
                return result.models.twin.graph.derive(inexact=(), read_from=self.read_from)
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
        name, fixes = (
            self.converted.name,
            (f"At '{found.layer}' ({found.cause}): {found.fix}" for found in self.findings),
        )
        if not self.findings:
            return f"No fault was found that could be repaired. {self.verdict}"
        return " ".join(
            [f"{name} is not patched. Change the source model or the converter, and convert again.", *fixes]
        )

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
        return lines + [repr(self.accuracy)] * bool(self.accuracy)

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


def _with_kernels(words: Words, block: Block) -> Words:
    """Where a device runtime computes a layer otherwise than its file defines it, the file may be right."""
    nodes = [node for node in block.shown_nodes if node in block.models.unconfirmed]
    if not nodes or any(node.domain == OPAQUE for node in nodes):
        return words
    layers = listed(dict.fromkeys(node.title for node in nodes))
    kernel = f"The runtime's own kernel does not compute {layers} as foldviz reads the file: try another version of it."
    return words._replace(fix=f"{words.fix} {kernel}")


def _worst_channels(block: Block) -> tuple[int, ...]:
    """Those that carry most of the error."""
    errors = block.own.dd
    if not block.exceeds_rounding():  # the error lies in small channels
        errors = block.own.error**2
    if len(errors) < 2 or (errors == math.inf).all():
        return ()
    worst = np.argsort(-errors, kind="stable")[:WORST_CHANNELS]
    return tuple(int(channel) for channel in worst if errors[channel] >= 1e-4 * errors.max() and errors[channel])


def _error_without(models: ModelPair, fault: Fault, faults: list[Fault]) -> float:
    try:
        return models.output_error(repaired(models, [fault], [other for other in faults if other is not fault]))
    except FoldvizError:
        return math.inf
