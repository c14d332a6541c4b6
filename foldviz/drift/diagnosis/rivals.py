"""Plain changes of scale, which are never named. A cause that fits no better than one of them is not singled out."""

from foldviz.drift.blocks import Block, Span
from foldviz.drift.diagnosis.differences import wrong_channels
from foldviz.graph import Node
from foldviz.mistakes import Mistake
from foldviz.mistakes.anatomy import Anatomy
from foldviz.mistakes.patch import Patch

RIVAL = "rival"  # stands where a cause's id would


def _scale_weight(patch: Patch, node: Node, *, factor: float) -> None:
    patch.set_constant(node, 1, patch.values(node, 1) * factor)


def _scale_result(patch: Patch, node: Node, *, factor: float) -> None:
    layer = patch.anatomy.layer(node)
    if norm := patch.anatomy.norm_after(layer):
        scale, shift = patch.affine(norm)
        patch.set_affine(norm, scale * factor, shift * factor)
    else:
        _scale_weight(patch, node, factor=factor)
        patch.set_bias(layer, patch.bias(layer) * factor)


RIVALS = [Mistake(RIVAL, "", "", "", Anatomy.linear, make, Anatomy.block) for make in (_scale_weight, _scale_result)]


def is_open(rival: Mistake, layer: Node, block: Span) -> bool:
    """Whether the converted weights leave room for it."""
    if rival.make is not _scale_weight or not isinstance(block, Block):
        return True
    pair = block.bench.linear.get(layer.name)
    return pair is None or wrong_channels(block, pair) > 0
