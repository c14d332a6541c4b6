"""How each kind of layer takes an affine map into its weights, on its output side or its input side."""

import numpy as np

from foldviz.folding.affine.cancellation import offsets, require_small_offsets, require_small_response, spread
from foldviz.folding.affine.linear import Linear, pads, weight_slot
from foldviz.folding.affine.maps import NORMS, OPEN_RANK, batchnorm_map, constant_map, norm_map, shape_of
from foldviz.folding.affine.quantised import rescale_quantised
from foldviz.folding.step_draft import StepDraft, require_digits_kept, require_in_range
from foldviz.folding.steps import Blocked, Change, Side
from foldviz.graph import Array, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.tensor import is_float


def absorb(draft: StepDraft, node: Node, affine: Affine, side: Side) -> None:
    into = _into_batchnorm if node.op == "BatchNormalization" else _into_norm if node.op in NORMS else _into_linear
    into(draft, node, affine, side)
    labels = (name for part in draft.subject for name in (part.label, *part.absorbed) if name != node.label)
    changed = draft.current(node)
    draft.put(changed.replaced(absorbed=tuple(dict.fromkeys((*changed.absorbed, *labels)))))


def absorb_constant(draft: StepDraft, node: Node, slot: int, affine: Affine, rank: int) -> None:
    """Apply the map to a constant operand of a node whose result has this rank."""
    node = draft.current(node)
    name = node.inputs[slot]
    if draft.editor.is_quantised(name):
        raise Blocked("quantised", node, f"{node.title} has a quantised operand, which cannot take this map.")
    constant = draft.require_constant(node, name, "operand")
    scale, shift = affine.at_rank(rank)
    values = scale * constant.exact()
    if affine.scales and node.op != "Concat":
        require_small_offsets(node, values, constant.dtype, "output")
    values = values + shift
    while values.ndim > len(constant.shape) and values.shape[0] == 1:
        values = values[0]
    draft.set_input(node, slot, draft.store(node, name, Tensor(values, constant.dtype)))


def _per_channel(node: Node, affine: Affine, axis: int, size: int) -> tuple[Array, Array]:
    if (vectors := affine.along(axis, size)) is not None:
        return vectors
    if OPEN_RANK - 1 in (axis, *affine.axes) and affine.axes != {axis}:
        raise Blocked("unknown-shape", node, f"The channel axis of {node.title} is not known.")
    if others := sorted(affine.axes - {axis}):
        where = " and ".join(f"axis {other}" for other in others)
        reason = f"{node.title} has one weight per channel of axis {axis}, but the factors vary along {where}."
    else:
        reason = f"{node.title} has {size} channels, but there are {affine.scale.size} factors."
    raise Blocked("wrong-axis", node, reason)


def _into_batchnorm(draft: StepDraft, original: Node, affine: Affine, side: Side) -> None:
    node = draft.current(original)
    own = batchnorm_map(draft, node)
    gamma, beta = (draft.require_constant(node, name, "parameter") for name in node.inputs[1:3])
    if len(gamma.shape) != 1:
        raise Blocked("wrong-axis", node, f"{node.title} has statistics for each position, not for each channel.")
    scale, shift = _per_channel(node, affine, 1, gamma.size)
    if side == "output":
        new_beta = scale * beta.exact() + shift
    else:  # moving the mean's share into beta needs no division by the scale, which may be 0
        factor, share = own.affine.scale.reshape(-1), (scale - 1) * own.numbers["mean"]
        new_beta = beta.exact() + factor * (shift + share)
        terms = np.abs(factor) * (np.abs(shift) + np.abs(share))
        require_small_offsets(node, terms / spread(own, side), beta.dtype, side)
    require_small_offsets(node, offsets(own, "output"), beta.dtype, "output")  # runtimes compute it as a*x + b
    new_gamma = gamma.scaled(scale)
    node = draft.set_input(node, 1, draft.store(node, node.inputs[1], new_gamma))
    require_digits_kept(node, new_gamma, scale)
    draft.set_input(node, 2, draft.store(node, node.inputs[2], Tensor(new_beta, beta.dtype)))
    draft.changes.append(Change(original, side, scale, shift, None, gamma, new_gamma, beta.exact(), new_beta))


def _into_norm(draft: StepDraft, original: Node, affine: Affine, side: Side) -> None:
    """A fused norm ends in gamma * x + beta, and so takes a map on its output side."""
    node = draft.current(original)
    own, gamma = norm_map(draft, node), draft.require_constant(node, node.inputs[1], "gamma")
    if affine.shifts and node.op == "RMSNormalization":
        raise Blocked("not-linear", node, f"{node.title} has no beta to take a shift.")
    scale, shift = _per_channel(node, affine, max(own.affine.axes, default=1), gamma.size)
    beta = own.affine.shift.reshape(-1)
    require_small_offsets(node, scale * beta, gamma.dtype, side)
    new_gamma, new_beta = gamma.scaled(scale), scale * beta + shift
    node = draft.set_input(node, 1, draft.store(node, node.inputs[1], new_gamma))
    require_digits_kept(node, new_gamma, scale)
    if new_beta.any() or node.operand(2):
        name = draft.store(node, node.operand(2) or f"{node.name}.bias", Tensor(new_beta, gamma.dtype))
        draft.set_input(node, 2, name)
    draft.changes.append(Change(original, side, scale, shift, None, gamma, new_gamma, beta, new_beta))


def _into_linear(draft: StepDraft, original: Node, affine: Affine, side: Side) -> None:
    node = draft.current(original)
    slot = weight_slot(draft.editor, node)
    weight = draft.require_constant(node, node.inputs[slot], "weight")
    layer = Linear.of(node, weight.shape, slot) if is_float(weight.dtype) else None
    if layer is None:
        raise Blocked("wrong-axis", node, f"The weight of {node.title} is not one float matrix or set of filters.")
    kernel, axis = layer.kernel, _channel_axis(draft, layer, side)
    scale, shift = _per_channel(node, affine, axis, kernel.outputs if side == "output" else kernel.inputs)
    bias = _bias(draft, layer)

    if side == "output":
        factor = kernel.per_output(scale)
        new_bias = shift
        if bias is not None:
            require_small_offsets(node, scaled_bias := scale * bias, weight.dtype, "output")
            new_bias = scaled_bias + shift
    else:
        factor = kernel.per_input(scale)
        new_bias = np.zeros(kernel.outputs) if bias is None else bias
        if affine.shifts:
            _require_whole_windows(draft, layer)
            values, levels = weight.exact(), node.attrs.get("alpha", 1.0) * shift
            require_small_response(node, kernel, values, levels, weight.dtype)
            new_bias = new_bias + kernel.response(values, levels)

    new_weight, quantised = weight, draft.editor.is_quantised(original.inputs[slot])
    if affine.scales:
        new_weight = weight.scaled(factor)
        if quantised:
            require_in_range(node, new_weight)
            name = rescale_quantised(draft, layer, factor)
        else:
            name = draft.store(node, layer.weight, new_weight)
            require_digits_kept(node, new_weight, factor)
        node = draft.set_input(node, slot, name)
    # Runtimes take an integer bias to be in units of the input's scale times the weight's, whatever its own scale says.
    if affine.shifts or (bias is not None and (side == "output" or draft.editor.is_quantised(layer.bias))):
        _set_bias(draft, Linear(node, kernel, slot), Tensor(new_bias, weight.dtype), quantised)
    draft.changes.append(Change(original, side, scale, shift, kernel, weight, new_weight, bias, new_bias))


def _rank(draft: StepDraft, layer: Linear) -> int:
    shape = shape_of(draft.editor, layer.data)
    if shape is None and layer.weight_slot:  # at any rank, the channels are the last axis
        return OPEN_RANK
    if not shape or (layer.weight_slot == 0 and len(shape) < 2):
        raise Blocked("unknown-shape", layer.node, f"The channel axis of {layer.node.title} is not known.")
    return len(shape)


def _channel_axis(draft: StepDraft, layer: Linear, side: Side) -> int:
    if layer.node.op == "MatMul":
        return _rank(draft, layer) - (1 if layer.weight_slot else 2)
    return 0 if side == "input" and layer.node.attrs.get("transA") else 1


def _bias(draft: StepDraft, layer: Linear) -> Array | None:
    if not layer.bias:
        return None
    node, channels = layer.node, layer.kernel.outputs
    bias = draft.require_constant(node, layer.bias, "bias").exact()
    if bias.shape[-1:] not in ((), (1,), (channels,)):
        raise Blocked("wrong-axis", node, f"{node.title} has {channels} channels, but {bias.shape[-1]} biases.")
    return bias * node.attrs.get("beta", 1.0) if node.op == "Gemm" else bias


def _require_whole_windows(draft: StepDraft, layer: Linear) -> None:
    """A shifted input turns into a bias only if every output reads the input with all of its weights."""
    node, window = layer.node, layer.kernel.shape[2:]
    shape = shape_of(draft.editor, layer.data) if "auto_pad" in node.attrs else None
    if node.op == "Conv" and pads(node, window, shape):
        reason = f"{node.title} pads with zeros, which the shift does not reach, so its border would come out wrong."
        draft.forbid("padding", node, reason)
    spreads = max((*window, *node.attrs.get("strides", ())), default=1) > 1 or "output_shape" in node.attrs
    if node.op == "ConvTranspose" and (spreads or any(node.attrs.get("output_padding", ()))):
        reason = f"{node.title} puts zeros between and around its inputs, so the shift would differ by position."
        draft.forbid("padding", node, reason)


def _set_bias(draft: StepDraft, layer: Linear, bias: Tensor, quantised: bool) -> None:
    node, editor = layer.node, draft.editor
    if node.op == "MatMul":
        rank = _rank(draft, layer)
        if rank != 2 or layer.weight_slot == 0 or quantised:
            _add_after(draft, layer, bias, rank)
            return
        node = draft.put(node.replaced(op="Gemm"))
    if node.op == "Gemm":
        draft.set_attrs(node, beta=None, broadcast=1 if editor.original.opset < 7 else None)
    draft.set_input(node, 2, draft.store(node, layer.bias or f"{node.name}.bias", bias))


def _add_after(draft: StepDraft, layer: Linear, bias: Tensor, rank: int) -> None:
    """A MatMul has no bias of its own: use the Add that follows it, or else add one."""
    node, result = layer.node, layer.node.outputs[0]
    values = bias.exact() if layer.weight_slot else bias.exact()[:, None]
    reader = draft.editor.sole_reader(result)
    if reader and reader.op == "Add" and result not in draft.renames and constant_map(draft.editor, reader):
        shift = Affine(1, values.reshape((1,) * (rank - values.ndim) + values.shape))
        draft.revalue(result)  # it lacks the shift now
        absorb_constant(draft, reader, 1 - reader.inputs.index(result), shift, rank)
        return
    product = draft.new_name_like(result, "_product")
    name = draft.store(node, f"{node.name}.bias", Tensor(values, bias.dtype))
    draft.put(node.replaced(outputs=(product,)))
    add = Node(f"{node.name}/bias", "Add", (product, name), (result,), layer=node.layer, group=node.group)
    draft.insert_after(node, add)
