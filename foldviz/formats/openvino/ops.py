"""OpenVINO's operations. Their attributes are text, and most of their settings are operands."""

from typing import Any

import numpy as np

from foldviz.formats.deployed import DeployedBuilder, Grid, layers
from foldviz.formats.deployed import OperatorContext as Context
from foldviz.formats.lowering import Unsupported, Value, channelwise, integers

LOWERINGS = layers.Table()
_REDUCTIONS = "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2"

layers.add_functions(
    LOWERINGS,
    "ReLU:Relu Relu Sigmoid Tanh HSwish:HardSwish HSigmoid:HardSigmoid Mish SoftPlus:Softplus SoftSign:Softsign "
    "Exp Log Sqrt Abs Negative:Neg Erf Sin Cos Floor Ceiling:Ceil Round Sign LogicalNot:Not Identity:",
    "Add Divide:Div Maximum:Max Minimum:Min Power:Pow SquaredDifference Less Greater Equal NotEqual "
    "LessEqual:LessOrEqual GreaterEqual:GreaterOrEqual LogicalAnd:And LogicalOr:Or",
)


def _ints(ctx: Context, name: str) -> list[int]:
    return [int(each) for each in ctx.attr(name, "").split(",") if each.strip()]


def _flag(ctx: Context, name: str) -> bool:
    return bool(ctx.attr(name, "").lower() in ("true", "1"))


def _pads(ctx: Context) -> str | list[int]:
    mode = ctx.attr("auto_pad", "explicit").upper()
    if mode == "VALID":
        return [0, 0] * len(_ints(ctx, "strides"))
    return mode if mode.startswith("SAME") else _ints(ctx, "pads_begin") + _ints(ctx, "pads_end")


@LOWERINGS.register("Convert ConvertLike")
def _convert(b: DeployedBuilder, ctx: Context) -> Value:
    x, dtype = ctx.input, ctx.declared[ctx.op.outputs[0]].dtype
    if x.constant and x.constant.dtype in (np.int8, np.uint8) and dtype.kind == "f":
        return b.on_grid(x, Grid(np.ones(1), np.zeros(1, x.constant.dtype)))
    return b.as_type(x, dtype)


@LOWERINGS.register("Subtract Multiply")
def _arithmetic(b: DeployedBuilder, ctx: Context) -> Value:
    """Behind the Convert of an 8-bit weight, these give its zero point and its scale."""
    x, y = ctx.inputs
    if x.constant and y.constant and (grid := b.grids.get(x.name)) and np.all(grid.scale == 1):
        values = b.values(y)
        axes = [axis - values.ndim + b.rank(x) for axis, size in enumerate(values.shape) if size > 1]
        if len(axes) < 2 and ctx.kind == "Multiply":
            return b.on_grid(x, Grid(values.ravel(), grid.zero, *axes))
        if len(axes) < 2 and np.array_equal(values, zero := values.astype(grid.zero.dtype)):
            return b.on_grid(x, Grid(np.ones(zero.size), zero.ravel(), *axes))
    return layers.binary(b, "Mul" if ctx.kind == "Multiply" else "Sub", x, y)


@LOWERINGS.register("FakeQuantize")
def _fake_quantise(b: DeployedBuilder, ctx: Context) -> Value:
    low, high, *results = (np.ravel(b.values(value)).astype(np.float32) for value in ctx.inputs[1:])
    if ctx.attr("levels") != "256" or not np.array_equal([low, high], results):
        raise Unsupported("it is no 8-bit quantiser")
    scale = (high - low) / 255
    return b.rounded(ctx.input, Grid(scale, np.rint(-low / scale).astype(np.uint8), 1))


@LOWERINGS.register("Convolution GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData")
def _convolution(b: DeployedBuilder, ctx: Context) -> Value:
    weight, group, strides = ctx.inputs[1], 1, _ints(ctx, "strides")
    if ctx.kind.startswith("Group"):
        shape: Any = b.sizes(weight)
        group, weight = shape[0], layers.reshape(b, weight, [-1, *shape[2:]])
    extra = (_ints(ctx, "output_padding") or [0] * len(strides)) if "Backprop" in ctx.kind else None
    return layers.convolution(ctx, weight, None, strides, _ints(ctx, "dilations"), _pads(ctx), group, extra)


@LOWERINGS.register("MaxPool AvgPool")
def _pool(b: DeployedBuilder, ctx: Context) -> Value:
    if max(_ints(ctx, "dilations"), default=1) > 1:
        raise Unsupported("its window is dilated")
    op, ceil = ctx.kind.replace("Avg", "Average"), ctx.attr("rounding_type", "floor") != "floor"
    window = _ints(ctx, "kernel"), _ints(ctx, "strides"), _pads(ctx)
    return layers.pool(ctx, op, *window, ceil, not _flag(ctx, "exclude-pad"))


@LOWERINGS.register("AdaptiveAvgPool")
def _adaptive_pool(b: DeployedBuilder, ctx: Context) -> Value:
    if set(ctx.numbers(1)) != {1}:
        raise Unsupported("its adaptive windows may differ in size")
    return b.apply("GlobalAveragePool", ctx.input)


@LOWERINGS.register("BatchNormInference")
def _batch_norm(b: DeployedBuilder, ctx: Context) -> str:
    return channelwise.batch_norm(ctx, ctx.x, channelwise.vectors(ctx, ctx.inputs[1:]), float(ctx.attr("epsilon")))


@LOWERINGS.register("MVN")
def _normalise(b: DeployedBuilder, ctx: Context) -> Value:
    axes, epsilon = sorted(axis % ctx.rank for axis in ctx.numbers(1)), float(ctx.attr("eps"))
    if not _flag(ctx, "normalize_variance") or ctx.attr("eps_mode").upper() != "INSIDE_SQRT":
        raise Unsupported("it is no layer normalisation")
    if len(axes) > 1 and axes == list(range(2, ctx.rank)) and ctx.channels:
        ones = np.ones(ctx.channels, np.float32)
        return b.apply("InstanceNormalization", ctx.input, ones, 0 * ones, epsilon=epsilon)
    if axes == list(range(axes[0], ctx.rank)):
        return layers.layer_norm(b, ctx.input, len(axes), epsilon)
    return layers.normalised(b, ctx.input, axes, epsilon)


@LOWERINGS.register("Interpolate")
def _resize(b: DeployedBuilder, ctx: Context) -> Value:
    if _flag(ctx, "antialias") or any(_ints(ctx, "pads_begin") + _ints(ctx, "pads_end")):
        raise Unsupported("it pads or smooths its input")
    mode, by_scales = ctx.attr("mode").removesuffix("_onnx"), ctx.attr("shape_calculation_mode") == "scales"
    older = ctx.attr("version") == "opset4"  # which takes both the sizes and the scales
    axes = ctx.numbers(2 + older) if ctx.given(2 + older) else range(ctx.rank)
    wanted, coordinates = ctx.inputs[1 + (older and by_scales)], ctx.attr("coordinate_transformation_mode")
    attrs = {"nearest_mode": ctx.attr("nearest_mode").replace("simple", "floor")} if mode == "nearest" else {}
    attrs |= {"cubic_coeff_a": float(ctx.attr("cube_coeff"))} if mode == "cubic" else {}
    if not wanted.constant and not by_scales:
        sizes = layers.sliced(b, wanted, [2 - ctx.rank], [layers.END], [0])
        return layers.resized(ctx, mode, coordinates, sizes, **attrs)
    given = dict(zip(axes, b.numbers(wanted), strict=True))
    spatial = [given.get(axis, 1 if by_scales else ctx.sizes[axis]) for axis in range(2, ctx.rank)]
    return layers.resized(ctx, mode, coordinates, *(((), spatial) if by_scales else (spatial, ())), **attrs)


@LOWERINGS.register("ScaledDotProductAttention")
def _attention(b: DeployedBuilder, ctx: Context) -> Value:
    if _flag(ctx, "causal"):
        raise Unsupported("it is causal")
    mask = ctx.given(3)
    mask = None if mask and mask.constant and mask.constant.size == 1 and not b.numbers(mask)[0] else mask
    return layers.attention(b, ctx.inputs[:3], mask, ctx.given(4))


@LOWERINGS.register("Gather")
def _gather(b: DeployedBuilder, ctx: Context) -> Value:
    if int(ctx.attr("batch_dims", 0)):
        raise Unsupported("it has batch axes")
    return layers.gather(b, ctx.input, ctx.inputs[1], ctx.numbers(2)[0])


@LOWERINGS.register("Slice")
def _slice(b: DeployedBuilder, ctx: Context) -> Value:
    x, starts, stops, steps, *axes = ctx.inputs
    if not all(value.constant for value in ctx.inputs[1:]):
        return b.apply("Slice", x, *map(b.indices, (starts, stops)), *map(b.indices, axes) or [""], b.indices(steps))
    places = ctx.numbers(4) if axes else range(len(ctx.numbers(1)))
    return layers.sliced(b, x, ctx.numbers(1), ctx.numbers(2), places, ctx.numbers(3))


@LOWERINGS.register("StridedSlice")
def _strided_slice(b: DeployedBuilder, ctx: Context) -> Value:
    masks = (_ints(ctx, f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
    return layers.strided_slice(ctx, *(sum(bit << place for place, bit in enumerate(mask)) for mask in masks))


@LOWERINGS.register("Broadcast")
def _broadcast(b: DeployedBuilder, ctx: Context) -> Value:
    if ctx.attr("mode", "numpy") == "explicit":
        raise Unsupported("it maps its axes explicitly")
    return b.apply("Expand", ctx.input, b.indices(ctx.inputs[1]))


def _unary(b: DeployedBuilder, ctx: Context, function: str, *attributes: str) -> Value:
    """Its parameters are these attributes, or its further operands."""
    given = [*(float(ctx.attr(name)) for name in attributes), *(b.numbers(value)[0] for value in ctx.inputs[1:])]
    return layers.unary(b, ctx.input, function, *given)


LOWERINGS.add("Swish HardSigmoid", lambda b, ctx: _unary(b, ctx, ctx.kind))
LOWERINGS.add("Clamp", lambda b, ctx: _unary(b, ctx, "Clip", "min", "max"))
LOWERINGS.add("Elu", lambda b, ctx: _unary(b, ctx, "Elu", "alpha"))
LOWERINGS.add(
    "Gelu", lambda b, ctx: _unary(b, ctx, "TanhGelu" if ctx.attr("approximation_mode", "") == "TANH" else "Gelu")
)
LOWERINGS.add("PReLU PRelu", lambda b, ctx: layers.prelu(b, *ctx.inputs))
LOWERINGS.add("SoftMax Softmax", lambda b, ctx: layers.along(b, "Softmax", ctx.input, int(ctx.attr("axis"))))
LOWERINGS.add("LogSoftmax", lambda b, ctx: layers.along(b, "LogSoftmax", ctx.input, int(ctx.attr("axis"))))
LOWERINGS.add(
    "MatMul",
    lambda b, ctx: layers.matmul(b, ctx.input, ctx.inputs[1], _flag(ctx, "transpose_a"), _flag(ctx, "transpose_b")),
)
LOWERINGS.add(
    _REDUCTIONS, lambda b, ctx: layers.reduced(b, ctx.kind, ctx.input, ctx.numbers(1), _flag(ctx, "keep_dims"))
)
LOWERINGS.add("Reshape", lambda b, ctx: layers.reshape(b, *ctx.inputs))
LOWERINGS.add("Transpose", lambda b, ctx: b.transposed(ctx.input, ctx.numbers(1) or range(ctx.rank)[::-1]))
LOWERINGS.add("Squeeze", lambda b, ctx: layers.squeeze(b, ctx.input, ctx.numbers(1) if ctx.given(1) else ()))
LOWERINGS.add("Unsqueeze", lambda b, ctx: b.apply("Unsqueeze", ctx.input, integers(ctx.numbers(1))))
LOWERINGS.add("Concat", lambda b, ctx: b.concat(ctx.inputs, int(ctx.attr("axis"))))
LOWERINGS.add("Split", lambda b, ctx: b.split(ctx.input, ctx.numbers(1)[0], len(ctx.op.outputs)))
LOWERINGS.add(
    "VariadicSplit", lambda b, ctx: layers.split(b, ctx.input, ctx.numbers(1)[0], len(ctx.op.outputs), ctx.numbers(2))
)
LOWERINGS.add("Tile", lambda b, ctx: b.apply("Tile", ctx.input, b.indices(ctx.inputs[1])))
LOWERINGS.add("Select", lambda b, ctx: b.elementwise("Where", *ctx.inputs))
LOWERINGS.add("Range", lambda b, ctx: b.apply("Range", *ctx.inputs))
LOWERINGS.add("ShapeOf", lambda b, ctx: layers.shape_of(ctx, ctx.declared[ctx.op.outputs[0]].dtype))
LOWERINGS.add(
    "Pad",
    lambda b, ctx: layers.padded(
        ctx, ctx.numbers(1), ctx.numbers(2), ctx.attr("pad_mode"), ctx.numbers(3)[0] if ctx.given(3) else 0
    ),
)
LOWERINGS.add(
    "GroupNormalization",
    lambda b, ctx: layers.group_norm(b, ctx.input, int(ctx.attr("num_groups")), ctx.attr("epsilon"), *ctx.inputs[1:]),
)
LOWERINGS.add(
    "DepthToSpace",
    lambda b, ctx: b.add(
        ctx.kind, ctx.x, blocksize=int(ctx.attr("block_size")), mode="CRD" if "depth" in ctx.attr("mode") else "DCR"
    ),
)
