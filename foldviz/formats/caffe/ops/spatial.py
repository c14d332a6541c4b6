"""The layers that pool, normalise or resample."""

import math

from foldviz.errors import BadGraph
from foldviz.formats.caffe.ops.context import CaffeContext, lowers
from foldviz.formats.caffe.ops.weighted import WINDOW, per_axis
from foldviz.formats.lowering import LayoutBuilder, Unsupported, floats, integers, pointwise, shaping
from foldviz.formats.lowering.pointwise import scale_shift
from foldviz.formats.lowering.shaping import known_sizes
from foldviz.formats.lowering.windows import caffe_pool, padded_pool
from foldviz.graph import Builder
from foldviz.text import shape_text


def _pool_op(ctx: CaffeContext) -> str:
    return "MaxPool" if ctx.choice("pool", ("MAX", "AVE")) == "MAX" else "AveragePool"


def _require_images(ctx: CaffeContext) -> None:
    if len(ctx.assumed_shape) != 4:
        raise Unsupported(f"its input of {shape_text(ctx.assumed_shape)} is no batch of images")


@lowers("Pooling", f"{WINDOW} pool global_pooling round_mode ceil_mode", block="pooling_param")
def pool(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    options, op = ctx.options, _pool_op(ctx)
    _require_images(ctx)
    if len(ctx.entry.tops) > 1:
        raise Unsupported("it also reports where each maximum lies")
    if options.flag("global_pooling", False):
        return builder.add(f"Global{op}", ctx.x)
    kernel, strides, pads = (per_axis(options, *option) for option in (("kernel_size", 0), ("stride", 1), ("pad", 0)))
    if any(pad >= length for pad, length in zip(pads, kernel, strict=True)):
        raise BadGraph("its pad must be less than its kernel_size")
    if ctx.choice("round_mode", ("CEIL", "FLOOR")) == "CEIL" and options.flag("ceil_mode", True):
        return caffe_pool(ctx, op, kernel, strides, pads)
    for size, length, pad in zip(ctx.assumed_shape[2:], kernel, pads, strict=True):
        if isinstance(size, int) and size + 2 * pad < length:
            raise BadGraph(f"its window of {shape_text(kernel)} is larger than its input")
    return padded_pool(ctx, op, kernel, strides, pads * 2, inclusive=True)


@lowers("SPP", "pyramid_height pool", block="spp_param")
def pyramid(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """SPP: level n pools the image into 2^n by 2^n bins."""
    op, height = _pool_op(ctx), ctx.options.integer("pyramid_height", 1, least=1)
    _require_images(ctx)
    sizes = known_sizes(builder, ctx.x, start=2)
    if height == 1:
        return builder.add(f"Global{op}", ctx.x)
    if height > min(sizes).bit_length():
        raise BadGraph(f"its input of {shape_text(sizes)} is too small for {height} levels")
    levels = []
    for bins in (2**level for level in range(height)):
        kernel = [math.ceil(size / bins) for size in sizes]
        pads = [(length * bins - size + 1) // 2 for length, size in zip(kernel, sizes, strict=True)]
        if any(pad >= length for pad, length in zip(pads, kernel, strict=True)):
            raise BadGraph(f"its input of {shape_text(sizes)} does not divide into {bins} bins each way")
        levels.append(builder.add("Flatten", caffe_pool(ctx, op, kernel, kernel, pads)))
    return builder.add("Concat", *levels, axis=1)


@lowers("ROIPooling", "pooled_h pooled_w spatial_scale", block="roi_pooling_param", bottoms=range(2, 3))
def roi_pooling(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    pooled = [ctx.options.integer(key, 1, least=1) for key in ("pooled_h", "pooled_w")]
    regions = shaping.reshape(builder, ctx.bottoms[1], [-1, 5])
    scale = ctx.options.number("spatial_scale", 1.0)
    return builder.add("MaxRoiPool", ctx.x, regions, pooled_shape=pooled, spatial_scale=scale)


@lowers("LRN", "local_size alpha beta norm_region k", block="lrn_param")
def lrn(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    options = ctx.options
    size, alpha, beta = options.integer("local_size", 5, 1), options.number("alpha", 1.0), options.number("beta", 0.75)
    _require_images(ctx)
    if size % 2 == 0:
        raise BadGraph("its local_size must be odd")
    if ctx.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL")) == "ACROSS_CHANNELS":
        return builder.add("LRN", ctx.x, size=size, alpha=alpha, beta=beta, bias=options.number("k", 1.0))
    squares = builder.add("Mul", ctx.x, ctx.x)
    mean = builder.add("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return builder.add("Mul", ctx.x, builder.add("Pow", scale_shift(builder, mean, alpha, 1), floats(-beta)))


@lowers("MVN", "normalize_variance across_channels eps", block="mvn_param")
def mvn(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Its result has four axes, even where its input has fewer."""
    options, rank = ctx.options, len(ctx.assumed_shape)
    x = builder.add("Unsqueeze", ctx.x, integers(range(rank, 4))) if rank < 4 else ctx.x
    axes = list(range(1 if options.flag("across_channels", False) else 2, max(rank, 4)))
    x = builder.add("Sub", x, builder.add("ReduceMean", x, axes=axes))
    if not options.flag("normalize_variance", True):
        return x
    deviation = builder.add("Sqrt", builder.add("ReduceMean", builder.add("Mul", x, x), axes=axes))
    return builder.add("Div", x, scale_shift(builder, deviation, shift=options.number("eps", 1e-9)))


@lowers("Reduction", "operation axis coeff", block="reduction_param")
def reduction(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    ops = {"": "ReduceSum", "SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}
    op, axes = ops[ctx.choice("operation", list(ops))], list(range(ctx.axis(0), len(ctx.shape())))
    x = pointwise.reduction(builder, op, ctx.x, axes, keep=False)
    return scale_shift(builder, x, ctx.options.number("coeff", 1))


@lowers("ArgMax", "out_max_val top_k axis", block="argmax_param")
def argmax(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Its result is float. Without an axis it is [N, 1, k], or [N, 2, k] with the values; ties go to the last."""
    count, values = ctx.options.integer("top_k", 1, 1), ctx.options.flag("out_max_val", False)
    rank, has_axis = len(ctx.shape()), "axis" in ctx.options
    axis = ctx.axis(0) if has_axis else 2
    x = ctx.x if has_axis else shaping.reshape(builder, ctx.x, [0, 1, -1])
    if count == 1:
        places = builder.add("ArgMax", x, axis=axis, select_last_index=1)
        largest = builder.add("ReduceMax", x, axes=[axis]) if values else ""
    else:
        largest, places = _largest_from_last(builder, x, axis, count)
    if has_axis and values:
        return builder.add("Identity", largest)
    x = builder.add("Cast", places, to=1)
    x = builder.add("Concat", x, largest, axis=1) if values else x
    return x if has_axis or rank <= 3 else builder.add("Unsqueeze", x, integers(range(3, rank)))


def _largest_from_last(builder: Builder, x: str, axis: int, count: int) -> tuple[str, str]:
    """TopK gives ties to the first, so it gets the axis reversed."""
    last = builder.add("Sub", builder.add("Shape", x, start=axis, end=axis + 1), integers(1))
    reverse = builder.add("Slice", x, *(integers([bound]) for bound in (-1, -(2**63), axis, -1)))
    largest, places = builder.node("TopK", [reverse, integers([count])], ["", ""], attrs={"axis": axis})
    return largest, builder.add("Sub", last, places)


@lowers("Upsample", "scale", block="upsample_param", bottoms=range(1, 3))
def upsample(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    _require_images(ctx)
    factor = ctx.options.number("scale", 0)
    if ctx.bottoms[1:]:
        raise Unsupported("it is SegNet's unpooling, which foldviz does not compute")
    if factor < 1 or factor % 1 or factor > 2**16:
        raise Unsupported("it has no whole number for its scale, and forks differ in what they do then")
    return shaping.repeat_pixels(builder, ctx.x, [factor] * 2)


@lowers("Interp", "height width zoom_factor shrink_factor pad_beg pad_end", block="interp_param", bottoms=range(1, 3))
def interp(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Bilinear, with aligned corners. Its pads are never positive, and crop the input first."""
    options = ctx.options
    _require_images(ctx)
    channels, *sizes = known_sizes(builder, ctx.x)
    before, after = -options.integer("pad_beg", 0), -options.integer("pad_end", 0)
    shrink, zoom = options.integer("shrink_factor", 1, least=1), options.integer("zoom_factor", 1, least=1)
    if min(before, after) < 0 or before + after >= min(sizes):
        raise BadGraph("its pad_beg and pad_end must be 0 or less, and leave something of its input")
    if ctx.bottoms[1:]:
        wanted = list(known_sizes(builder, ctx.bottoms[1], start=2))
        ctx.read_shape_only(1)
    elif "height" in options and "width" in options and ("zoom_factor" in options) == ("shrink_factor" in options):
        wanted = [options.integer(key, 1, least=1) for key in ("height", "width")]
    elif "zoom_factor" in options or "shrink_factor" in options:
        wanted = [(size - before - after - 1) // shrink * zoom + 1 for size in sizes]
    else:
        raise BadGraph("it needs a zoom_factor, a shrink_factor, or a height and a width")
    spans = {axis: (before, size - after) for axis, size in enumerate(sizes, 2)}
    x = shaping.cut(builder, ctx.x, spans) if before or after else ctx.x
    batch, attrs = ctx.shape()[0], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    if isinstance(batch, int):
        target = ctx.weight("sizes", integers([batch, channels, *wanted]))
        x = builder.node("Resize", [x, "", "", target], [""], attrs=attrs)[0]
    else:
        x = shaping.resize(builder, x, integers([channels, *wanted]), start=1, **attrs)
    builder.assume(x, (batch, channels, *wanted))
    return x


@lowers("Softmax", "axis", block="softmax_param")
def softmax(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return builder.add("Softmax", ctx.x, axis=ctx.axis(1))
