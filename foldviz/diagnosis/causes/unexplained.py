"""A block that no cause explains: NaN or infinity starts in it, or it differs for an unknown reason."""

import math

from foldviz.diagnosis.differences import differences, structural_difference
from foldviz.diagnosis.faults import Fault, Observation, Words
from foldviz.diagnosis.localise import suspect_nodes
from foldviz.diagnosis.reproduction import HypothesisTest
from foldviz.drift import Block
from foldviz.drift.judge.non_finite import bad_constants
from foldviz.text import listed


class NonFinite(Observation):
    def describe(self, fault: Fault) -> Words:
        block, own = self.block, self.block.non_finite == "original"
        side, nodes = (block.models.original, block.nodes) if own else (block.models.converted, block.converted_nodes)
        stored = list(bad_constants(side.editor, nodes))
        fix = "Export the weights again, and look at the step that wrote these values."
        if not stored:
            fix = "Look for a division by zero, a root or logarithm of a negative value, or an overflow in this block."
        explanation = fault.located(f"the {block.non_finite} network starts to give NaN or infinity.", *stored[:2])
        return Words(explanation, "The block's inputs are finite; its result is not.", fix)


class Unknown(Observation):
    @property
    def group(self) -> tuple[str, str]:
        return self.cause, structural_difference(self.block)

    def describe(self, fault: Fault) -> Words:
        block, name = self.block, f"'{self.block.name}'"
        what = "the networks differ by more than rounding, and no known mistake reproduces the difference."
        evidence = f"The own error of {name} is {block.own_error:.1e}; rounding explains up to {block.limit:.1e}."
        if not block.exceeds_rounding() and (group := block.wrong_group):
            evidence = f"In the result of {name}, {group} are off by {group.error:.1e}; larger values hide that."
        partner = listed(dict.fromkeys(f"'{node.label}'" for node in block.converted_nodes))
        return Words(
            fault.located(what, *differences(HypothesisTest(block))),
            evidence if block.own_error < math.inf else "",
            f"Check how the converter made {partner or repr(block.converted_name)} from this block.",
        )


def unexplained_block(block: Block) -> Observation:
    kind, cause = (NonFinite, "non-finite") if block.non_finite else (Unknown, "unknown")
    return kind(cause, block, suspect_nodes(block))
