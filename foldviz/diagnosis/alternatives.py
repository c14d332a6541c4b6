"""Plain changes of scale, which are never named. A cause that fits no better than one of them is not singled out."""

from foldviz.diagnosis.differences import wrong_channels
from foldviz.drift.blocks.block import Block
from foldviz.graph import Node
from foldviz.mistakes import Mistake
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.mistake import fit_positive
from foldviz.mistakes.patch import Patch


def _scale_weight(patch: Patch, node: Node, *, factor: float) -> None:
    patch.set_constant(node, 1, patch.values(node, 1) * factor)


def _scale_result(patch: Patch, node: Node, *, factor: float) -> None:
    layer = patch.blocks.layer(node)
    if norm := patch.blocks.norm_after(layer):
        scale, shift = patch.affine(norm)
        patch.set_affine(norm, scale * factor, shift * factor)
    else:
        _scale_weight(patch, node, factor=factor)
        patch.set_bias(layer, patch.bias(layer) * factor)


ALTERNATIVES = [
    Mistake("", "", "", "", BlockIndex.linear, make, fit=fit_positive("factor"))
    for make in (_scale_weight, _scale_result)
]


def is_open(alternative: Mistake, layer: Node, block: Block) -> bool:
    """Whether the converted weights leave room for it."""
    if alternative.make is not _scale_weight:
        return True
    pair = block.models.linear.get(layer.name)
    return pair is None or wrong_channels(block, pair) > 0
