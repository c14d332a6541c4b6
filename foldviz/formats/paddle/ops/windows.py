"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, integers
from foldviz.formats.lowering.errors import NEEDS_SIZE
from foldviz.formats.lowering.windows import Sizes, padded_pool, same_padding, windowed
from foldviz.formats.paddle.ops.context import PaddleContext, lowers

_WINDOW = "strides paddings padding_algorithm dilations"


def _padding(ctx: PaddleContext, sizes: Sizes, kernel: Sequence[int], strides: Sequence[int]) -> dict[str, Any]:
    algorithm, stated = ctx.attr("padding_algorithm", "EXPLICIT"), ctx.attr("paddings", [0] * len(kernel))
    if algorithm == "SAME":
        return same_padding(sizes, kernel, strides)
    if algorithm == "VALID":
        return {"pads": [0, 0] * len(kernel)}
    return {"pads": stated * 2 if len(stated) == len(kernel) else stated[::2] + stated[1::2]}


def _filter(builder: LayoutBuilder, ctx: PaddleContext) -> list[int]:
    shape = builder.sizes(ctx["Filter"]) or (None,)
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape):
        raise Unsupported("the shape of its filter is not known")
    return sizes


def _window(ctx: PaddleContext, kernel: list[int]) -> dict[str, Any]:
    strides, ones = ctx.attr("strides"), [1] * len(kernel)
    padding = _padding(ctx, ctx.spatial_sizes(len(kernel)), kernel, strides)
    dilations = ones if ctx.attr("padding_algorithm", "") == "SAME" else ctx.attr("dilations", ones)
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding}


@lowers("conv2d depthwise_conv2d conv3d", f"{_WINDOW} groups", operands="Input Filter")
def convolution(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    groups = ctx.attr("groups", 1)
    outputs, _, *kernel = _filter(builder, ctx)
    if count := ctx.channels:
        builder.require_shape(ctx["Filter"], [outputs, count // groups, *kernel])
    return windowed(ctx, "Conv", builder.tensor(ctx["Filter"]), group=groups, **_window(ctx, kernel))


@lowers(
    "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
    f"{_WINDOW} groups output_padding",
    operands="Input Filter output_size",
)
def transposed_convolution(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    _, outputs, *kernel = _filter(builder, ctx)
    builder.require_shape(ctx["Filter"], [ctx.channels, outputs, *kernel])
    window, sizes = _window(ctx, kernel), ctx.spatial_sizes(len(kernel))
    extra, wanted = ctx.attr("output_padding", []), ctx.numbers("output_size", [])
    if "pads" not in window or (wanted and None in sizes):
        raise Unsupported(NEEDS_SIZE)
    if wanted:
        starts, ends = window["pads"][: len(kernel)], window["pads"][len(kernel) :]
        axes = zip(wanted, sizes, kernel, window["strides"], window["dilations"], starts, ends, strict=True)
        extra = [out - ((n - 1) * s + d * (k - 1) + 1 - start - end) for out, n, k, s, d, start, end in axes]
    attrs = {"group": ctx.attr("groups", 1), "output_padding": extra if any(extra) else None, **window}
    return windowed(ctx, "ConvTranspose", builder.tensor(ctx["Filter"]), **attrs)


@lowers(
    "pool2d pool3d max_pool2d_with_index",
    f"{_WINDOW} kernel_size pooling_type global_pooling adaptive exclusive ceil_mode",
    operands="X kernel_size|ksize",
)
def pool(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    kind = {"max": "Max", "avg": "Average"}[ctx.attr("pooling_type", "max")]
    kernel = ctx.attr("kernel_size", None) or ctx.numbers("ksize")
    sizes, adaptive = ctx.spatial_sizes(len(kernel)), ctx.attr("adaptive", False)
    if ctx.attr("global_pooling", False) or (adaptive and set(kernel) == {1}):
        return builder.add(f"Global{kind}Pool", ctx.x)
    if adaptive:
        return _adaptive(builder, ctx, kind, sizes, kernel)
    if set(ctx.attr("dilations", [1])) != {1}:
        raise Unsupported("foldviz does not implement its option dilations")
    padding = _padding(ctx, sizes, kernel, strides := ctx.attr("strides"))
    inclusive = kind == "Average" and not ctx.attr("exclusive", True)
    if "pads" not in padding:
        if inclusive or ctx.attr("ceil_mode", False):
            raise Unsupported(NEEDS_SIZE)
        return windowed(ctx, f"{kind}Pool", kernel_shape=kernel, strides=strides, **padding)
    starts, ends = padding["pads"][: len(kernel)], padding["pads"][len(kernel) :]
    if ctx.attr("ceil_mode", False):  # rounding up is rounding down after padding the end by almost a stride
        axes = zip(sizes, kernel, strides, starts, ends, strict=True)
        ends = [end + (s - 1 if n is None else (k - n - start - end) % s) for n, k, s, start, end in axes]
    return padded_pool(ctx, f"{kind}Pool", kernel, strides, starts + ends, inclusive)


def _adaptive(builder: LayoutBuilder, ctx: PaddleContext, kind: str, sizes: Sizes, wanted: list[int]) -> str:
    kernel = [size // count for size, count in zip(sizes, wanted, strict=True) if size and size % count == 0]
    if len(kernel) == len(wanted):
        return windowed(ctx, f"{kind}Pool", kernel_shape=kernel, strides=kernel)
    if not all(0 < count <= 2**16 for count in wanted):
        raise ValueError(f"its output size is {wanted}")
    tensor, dtype = ctx.x, builder.dtype(ctx.input)
    for axis, count in enumerate(wanted, 2):
        tensor = _uneven_windows(builder, tensor, dtype, kind, axis, count, len(wanted) + 1 - axis)
    return tensor


def _uneven_windows(
    builder: LayoutBuilder, x: str, dtype: np.dtype[Any], kind: str, axis: int, count: int, behind: int
) -> str:
    """Pool one axis of any size n down to `count`. Window i holds cell j if the spans [i, i+1)/count and
    [j, j+1)/n overlap, which makes a mask to reduce under.
    """
    size = builder.add("Gather", builder.add("Shape", x), integers(axis))
    cells = builder.add("Range", integers(0), builder.add("Mul", size, integers(count)), integers(count))
    cells = builder.add("Reshape", cells, integers([1, -1] + [1] * behind))
    offsets = builder.add("Sub", cells, builder.add("Mul", np.arange(count).reshape([count, 1] + [1] * behind), size))
    mask = builder.add("And", builder.add("Greater", offsets, integers(-count)), builder.add("Less", offsets, size))
    neutral, along = np.array(-math.inf if kind == "Max" else 0, dtype), integers([-1 - behind])
    masked = builder.add("Where", mask, builder.add("Unsqueeze", x, integers([axis])), neutral)
    if kind == "Max":
        result = builder.add("ReduceMax", masked, axes=along.tolist(), keepdims=0)
    else:
        counts = builder.add("ReduceSum", builder.cast(Value(mask), dtype).name, along, keepdims=0)
        result = builder.add("Div", builder.add("ReduceSum", masked, along, keepdims=0), counts)
    if shape := builder.shape(x):
        builder.assume(result, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
    return result
