"""One quantiser for values of very different sizes, such as boxes and scores, which wipes out the small ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Block, Span
from foldviz.drift.diagnosis.ranges import Quantiser, quantisers, unclipped
from foldviz.drift.groups import Group
from foldviz.drift.outputs import ruined_groups, ruined_outputs
from foldviz.drift.recorded import RecordedBench

RESTORED = 0.25  # of the group's error is left, at most, without the block's quantisers


class SharedQuantiser(NamedTuple):
    block: Block
    quantiser: Quantiser
    group: Group  # of the block's result
    error_without: float


def shared_quantisers(bench: Bench | RecordedBench, blocks: Sequence[Span]) -> Iterator[SharedQuantiser]:
    """For each output of which only a part is ruined, the earliest block behind the last layers that does it."""
    ending = {block.output: block for block in blocks if isinstance(block, Block)}
    for output in dict.fromkeys(ruin.output for ruin in ruined_outputs(bench) if ruin.group):
        last = [ending[output]] if output in ending else []
        for block in last:
            last += [ending[b] for b in block.inputs if not block.linear and b in ending and ending[b] not in last]
        if found := next(filter(None, map(_in_block, reversed(last))), None):
            yield found


def _in_block(block: Block) -> SharedQuantiser | None:
    if (plain := unclipped(block)) is None:
        return None
    for group in ruined_groups(block.groups(block.run_converted()), block.output.axis, block.number_type):
        without = block.groups(block.run_converted(plain)).group(group.axis, group.indices).error
        if without < RESTORED * group.error and block.own_error < block.number_type.ruin:
            return SharedQuantiser(block, max(quantisers(block), key=lambda each: each.step), group, without)
    return None
