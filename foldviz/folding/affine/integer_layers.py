"""Refusing folds that are exact in ONNX, but wrong once a runtime computes the layer in integers.

ONNX Runtime does so by default for a layer that reads a DequantizeLinear. A map that stands between a layer and its
quantisers prevents that, so it is the fold that brings the layer under the assumptions of the integer kernels.
"""

from collections.abc import Iterator

import numpy as np

from foldviz.folding.affine.linear import Linear, weight_slot
from foldviz.folding.affine.quantised import weight_source
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Node
from foldviz.graph.channel_maps import ARITHMETIC

# Runtimes remove these, or move quantisers across them.
TRANSPARENT = frozenset(
    ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "MaxPool", "Pad")
)
JOINS_LAYER = TRANSPARENT | {*ARITHMETIC, "BatchNormalization", "Relu", "Clip"}
LARGEST_BIAS = 2**30  # half of int32's range; the sum of products needs the rest


def require_safe_to_fuse(draft: StepDraft) -> None:
    for layer, bias in _affected_layers(draft):
        source = _dequantiser_ahead(draft, layer.data)
        if source and (why := _misfit(draft, layer, bias, source)):
            node = layer.node
            reason = f"Once folded, {node.title} would run in integers, and {why}. Fold first, and quantise after."
            raise Blocked("quantised", node, reason)


def require_float_input(draft: StepDraft, layer: Node) -> None:
    """For the steps that change a layer's shape, which nothing here follows into the integer kernels."""
    if _dequantiser_ahead(draft, layer.inputs[0]):
        reason = f"{layer.title} reads quantised values, and may run in integers. Fold first, and quantise after."
        raise Blocked("quantised", layer, reason)


def _affected_layers(draft: StepDraft) -> Iterator[tuple[Linear, Array | None]]:
    """Those that change, each with its new bias, and a MatMul whose Add moves on, which had made it a Gemm."""
    editor = draft.editor
    for change in draft.changes:
        if change.kernel:
            yield Linear(change.node, change.kernel, weight_slot(editor, change.node)), change.bias_after
    for name in draft.subject[0].inputs if draft.subject[0].op == "Add" else ():
        if (node := editor.producers.get(name)) and node.op == "MatMul" and node.name not in draft.nodes:
            weight = editor.constant(node.inputs[slot := weight_slot(editor, node)])
            if weight and (layer := Linear.of(node, weight.shape, slot)):
                yield layer, None


def _dequantiser_ahead(draft: StepDraft, tensor: str) -> Node | None:
    editor = draft.editor
    while (node := editor.producers.get(tensor)) and (node.op in TRANSPARENT or node in draft.subject):
        tensor = next((name for name in node.inputs if not editor.is_constant(name)), "")
    return node if node and node.op == "DequantizeLinear" else None


def _followers(draft: StepDraft, layer: Node) -> Iterator[Node]:
    """The nodes that a runtime may join to the layer, and then the first that it does not."""
    editor, tensor = draft.editor, layer.outputs[0]
    while readers := editor.value_readers(tensor):
        if len(readers) > 1 and any(other.op != "QuantizeLinear" for other in readers):  # equal quantisers are merged
            return
        yield (reader := readers[0])
        joins_tensors = reader.op in ARITHMETIC and not any(map(editor.is_constant, reader.inputs))
        if reader.op not in JOINS_LAYER or joins_tensors:
            return
        tensor = reader.outputs[0]


def _misfit(draft: StepDraft, layer: Linear, bias: Array | None, source: Node) -> str | None:
    """What the integer kernels assume, and the folded layer would not meet."""
    node, followers = draft.current(layer.node), list(_followers(draft, layer.node))
    requantised = bool(followers) and followers[-1].op == "QuantizeLinear"
    if not draft.editor.is_quantised(layer.weight):
        return "the runtime would round its float weights to 8 bits" if requantised else None

    dequantiser, _, axes = weight_source(draft, node.inputs[layer.weight_slot], len(layer.kernel.shape))
    if dequantiser.op != "DequantizeLinear":
        return f"{dequantiser.title} hides the scales of its weights"
    scales = np.abs(draft.require_constant(node, dequantiser.inputs[1], "scale").array())
    per_output = dequantiser.attrs.get("axis", 1) % len(axes) == axes[0 if layer.kernel.out_first else 1]
    if scales.size > 1 and (layer.weight_slot == 0 or not per_output):
        return "its weights' scales do not run along the channels that integer kernels expect"
    if dequantiser.operand(2) and node.op == "Conv":
        zero_points = draft.require_constant(node, dequantiser.inputs[2], "zero point").exact()
        if zero_points.min() != zero_points.max():
            return "its channels would need one zero point"
    if not requantised:
        return None

    added = (draft.current(other) for other in followers if other.op == "Add" and other not in draft.subject)
    constants = (draft.constant(name) for add in added for name in add.inputs)
    biases = [bias, *(constant.exact() for constant in constants if constant)]
    largest = max((np.abs(values).max() for values in biases if values is not None), default=0)
    input_scale = draft.editor.constant(source.inputs[1])
    unit = float(scales.min()) * (np.abs(input_scale.exact()).min() if input_scale else 0)
    if unit < np.finfo(np.float32).tiny or largest > LARGEST_BIAS * unit:
        return f"a weight scale of {scales.min():.3g} could take its bias out of the range of int32"
    return None
