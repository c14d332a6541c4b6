"""A general cause: the smallest edit that makes the block agree."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.rewriting import splice
from foldviz.diagnosis.edits.search import smallest_edit
from foldviz.diagnosis.edits.trial import Correction, Trial
from foldviz.diagnosis.faults import Fault, Observation, Words
from foldviz.diagnosis.hypotheses import Hypotheses
from foldviz.diagnosis.reproduction import HypothesisTest
from foldviz.drift import Block
from foldviz.drift.matching.canonical_graph import LEADING
from foldviz.graph import Draft, Node


@dataclass(frozen=True, eq=False, kw_only=True)
class Edited(Observation):
    correction: Correction

    @property
    def group(self) -> Hashable:
        return self.cause, self.correction.signature

    @property
    def contrast(self) -> Contrast | None:
        return self.correction.contrast

    def describe(self, fault: Fault) -> Words:
        before, after = self.errors or (0, 0)
        change = f"falls from {before:.1e} to" if math.isfinite(before) else "is then"
        edit = "Putting only this right in the converted" if self.correction.twin else "Making this change in the"
        evidence = f"{edit} block '{self.block.name}' makes both agree: their difference {change} "
        explanation = self.correction.explanation
        if len(fault.observations) > 1 or self.name not in explanation:
            explanation = fault.located(explanation, lower=False)
        fix = self.correction.fix + " Do the same in the other places." * (len(fault.observations) > 1)
        return Words(explanation[0].upper() + explanation[1:], f"{evidence}{f'{after:.1e}' if after else 0}.", fix)

    def repair(self, draft: Draft) -> bool:
        twin = self.correction.twin
        return twin is not None and splice(draft, self.block.converted, twin)


def edited(block: Block, given: Hypotheses) -> list[Edited]:
    if not block.converted_nodes and not block.nodes:
        return []
    trial = Trial(test := HypothesisTest(block), given)
    corrections = smallest_edit(trial)
    errors = test.relative(trial.error), test.relative(trial.residual)
    return [Edited(each.cause, block, _nodes(block, each.node), errors, correction=each) for each in corrections]


def _nodes(block: Block, start: Node | str) -> tuple[Node, ...]:
    """The block's nodes from the faulty one on. A fold or a spelling keeps the name or the label of a node."""
    network = block.models.original.network
    if isinstance(start, str):
        node = network.producers.get(start)
        while node and node.op in LEADING and (earlier := network.producers.get(node.inputs[0])):
            node = earlier
        if node and node not in block.nodes:
            return (node, *block.nodes)
    else:
        named = (each for key in ("name", "label") for each in block.nodes if getattr(each, key) == getattr(start, key))
        node = next(named, None)
    return block.nodes[block.nodes.index(node) :] if node else block.nodes
