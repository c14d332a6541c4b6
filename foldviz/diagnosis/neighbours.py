"""Suspect blocks that lie next to each other, and so may share one fault."""

from collections.abc import Collection, Iterator, Sequence

from foldviz.drift import Block, ModelPair
from foldviz.drift.blocks.cutting import blocks_between

MOST_BETWEEN = 2  # so many correct blocks without weights, such as a pool or a Softmax, may lie between two of them
MOST_JOINED = 8


def neighbourhoods(blocks: Sequence[Block], suspects: Collection[Block]) -> list[list[Block]]:
    """Runs of two or more suspects with the blocks between them, each in the original's order."""
    writers, runs = {block.output: block for block in blocks}, list[set[Block]]()
    for block in (block for block in blocks if block in suspects):
        run, paths = {block}, [[block]]
        for path in paths:
            for earlier in filter(None, map(writers.get, path[-1].value_inputs)):
                if earlier in suspects:
                    run.update((*path, earlier))
                elif not earlier.linear and len(path) <= MOST_BETWEEN:
                    paths.append([*path, earlier])
        runs = [other for other in runs if other.isdisjoint(run)] + [run.union(*(r for r in runs if r & run))]
    return [[block for block in blocks if block in run] for run in runs if 1 < len(run) <= MOST_JOINED]


def joint_blocks(models: ModelPair, blocks: Sequence[Block], run: Sequence[Block]) -> Iterator[Block]:
    """The blocks that the run makes without the boundaries inside it."""
    inner = {block.output for block in run} & {start for block in run for start in block.value_inputs}
    changed = {b.output for b in blocks if b in run or not inner.isdisjoint(b.value_inputs)}
    boundaries = [block.output for block in blocks if block.output not in inner]
    return (block for block in blocks_between(models, boundaries) if block.output in changed)
