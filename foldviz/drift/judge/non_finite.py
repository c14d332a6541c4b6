"""NaN and infinity that the conversion did not cause, and behind which nothing can be compared."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.measuring import ModelPair, is_finite, numbers
from foldviz.errors import CannotRun
from foldviz.graph import Editor, Node
from foldviz.text import counted

OTHER_INPUTS = "Pass inputs on which the original stays finite."


def shared_non_finite(models: ModelPair, blocks: Sequence[Block]) -> Iterator[tuple[Block, Objection]]:
    """The blocks in which the original starts to give them, where the twin does too or random inputs are to blame."""
    for block in blocks:
        if block.non_finite != "original":
            continue
        stored = any(bad_constants(models.original.editor, block.nodes))
        node = next((n for n, results in _each_result(block) if not all(map(is_finite, results))), block.nodes[-1])
        if models.generated and not stored:
            reason = f"random inputs do not suit {models.original.network.name}: {node.title} gives NaN or infinity"
            yield block, Objection(Outcome.CANNOT_TELL, reason, "Pass real inputs.", (node,))
        elif _at_same_places(block):
            reason = f"both networks give NaN or infinity at the same places, starting in {node.title}"
            remedy = "Put the original's weights right." if stored else OTHER_INPUTS
            yield block, Objection(Outcome.CANNOT_TELL, reason, remedy, (node,))
    yield from _unmasked_infinity(models, blocks)


def bad_constants(side: Editor, nodes: Sequence[Node]) -> Iterator[str]:
    """Where NaN, infinity or a negative variance is stored."""
    for node in nodes:
        for slot, name in enumerate(node.inputs):
            tensor = side.constant(name) if node.op not in ("Clip", "Max", "Min", "Where") else None
            values = numbers(tensor.array()) if tensor else np.zeros(0)
            if bad := int((~np.isfinite(values)).sum()):
                yield f"{node.title} reads {name!r}, which holds NaN or infinity in {counted(bad, 'place')}."
            elif node.op == "BatchNormalization" and slot == 4 and (values < 0).any():
                yield f"{node.title} has a negative variance, first in channel {(values < 0).argmax()}."


def _unmasked_infinity(models: ModelPair, blocks: Sequence[Block]) -> Iterator[tuple[Block, Objection]]:
    """-inf in both outputs is a mask if the original stores it, and leaves other values to compare."""
    for block in blocks:
        errors = models.groups.get(block.output)
        if errors and errors.infinite and (errors.infinite == errors.values or not _stores_mask(models, block)):
            node = next((n for each in blocks if (n := _first_infinite(each))), block.nodes[-1])
            reason = f"both networks give -infinity at the same places, starting in {node.title}"
            yield block, Objection(Outcome.CANNOT_TELL, reason, OTHER_INPUTS)


def _stores_mask(models: ModelPair, block: Block) -> bool:
    side = models.original
    nodes = side.network.piece([block.output.original]).nodes
    read = (name for node in nodes if node.op in ("Add", "Where", "Pad", "Trilu", "Mul") for name in node.inputs)
    return any(np.isneginf(numbers(tensor.array())).any() for name in read if (tensor := side.constant(name)))


def _at_same_places(block: Block) -> bool:
    try:
        pairs = [(numbers(x), numbers(y)) for x, y in zip(block.reference(), block.run_converted(), strict=True)]
    except CannotRun:
        return False
    return all(x.shape == y.shape and np.array_equal(np.isfinite(x), np.isfinite(y)) for x, y in pairs)


def _first_infinite(block: Block) -> Node | None:
    if all(np.isfinite(numbers(x)).all() for x in block.reference()):
        return None
    infinite = (node for node, results in _each_result(block) if any(np.isinf(numbers(x)).any() for x in results))
    return next(infinite, None)


def _each_result(block: Block) -> Iterator[tuple[Node, Sequence[object]]]:
    for node in block.nodes:
        if not node.scope:
            yield node, block.run(block.original.piece(node.outputs[:1]), block.original_feeds())
