"""Folding into quantised weights: the integers stay, and the scales of their DequantizeLinear take the factors."""

import numpy as np

from foldviz.folding.affine.linear import Linear
from foldviz.folding.step_draft import StepDraft, require_digits_kept
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Node, Tensor

PER_AXIS_OPSET = 13


def weight_source(draft: StepDraft, weight: str, rank: int) -> tuple[Node, list[Node], list[int]]:
    """The node behind a weight, normally a DequantizeLinear; the Identity and Transpose nodes on the way back to it;
    and for each axis of the weight, the axis of that node's result."""
    node, between, axes = draft.producer(weight), [], list(range(rank))
    while node.op in ("Identity", "Transpose"):
        if node.op == "Transpose":
            axes = [node.attrs.get("perm", range(rank)[::-1])[axis] for axis in axes]
        between.append(node)
        node = draft.producer(node.inputs[0])
    return node, between, axes


def rescale_quantised(draft: StepDraft, layer: Linear, factor: Array) -> str:
    """The name of the layer's weight times `factor`."""
    node, (dequantiser, between, axes) = layer.node, weight_source(draft, layer.weight, factor.ndim)
    factor = factor.transpose(np.argsort(axes))

    def refusal(why: str) -> Blocked:
        return Blocked("quantised", node, f"{node.title} has quantised weights, {why}.")

    if dequantiser.op != "DequantizeLinear":
        raise refusal(f"and {dequantiser.title} stands between it and their scales")
    if dequantiser.attrs.get("block_size"):
        raise refusal("whose scales are one per block, not one per channel")
    scale = draft.require_constant(dequantiser, dequantiser.inputs[1], "scale")
    inputs, attrs = list(dequantiser.inputs), dequantiser.attrs
    if scale.size > 1:
        axis = attrs.get("axis", 1) % factor.ndim
    else:  # runtimes expect one scale per output channel
        axis = axes[0 if layer.kernel.out_first or layer.kernel.shape[1] == 1 else 1]
    factors = np.moveaxis(factor, axis, 0).reshape(factor.shape[axis], -1)
    if (factors != factors[:, :1]).any():
        raise refusal("and the factors vary along another axis than its scales do")
    if (factors == factors[0, 0]).all():
        values = scale.exact() * factors[0, 0]
    elif draft.editor.original.opset < PER_AXIS_OPSET:
        raise refusal(f"and one scale per channel needs opset {PER_AXIS_OPSET}")
    else:
        values, attrs = scale.exact().reshape(-1) * factors[:, 0], attrs.updated(axis=axis)
        if scale.size == 1 and dequantiser.operand(2):
            zero = draft.require_constant(dequantiser, inputs[2], "zero point").array()
            inputs[2] = draft.store(node, inputs[2], Tensor(zero.reshape(1).repeat(values.size)))
    new_scale = Tensor(values, scale.dtype)
    inputs[1] = draft.store(node, inputs[1], new_scale)
    require_digits_kept(node, new_scale, factors[:, 0] if values.size > 1 else factors[0, 0])

    # Other layers may share the old nodes; if none does, they are swept away.
    for old in (dequantiser, *reversed(between)):
        result = draft.new_name_like(old.outputs[0], "_folded")
        twin = old.replaced(inputs=tuple(inputs), outputs=(result,), attrs=attrs if old is dequantiser else old.attrs)
        draft.constants.add(draft.insert_after(old, twin).name)
        inputs = [result]
    return inputs[0]
