"""The layers that have weights."""

import math
from functools import lru_cache

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.caffe.definition import LINEAR_KINDS
from foldviz.formats.caffe.ops.context import CaffeContext, lowers
from foldviz.formats.caffe.prototxt import Message
from foldviz.formats.lowering import LayoutBuilder, Unsupported, channelwise, integers, shaping
from foldviz.formats.lowering.pointwise import scale_shift
from foldviz.formats.lowering.values import reshaped
from foldviz.graph import Tensor
from foldviz.text import shape_text

WINDOW = "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
_CONVOLUTION = f"{WINDOW} num_output bias_term dilation group axis force_nd_im2col cudnn_convolution_algo_seeker"


def per_axis(options: Message, key: str, default: int, axes: int = 2) -> list[int]:
    """An option that is given once, once for each axis, or as `_h` and `_w`. With a default of 0, it is a padding."""
    least, stem = min(default, 1) if key != "kernel_size" else 1, key.removesuffix("_size")
    values = options.integers(key, least) or [default]
    if f"{stem}_h" in options or f"{stem}_w" in options:
        values = [options.integer(f"{stem}_{side}", values[0], least) for side in "hw"]
    if len(values) not in (1, axes) or min(values) < least:
        raise BadGraph(f"it needs one {key}, or one for each of its input's {axes} spatial axes")
    return values * (axes // len(values))


def _bias(ctx: CaffeContext, outputs: int) -> list[str]:
    return [ctx.weight("bias", ctx.take(outputs))] if ctx.options.flag("bias_term", True) else []


def _outputs(ctx: CaffeContext) -> int:
    if "num_output" not in ctx.options:
        raise BadGraph("it has no num_output")
    return ctx.options.integer("num_output", 1, least=1)


@lowers(" ".join(LINEAR_KINDS[:-1]), _CONVOLUTION, block="convolution_param", bottoms=range(1, 2**10))
def convolution(builder: LayoutBuilder, ctx: CaffeContext) -> list[str]:
    options, shape, outputs = ctx.options, ctx.assumed_shape, _outputs(ctx)
    if len(shape) < 3 or ctx.axis(1) != 1:
        raise Unsupported("its input is no batch of channels with spatial axes")
    channels, axes, transposed = shape[1], len(shape) - 2, ctx.kind == "Deconvolution"
    kernel, strides = per_axis(options, "kernel_size", 0, axes), per_axis(options, "stride", 1, axes)
    pads, dilations = per_axis(options, "pad", 0, axes), per_axis(options, "dilation", 1, axes)
    groups = options.integer("group", 1, least=1)
    if ctx.kind == "ConvolutionDepthwise":
        groups = channels if isinstance(channels, int) else outputs
    if outputs % groups or (isinstance(channels, int) and channels % groups):
        raise BadGraph(f"its {channels} input and {outputs} output channels do not divide into {groups} groups")
    for size, length, stride, pad, dilation in zip(shape[2:], kernel, strides, pads, dilations, strict=True):
        reach = (length - 1) * dilation + 1
        if isinstance(size, int) and ((size - 1) * stride + reach <= 2 * pad if transposed else size + 2 * pad < reach):
            raise BadGraph(f"its kernel and padding leave nothing of its input of {shape_text(shape)}")
    each = channels // groups if isinstance(channels, int) else None
    weight = ctx.take(channels, outputs // groups, *kernel) if transposed else ctx.take(outputs, each, *kernel)
    operands = [ctx.weight("weight", weight), *_bias(ctx, outputs)]
    geometry = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    op = "ConvTranspose" if transposed else "Conv"
    results = [builder.node(op, [x, *operands], [""], attrs=geometry)[0] for x in ctx.bottoms]
    for result in results if builder.shape(ctx.x) is None else ():
        builder.assume(result, (None, outputs, *shape[2:]))
    return results


@lowers("InnerProduct", "num_output bias_term axis transpose", block="inner_product_param")
def inner_product(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    shape, axis, outputs = ctx.assumed_shape, ctx.axis(1), _outputs(ctx)
    if not all(isinstance(size, int) for size in shape[1:axis]):
        raise Unsupported("the size of its input is not known")
    sizes = [size for size in shape[axis:] if isinstance(size, int)]
    inputs = math.prod(sizes) if len(sizes) == len(shape) - axis else None
    transposed = ctx.options.flag("transpose", False)
    weight = ctx.take(inputs, outputs) if transposed else ctx.take(outputs, inputs)
    x = ctx.x if len(shape) == 2 and axis == 1 else builder.add("Flatten", ctx.x, axis=axis)
    x = builder.add("Gemm", x, ctx.weight("weight", weight), *_bias(ctx, outputs), transB=int(not transposed))
    if builder.shape(ctx.x) is None:
        builder.assume(x, (None, outputs))
    leading = [-1, *(size for size in shape[1:axis] if isinstance(size, int))][:axis]
    return x if axis == 1 else shaping.reshape(builder, x, [*leading, outputs])


@lru_cache(maxsize=256)
def _filled(size: int, value: float) -> Tensor:
    return Tensor(np.broadcast_to(np.float32(value), size))


def _normalise(ctx: CaffeContext, parameters: list[Tensor], uses_batch: bool = False) -> str:
    operands = map(ctx.weight, ("gamma", "beta", "mean", "variance"), parameters)
    shape = ctx.builder.shape(ctx.x)
    result = channelwise.batch_norm(ctx, ctx.x, list(operands), ctx.options.number("eps", 1e-5), uses_batch)
    ctx.builder.assume(result, shape)  # the weights were taken to fit the input, so there is nothing to infer
    return result


@lowers("BatchNorm", "use_global_stats moving_average_fraction eps scale_bias", block="batch_norm_param")
def batchnorm(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Its blobs are sums, which the third one divides. The gain and the shift are a Scale layer's."""
    if ctx.options.flag("scale_bias", False) or "scale_filler" in ctx.options or "bias_filler" in ctx.options:
        raise Unsupported("it is NVCaffe's BatchNorm with a built-in Scale, which foldviz does not compute")
    mean = ctx.take(ctx.channels)
    moments, count = [mean, ctx.take(mean.size)], float(ctx.take(1).stored[0])
    if count != 1:
        moments = [moment.scaled(np.full(1, 1 / count if count else 0.0)) for moment in moments]
    uses_batch = not ctx.options.flag("use_global_stats", not ctx.trains)
    return _normalise(ctx, [_filled(mean.size, 1), _filled(mean.size, 0), *moments], uses_batch)


@lowers("BN", "bn_mode momentum eps frozen", block="bn_param")
def fork_batchnorm(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """The BN layer is a scale and a shift in SegNet's fork, and a whole BatchNorm in those of PSPNet and TSN."""
    if "bn_mode" not in ctx.options and "scale_filler" not in ctx.options:
        gamma, uses_batch = ctx.take(ctx.channels), ctx.trains and not ctx.options.flag("frozen", False)
        return _normalise(ctx, [gamma, *(ctx.take(gamma.size) for _ in range(3))], uses_batch)
    if ctx.options.choice("bn_mode", ("LEARN", "INFERENCE")) != "INFERENCE":
        raise Unsupported("it uses each batch's own statistics. Compute fixed ones, and set bn_mode: INFERENCE")
    return _apply(ctx, "Add", _apply(ctx, "Mul", ctx.x, ctx.take(ctx.channels)), ctx.take(ctx.channels))


def _apply(ctx: CaffeContext, op: str, x: str, weight: Tensor, axis: int = 1) -> str:
    operand = ctx.weight("scale" if op == "Mul" else "bias", _aligned(ctx, weight, axis))
    shape, result = ctx.builder.shape(x), ctx.builder.add(op, x, operand)
    ctx.builder.assume(result, shape)
    return result


def _aligned(ctx: CaffeContext, weight: Tensor, axis: int = 1) -> Tensor:
    """A weight shaped to broadcast against the input, with its first axis at `axis`."""
    behind = len(ctx.assumed_shape) - axis - len(weight.shape)
    return reshaped(weight, (1,) * axis + weight.shape + (1,) * behind) if weight.shape else weight


@lowers("Scale", "axis num_axes bias_term", block="scale_param", bottoms=range(1, 3))
@lowers("Bias", "axis num_axes", block="bias_param", bottoms=range(1, 3))
def scale(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Scale and Bias. The operand, a blob or a second bottom, lines up with the input from `axis` on."""
    shape, op = ctx.assumed_shape, "Mul" if ctx.kind == "Scale" else "Add"
    axes = len(ctx.shape(1)) if ctx.bottoms[1:] else ctx.options.integer("num_axes", 1, least=-1)
    axis = ctx.axis(1) if axes else 0
    if axis + axes > len(shape):
        raise BadGraph(f"{axes} axes from axis {axis} on are more than its input of {shape_text(shape)} has")
    spanned = shape[axis:] if axes < 0 else shape[axis : axis + axes]
    for size, own in zip(spanned, ctx.shape(1), strict=True) if ctx.bottoms[1:] else ():
        if isinstance(size, int) and isinstance(own, int) and own not in (size, 1):
            raise BadGraph(f"its second bottom does not line up with {shape_text(shape)} from axis {axis} on")
    if not ctx.bottoms[1:]:
        x = _apply(ctx, op, ctx.x, ctx.take(*spanned), axis)
    elif trailing := list(range(axes, len(shape) - axis)):
        x = builder.add(op, ctx.x, builder.add("Unsqueeze", ctx.bottoms[1], integers(trailing)))
    else:
        x = builder.add(op, *ctx.bottoms)
    return _apply(ctx, "Add", x, ctx.take(*spanned), axis) if ctx.options.flag("bias_term", False) else x


@lowers("PReLU", "channel_shared", block="prelu_param")
def prelu(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    slope = ctx.take() if ctx.options.flag("channel_shared", False) else ctx.take(ctx.channels)
    return builder.add("PRelu", ctx.x, ctx.weight("slope", _aligned(ctx, slope)))


@lowers("Normalize", "across_spatial channel_shared eps", block="norm_param")
def normalize(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    options = ctx.options
    axes = range(1, len(ctx.assumed_shape)) if options.flag("across_spatial", True) else [1]
    gain = ctx.take() if options.flag("channel_shared", True) else ctx.take(ctx.channels)
    squares = builder.add("ReduceSumSquare", ctx.x, axes=list(axes))
    norm = builder.add("Sqrt", scale_shift(builder, squares, shift=options.number("eps", 1e-10)))
    return _apply(ctx, "Mul", builder.add("Div", ctx.x, norm), gain)


@lowers("Embed", "num_output input_dim bias_term", block="embed_param")
def embed(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    outputs = _outputs(ctx)
    table = ctx.weight("weight", ctx.take(ctx.options.integer("input_dim", 1, least=1), outputs))
    x = builder.add("Gather", table, builder.add("Cast", ctx.x, to=7))
    return builder.add("Add", x, *bias) if (bias := _bias(ctx, outputs)) else x
