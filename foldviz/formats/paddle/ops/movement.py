"""Operators that make constants, or move values about without computing."""

import math
from collections.abc import Sequence

import numpy as np

from foldviz.formats import layers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, integers
from foldviz.formats.paddle.ops.call import Call, lowers
from foldviz.graph import Array

_SMALL = 2**20  # a larger filled tensor is made while running
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge"}


@lowers("assign share_data memcpy", options="dst_place_type")
def assign(flow: Flow, op: Call) -> Value:
    return op.x if op.x.constant else flow.elementwise("Identity", op.x)


@lowers("cast", options="in_dtype out_dtype dtype")
def cast(flow: Flow, op: Call) -> Value:
    return _converted(flow, op, "X")


def _converted(flow: Flow, op: Call, slot: str, suffix: str = "") -> Value:
    """An operand in the number type that the operator states."""
    if op.is_fixed(slot) and (constant := op[slot].constant):
        return op.constant(constant.array().astype(op.dtype), suffix)
    return flow.cast(op[slot], op.dtype)


@lowers("shape shape64", "Input")
def shape(flow: Flow, op: Call) -> Value:
    sizes = flow.apply("Shape", op["Input"])
    return sizes if op.kind == "shape64" else flow.cast(sizes, np.dtype(np.int32))


@lowers("full_int_array", "", "value dtype")
def integer_list(flow: Flow, op: Call) -> Value:
    return op.constant(np.array(op.attr("value"), op.dtype))


@lowers("assign_value", "output", "shape dtype values fp32_values fp64_values int32_values int64_values bool_values")
def literal(flow: Flow, op: Call) -> Value:
    names = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")
    values: list[float] = next((op.attrs[name] for name in names if op.attrs.get(name)), [])
    return op.constant(np.array(values, op.dtype).reshape(op.attr("shape")))


@lowers(
    "fill_constant full full_with_tensor",
    "ValueTensor|value ShapeTensor|ShapeTensorList|shape",
    "dtype str_value place_type",
)
def fill(flow: Flow, op: Call) -> Value:
    if not op.is_fixed("value"):
        return flow.apply("Expand", flow.cast(op["value"], op.dtype), op.indices("shape"))
    number = _filler(op)
    if op.is_fixed("shape") and 0 <= math.prod(sizes := op.numbers("shape")) <= _SMALL:
        return op.constant(np.full(sizes, number))
    return _shaped(flow, op, flow.apply("ConstantOfShape", op.indices("shape"), value=number[None]))


def _filler(op: Call) -> Array:
    text = "value" not in op.slots and op.attr("str_value", "")  # it keeps what a float32 attribute would round
    number = op.number("value") if not text else int(text) if text.lstrip("-").isdigit() else float(text)
    return np.array(number).astype(op.dtype)


@lowers("fill_any_like fill_zeros_like full_like", "X value", "dtype")
def fill_like(flow: Flow, op: Call) -> Value:
    dtype = op.dtype if op.states_dtype else flow.dtype(op.x)
    result = flow.apply("ConstantOfShape", flow.apply("Shape", op.x), value=np.array([op.number("value", 0)], dtype))
    flow.assume(result.name, flow.sizes(op.x), dtype)
    return result


@lowers(
    "fill_constant_batch_size_like full_batch_size_like",
    "Input",
    "shape dtype value str_value input_dim_idx output_dim_idx",
)
def fill_per_sample(flow: Flow, op: Call) -> Value:
    sizes, source, target = op.attr("shape"), op.attr("input_dim_idx", 0), op.attr("output_dim_idx", 0)
    batch = flow.apply("Shape", op["Input"], start=source, end=source + 1).name
    whole = flow.add("Concat", integers(sizes[:target]), batch, integers(sizes[target + 1 :]), axis=0)
    return flow.apply("ConstantOfShape", whole, value=_filler(op)[None])


@lowers("range arange", "Start End Step", "dtype")
def arange(flow: Flow, op: Call) -> Value:
    """Paddle converts the bounds first, and then counts."""
    slots = ("Start", "End", "Step")
    bounds = [_converted(flow, op, slot, f".{slot.lower()}") if op.states_dtype else op[slot] for slot in slots]
    return flow.apply("Range", *(flow.reshaped(bound, []) for bound in bounds))


def _shaped(flow: Flow, op: Call, result: Value) -> Value:
    """Keep what is known of a shape that is only partly computed."""
    if not op.is_fixed("shape") and (pieces := op.pieces("shape")):
        flow.assume(result.name, [size if size and size > 0 else None for size in pieces], flow.dtype(result))
    return result


@lowers("reshape reshape2", "X ShapeTensor|Shape|shape")
def reshape(flow: Flow, op: Call) -> Value:
    x = op.x
    if x.constant and op.is_fixed("shape"):  # such as a bias on its way to an add
        return x.reshaped([size or x.constant.shape[axis] for axis, size in enumerate(op.numbers("shape"))])
    return _shaped(flow, op, flow.apply("Reshape", x, op.indices("shape")))


@lowers("desc.flatten flatten2", options="axis")
def to_matrix(flow: Flow, op: Call) -> Value:
    return flow.apply("Flatten", op.x, axis=op.attr("axis", 1))


@lowers("flatten_contiguous_range pir.flatten", options="start_axis stop_axis")
def flatten(flow: Flow, op: Call) -> Value:
    axes = range(max(flow.rank(op.x), 1))
    start, stop = axes[op.attr("start_axis")], axes[op.attr("stop_axis")] + 1
    behind = (flow.sizes(op.x) or ())[stop:]
    if start == 1 and not behind:
        return flow.apply("Flatten", op.x)
    if all(isinstance(size, int) for size in behind):
        return flow.apply("Reshape", op.x, integers([0] * start + [-1, *behind]))
    sizes = flow.add("Concat", integers([0] * start + [-1]), flow.apply("Shape", op.x, start=stop).name, axis=0)
    return flow.apply("Reshape", op.x, sizes)


@lowers("squeeze squeeze2", "X axes")
def squeeze(flow: Flow, op: Call) -> Value:
    """Paddle skips an axis whose size is not 1, where ONNX would refuse it."""
    if not (stated := op.numbers("axes", [])):
        return flow.apply("Squeeze", op.x)
    sizes = flow.sizes(op.x)
    axes = [axis for axis in stated if not sizes or not isinstance(sizes[axis], int) or sizes[axis] == 1]
    return flow.apply("Squeeze", op.x, integers(axes)) if axes else flow.elementwise("Identity", op.x)


@lowers("unsqueeze unsqueeze2", "X AxesTensorList|AxesTensor|axes")
def unsqueeze(flow: Flow, op: Call) -> Value:
    """Paddle inserts the axes one after another, and ONNX all at once."""
    new = [False] * flow.rank(op.x)
    for axis in op.numbers("axes"):
        new.insert(range(len(new) + 1)[axis], True)
    if op.x.constant:
        return op.x.reshaped(np.expand_dims(op.x.constant.stored, tuple(np.flatnonzero(new))).shape)
    return flow.apply("Unsqueeze", op.x, np.flatnonzero(new))


@lowers("transpose transpose2", options="axis perm")
def transpose(flow: Flow, op: Call) -> Value:
    order = op.attr("axis|perm")
    return flow.transposed(op.x, [axis % len(order) for axis in order])


@lowers("concat", "X AxisTensor|axis")
def concat(flow: Flow, op: Call) -> Value:
    return flow.concat(op.slots["X"], int(op.number("axis", 0)))


@lowers("stack", options="axis")
def stack(flow: Flow, op: Call) -> Value:
    parts, axis = op.slots["X"], op.attr("axis", 0)
    return flow.concat([flow.apply("Unsqueeze", part, integers([axis])) for part in parts], axis)


@lowers("split", "X SectionsTensorList|sections AxisTensor|axis", "num")
@lowers("split_with_num", "X axis", "num")
def split(flow: Flow, op: Call) -> Sequence[Value]:
    axis, sections = int(op.number("axis", 0)), op.numbers("sections", [])
    if -1 in sections:
        if not isinstance(size := (flow.sizes(op.x) or {axis: None})[axis], int):
            raise Unsupported("the size of the axis that it splits is not known")
        sections[sections.index(-1)] = size - sum(sections) - 1
    return flow.split(op.x, axis, len(op.op.outputs), sections)


@lowers("unbind unstack", options="axis num")
def unbind(flow: Flow, op: Call) -> Sequence[Value]:
    axis = op.attr("axis", 0)
    return [flow.apply("Squeeze", x, integers([axis])) for x in flow.split(op.x, axis, len(op.op.outputs))]


@lowers(
    "slice strided_slice",
    "Input StartsTensor|StartsTensorList|starts EndsTensor|EndsTensorList|ends StridesTensor|StridesTensorList|strides",
    "axes decrease_axis",
)
def cut(flow: Flow, op: Call) -> Value:
    x, axes = op["Input"], op.attr("axes")
    steps = op.numbers("strides", [1] * len(axes))
    if min(steps) < 1:
        raise Unsupported("foldviz does not implement its negative strides")
    bounds = [flow.tensor(op.indices(slot)) for slot in ("starts", "ends")]
    result = flow.apply("Slice", x, *bounds, integers([flow.axis(x, a) for a in axes]), integers(steps), moved=x.moved)
    if not (op.is_fixed("starts") and op.is_fixed("ends")) and (sizes := flow.shape(flow.tensor(x, x.moved))):
        opened = {flow.axis(x, axis) % len(sizes) for axis in axes}
        flow.assume(result.name, [None if i in opened else size for i, size in enumerate(sizes)], flow.dtype(x))
    return flow.apply("Squeeze", result, integers(dropped)) if (dropped := op.attr("decrease_axis", [])) else result


@lowers("gather", "X Index Axis|axis", "overwrite")
def gather(flow: Flow, op: Call) -> Value:
    index = op["Index"]
    index = flow.apply("Squeeze", index, integers([1])) if flow.rank(index) == 2 else index
    return flow.apply("Gather", op.x, index, axis=int(op.number("axis", 0)))


@lowers("expand_v2 pir.expand", "X Shape|expand_shapes_tensor|shape")
def expand(flow: Flow, op: Call) -> Value:
    """A size of -1 keeps the input's, as 1 does in ONNX."""
    sizes = op.indices("shape")
    wanted = op.constant(np.abs(sizes.constant.array()), ".shape") if sizes.constant else flow.apply("Abs", sizes)
    return _shaped(flow, op, flow.apply("Expand", op.x, wanted))


@lowers("tile", "X RepeatTimes|repeat_times_tensor|repeat_times")
def tile(flow: Flow, op: Call) -> Value:
    x, times = op.x, op.indices("repeat_times")
    if not isinstance(count := (flow.sizes(times) or [None])[0], int):
        raise Unsupported("the number of its repeats is not known")
    if (spare := flow.rank(x) - count) < 0:
        x = flow.apply("Unsqueeze", x, np.arange(-spare))
    elif spare:
        times = flow.apply("Concat", integers([1] * spare), times, axis=0)
    return flow.apply("Tile", x, times)


@lowers("pad", "X pad_value", "paddings")
def pad(flow: Flow, op: Call) -> Value:
    pads = op.attr("paddings")
    return flow.apply("Pad", op.x, integers(pads[::2] + pads[1::2]), flow.scalar(op.number("pad_value", 0), op.x))


@lowers("pad2d pad3d", "X Paddings|paddings", "mode pad_value value")
def pad_image(flow: Flow, op: Call) -> Value:
    """pad2d lists its axes from the first, and pad3d from the last."""
    pads, step = op.numbers("paddings"), 1 if op.kind == "pad2d" else -1
    if (mode := op.attr("mode", "constant")) not in _PAD_MODES:
        raise Unsupported(f"foldviz does not implement its mode {mode!r}")
    amounts = pads[::2][::step] + pads[1::2][::step]
    return layers.pad(flow, op.x, amounts, op.channels_last, _PAD_MODES[mode], op.attr("pad_value|value", 0))


@lowers("shuffle_channel channel_shuffle", options="group groups")
def channel_shuffle(flow: Flow, op: Call) -> Value:
    return layers.channel_shuffle(flow, op.x, op.attr("group|groups"), op.channels_last)


@lowers("pixel_shuffle", options="upscale_factor")
def pixel_shuffle(flow: Flow, op: Call) -> Value:
    return flow.apply("DepthToSpace", op.x, moved=op.channels_last, blocksize=op.attr("upscale_factor"), mode="CRD")
