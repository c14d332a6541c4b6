"""Operators that move values about without computing."""

from collections.abc import Sequence

import numpy as np

from foldviz.formats.caffe2.fills import DTYPES
from foldviz.formats.caffe2.ops.context import Caffe2Context, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, floats, integers, shaping


def _channel_axis(ctx: Caffe2Context) -> int:
    return int(ctx.attr("axis", 3 if ctx.channels_last else 1))


@lowers("Concat DepthConcat", "axis add_axis")
def concat(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    values, axis = ctx.values, _channel_axis(ctx)
    if ctx.attr("add_axis", 0) and "axis" in ctx.attrs:
        values = [builder.apply("Unsqueeze", value, integers([axis])) for value in values]
    return builder.concat(values, axis)


@lowers("Split DepthSplit", "axis add_axis split")
def split(builder: LayoutBuilder, ctx: Caffe2Context) -> Sequence[Value]:
    if ctx.stand_ins:  # one stand-in channel cannot be divided
        return [builder.elementwise("Identity", ctx.input) for _ in ctx.op.outputs]
    if len(ctx.operands) > 1 or ctx.attr("add_axis", 0):
        raise Unsupported("foldviz does not implement its second input or add_axis")
    return builder.split(ctx.input, _channel_axis(ctx), len(ctx.op.outputs), ctx.attr("split", []))


@lowers("ChannelShuffle", "group kernel")
def channel_shuffle(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    return shaping.shuffle_channels_of_any_size(ctx, 1 if ctx.stand_ins else ctx.attr("group", 1))


@lowers("Flatten", "axis")
def flatten(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return builder.apply("Flatten", ctx.input, axis=ctx.attr("axis", 1))


@lowers("Reshape FlattenToVec", "shape")
def reshape(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    if ctx.stand_ins:
        raise Unsupported("it needs the channel counts that only the init net has")
    if len(ctx.operands) > 1:
        x, shape = ctx.values
        return builder.apply("Reshape", x, builder.as_type(shape, np.int64))
    sizes = ctx.attr("shape") if ctx.kind == "Reshape" else [-1]
    return builder.apply("Reshape", ctx.input, integers(sizes)) if 0 in sizes else builder.reshaped(ctx.input, sizes)


@lowers("Squeeze ExpandDims", "dims")
def squeeze(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return builder.apply("Squeeze" if ctx.kind == "Squeeze" else "Unsqueeze", ctx.input, integers(ctx.attr("dims")))


@lowers("Transpose NHWC2NCHW NCHW2NHWC", "axes")
def transpose(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    axes = list(range(builder.rank(ctx.input)))
    orders = {"NHWC2NCHW": [0, axes[-1], *axes[1:-1]], "NCHW2NHWC": [0, *axes[2:], 1]}
    return builder.transposed(ctx.input, orders.get(ctx.kind) or ctx.attr("axes", []) or axes[::-1])


@lowers("ResizeNearest", "height_scale width_scale")
@lowers("UpsampleNearest", "scale")
def resize(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    if len(ctx.operands) > 1:
        raise Unsupported("foldviz does not implement scales given as an input")
    both = ctx.attr("scale", 2) if ctx.kind == "UpsampleNearest" else 1
    factors = floats([ctx.attr("height_scale", both), ctx.attr("width_scale", both)]).tolist()
    # ONNX Runtime copies an input whose sizes stay, where Caffe2 samples it. An open size may be as small as 2.
    sizes = [size or 2 for size in ctx.spatial_sizes(2)]
    if max(factors) > 1 and sizes == [int(size * factor) for size, factor in zip(sizes, factors, strict=True)]:
        raise Unsupported("its scales may be too near 1 to change its input's size. If that is open, pass inputs=")
    return shaping.repeat_pixels(builder, ctx.x, factors)


@lowers("Cast", "to from_type")
def cast(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    stated = ctx.attr("to")
    name = DTYPES.get(stated) or {"float": "float32", "double": "float64"}.get(str(stated).lower(), str(stated).lower())
    if name not in DTYPES.values():
        raise Unsupported(f"foldviz does not implement its number type {stated}")
    return builder.cast(ctx.input, np.dtype(name))
