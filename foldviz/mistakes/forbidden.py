"""Mistakes in which a fold has the right arithmetic, but is made where the graph does not allow them."""

import numpy as np

from foldviz.folding.affine.linear import Linear, pads
from foldviz.graph import Node
from foldviz.mistakes.block_index import BlockIndex, Nodes
from foldviz.mistakes.mistake import Parameters, mistake
from foldviz.mistakes.patch import Patch
from foldviz.text import listed


def _padded_conv_after(blocks: BlockIndex, node: Node) -> Linear | None:
    norm = blocks.norm(node) if blocks.is_batchnorm(node) or blocks.block(node)[0] is node else ()
    layer = blocks.linear(next(blocks.following(norm[-1]), None)) if norm else None
    if layer is None or layer.node.op != "Conv" or not pads(layer.node, layer.kernel.shape[2:]):
        return None
    patch = Patch(blocks)
    return layer if patch.channels(node.outputs[0]) and patch.affine(norm)[1].any() else None


def _norm_and_conv(blocks: BlockIndex, node: Node) -> Nodes:
    norm = blocks.norm(node)
    return norm + blocks.block(next(blocks.following(norm[-1])))


@mistake(
    "folded-through-padding",
    "Fold forward through zero padding",
    explanation="A shift was folded into the zero-padded convolution after it. The padding used to stay zero and is "
    "now shifted too, so only the borders are wrong.",
    fix="Keep the BatchNorm, or at least its shift, ahead of a padded convolution.",
    applies=_padded_conv_after,
    nodes=_norm_and_conv,
)
def folded_through_padding(patch: Patch, node: Node) -> None:
    norm = patch.blocks.norm(node)
    layer = patch.blocks.layer(next(patch.blocks.following(norm[-1])))
    scale, shift = patch.affine(norm)
    levels = np.broadcast_to(shift, layer.kernel.inputs)
    patch.set_bias(layer, patch.bias(layer) + layer.kernel.response(patch.values(layer.node, 1), levels))
    patch.set_affine(norm, scale, 0)


def _first_to_share(blocks: BlockIndex, node: Node) -> bool:
    sharers = blocks.sharing_weight(layer) if (layer := blocks.layer_before(node)) else []
    return len(sharers) > 1 and sharers[0] == layer


def _sharing_blocks(blocks: BlockIndex, node: Node) -> Nodes:
    return tuple(part for layer in blocks.sharing_weight(blocks.layer(node)) for part in blocks.block(layer.node))


def _other_users(patch: Patch, site: Node, parameters: Parameters) -> str:
    others = patch.blocks.sharing_weight(patch.blocks.layer(site))[1:]
    return f"It is also used by {listed(other.node.title for other in others)}."


@mistake(
    "shared-weight-scaled-twice",
    "Scale a shared weight in place",
    explanation="A weight that several layers share was scaled in place by each one's fold, so it carries the scales "
    "of all their BatchNorms.",
    fix="Give each layer its own copy of the weight before folding.",
    applies=_first_to_share,
    nodes=_sharing_blocks,
    sentence=_other_users,
)
def shared_weight_scaled_twice(patch: Patch, node: Node) -> None:
    layers = patch.blocks.sharing_weight(patch.blocks.layer(node))
    scale = np.prod([patch.affine(patch.blocks.norm_after(layer))[0] for layer in layers], axis=0)
    for layer in layers:
        patch.fold(layer, layer.kernel.per_output(scale))


def _has_second_reader(blocks: BlockIndex, node: Node) -> bool:
    layer = blocks.layer_before(node)
    return bool(layer and (blocks.other_readers(layer) or blocks.result(layer) in blocks.editor.exposed))


def _second_reader(patch: Patch, site: Node, parameters: Parameters) -> str:
    others = patch.blocks.other_readers(patch.blocks.layer(site))
    return f"The other reader is {listed(node.title for node in others) or 'an output of the network'}."


@mistake(
    "folded-across-second-consumer",
    "Fold despite a second reader",
    explanation="The BatchNorm was folded although something else reads the layer's raw output too. "
    "That reader now gets normalised values.",
    fix="Keep this BatchNorm, or fold it into a copy of the layer and leave the first for the other reader.",
    applies=_has_second_reader,
    nodes=lambda blocks, node: (*blocks.block(node), *blocks.other_readers(blocks.layer(node))),
    sentence=_second_reader,
)
def folded_across_second_consumer(patch: Patch, node: Node) -> None:
    patch.fold(patch.blocks.layer(node))
