"""Activations, arithmetic, normalisations and FC."""

import math

from foldviz.formats.caffe2.ops.context import Caffe2Context, lowers
from foldviz.formats.lowering import LayoutBuilder, Value, channelwise, integers, pointwise

_SAME_NAME = "Relu Sigmoid Tanh Softplus Softsign Abs Exp Log Sqrt Not Sum Max Min Mean"
_COPIES = "Copy Alias StopGradient EnsureCPUOutput CopyFromCPUInput CopyCPUToGPU CopyGPUToCPU"
_ELEMENTWISE = {kind: kind for kind in _SAME_NAME.split()} | dict.fromkeys(_COPIES.split(), "Identity")
_ELEMENTWISE["Negative"] = "Neg"
BINARY = {kind: kind for kind in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")}
BINARY |= {"LT": "Less", "LE": "LessOrEqual", "GT": "Greater", "GE": "GreaterOrEqual", "EQ": "Equal", "NE": "Equal"}
_DEFAULTS = {"LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}}


@lowers(" ".join(_ELEMENTWISE))
def elementwise(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return builder.elementwise(_ELEMENTWISE[ctx.kind], *ctx.values)


@lowers(" ".join(_DEFAULTS), "alpha beta")
def activation(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    attrs = {name: float(ctx.attr(name, default)) for name, default in _DEFAULTS[ctx.kind].items()}
    return builder.elementwise(ctx.kind, ctx.input, **attrs)


@lowers("Swish")
def swish(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return Value(pointwise.swish(builder, builder.tensor(ctx.input, ctx.input.moved)), moved=ctx.input.moved)


@lowers("PRelu")
def prelu(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return channelwise.per_channel(ctx, "PRelu", ctx.input, ctx.vectors()[0])


@lowers("Clip", "min max")
def clip(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    bounds = ctx.attr("min", -math.inf), ctx.attr("max", math.inf)
    return builder.elementwise("Clip", ctx.input, *(builder.scalar(bound, ctx.input) for bound in bounds))


@lowers("Scale", "scale")
def scale(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return builder.elementwise("Mul", ctx.input, builder.scalar(ctx.attr("scale", 1.0), ctx.input))


@lowers(" ".join(BINARY), "broadcast axis axis_str")
def binary(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    """With `broadcast`, the second operand starts at `axis`, or is aligned with the end."""
    x, axis = ctx.input, ctx.attr("axis", -1) if ctx.attr("broadcast", 0) else -1
    if letter := ctx.attr("broadcast", 0) and ctx.attr("axis_str", ""):
        axis = ctx.attr("order", "NCHW").index(letter)
    size = (builder.sizes(x) or {axis: None})[axis] if ctx.operands[1] is None else None
    y = ctx.weight(1, [size if isinstance(size, int) else None])
    result = builder.elementwise(BINARY[ctx.kind], x, y if axis == -1 else builder.aligned(y, axis, builder.rank(x)))
    return builder.elementwise("Not", result) if ctx.kind == "NE" else result


@lowers("Dropout", "ratio")
def dropout(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    if ctx.attr("is_test", 0):
        return builder.elementwise("Identity", ctx.input)
    reason = "it is in training mode, where its result is random. Export the net with is_test=1"
    return Value(builder.box_like("Dropout", builder.tensor(ctx.input, ctx.input.moved), reason), moved=ctx.input.moved)


@lowers("SpatialBN", "epsilon momentum num_batches spatial")
def batch_norm(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    parameters, training = channelwise.vectors(ctx, ctx.vectors()), not ctx.attr("is_test", 0)
    return channelwise.batch_norm(ctx, ctx.x, parameters, ctx.attr("epsilon", 1e-5), training)


@lowers("AffineChannel", "is_learnable")
def affine_channel(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    return channelwise.affine_channel(ctx, *ctx.vectors())


@lowers("InstanceNorm", "epsilon")
def instance_norm(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    epsilon = ctx.attr("epsilon", 1e-5)
    return builder.apply("InstanceNormalization", ctx.input, *ctx.vectors(), moved=ctx.channels_last, epsilon=epsilon)


@lowers("LRN", "size alpha beta bias")
def local_response(builder: LayoutBuilder, ctx: Caffe2Context) -> str:
    alpha, beta, bias = float(ctx.attr("alpha", 0)), float(ctx.attr("beta", 0)), float(ctx.attr("bias", 1))
    return builder.add("LRN", ctx.x, size=ctx.attr("size"), alpha=alpha, beta=beta, bias=bias)


@lowers("FC FCTransposed", "axis axis_w float16_compute")
def fully_connected(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    """Both the input and the weight count as matrices, flattened in memory order."""
    x, axis, out_first = ctx.input, ctx.attr("axis", 1), ctx.kind == "FC"
    shape = builder.sizes(x)
    flat = shape[axis:] if shape else (None,)
    width = math.prod(flat) if all(isinstance(size, int) for size in flat) else None  # type: ignore[arg-type]
    weight = ctx.weight(1, [1, width] if out_first else [width, 1])
    if weight.constant:
        weight = weight.reshaped([math.prod(weight.constant.shape[: ctx.attr("axis_w", 1)]), -1])
    builder.require_shape(weight, [None, width] if out_first else [width, None])
    outputs = (builder.sizes(weight) or [None, None])[0 if out_first else 1]
    builder.require_shape(bias := ctx.weight(2, [1]), [outputs if isinstance(outputs, int) else None])
    kept = range(len(shape))[axis] if shape else axis
    if shape is None or len(shape) != kept + 1:
        x = builder.apply("Flatten", x) if kept == 1 else builder.apply("Reshape", x, integers([0] * kept + [-1]))
    if kept != 1:
        product = builder.apply("MatMul", x, builder.transposed(weight, [1, 0]) if out_first else weight)
        return builder.apply("Add", product, bias)
    result = builder.apply("Gemm", x, weight, bias, transB=int(out_first))
    if builder.sizes(result) is None:
        builder.assume(result.name, [None, outputs], builder.dtype(weight))
    return result


@lowers("Softmax", "axis")
def softmax(builder: LayoutBuilder, ctx: Caffe2Context) -> Value:
    """It normalises over all axes from `axis` on."""
    x, axis = ctx.input, ctx.attr("axis", 1)
    shape = builder.sizes(x)
    if shape and all(size == 1 for size in shape[axis:][1:]):
        return builder.elementwise("Softmax", x, axis=builder.axis(x, axis))
    flat = builder.apply("Softmax", builder.apply("Flatten", x, axis=axis))
    result = builder.apply("Reshape", flat, builder.apply("Shape", x))
    builder.assume(result.name, shape, builder.dtype(x))
    return result
