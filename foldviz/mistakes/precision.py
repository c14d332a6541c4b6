"""Mistakes with number types that are too coarse or too narrow for the folded values."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

from foldviz.folding.affine.linear import Linear
from foldviz.graph import Array, Node
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.mistake import mistake, usual
from foldviz.mistakes.patch import Patch

INT8_LEVELS = 127  # on each side of zero
rounding_mistake = partial(mistake, applies=BlockIndex.linear, rounds_weights=True)


def to_float16(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float64)


def to_int8(values: Array, peak: Array | float) -> Array:
    step = np.where(peak, peak, 1) / INT8_LEVELS
    return np.asarray(np.round(values / step) * step)


def _round_folded(patch: Patch, node: Node, rounding: Callable[[Array], Array]) -> Linear:
    layer = patch.blocks.layer(node)
    if patch.blocks.norm_after(layer) and not patch.blocks.other_readers(layer):
        patch.fold(layer)
    patch.set_constant(node, 1, rounding(patch.values(node, 1)))
    return layer


@rounding_mistake(
    "weights-float16",
    "Round the weights to float16",
    explanation="The folded weights and biases were rounded to float16, although the model does not declare that type.",
    fix="Convert from the float32 weights, with float16 compression off, unless this loss is intended.",
)
def weights_float16(patch: Patch, node: Node) -> None:
    layer = _round_folded(patch, node, to_float16)
    patch.set_bias(layer, to_float16(patch.bias(layer)))


@rounding_mistake(
    "weights-int8-per-tensor",
    "Round the weights to int8, per tensor",
    explanation="The folded weights were rounded to int8 with one scale for all channels. Folding spreads the "
    "channels' ranges apart, so the narrow ones keep only a few levels.",
    fix="Quantise the weights with one scale per output channel.",
)
def weights_int8_per_tensor(patch: Patch, node: Node) -> None:
    _round_folded(patch, node, lambda weight: to_int8(weight, np.abs(weight).max()))


@rounding_mistake(
    "weights-int8-per-channel",
    "Round the weights to int8, per channel",
    explanation="The folded weights were rounded to int8 with one scale per output channel, although the model does "
    "not declare that type.",
    fix="Convert from the float32 weights, unless this loss is intended.",
)
def weights_int8_per_channel(patch: Patch, node: Node) -> None:
    kernel = patch.blocks.layer(node).kernel

    def rounding(weight: Array) -> Array:
        return to_int8(weight, kernel.per_output(np.abs(kernel.filters(weight)).max(axis=(1, 2))))

    _round_folded(patch, node, rounding)


def _is_float32_layer(blocks: BlockIndex, node: Node) -> bool:
    return bool(blocks.linear(node)) and Patch(blocks).operand(node, 1).dtype == np.float32


@mistake(
    "float16-overflow",
    "Overflow float16",
    explanation="A float16 activation exceeds 65504, the largest value of that type, and becomes infinity.",
    fix="Keep this block in float32, or scale its weights down and undo that in the layer after it.",
    applies=_is_float32_layer,
    candidates=usual(),
)
def float16_overflow(patch: Patch, node: Node, *, gain: float = 2.0**20) -> None:
    """Hold the layer's result in float16 while it is `gain` times as large, which in float32 would change nothing."""
    patch.append(node, "Mul", np.array(gain, np.float32))
    patch.append(node, "Cast", to=onnx.TensorProto.FLOAT16)
    patch.append(node, "Cast", to=onnx.TensorProto.FLOAT)
    patch.append(node, "Div", np.array(gain, np.float32))


@mistake(
    "activation-range-clipped",
    "Quantise with too narrow a range",
    explanation="A quantised tensor's range is far too narrow, so its large values are cut off.",
    fix="Calibrate again with data like the real inputs, or with a method that clips less, such as min-max.",
    applies=lambda blocks, node: blocks.network.opset >= 10 and _is_float32_layer(blocks, node),
    candidates=usual(),
)
def activation_range_clipped(patch: Patch, node: Node, *, limit: float | None = None) -> None:
    """Quantise the block's result to int8 within ±limit: by default a tenth of the peak that its BatchNorm suggests."""
    blocks = patch.blocks
    if limit is None:
        norm = blocks.norm_after(blocks.layer(node))
        gamma, beta = (np.abs(patch.values(norm[0], slot)) for slot in (1, 2)) if norm else (1, 0)
        limit = 0.1 * float(np.median(beta + 3 * gamma)) or 0.1
    grid = np.array(limit / INT8_LEVELS, np.float32), np.array(0, np.int8)
    for op in ("QuantizeLinear", "DequantizeLinear"):
        patch.append(blocks.block(node)[-1], op, *grid)
