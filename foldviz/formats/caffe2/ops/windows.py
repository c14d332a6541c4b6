"""Convolutions, pools and padding."""

from typing import Any

from foldviz.formats.caffe2.ops.context import Caffe2Context, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, shaping
from foldviz.formats.lowering.windows import caffe_pool, same_padding, windowed

CONVOLUTIONS = "Conv Conv1D Conv2D Conv3D"
POOLS = " ".join(f"{kind}Pool{axes}" for kind in ("Max", "Average") for axes in ("", "1D", "2D", "3D"))
_VALID, _SAME, _CAFFE = 1, 2, 3  # the values of legacy_pad
_PADS = "pad pads pad_t pad_l pad_b pad_r pad_h pad_w"  # Caffe2 ignores the last two
_WINDOW = " ".join(f"{name} {name}s {name}_h {name}_w" for name in ("kernel", "stride", "dilation"))
_WINDOW += f" {_PADS} legacy_pad group float16_compute"


def _sizes(ctx: Caffe2Context, name: str, default: int, count: int = 2, sides: str = "hw") -> list[int]:
    """A size in any of its three spellings. As in Caffe2, that by sides counts only when all sides are given."""
    args, by_side = ctx.attrs, [f"{name}_{side}" for side in sides]
    if args.get(f"{name}s"):
        return list(args[f"{name}s"])
    if name not in args and all(key in args for key in by_side):
        return [args[key] for key in by_side]
    return [args.get(name, default)] * count


def _window(ctx: Caffe2Context, kernel: list[int]) -> dict[str, Any]:
    strides, legacy = _sizes(ctx, "stride", 1, len(kernel)), ctx.attr("legacy_pad", 0)
    sizes = ctx.spatial_sizes(len(kernel))
    padding: dict[str, Any] = {"pads": _sizes(ctx, "pad", 0, 2 * len(kernel), "tlbr")}
    if legacy == _VALID or (legacy == _SAME and ctx.kind == "ConvTranspose"):
        padding = {"pads": [0, 0] * len(kernel)}
    elif legacy == _SAME:
        if any(stride > length + 1 for stride, length in zip(strides, kernel, strict=True)):
            raise Unsupported("its stride is so far above its kernel that SAME padding would crop")
        padding = same_padding(sizes, kernel, strides)
    elif legacy and (legacy != _CAFFE or "Pool" not in ctx.kind or ctx.attr("count_include_pad", 0)):
        raise Unsupported(f"foldviz does not implement legacy_pad {legacy} for it")
    return {"kernel_shape": kernel, "strides": strides, **padding}


@lowers(CONVOLUTIONS, f"{_WINDOW} no_bias activation")
@lowers("ConvTranspose", f"{_WINDOW} no_bias adj adjs adj_h adj_w")
def convolution(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    """In NHWC, the weight's second axis comes last too."""
    x, kernel, activation = ctx.input, _sizes(ctx, "kernel", 0), ctx.attr("activation", "identity")
    if activation != "identity" and (activation, ctx.op.engine) != ("Relu", "NNPACK"):
        raise Unsupported(f"it has the activation {activation}, and only NNPACK's Relu is sure to be applied")
    count, groups = ctx.channels, 1 if ctx.stand_ins else ctx.attr("group", 1)
    transposed = ctx.kind == "ConvTranspose"
    first, second = (count, None) if transposed else (None, count and count // groups)
    wanted = [first, *kernel, second] if ctx.channels_last else [first, second, *kernel]
    builder.require_shape(weight := ctx.weight(1, wanted), wanted)
    operands = [builder.tensor(weight, ctx.channels_last)]
    shape = builder.shape(operands[0]) or (None, None)
    outputs = shape[1] * groups if transposed and isinstance(shape[1], int) else shape[0]
    if len(ctx.operands) > 2:
        builder.require_shape(bias := ctx.weight(2, [1]), [outputs if isinstance(outputs, int) else None])
        operands.append(builder.tensor(bias))
    attrs = {"group": groups, **_window(ctx, kernel)}
    if transposed:
        attrs["output_padding"] = _sizes(ctx, "adj", 0, len(kernel))
    else:
        attrs["dilations"] = _sizes(ctx, "dilation", 1, len(kernel))
    if builder.sizes(x) is None:  # after an opaque box
        builder.assume(x.name, [None] * (len(kernel) + 2), builder.dtype(weight))
    result = windowed(ctx, "ConvTranspose" if transposed else "Conv", *operands, **attrs)
    return builder.add("Relu", result) if activation == "Relu" else result


@lowers(POOLS, f"{_WINDOW} global_pooling count_include_pad")
def pool(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    kind = ctx.kind.rstrip("123D")
    if ctx.attr("global_pooling", 0):
        return builder.add(f"Global{kind}", ctx.x)
    if set(_sizes(ctx, "dilation", 1)) != {1}:
        raise Unsupported("a pool cannot be dilated")
    window = _window(ctx, kernel := _sizes(ctx, "kernel", 0))
    if ctx.attr("legacy_pad", 0) == _CAFFE:
        pads, strides = window["pads"][: len(kernel)], window["strides"]
        if any(pads) and any(s > k and not p for p, s, k in zip(pads, strides, kernel, strict=True)):
            raise Unsupported("its last window can lie wholly outside its input")
        if kind == "MaxPool" or not any(pads):
            return caffe_pool(ctx, kind, kernel, strides, pads)
        # Unlike Caffe's, this average leaves the padding out, so more of it at the end can do the rounding up.
        window["pads"] = pads + [min(p + s, k) - 1 for p, s, k in zip(pads, strides, kernel, strict=True)]
    include = 1 if kind == "AveragePool" and ctx.attr("count_include_pad", 0) else None
    return windowed(ctx, kind, count_include_pad=include, **window)


@lowers("PadImage", f"{_PADS} mode value kernel")
def pad_image(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    pads = _sizes(ctx, "pad", 0, 4, "tlbr")
    return shaping.pad(ctx, pads, ctx.attr("mode", "constant").lower(), ctx.attr("value", 0))
