"""Giving a node other constants, stored as the old ones are: in the same float type, or quantised the same way."""

from typing import NamedTuple

import numpy as np

from foldviz.diagnosis.edits.form import Form
from foldviz.folding.affine.linear import Linear
from foldviz.graph import Array, Draft, Node, Tensor

BIAS_LEVELS = 2**30  # half of int32's range, which leaves room for the sums that the bias is added to


class Quantised(NamedTuple):
    node: Node  # the DequantizeLinear
    levels: Array
    step: Array  # shaped to broadcast against the levels
    zero: Array


def quantised(form: Form, tensor: str) -> Quantised | None:
    node = form.graph.producers.get(tensor)
    if node is None or node.op != "DequantizeLinear" or node.attrs.get("block_size"):
        return None
    levels, step, zero = (form.constant(node.operand(slot)) for slot in range(3))
    if levels is None or step is None or levels.dtype.kind not in "iu":
        return None
    axis = node.attrs.get("axis", 1) % max(levels.ndim, 1)
    shape = [step.size if index == axis else 1 for index in range(levels.ndim)]
    return Quantised(node, levels, step.reshape(shape), np.zeros(shape, int) if zero is None else zero.reshape(shape))


def quantised_table(form: Form, gather: Node) -> Quantised | None:
    """An embedding whose rows are dequantised only after they have been looked up."""
    levels, readers = form.constant(gather.inputs[0]), form.readers(gather.outputs[0])
    if levels is None or [node.op for node in readers] != ["DequantizeLinear"]:
        return None
    step, zero = (form.constant(readers[0].operand(slot)) for slot in (1, 2))
    if step is None or zero is None or step.size > 1:
        return None
    return Quantised(readers[0], levels, *(x.reshape([1] * levels.ndim) for x in (step, zero)))


def store_table(draft: Draft, gather: Node, grid: Quantised, values: Array) -> None:
    operands = _operands(grid, values, *_fitted_grid(grid, values, 0))
    for slot, (node, array) in enumerate(zip((gather, grid.node, grid.node), operands, strict=True)):
        draft.set_constant(node, slot, Tensor(array))


def store(
    draft: Draft, form: Form, node: Node, slot: int, values: Array | None, least_step: Array | float = 0
) -> Array:
    """Returns by how much the step of a quantised constant grew."""
    if values is None:
        draft.set_input(node, slot, "")
        return np.ones(1)
    values, old = np.asarray(values), form.constant(node.operand(slot))
    if old is not None and old.size == values.size and np.squeeze(old).ndim < 2:
        values = values.reshape(old.shape)
    if (grid := quantised(form, node.operand(slot))) and values.shape == grid.levels.shape:
        step, zero = _fitted_grid(grid, values, least_step)
        _store_levels(draft, node, slot, grid, values, step, zero)
        return np.asarray(step / grid.step).ravel()
    like = old if old is not None else form.value(node.inputs[0]) if values.dtype.kind == "f" else None
    stored = Tensor(values, values.dtype if like is None else like.dtype)
    draft.set_input(node, slot, draft.new_weight(f"{node.operand(slot) or node.name}_changed", stored))
    return np.ones(1)


def store_layer(
    draft: Draft, form: Form, layer: Linear, holder: Node, weight: Array | None, bias: Array | None
) -> None:
    """`holder` is the node with the bias. None keeps the weight or the bias."""
    node, slot = layer.node, 2 if holder is layer.node else form.constant_slot(holder) or 0
    if weight is not None and weight.ndim == 2 and not layer.kernel.out_first:
        weight = weight.T
    if weight is not None and weight.ndim != len(layer.kernel.shape):
        weight = weight.reshape(layer.kernel.shape)
    weights, biases = quantised(form, node.inputs[1]), quantised(form, holder.operand(slot))
    if weights and biases and biases.levels.dtype == np.int32 and biases.step.size == weights.step.size:
        # Integer kernels take the bias's step to be the input's times the weight's, so both change together.
        bias = np.asarray(form.constant(holder.inputs[slot]) if bias is None else bias, float).reshape(
            biases.levels.shape
        )
        needed = np.abs(bias) / BIAS_LEVELS / biases.step
        least = weights.step * (needed.reshape(weights.step.shape) if weights.step.size > 1 else needed.max())
        growth = np.ones(1)
        if weight is not None or needed.max() > 1:
            growth = store(draft, form, node, 1, form.constant(node.inputs[1]) if weight is None else weight, least)
        _store_levels(draft, holder, slot, biases, bias, biases.step * growth, biases.zero)
        return
    if weight is not None:
        store(draft, form, node, 1, weight)
        if "kernel_shape" in node.attrs:
            draft.set_attrs(node, kernel_shape=list(weight.shape[2:]))
    if bias is not None and holder.op == "MatMul":
        draft.append(node, "Add", bias.astype(form.required(node.inputs[1]).dtype))
    elif bias is not None:
        store(draft, form, holder, slot, bias)


def _fitted_grid(grid: Quantised, values: Array, least_step: Array | float) -> tuple[Array, Array]:
    """The step and zero point for these values: symmetric if the old ones were, and of 7 bits if they were."""
    axes, limits = tuple(axis for axis, size in enumerate(grid.step.shape) if size == 1), np.iinfo(grid.levels.dtype)
    low, high = values.min(axes, keepdims=True, initial=0), values.max(axes, keepdims=True, initial=0)
    reach = int(np.abs(grid.levels.astype(int) - grid.zero).max())
    if limits.min and not grid.zero.any():
        step = np.maximum(high, -low) / (reach if reach in (63, 64) else limits.max)
        return np.maximum(np.maximum(step, least_step), 1e-30), grid.zero
    levels = limits.max // 2 if 0 < grid.levels.max() <= limits.max // 2 and not limits.min else limits.max - limits.min
    step = np.maximum(np.maximum((high - low) / levels, least_step), 1e-30)
    return step, np.round(limits.min - low / step)


def _operands(grid: Quantised, values: Array, step: Array, zero: Array) -> tuple[Array, Array, Array]:
    """Those of a DequantizeLinear that gives these values."""
    dtype, shape = grid.levels.dtype, (-1,) if step.size > 1 else ()
    levels = np.clip(np.round(values / step) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return levels, step.astype(grid.step.dtype).reshape(shape), zero.astype(dtype).reshape(shape)


def _store_levels(
    draft: Draft, node: Node, slot: int, grid: Quantised, values: Array, step: Array, zero: Array
) -> None:
    new = draft.new_node(node, "DequantizeLinear", *_operands(grid, values, step, zero))
    new = new.replaced(attrs=grid.node.attrs, domain=grid.node.domain)
    draft.set_input(node, slot, draft.insert_before(node, new).outputs[0])
