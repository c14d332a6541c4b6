"""Folds whose arithmetic is right, made where the graph does not allow them."""

import numpy as np

from foldviz.folding.affine.linear import Linear, pads
from foldviz.graph import Node
from foldviz.mistakes.anatomy import Anatomy, Nodes
from foldviz.mistakes.mistake import mistake
from foldviz.mistakes.patch import Patch


def _padded_conv_after(anatomy: Anatomy, node: Node) -> Linear | None:
    norm = anatomy.norm(node) if anatomy.is_batchnorm(node) or anatomy.block(node)[0] is node else ()
    layer = anatomy.linear(next(anatomy.following(norm[-1]), None)) if norm else None
    if layer is None or layer.node.op != "Conv" or not pads(layer.node, layer.kernel.shape[2:]):
        return None
    patch = Patch(anatomy)
    return layer if patch.channels(node.outputs[0]) and patch.affine(norm)[1].any() else None


def _norm_and_conv(anatomy: Anatomy, node: Node) -> Nodes:
    norm = anatomy.norm(node)
    return norm + anatomy.block(next(anatomy.following(norm[-1])))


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
    norm = patch.anatomy.norm(node)
    layer = patch.anatomy.layer(next(patch.anatomy.following(norm[-1])))
    scale, shift = patch.affine(norm)
    levels = np.broadcast_to(shift, layer.kernel.inputs)
    patch.set_bias(layer, patch.bias(layer) + layer.kernel.response(patch.values(layer.node, 1), levels))
    patch.set_affine(norm, scale, 0)


def _first_to_share(anatomy: Anatomy, node: Node) -> bool:
    sharers = anatomy.sharers(layer) if (layer := anatomy.layer_before(node)) else []
    return len(sharers) > 1 and sharers[0] == layer


def _sharing_blocks(anatomy: Anatomy, node: Node) -> Nodes:
    return tuple(part for layer in anatomy.sharers(anatomy.layer(node)) for part in anatomy.block(layer.node))


@mistake(
    "shared-weight-scaled-twice",
    "Scale a shared weight in place",
    explanation="A weight that several layers share was scaled in place by each one's fold, so it carries the scales "
    "of all their BatchNorms.",
    fix="Give each layer its own copy of the weight before folding.",
    applies=_first_to_share,
    nodes=_sharing_blocks,
)
def shared_weight_scaled_twice(patch: Patch, node: Node) -> None:
    layers = patch.anatomy.sharers(patch.anatomy.layer(node))
    scale = np.prod([patch.affine(patch.anatomy.norm_after(layer))[0] for layer in layers], axis=0)
    for layer in layers:
        patch.fold(layer, layer.kernel.per_output(scale))


def _has_second_reader(anatomy: Anatomy, node: Node) -> bool:
    layer = anatomy.layer_before(node)
    return bool(layer and (anatomy.other_readers(layer) or anatomy.result(layer) in anatomy.editor.exposed))


@mistake(
    "folded-across-second-consumer",
    "Fold despite a second reader",
    explanation="The BatchNorm was folded although something else reads the layer's raw output too. "
    "That reader now gets normalised values.",
    fix="Keep this BatchNorm, or fold it into a copy of the layer and leave the first for the other reader.",
    applies=_has_second_reader,
    nodes=lambda anatomy, node: (*anatomy.block(node), *anatomy.other_readers(anatomy.layer(node))),
)
def folded_across_second_consumer(patch: Patch, node: Node) -> None:
    patch.fold(patch.anatomy.layer(node))
