"""The layers that have weights."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.caffe.definition import LINEAR_KINDS
from foldviz.formats.caffe.prototxt import Message
from foldviz.formats.caffe.site import Kind, Site
from foldviz.formats.lowering import Unsupported, aligned, integers, reshape, scale_shift
from foldviz.graph import Tensor
from foldviz.text import shape_text


def per_axis(options: Message, key: str, default: int, axes: int = 2) -> list[int]:
    """An option that is given once, once for each axis, or as `_h` and `_w`. With a default of 0, it is a padding."""
    least, stem = min(default, 1) if key != "kernel_size" else 1, key.removesuffix("_size")
    values = options.integers(key, least) or [default]
    if f"{stem}_h" in options or f"{stem}_w" in options:
        values = [options.integer(f"{stem}_{side}", values[0], least) for side in "hw"]
    if len(values) not in (1, axes) or min(values) < least:
        raise BadGraph(f"it needs one {key}, or one for each of its input's {axes} spatial axes")
    return values * (axes // len(values))


def _bias(site: Site, outputs: int) -> list[str]:
    return [site.weight("bias", site.take(outputs))] if site.options.flag("bias_term", True) else []


def _outputs(site: Site) -> int:
    if "num_output" not in site.options:
        raise BadGraph("it has no num_output")
    return site.options.integer("num_output", 1, least=1)


def convolution(site: Site) -> list[str]:
    options, shape, outputs = site.options, site.loose_shape, _outputs(site)
    if len(shape) < 3 or site.axis(1) != 1:
        raise Unsupported("its input is no batch of channels with spatial axes")
    channels, axes, transposed = shape[1], len(shape) - 2, site.entry.kind == "Deconvolution"
    kernel, strides = per_axis(options, "kernel_size", 0, axes), per_axis(options, "stride", 1, axes)
    pads, dilations = per_axis(options, "pad", 0, axes), per_axis(options, "dilation", 1, axes)
    groups = options.integer("group", 1, least=1)
    if site.entry.kind == "ConvolutionDepthwise":
        groups = channels if isinstance(channels, int) else outputs
    if outputs % groups or (isinstance(channels, int) and channels % groups):
        raise BadGraph(f"its {channels} input and {outputs} output channels do not divide into {groups} groups")
    for size, length, stride, pad, dilation in zip(shape[2:], kernel, strides, pads, dilations, strict=True):
        reach = (length - 1) * dilation + 1
        if isinstance(size, int) and ((size - 1) * stride + reach <= 2 * pad if transposed else size + 2 * pad < reach):
            raise BadGraph(f"its kernel and padding leave nothing of its input of {shape_text(shape)}")
    each = channels // groups if isinstance(channels, int) else None
    weight = site.take(channels, outputs // groups, *kernel) if transposed else site.take(outputs, each, *kernel)
    operands = [site.weight("weight", weight), *_bias(site, outputs)]
    geometry = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    op = "ConvTranspose" if transposed else "Conv"
    results = [site.builder.node(op, [x, *operands], [""], attrs=geometry)[0] for x in site.inputs]
    for result in results if site.builder.shape(site.x) is None else ():
        site.builder.assume(result, (None, outputs, *shape[2:]))
    return results


def inner_product(site: Site) -> str:
    builder, shape, axis, outputs = site.builder, site.loose_shape, site.axis(1), _outputs(site)
    if not all(isinstance(size, int) for size in shape[1:axis]):
        raise Unsupported("the size of its input is not known")
    sizes = [size for size in shape[axis:] if isinstance(size, int)]
    inputs = math.prod(sizes) if len(sizes) == len(shape) - axis else None
    transposed = site.options.flag("transpose", False)
    weight = site.take(inputs, outputs) if transposed else site.take(outputs, inputs)
    x = site.x if len(shape) == 2 and axis == 1 else builder.add("Flatten", site.x, axis=axis)
    x = builder.add("Gemm", x, site.weight("weight", weight), *_bias(site, outputs), transB=int(not transposed))
    if builder.shape(site.x) is None:
        builder.assume(x, (None, outputs))
    leading = [-1, *(size for size in shape[1:axis] if isinstance(size, int))][:axis]
    return x if axis == 1 else reshape(builder, x, [*leading, outputs])


@lru_cache(maxsize=256)
def _filled(size: int, value: float) -> Tensor:
    return Tensor(np.broadcast_to(np.float32(value), size))


def _normalise(site: Site, parameters: list[Tensor], uses_batch: bool = False) -> str:
    operands = map(site.weight, ("gamma", "beta", "mean", "variance"), parameters)
    attrs: dict[str, Any] = {"epsilon": site.options.number("eps", 1e-5), "training_mode": 1 if uses_batch else None}
    return _keeping_shape(site, "BatchNormalization", [site.x, *operands], 3 if uses_batch else 1, **attrs)


def _keeping_shape(site: Site, op: str, inputs: list[str], outputs: int = 1, **attrs: Any) -> str:
    """The weights were taken to fit the input, so there is nothing to infer."""
    shape = site.builder.shape(inputs[0])
    result = site.builder.node(op, inputs, [""] * outputs, attrs=attrs)[0]
    site.builder.assume(result, shape)
    return result


def batchnorm(site: Site) -> str:
    """Its blobs are sums, which the third one divides. The gain and the shift are a Scale layer's."""
    if site.options.flag("scale_bias", False) or "scale_filler" in site.options or "bias_filler" in site.options:
        raise Unsupported("it is NVCaffe's BatchNorm with a built-in Scale, which foldviz does not compute")
    mean = site.take(site.channels())
    moments, count = [mean, site.take(mean.size)], float(site.take(1).stored[0])
    if count != 1:
        moments = [moment.scaled(np.full(1, 1 / count if count else 0.0)) for moment in moments]
    uses_batch = not site.options.flag("use_global_stats", not site.trains)
    return _normalise(site, [_filled(mean.size, 1), _filled(mean.size, 0), *moments], uses_batch)


def fork_batchnorm(site: Site) -> str:
    """The BN layer is a scale and a shift in SegNet's fork, and a whole BatchNorm in those of PSPNet and TSN."""
    if "bn_mode" not in site.options and "scale_filler" not in site.options:
        gamma, uses_batch = site.take(site.channels()), site.trains and not site.options.flag("frozen", False)
        return _normalise(site, [gamma, *(site.take(gamma.size) for _ in range(3))], uses_batch)
    if site.options.choice("bn_mode", ("LEARN", "INFERENCE")) != "INFERENCE":
        raise Unsupported("it uses each batch's own statistics. Compute fixed ones, and set bn_mode: INFERENCE")
    return _apply(site, "Add", _apply(site, "Mul", site.x, site.take(site.channels())), site.take(site.channels()))


def _apply(site: Site, op: str, x: str, weight: Tensor, axis: int = 1) -> str:
    values = aligned(weight, len(site.loose_shape), axis)
    return _keeping_shape(site, op, [x, site.weight("scale" if op == "Mul" else "bias", values)])


def scale(site: Site) -> str:
    """Scale and Bias. The operand, a blob or a second bottom, lines up with the input from `axis` on."""
    builder, shape, op = site.builder, site.loose_shape, "Mul" if site.entry.kind == "Scale" else "Add"
    axes = len(site.shape(1)) if site.inputs[1:] else site.options.integer("num_axes", 1, least=-1)
    axis = site.axis(1) if axes else 0
    if axis + axes > len(shape):
        raise BadGraph(f"{axes} axes from axis {axis} on are more than its input of {shape_text(shape)} has")
    spanned = shape[axis:] if axes < 0 else shape[axis : axis + axes]
    for size, own in zip(spanned, site.shape(1), strict=True) if site.inputs[1:] else ():
        if isinstance(size, int) and isinstance(own, int) and own not in (size, 1):
            raise BadGraph(f"its second bottom does not line up with {shape_text(shape)} from axis {axis} on")
    if not site.inputs[1:]:
        x = _apply(site, op, site.x, site.take(*spanned), axis)
    elif trailing := list(range(axes, len(shape) - axis)):
        x = builder.add(op, site.x, builder.add("Unsqueeze", site.inputs[1], integers(trailing)))
    else:
        x = builder.add(op, *site.inputs)
    return _apply(site, "Add", x, site.take(*spanned), axis) if site.options.flag("bias_term", False) else x


def prelu(site: Site) -> str:
    slope = site.take() if site.options.flag("channel_shared", False) else site.take(site.channels())
    return site.builder.add("PRelu", site.x, site.weight("slope", aligned(slope, len(site.loose_shape))))


def normalize(site: Site) -> str:
    builder, options = site.builder, site.options
    axes = range(1, len(site.loose_shape)) if options.flag("across_spatial", True) else [1]
    gain = site.take() if options.flag("channel_shared", True) else site.take(site.channels())
    squares = builder.add("ReduceSumSquare", site.x, axes=list(axes))
    norm = builder.add("Sqrt", scale_shift(builder, squares, shift=options.number("eps", 1e-10)))
    return _apply(site, "Mul", builder.add("Div", site.x, norm), gain)


def embed(site: Site) -> str:
    builder, outputs = site.builder, _outputs(site)
    table = site.weight("weight", site.take(site.options.integer("input_dim", 1, least=1), outputs))
    x = builder.add("Gather", table, builder.add("Cast", site.x, to=7))
    return builder.add("Add", x, *bias) if (bias := _bias(site, outputs)) else x


WINDOW = "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
_CONVOLUTION = Kind(
    convolution,
    "convolution_param",
    f"{WINDOW} num_output bias_term dilation group axis force_nd_im2col cudnn_convolution_algo_seeker",
    range(1, 2**10),
)
KINDS = {
    **dict.fromkeys(LINEAR_KINDS[:-1], _CONVOLUTION),
    "InnerProduct": Kind(inner_product, "inner_product_param", "num_output bias_term axis transpose"),
    "BatchNorm": Kind(batchnorm, "batch_norm_param", "use_global_stats moving_average_fraction eps scale_bias"),
    "BN": Kind(fork_batchnorm, "bn_param", "bn_mode momentum eps frozen"),
    "Scale": Kind(scale, "scale_param", "axis num_axes bias_term", range(1, 3)),
    "Bias": Kind(scale, "bias_param", "axis num_axes", range(1, 3)),
    "PReLU": Kind(prelu, "prelu_param", "channel_shared"),
    "Normalize": Kind(normalize, "norm_param", "across_spatial channel_shared eps"),
    "Embed": Kind(embed, "embed_param", "num_output input_dim bias_term"),
}
