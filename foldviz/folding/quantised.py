"""Folding into quantised weights: the integers stay, and the scales of their DequantizeLinear take the factors."""

from dataclasses import replace

import numpy as np

from foldviz.folding.draft import Draft
from foldviz.folding.linear import Linear
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Tensor

PER_AXIS_OPSET = 13


def rescale_quantised(draft: Draft, layer: Linear, factor: Array) -> str:
    """The name of the layer's weight times `factor`."""
    node, dequantiser = layer.node, draft.editor.producers[layer.weight]

    def refusal(why: str) -> Blocked:
        return Blocked("quantised", node, f"{node.title} has quantised weights, {why}.")

    if dequantiser.op != "DequantizeLinear" or dequantiser.attrs.get("block_size"):
        raise refusal("whose scales are not one per channel")
    scale = draft.constant(dequantiser, dequantiser.inputs[1], "scale")
    inputs, attrs = list(dequantiser.inputs), dequantiser.attrs
    axis = 0 if layer.kernel.out_first or layer.kernel.shape[1] == 1 else 1  # where runtimes expect the scales
    if scale.size > 1:
        axis = attrs.get("axis", 1) % factor.ndim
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
            zero = draft.constant(dequantiser, inputs[2], "zero point").array()
            inputs[2] = draft.store(node, inputs[2], Tensor(zero.reshape(1).repeat(values.size)))
    inputs[1] = draft.store(node, inputs[1], Tensor(values, scale.dtype))

    # Other layers may share the old dequantiser; if none does, it is swept away.
    result = draft.twin(layer.weight)
    twin = draft.insert(replace(dequantiser, inputs=tuple(inputs), outputs=(result,), attrs=attrs), dequantiser)
    draft.constants.add(twin.name)
    return result
