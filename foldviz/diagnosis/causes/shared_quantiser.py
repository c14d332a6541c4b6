"""One quantiser for values of very different sizes, such as boxes and scores, which wipes out the small ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from foldviz.diagnosis.causes.clipping import Quantiser, quantisers, unclipped
from foldviz.diagnosis.faults import Fault, Observation, Words
from foldviz.drift import Block, ModelPair
from foldviz.drift.judge.outputs import collapsed_outputs
from foldviz.drift.measuring import Group
from foldviz.runtime.tolerances import SHARED_RESIDUAL

SHARED = "quantiser-shared-by-ranges"


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedQuantiser(Observation):
    quantiser: Quantiser
    small: Group  # of the block's result
    error_without: float

    replaces_block = True

    def describe(self, fault: Fault) -> Words:
        small, quantiser = self.small, self.quantiser
        what = (
            f"one quantiser covers values of very different sizes: its step is {quantiser.step:.2g}, and {small} are "
            f"about {small.size:.2g} in size."
        )
        return Words(
            fault.located(what),
            f"Their error is {small.error:.1e}, and {self.error_without:.1e} without {quantiser.node.title}.",
            "Leave this tensor in float, or export its parts as separate outputs, so that each gets its own scale.",
        )


def shared_quantisers(models: ModelPair, blocks: Sequence[Block]) -> Iterator[SharedQuantiser]:
    """For each output of which only a part is ruined, the earliest block behind the last layers that does it."""
    ending = {block.output: block for block in blocks}
    for output in dict.fromkeys(ruin.output for ruin in collapsed_outputs(models) if ruin.group):
        last = [ending[output]] if output in ending else []
        for block in last:
            last += [ending[b] for b in block.inputs if not block.linear and b in ending and ending[b] not in last]
        if found := next(filter(None, map(_in_block, reversed(last))), None):
            yield found


def _in_block(block: Block) -> SharedQuantiser | None:
    if (plain := unclipped(block)) is None:
        return None
    for group in block.groups(block.run_converted()).collapsed(block.output.axis, block.number_type):
        without = block.groups(block.run_converted(plain)).group(group.axis, group.indices).error
        if without < SHARED_RESIDUAL * group.error and block.own_error < block.number_type.collapse_limit:
            coarsest = max(quantisers(block), key=lambda each: each.step)
            return SharedQuantiser(SHARED, block, block.nodes, quantiser=coarsest, small=group, error_without=without)
    return None
