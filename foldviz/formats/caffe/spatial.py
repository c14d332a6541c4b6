"""The layers that pool, normalise or resample."""

import math

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.caffe.site import Kind, Site
from foldviz.formats.caffe.weighted import WINDOW, per_axis
from foldviz.formats.lowering import Unsupported, floats, integers, known_sizes, scale_shift
from foldviz.graph import Builder
from foldviz.text import shape_text


def _pool_op(site: Site) -> str:
    return "MaxPool" if site.choice("pool", ("MAX", "AVE")) == "MAX" else "AveragePool"


def _require_images(site: Site) -> None:
    if len(site.loose_shape) != 4:
        raise Unsupported(f"its input of {shape_text(site.loose_shape)} is no batch of images")


def pooling(site: Site) -> str:
    builder, options, op = site.builder, site.options, _pool_op(site)
    _require_images(site)
    if len(site.entry.tops) > 1:
        raise Unsupported("it also reports where each maximum lies")
    if options.flag("global_pooling", False):
        return builder.add(f"Global{op}", site.x)
    kernel, strides, pads = (per_axis(options, *option) for option in (("kernel_size", 0), ("stride", 1), ("pad", 0)))
    if any(pad >= length for pad, length in zip(pads, kernel, strict=True)):
        raise BadGraph("its pad must be less than its kernel_size")
    if site.choice("round_mode", ("CEIL", "FLOOR")) == "CEIL" and options.flag("ceil_mode", True):
        return lowering.caffe_pool(builder, site.x, op, kernel, strides, pads)
    for size, length, pad in zip(site.loose_shape[2:], kernel, pads, strict=True):
        if isinstance(size, int) and size + 2 * pad < length:
            raise BadGraph(f"its window of {shape_text(kernel)} is larger than its input")
    counts_padding = 1 if op == "AveragePool" and any(pads) else None
    return builder.add(
        op, site.x, kernel_shape=kernel, strides=strides, pads=pads * 2, count_include_pad=counts_padding
    )


def pyramid(site: Site) -> str:
    """SPP: level n pools the image into 2^n by 2^n bins."""
    builder, op, height = site.builder, _pool_op(site), site.options.integer("pyramid_height", 1, least=1)
    _require_images(site)
    sizes = known_sizes(builder, site.x, start=2)
    if height == 1:
        return builder.add(f"Global{op}", site.x)
    if height > min(sizes).bit_length():
        raise BadGraph(f"its input of {shape_text(sizes)} is too small for {height} levels")
    levels = []
    for bins in (2**level for level in range(height)):
        kernel = [math.ceil(size / bins) for size in sizes]
        pads = [(length * bins - size + 1) // 2 for length, size in zip(kernel, sizes, strict=True)]
        if any(pad >= length for pad, length in zip(pads, kernel, strict=True)):
            raise BadGraph(f"its input of {shape_text(sizes)} does not divide into {bins} bins each way")
        levels.append(builder.add("Flatten", lowering.caffe_pool(builder, site.x, op, kernel, kernel, pads)))
    return builder.add("Concat", *levels, axis=1)


def roi_pooling(site: Site) -> str:
    pooled = [site.options.integer(key, 1, least=1) for key in ("pooled_h", "pooled_w")]
    regions = lowering.reshape(site.builder, site.inputs[1], [-1, 5])
    scale = site.options.number("spatial_scale", 1.0)
    return site.builder.add("MaxRoiPool", site.x, regions, pooled_shape=pooled, spatial_scale=scale)


def lrn(site: Site) -> str:
    builder, options = site.builder, site.options
    size, alpha, beta = options.integer("local_size", 5, 1), options.number("alpha", 1.0), options.number("beta", 0.75)
    _require_images(site)
    if size % 2 == 0:
        raise BadGraph("its local_size must be odd")
    if site.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL")) == "ACROSS_CHANNELS":
        return builder.add("LRN", site.x, size=size, alpha=alpha, beta=beta, bias=options.number("k", 1.0))
    squares = builder.add("Mul", site.x, site.x)
    mean = builder.add("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return builder.add("Mul", site.x, builder.add("Pow", scale_shift(builder, mean, alpha, 1), floats(-beta)))


def mvn(site: Site) -> str:
    """Its result has four axes, even where its input has fewer."""
    builder, options, rank = site.builder, site.options, len(site.loose_shape)
    x = builder.add("Unsqueeze", site.x, integers(range(rank, 4))) if rank < 4 else site.x
    axes = list(range(1 if options.flag("across_channels", False) else 2, max(rank, 4)))
    x = builder.add("Sub", x, builder.add("ReduceMean", x, axes=axes))
    if not options.flag("normalize_variance", True):
        return x
    deviation = builder.add("Sqrt", builder.add("ReduceMean", builder.add("Mul", x, x), axes=axes))
    return builder.add("Div", x, scale_shift(builder, deviation, shift=options.number("eps", 1e-9)))


def reduction(site: Site) -> str:
    operations = ("", "SUM", "ASUM", "SUMSQ", "MEAN")
    ops = dict(zip(operations, ("ReduceSum", "ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceMean"), strict=True))
    op, axes = ops[site.choice("operation", operations)], list(range(site.axis(0), len(site.shape())))
    if op == "ReduceSum":
        x = site.builder.add(op, site.x, integers(axes), keepdims=0)
    else:
        x = site.builder.add(op, site.x, axes=axes, keepdims=0)
    return scale_shift(site.builder, x, site.options.number("coeff", 1))


def argmax(site: Site) -> str:
    """Its result is float. Without an axis it is [N, 1, k], or [N, 2, k] with the values; ties go to the last."""
    builder, count, values = site.builder, site.options.integer("top_k", 1, 1), site.options.flag("out_max_val", False)
    rank, has_axis = len(site.shape()), "axis" in site.options
    axis = site.axis(0) if has_axis else 2
    x = site.x if has_axis else lowering.reshape(builder, site.x, [0, 1, -1])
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


def upsample(site: Site) -> str:
    _require_images(site)
    factor = site.options.number("scale", 0)
    if site.inputs[1:]:
        raise Unsupported("it is SegNet's unpooling, which foldviz does not compute")
    if factor < 1 or factor % 1 or factor > 2**16:
        raise Unsupported("it has no whole number for its scale, and forks differ in what they do then")
    return lowering.repeat_pixels(site.builder, site.x, [factor] * 2)


def interp(site: Site) -> str:
    """Bilinear, with aligned corners. Its pads are never positive, and crop the input first."""
    builder, options = site.builder, site.options
    _require_images(site)
    channels, *sizes = known_sizes(builder, site.x)
    before, after = -options.integer("pad_beg", 0), -options.integer("pad_end", 0)
    shrink, zoom = options.integer("shrink_factor", 1, least=1), options.integer("zoom_factor", 1, least=1)
    if min(before, after) < 0 or before + after >= min(sizes):
        raise BadGraph("its pad_beg and pad_end must be 0 or less, and leave something of its input")
    if site.inputs[1:]:
        wanted = list(known_sizes(builder, site.inputs[1], start=2))
        site.measure(1)
    elif "height" in options and "width" in options and ("zoom_factor" in options) == ("shrink_factor" in options):
        wanted = [options.integer(key, 1, least=1) for key in ("height", "width")]
    elif "zoom_factor" in options or "shrink_factor" in options:
        wanted = [(size - before - after - 1) // shrink * zoom + 1 for size in sizes]
    else:
        raise BadGraph("it needs a zoom_factor, a shrink_factor, or a height and a width")
    spans = {axis: (before, size - after) for axis, size in enumerate(sizes, 2)}
    x = lowering.cut(builder, site.x, spans) if before or after else site.x
    return _resize(site, x, [channels, *wanted])


def _resize(site: Site, x: str, sizes: list[int]) -> str:
    builder, batch = site.builder, site.shape()[0]
    target = builder.weight(f"{site.entry.name}.sizes", integers([batch, *sizes])) if isinstance(batch, int) else ""
    target = target or builder.add("Concat", builder.add("Shape", x, end=1), integers(sizes), axis=0)
    x = builder.add("Resize", x, "", "", target, mode="linear", coordinate_transformation_mode="align_corners")
    builder.assume(x, (batch, *sizes))
    return x


KINDS = {
    "Pooling": Kind(pooling, "pooling_param", f"{WINDOW} pool global_pooling round_mode ceil_mode"),
    "SPP": Kind(pyramid, "spp_param", "pyramid_height pool"),
    "ROIPooling": Kind(roi_pooling, "roi_pooling_param", "pooled_h pooled_w spatial_scale", range(2, 3)),
    "LRN": Kind(lrn, "lrn_param", "local_size alpha beta norm_region k"),
    "MVN": Kind(mvn, "mvn_param", "normalize_variance across_channels eps"),
    "Softmax": Kind(lambda site: site.builder.add("Softmax", site.x, axis=site.axis(1)), "softmax_param", "axis"),
    "Reduction": Kind(reduction, "reduction_param", "operation axis coeff"),
    "ArgMax": Kind(argmax, "argmax_param", "out_max_val top_k axis"),
    "Upsample": Kind(upsample, "upsample_param", "scale", range(1, 3)),
    "Interp": Kind(interp, "interp_param", "height width zoom_factor shrink_factor pad_beg pad_end", range(1, 3)),
}
