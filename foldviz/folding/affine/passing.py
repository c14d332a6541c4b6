"""How each operator with one tensor in and one out lets an affine map pass, in either direction.

Each function gets the map on one side, and returns the map on the other side that has the same effect, or refuses.
"""

from collections.abc import Callable

import numpy as np

from foldviz.folding.affine.linear import Linear, pads
from foldviz.folding.affine.maps import shape_of
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.graph import OPAQUE, Node, Shape
from foldviz.graph.affine import Affine


def impassable(node: Node) -> Blocked:
    if node.domain == OPAQUE:
        return Blocked("foreign-operator", node, f"{node.title} is a layer that foldviz does not look inside.")
    if node.domain:
        reason = f"{node.title} comes from the domain '{node.domain}', so nothing is known of what it computes."
        return Blocked("foreign-operator", node, reason)
    if node.op in ("QuantizeLinear", "DequantizeLinear", "Cast"):
        return Blocked("not-linear", node, f"{node.title} changes the number type, and so rounds at this very scale.")
    return Blocked("not-linear", node, f"{node.title} can neither absorb a scale and a shift nor let them pass.")


def known_shape(draft: StepDraft, node: Node, tensor: str) -> Shape:
    if (shape := shape_of(draft.editor, tensor)) is None:
        raise _unknown(node)
    return shape


def known_size(draft: StepDraft, node: Node, tensor: str, axis: int) -> int:
    shape = known_shape(draft, node, tensor)
    if axis < len(shape) and isinstance(size := shape[axis], int):
        return size
    raise _unknown(node)


def setting(draft: StepDraft, node: Node, name: str, slot: int) -> list[int] | None:
    """A list that is an attribute in old opsets, and an operand in new ones."""
    if node.operand(slot):
        return list(draft.require_constant(node, node.inputs[slot], name).array().reshape(-1).tolist())
    values: list[int] | None = node.attrs.get(name)
    return values


def _unknown(node: Node) -> Blocked:
    return Blocked("unknown-shape", node, f"The shapes at {node.title} are open, so its channels cannot be followed.")


def _require_unmixed(node: Node, affine: Affine, mixed: set[int]) -> None:
    if clash := affine.axes & mixed:
        raise Blocked("wrong-axis", node, f"{node.title} works along axis {min(clash)}, where the factors vary.")


def _require_order_kept(draft: StepDraft, node: Node, affine: Affine) -> None:
    if (negative := affine.scale < 0).any():
        reason = (
            f"Channel {negative.argmax()} has a negative factor, which would make {node.title} "
            "pick the smallest value instead of the largest."
        )
        draft.forbid("negative-factor", node, reason)


def _identity(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    if node.operand(2) and draft.require_constant(node, node.inputs[2], "mode").array().any():
        raise Blocked("training-mode", node, f"{node.title} is in training mode.")
    return affine


def _rectifier(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    """relu(a*x) = a*relu(x) for a >= 0."""
    if affine.shifts or (affine.scale < 0).any():
        reason = f"{node.title} is not linear: only a positive factor with no shift can cross it."
        raise Blocked("not-linear", node, reason)
    return affine


def _transpose(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    order = node.attrs.get("perm") or list(reversed(range(len(known_shape(draft, node, node.inputs[0])))))
    if sorted(order) != list(range(len(order))) or len(order) < len(affine.shape):
        raise _unknown(node)
    return affine.moved(len(order), lambda array: array.transpose(order if forward else np.argsort(order)))


def _reshape(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    if not affine.axes:
        return affine
    before, after = shape_of(draft.editor, node.inputs[0]), shape_of(draft.editor, node.outputs[0])
    rows_kept = after and len(after) == 2 and before and before[0] is not None and before[0] == after[0]
    if forward and affine.axes == {1} and (rows_kept or (node.op == "Flatten" and node.attrs.get("axis", 1) == 1)):
        # Each channel becomes a run of columns. The layer that reads them knows how many, even if no shape says it.
        width = after[1] if after and isinstance(after[1], int) else _columns_read(draft, node.outputs[0])
        if width and width % affine.shape[1] == 0:
            return affine.moved(2, lambda array: array.repeat(width // affine.shape[1], axis=1))
    old, new = (before, after) if forward else (after, before)
    if old is None or new is None or len(old) < len(affine.shape):
        raise _unknown(node)
    sizes = list(old)
    for axis in affine.axes:  # the map itself tells the sizes along which it varies
        if isinstance(old[axis], int) and old[axis] != affine.shape[axis]:
            raise _unknown(node)
        sizes[axis] = affine.shape[axis]
    if (moved := affine.reshaped(tuple(sizes), new)) is None:
        raise _unknown(node)
    return moved


def _columns_read(draft: StepDraft, tensor: str) -> int | None:
    for reader in draft.editor.readers(tensor):
        dense = reader.is_op("Gemm", "MatMul") and not reader.attrs.get("transA")
        if dense and (weight := draft.editor.constant(reader.inputs[1])) and (layer := Linear.of(reader, weight.shape)):
            return layer.kernel.inputs
    return None


def _pool(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    _require_unmixed(node, affine, affine.axes - {0, 1})
    if any(node.outputs[1:]):
        raise Blocked("second-reader", node, f"{node.title} also reports where each maximum lies, which could change.")
    if "Max" in node.op:
        _require_order_kept(draft, node, affine)
    overhangs = node.attrs.get("ceil_mode") or pads(node, tuple(node.attrs.get("kernel_shape", ())))
    if node.attrs.get("count_include_pad") and overhangs and affine.shifts:
        draft.forbid("padding", node, f"{node.title} averages its zero padding in, which the shift does not reach.")
    return affine


def _reduce(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    rank = len(known_shape(draft, node, node.inputs[0]))
    axes = setting(draft, node, "axes", 1) or (() if node.attrs.get("noop_with_empty_axes") else range(rank))
    reduced = tuple({axis % max(rank, 1) for axis in axes})
    dropped = () if node.attrs.get("keepdims", 1) else reduced
    if node.op == "ReduceMax":
        _require_order_kept(draft, node, affine)
    if not forward:
        return affine.moved(rank - len(dropped), lambda array: np.expand_dims(array, dropped))
    _require_unmixed(node, affine, set(reduced))
    return affine.moved(rank, lambda array: array.squeeze(dropped))


def padded(draft: StepDraft, node: Node) -> dict[int, tuple[int, int]]:
    """How much a Pad adds before and after each axis that it changes."""
    amounts = setting(draft, node, "pads", 1) or node.attrs.get("paddings", [])  # its name in opset 1
    half = len(amounts) // 2
    axes = [axis % len(known_shape(draft, node, node.inputs[0])) for axis in setting(draft, node, "axes", 3) or ()]
    if axes and len(axes) != half:
        raise _unknown(node)
    pairs = zip(axes or range(half), amounts, amounts[half:], strict=False)
    return {axis: (before, after) for axis, before, after in pairs if before or after}


def pads_nonzero(draft: StepDraft, node: Node) -> bool:
    operand = draft.require_constant(node, node.inputs[2], "value") if node.operand(2) else None
    return bool(np.any(operand.array() if operand else node.attrs.get("value", 0)))


def _pad(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    _require_unmixed(node, affine, axes := set(padded(draft, node)))
    if axes and node.attrs.get("mode", "constant") == "constant":
        nonzero = pads_nonzero(draft, node)
        if affine.shifts or nonzero:
            filler = "a constant" if nonzero else "zeros"
            draft.forbid("padding", node, f"{node.title} pads with {filler}, which the map does not reach.")
    return affine


def _resize(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    """Every interpolation's weights add up to 1."""
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise impassable(node)
    if affine.axes:
        _require_unmixed(node, affine, _resampled_axes(draft, node, affine.axes))
    return affine


def _resampled_axes(draft: StepDraft, node: Node, among: set[int]) -> set[int]:
    """An equal size is not enough: a scale of 1.1 turns four channels into four others."""
    data, attrs = node.inputs[0], node.attrs
    half_pixel_off = attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn"
    if half_pixel_off and (attrs.get("mode", "nearest") != "nearest" or "ceil" in attrs.get("nearest_mode", "")):
        return among  # it reads between two elements even at a scale of 1
    axes = [axis % max(len(known_shape(draft, node, data)), 1) for axis in attrs.get("axes", ())]
    if node.operand(3):
        if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":  # one scale, for all of its axes
            return set(axes) or among
        sizes = {axis: {known_size(draft, node, x, axis) for x in (data, node.outputs[0])} for axis in among}
        return {axis for axis, both in sizes.items() if len(both) > 1}
    scales = setting(draft, node, "scales", 2 if node.operand(2) else 1)
    if not scales:  # the first Upsample has a scale for the height and one for the width
        return among - {0, 1}
    return {axis for axis, scale in zip(axes or range(len(scales)), scales, strict=False) if scale != 1}


def _blocks(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    """SpaceToDepth and DepthToSpace. Each channel of the larger image is several of the smaller."""
    _require_unmixed(node, affine, {2, 3})
    if 1 not in affine.axes:
        return affine
    count, adjacent = node.attrs.get("blocksize", 1) ** 2, node.attrs.get("mode") == "CRD"
    if forward == (node.op == "SpaceToDepth"):
        channels = np.arange(affine.shape[1])
        return affine.selected(1, channels.repeat(count) if adjacent else np.tile(channels, count))
    raise Blocked("wrong-axis", node, f"{node.title} makes one channel of several, which have different factors.")


def _gather(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    """With one fixed index, as in `qkv[0]`, it is a Slice that drops its axis."""
    ((axis, cut),) = sliced(draft, node).items()
    if forward:
        rank = len(known_shape(draft, node, node.inputs[0]))
        taken = affine.selected(axis, indices(draft, node, axis, cut)[0]) if axis in affine.axes else affine
        return taken.moved(rank, lambda array: array.squeeze(axis))
    return affine.moved(axis, lambda array: np.expand_dims(array, axis))


def sliced(draft: StepDraft, node: Node) -> dict[int, slice]:
    """What a Slice, or a Gather of one index, takes along each axis that it cuts."""
    if node.op == "Gather":
        index = draft.constant(node.inputs[1])
        if index is None or index.shape or not (rank := len(known_shape(draft, node, node.inputs[0]))):
            raise impassable(node)
        return {node.attrs.get("axis", 0) % rank: slice(start := int(index.array()), start + 1 or None)}
    starts, ends = setting(draft, node, "starts", 1) or [], setting(draft, node, "ends", 2) or []
    axes, steps = setting(draft, node, "axes", 3), setting(draft, node, "steps", 4) or [1] * len(starts)
    rank = len(known_shape(draft, node, node.inputs[0]))
    if not rank or 0 in steps:
        raise _unknown(node)
    cuts = zip(axes or range(len(starts)), starts, ends, steps, strict=False)
    return {axis % rank: slice(start, end, step) for axis, start, end, step in cuts}


def indices(draft: StepDraft, node: Node, axis: int, cut: slice) -> tuple[np.ndarray, int]:
    """The positions that a Slice takes along an axis, and that axis's size."""
    size = known_size(draft, node, node.inputs[0], axis)
    index = np.arange(*cut.indices(size))
    if not index.size:
        raise _unknown(node)
    return index, size


def _slice(draft: StepDraft, node: Node, affine: Affine, forward: bool) -> Affine:
    for axis, cut in sliced(draft, node).items() if affine.axes else ():
        if axis in affine.axes:
            index, size = indices(draft, node, axis, cut)
            affine = affine.selected(axis, index) if forward else affine.embedded(axis, index, size)
    return affine


PASSING: dict[str, Callable[[StepDraft, Node, Affine, bool], Affine]] = {
    **dict.fromkeys(("Identity", "Dropout"), _identity),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu"), _rectifier),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceMax"), _reduce),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("SpaceToDepth", "DepthToSpace"), _blocks),
    "Gather": _gather,
    "Transpose": _transpose,
    "Pad": _pad,
    "Slice": _slice,
}
