"""A general cause: the smallest edit that makes the block agree."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.form import SHUFFLES
from foldviz.diagnosis.edits.rewriting import splice
from foldviz.diagnosis.edits.search import plainest_edit, smallest_edit
from foldviz.diagnosis.edits.trial import Correction, Trial
from foldviz.diagnosis.faults import Fault, Observation, Words, error_change
from foldviz.diagnosis.hypotheses import Hypotheses
from foldviz.diagnosis.reproduction import HypothesisTest
from foldviz.drift import Block
from foldviz.drift.judge.non_finite import bad_constants
from foldviz.drift.matching.canonical_graph import LEADING
from foldviz.graph import Draft, Node
from foldviz.text import capitalised

REARRANGED = "values-rearranged"
REPEATED = ("attribute-differs", "constant-differs", "activation-differs")  # a converter makes these everywhere


@dataclass(frozen=True, eq=False, kw_only=True)
class Edited(Observation):
    correction: Correction

    @property
    def group(self) -> Hashable:
        return self.cause, self.correction.signature

    @property
    def contrast(self) -> Contrast | None:
        return self.correction.contrast

    @property
    def may_be_coincidence(self) -> bool:
        """Other values in two distant layers need have no common origin, as the same setting or order has."""
        return self.cause == "weights-differ"

    def describe(self, fault: Fault) -> Words:
        edit = "Putting only this right in the converted" if self.correction.twin else "Making this change in the"
        evidence = f"{edit} block '{self.block.name}' makes both agree: their difference {error_change(self.errors)}."
        explanation = self.correction.explanation
        if len(fault.observations) > 1 or self.name not in explanation:
            explanation = fault.located(explanation, lower=False)
        fix = self.correction.fix + " Do the same in the other places." * (len(fault.observations) > 1)
        return Words(capitalised(explanation), evidence, fix)

    def repair(self, draft: Draft) -> bool:
        twin = self.correction.twin
        return twin is not None and splice(draft, self.block.converted, twin)


def edited(
    block: Block, given: Hypotheses, search: Callable[[Trial], Correction | None] = smallest_edit
) -> Edited | None:
    stored = bad_constants(block.models.converted.editor, block.converted_nodes)
    if block.non_finite == "original" or (block.non_finite and any(stored)):  # `non-finite` says more
        return None
    trial = Trial(test := HypothesisTest(block), given)
    if not (found := search(trial)):
        return None
    errors = test.relative(trial.error), test.relative(trial.residual)
    return Edited(found.cause, block, _nodes(block, found.node), errors, correction=found)


def faint_repeats(seen: Sequence[Edited], blocks: Sequence[Block]) -> Iterator[Edited]:
    """The same setting or activation in blocks that are built alike, where it changes no more than rounding could."""

    def operators(block: Block) -> object:
        return [[node.op for node in side if node.op not in LEADING] for side in (block.nodes, block.converted_nodes)]

    if seen[0].cause not in REPEATED:
        return
    alike = [operators(each.block) for each in seen]
    # For a fault that shows only once, it is enough to know where it starts.
    for block in blocks if seen[1:] else takewhile(lambda block: block is not seen[0].block, blocks):
        if not block.suspect and operators(block) in alike and block.own_error > 0:
            found = edited(block, (), plainest_edit)
            yield from [found] if found and found.group == seen[0].group else []


def as_one_rearrangement(neighbours: Sequence[Edited]) -> list[Edited]:
    """Slices, Reshapes and a Concat that all differ are one other order, as in interleaved rotary embeddings."""
    if not all(seen.cause == REARRANGED or seen.nodes[0].op in SHUFFLES for seen in neighbours):
        return []
    sentences = dict.fromkeys(seen.correction.explanation for seen in neighbours)
    explanation = " ".join(["the values are taken apart and joined in another order.", *map(capitalised, sentences)])
    fields: dict[str, Any] = {"cause": REARRANGED, "explanation": explanation, "signature": "several operators"}
    return [replace(seen, cause=REARRANGED, correction=replace(seen.correction, **fields)) for seen in neighbours]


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
