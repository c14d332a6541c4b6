"""Operators that make constants, or move values about without computing."""

import math
from collections.abc import Sequence

import numpy as np

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, integers, shaping
from foldviz.formats.paddle.ops.context import PaddleContext, lowers
from foldviz.graph import Array

_SMALL = 2**20  # a larger filled tensor is made while running
_LITERALS = "values fp32_values fp64_values int32_values int64_values bool_values"
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge"}


@lowers("assign share_data memcpy", "dst_place_type")
def assign(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return ctx.input if ctx.input.constant else builder.elementwise("Identity", ctx.input)


@lowers("cast", "in_dtype out_dtype dtype")
def cast(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return _converted(builder, ctx, "X")


def _converted(builder: LayoutBuilder, ctx: PaddleContext, slot: str, suffix: str = "") -> Value:
    """An operand in the number type that the operator states."""
    if ctx.is_fixed(slot) and (constant := ctx[slot].constant):
        return ctx.constant(constant.array().astype(ctx.dtype), suffix)
    return builder.cast(ctx[slot], ctx.dtype)


@lowers("shape shape64", operands="Input")
def shape(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    sizes = builder.apply("Shape", ctx["Input"])
    return sizes if ctx.kind == "shape64" else builder.cast(sizes, np.int32)


@lowers("full_int_array", "value dtype", operands="")
def integer_list(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return ctx.constant(np.array(ctx.attr("value"), ctx.dtype))


@lowers("assign_value", f"shape dtype {_LITERALS}", operands="output")
def literal(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    values: list[float] = next((ctx.attrs[name] for name in _LITERALS.split() if ctx.attrs.get(name)), [])
    return ctx.constant(np.array(values, ctx.dtype).reshape(ctx.attr("shape")))


@lowers(
    "fill_constant full full_with_tensor",
    "dtype str_value place_type",
    operands="ValueTensor|value ShapeTensor|ShapeTensorList|shape",
)
def fill(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    if not ctx.is_fixed("value"):
        return builder.apply("Expand", builder.cast(ctx["value"], ctx.dtype), ctx.indices("shape"))
    number = _filler(ctx)
    if ctx.is_fixed("shape") and 0 <= math.prod(sizes := ctx.numbers("shape")) <= _SMALL:
        return ctx.constant(np.full(sizes, number))
    return _shaped(builder, ctx, builder.apply("ConstantOfShape", ctx.indices("shape"), value=number[None]))


def _filler(ctx: PaddleContext) -> Array:
    text = "value" not in ctx.slots and ctx.attr("str_value", "")  # it keeps what a float32 attribute would round
    number = ctx.number("value") if not text else int(text) if text.lstrip("-").isdigit() else float(text)
    return np.array(number).astype(ctx.dtype)


@lowers("fill_any_like fill_zeros_like full_like", "dtype", operands="X value")
def fill_like(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    dtype = ctx.dtype if ctx.states_dtype else builder.dtype(ctx.input)
    sizes = builder.apply("Shape", ctx.input)
    result = builder.apply("ConstantOfShape", sizes, value=np.array([ctx.number("value", 0)], dtype))
    builder.assume(result.name, builder.sizes(ctx.input), dtype)
    return result


@lowers(
    "fill_constant_batch_size_like full_batch_size_like",
    "shape dtype value str_value input_dim_idx output_dim_idx",
    operands="Input",
)
def fill_per_sample(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    sizes, source, target = ctx.attr("shape"), ctx.attr("input_dim_idx", 0), ctx.attr("output_dim_idx", 0)
    batch = builder.apply("Shape", ctx["Input"], start=source, end=source + 1).name
    whole = builder.add("Concat", integers(sizes[:target]), batch, integers(sizes[target + 1 :]), axis=0)
    return builder.apply("ConstantOfShape", whole, value=_filler(ctx)[None])


@lowers("range arange", "dtype", operands="Start End Step")
def arange(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """Paddle converts the bounds first, and then counts."""
    slots = ("Start", "End", "Step")
    bounds = [_converted(builder, ctx, slot, f".{slot.lower()}") if ctx.states_dtype else ctx[slot] for slot in slots]
    return builder.apply("Range", *(builder.reshaped(bound, []) for bound in bounds))


def _shaped(builder: LayoutBuilder, ctx: PaddleContext, result: Value) -> Value:
    """Keep what is known of a shape that is only partly computed."""
    if not ctx.is_fixed("shape") and (pieces := ctx.pieces("shape")):
        builder.assume(result.name, [size if size and size > 0 else None for size in pieces], builder.dtype(result))
    return result


@lowers("reshape reshape2", operands="X ShapeTensor|Shape|shape")
def reshape(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x = ctx.input
    if x.constant and ctx.is_fixed("shape"):  # such as a bias on its way to an add
        return x.reshaped([size or x.constant.shape[axis] for axis, size in enumerate(ctx.numbers("shape"))])
    return _shaped(builder, ctx, builder.apply("Reshape", x, ctx.indices("shape")))


@lowers("desc.flatten flatten2", "axis")
def to_matrix(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return builder.apply("Flatten", ctx.input, axis=ctx.attr("axis", 1))


@lowers("flatten_contiguous_range pir.flatten", "start_axis stop_axis")
def flatten(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    axes = range(max(builder.rank(ctx.input), 1))
    start, stop = axes[ctx.attr("start_axis")], axes[ctx.attr("stop_axis")] + 1
    behind = (builder.sizes(ctx.input) or ())[stop:]
    if start == 1 and not behind:
        return builder.apply("Flatten", ctx.input)
    if all(isinstance(size, int) for size in behind):
        return builder.apply("Reshape", ctx.input, integers([0] * start + [-1, *behind]))
    tail = builder.apply("Shape", ctx.input, start=stop).name
    return builder.apply("Reshape", ctx.input, builder.add("Concat", integers([0] * start + [-1]), tail, axis=0))


@lowers("squeeze squeeze2", operands="X axes")
def squeeze(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """Paddle skips an axis whose size is not 1, where ONNX would refuse it."""
    if not (stated := ctx.numbers("axes", [])):
        return builder.apply("Squeeze", ctx.input)
    sizes = builder.sizes(ctx.input)
    axes = [axis for axis in stated if not sizes or not isinstance(sizes[axis], int) or sizes[axis] == 1]
    return builder.apply("Squeeze", ctx.input, integers(axes)) if axes else builder.elementwise("Identity", ctx.input)


@lowers("unsqueeze unsqueeze2", operands="X AxesTensorList|AxesTensor|axes")
def unsqueeze(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """Paddle inserts the axes one after another, and ONNX all at once."""
    new = [False] * builder.rank(ctx.input)
    for axis in ctx.numbers("axes"):
        new.insert(range(len(new) + 1)[axis], True)
    if ctx.input.constant:
        return ctx.input.reshaped(np.expand_dims(ctx.input.constant.stored, tuple(np.flatnonzero(new))).shape)
    return builder.apply("Unsqueeze", ctx.input, np.flatnonzero(new))


@lowers("transpose transpose2", "axis perm")
def transpose(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    order = ctx.attr("axis|perm")
    return builder.transposed(ctx.input, [axis % len(order) for axis in order])


@lowers("concat", operands="X AxisTensor|axis")
def concat(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return builder.concat(ctx.slots["X"], int(ctx.number("axis", 0)))


@lowers("stack", "axis")
def stack(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    parts, axis = ctx.slots["X"], ctx.attr("axis", 0)
    return builder.concat([builder.apply("Unsqueeze", part, integers([axis])) for part in parts], axis)


@lowers("split", "num", operands="X SectionsTensorList|sections AxisTensor|axis")
@lowers("split_with_num", "num", operands="X axis")
def split(builder: LayoutBuilder, ctx: PaddleContext) -> Sequence[Value]:
    axis, sections = int(ctx.number("axis", 0)), ctx.numbers("sections", [])
    if -1 in sections:
        if not isinstance(size := (builder.sizes(ctx.input) or {axis: None})[axis], int):
            raise Unsupported("the size of the axis that it splits is not known")
        sections[sections.index(-1)] = size - sum(sections) - 1
    return builder.split(ctx.input, axis, len(ctx.op.outputs), sections)


@lowers("unbind unstack", "axis num")
def unbind(builder: LayoutBuilder, ctx: PaddleContext) -> Sequence[Value]:
    axis = ctx.attr("axis", 0)
    return [builder.apply("Squeeze", x, integers([axis])) for x in builder.split(ctx.input, axis, len(ctx.op.outputs))]


@lowers(
    "slice strided_slice",
    "axes decrease_axis",
    operands="Input StartsTensor|StartsTensorList|starts EndsTensor|EndsTensorList|ends "
    "StridesTensor|StridesTensorList|strides",
)
def cut(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, axes = ctx["Input"], ctx.attr("axes")
    steps = ctx.numbers("strides", [1] * len(axes))
    if min(steps) < 1:
        raise Unsupported("foldviz does not implement its negative strides")
    bounds = [builder.tensor(ctx.indices(slot)) for slot in ("starts", "ends")]
    places = [builder.axis(x, axis) for axis in axes]
    result = builder.apply("Slice", x, *bounds, integers(places), integers(steps), moved=x.moved)
    if not (ctx.is_fixed("starts") and ctx.is_fixed("ends")) and (sizes := builder.shape(builder.tensor(x, x.moved))):
        opened = {place % len(sizes) for place in places}
        builder.assume(result.name, [None if i in opened else size for i, size in enumerate(sizes)], builder.dtype(x))
    return builder.apply("Squeeze", result, integers(dropped)) if (dropped := ctx.attr("decrease_axis", [])) else result


@lowers("gather", "overwrite", operands="X Index Axis|axis")
def gather(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    index = ctx["Index"]
    index = builder.apply("Squeeze", index, integers([1])) if builder.rank(index) == 2 else index
    return builder.apply("Gather", ctx.input, index, axis=int(ctx.number("axis", 0)))


@lowers("expand_v2 pir.expand", operands="X Shape|expand_shapes_tensor|shape")
def expand(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """A size of -1 keeps the input's, as 1 does in ONNX."""
    sizes = ctx.indices("shape")
    wanted = ctx.constant(np.abs(sizes.constant.array()), ".shape") if sizes.constant else builder.apply("Abs", sizes)
    return _shaped(builder, ctx, builder.apply("Expand", ctx.input, wanted))


@lowers("tile", operands="X RepeatTimes|repeat_times_tensor|repeat_times")
def tile(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, times = ctx.input, ctx.indices("repeat_times")
    if not isinstance(count := (builder.sizes(times) or [None])[0], int):
        raise Unsupported("the number of its repeats is not known")
    if (spare := builder.rank(x) - count) < 0:
        x = builder.apply("Unsqueeze", x, np.arange(-spare))
    elif spare:
        times = builder.apply("Concat", integers([1] * spare), times, axis=0)
    return builder.apply("Tile", x, times)


@lowers("pad", "paddings", operands="X pad_value")
def pad(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    pads, filler = ctx.attr("paddings"), builder.scalar(ctx.number("pad_value", 0), ctx.input)
    return builder.apply("Pad", ctx.input, integers(pads[::2] + pads[1::2]), filler)


@lowers("pad2d pad3d", "mode pad_value value", operands="X Paddings|paddings")
def pad_image(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    """pad2d lists its axes from the first, and pad3d from the last."""
    pads, step = ctx.numbers("paddings"), 1 if ctx.kind == "pad2d" else -1
    if (mode := ctx.attr("mode", "constant")) not in _PAD_MODES:
        raise Unsupported(f"foldviz does not implement its mode {mode!r}")
    amounts = pads[::2][::step] + pads[1::2][::step]
    return shaping.pad(ctx, amounts, _PAD_MODES[mode], ctx.attr("pad_value|value", 0))


@lowers("shuffle_channel channel_shuffle", "group groups")
def channel_shuffle(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    return shaping.shuffle_channels_of_any_size(ctx, ctx.attr("group|groups"))


@lowers("pixel_shuffle", "upscale_factor")
def pixel_shuffle(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    return builder.add("DepthToSpace", ctx.x, blocksize=ctx.attr("upscale_factor"), mode="CRD")
