"""MNN's operators. Convolutions and pools are channels-first, and its integers and flags are all int32."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from foldviz.formats.deployed import DeployedBuilder, Grid, layers
from foldviz.formats.deployed import OperatorContext as Context
from foldviz.formats.lowering import Unsupported, Value, integers
from foldviz.graph import Array, Tensor

LOWERINGS = layers.Table()
NHWC, SAME, CAFFE = 1, 2, 0  # a layout, a way to pad, and the source of a model
TYPES = {1: "f4", 2: "f4", 3: "i4", 4: "u1", 6: "i1", 9: "i4", 10: "i4"}
PACKED, HALVES = 1, 3  # how a convolution's weights are stored
_UNARY = layers.numbered("Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos Tan Asin Acos Atan Reciprocal")
_UNARY |= {17: "Softplus", 22: "Sign", 23: "Round", 25: "Erf"}
_UNARY |= layers.numbered("Sigmoid Tanh HardSwish TanhGelu Gelu Swish", 29)
_BINARY = layers.numbered("Add Sub Mul Div Max Min Pow Div Min Max Greater GreaterOrEqual Less FloorDiv")
_BINARY |= {14: "SquaredDifference", 15: "Equal", 16: "LessOrEqual", 17: "Mod", 19: "Mod", 22: "NotEqual"}
_COORDINATES = {1: "align_corners", 2: "half_pixel", 3: "pytorch_half_pixel", 4: "asymmetric", 5: "half_pixel"}

layers.add_functions(LOWERINGS, "Sigmoid TanH:Tanh Identity: Dropout:")


def _pair(ctx: Context, name: str) -> list[int]:
    return [ctx.attr(f"{name}Y"), ctx.attr(f"{name}X")]


def _pads(ctx: Context) -> str | list[int]:
    if ctx.attr("padMode") == SAME:
        return "SAME_UPPER"
    pads = ctx.attr("pads", ())
    return [0] * 4 if ctx.attr("padMode") else list(pads) if len(pads) == 4 else _pair(ctx, "pad") * 2


def _unpacked(buffer: Array, wide: bool) -> Array:
    """A shape, a table of the levels that occur, and an index into it for each weight, in as few bits as it takes."""
    end = 1 + int(buffer[0]) * (4 if wide else 2)
    shape, count = buffer[1:end].view("<u4" if wide else "<u2").tolist(), int(buffer[end]) or 256
    size = math.prod(shape)
    levels, bits = np.sort(buffer[end + 1 : end + 1 + count].view(np.int8)), max((count - 1).bit_length(), 1)
    digits = np.unpackbits(buffer[end + 1 + count :], count=size * bits).reshape(size, bits)
    return np.asarray(levels[np.packbits(digits, axis=1)[:, 0] >> 8 - bits]).reshape(shape[0], -1)


def _kernel(b: DeployedBuilder, ctx: Context, shape: list[int]) -> Value:
    stored, name = ctx.op.stored, f"{ctx.op.name}.weight"
    if "buffer" not in stored:
        return ctx.weight("weight", shape)
    if ctx.attr("type") == HALVES:
        return Value(name, Tensor(stored["buffer"].view("<f2").reshape(shape)))
    if ctx.attr("type") != PACKED:
        raise Unsupported("its weights are compressed in a way that foldviz does not read")
    levels = _unpacked(stored["buffer"], ctx.attr("shapeInt32"))  # a row for each scale
    *lowest, scale = stored["alpha"].reshape(len(levels), -1).T
    weight = b.tensor(b.on_grid(Value(name, Tensor(levels)), Grid(scale, np.zeros(1, np.int8))))
    if lowest:
        first = ctx.attr("aMin") or -128  # the level of the lowest value, or a positive number if that is level 0
        weight = b.add("Add", weight, (lowest[0] - min(first, 0) * scale)[:, None], name=f"{name}/offset")
    return Value(b.add("Reshape", weight, integers(shape), name=name))


@LOWERINGS.register("Convolution ConvolutionDepthwise Deconvolution DeconvolutionDepthwise")
def _convolution(b: DeployedBuilder, ctx: Context) -> Value:
    outputs, transposed = ctx.attr("outputCount"), ctx.kind.startswith("De")
    group = outputs if ctx.kind.endswith("Depthwise") else ctx.attr("group")
    shape = [*((-1, outputs // group) if transposed else (outputs, -1)), *_pair(ctx, "kernel")]
    has_own = not {"weight", "buffer"}.isdisjoint(ctx.op.stored)
    if not has_own and not ctx.given(1):
        raise Unsupported("it holds no weights that foldviz reads")
    weight, bias = (_kernel(b, ctx, shape), ctx.weight("bias")) if has_own else (ctx.inputs[1], ctx.given(2))
    extra = (ctx.attr("outPads", None) or [0, 0]) if transposed else None
    x = layers.convolution(ctx, weight, bias, _pair(ctx, "stride"), _pair(ctx, "dilate"), _pads(ctx), group, extra)
    if ctx.attr("relu6"):
        return layers.unary(b, x, "Clip", 0, 6)
    return layers.unary(b, x, "Relu") if ctx.attr("relu") else x


@LOWERINGS.register("InnerProduct")
def _dense(b: DeployedBuilder, ctx: Context) -> Value:
    weight = ctx.weight("weight", [ctx.attr("outputCount"), -1])
    x = layers.dense(b, b.apply("Flatten", ctx.input), weight, ctx.weight("bias"))
    return b.aligned(x, 0, ctx.rank)


@LOWERINGS.register("MatMul BatchMatMul")
def _matmul(b: DeployedBuilder, ctx: Context) -> Value:
    x = layers.matmul(b, ctx.input, ctx.inputs[1], ctx.attr("transposeA", 0), ctx.attr("transposeB", 0))
    return b.apply("Add", x, ctx.inputs[2]) if ctx.given(2) else x


@LOWERINGS.register("Pooling Pooling3D")
def _pool(b: DeployedBuilder, ctx: Context) -> Value:
    op = "AveragePool" if ctx.attr("type") else "MaxPool"
    if ctx.attr("isGlobal"):
        return b.apply(f"Global{op}", ctx.input)
    explicit, counting = not ctx.attr("padMode"), ctx.attr("countType")
    ceil, inclusive = explicit and ctx.attr("ceilModel"), counting == 1 if counting else explicit
    kernel, strides, pads = _pair(ctx, "kernel"), _pair(ctx, "stride"), _pads(ctx)
    if ctx.rank == 3:  # its one axis counts as the height
        pads = ctx.attr("pads") if explicit and len(ctx.attr("pads", ())) == 2 else pads
        kernel, strides, pads = kernel[:1], strides[:1], pads[::2] if len(pads) == 4 else pads
    return layers.pool(ctx, op, kernel, strides, pads, ceil, inclusive)


@LOWERINGS.register("BinaryOp")
def _binary(b: DeployedBuilder, ctx: Context) -> Value:
    x = layers.binary(b, _BINARY[ctx.attr("opType")], *ctx.inputs)
    x = b.cast(x, np.dtype(np.int32)) if b.dtype(x).kind == "b" else x
    return layers.unary(b, x, "Relu" if ctx.attr("activationType") else "")


@LOWERINGS.register("Eltwise")
def _eltwise(b: DeployedBuilder, ctx: Context) -> Value:
    return layers.eltwise(b, ("Mul", "Add", "Max", "Sub")[ctx.attr("type")], ctx.inputs, ctx.attr("coeff", None))


@LOWERINGS.register("LayerNorm")
def _normalise(b: DeployedBuilder, ctx: Context) -> Value:
    affine = [ctx.weight(name) for name in ("gamma", "beta") if name in ctx.op.stored]
    axes, epsilon = len(ctx.attr("axis", [-1])), ctx.attr("epsilon")
    if ctx.attr("group") > 1:
        return layers.group_norm(b, ctx.input, ctx.attr("group"), epsilon, *affine)
    if not ctx.attr("useRMSNorm"):
        return layers.layer_norm(b, ctx.input, axes, epsilon, *affine)
    x = layers.normalised(b, ctx.input, range(-axes, 0), epsilon, centre=False)
    for op, operand in zip(("Mul", "Add"), affine, strict=False):
        x = b.apply(op, x, operand)
    return x


@LOWERINGS.register("Interp")
def _resize(b: DeployedBuilder, ctx: Context) -> Value:
    kind, wanted = ctx.attr("resizeType"), ctx.given(1)
    stated = "align_corners" if ctx.attr("alignCorners") else "half_pixel" if ctx.attr("halfPixelCenters") else ""
    how = (
        {1: "nearest", 2: "linear", 3: "cubic", 4: "nearest"}[kind],
        _COORDINATES.get(ctx.attr("ctm"), stated or "asymmetric"),
    )
    attrs: Any = {3: {"cubic_coeff_a": ctx.attr("cubicCoeffA")}, 4: {"nearest_mode": "round_prefer_floor"}}.get(
        kind, {}
    )
    if wanted and b.dtype(wanted).kind == "f":
        return layers.resized(ctx, *how, scales=b.numbers(wanted)[2 - ctx.rank :], **attrs)
    if wanted:
        sizes = b.numbers(wanted)[2 - ctx.rank :] if wanted.constant else layers.sliced(b, wanted, [-2], [4], [0])
        return layers.resized(ctx, *how, sizes, **attrs)
    if ctx.attr("outputWidth"):
        return layers.resized(ctx, *how, [ctx.attr("outputHeight"), ctx.attr("outputWidth")], **attrs)
    return layers.resized(ctx, *how, scales=[ctx.attr("heightScale"), ctx.attr("widthScale")], **attrs)


@LOWERINGS.register("ConvertTensor")
def _convert(b: DeployedBuilder, ctx: Context) -> Value:
    """Packing channels in fours changes no axis."""
    if ctx.attr("fromNHWC") == (ctx.attr("dest") == NHWC) or ctx.rank < 3:
        return ctx.input
    last = ctx.rank - 1
    return b.transposed(ctx.input, [0, last, *range(1, last)] if ctx.attr("fromNHWC") else [0, *range(2, last + 1), 1])


@LOWERINGS.register("Slice")
def _split(b: DeployedBuilder, ctx: Context) -> list[Value]:
    axis, count, points = ctx.attr("axis"), len(ctx.op.outputs), ctx.attr("slicePoints", [])
    sizes = ctx.numbers(1) if ctx.given(1) else points
    if ctx.attr("sourceType") == CAFFE and points:
        sizes = [*(stop - start for start, stop in pairwise([0, *points])), -1]
    return layers.split(b, ctx.input, axis, count, sizes if len(sizes) > 1 else ())


@LOWERINGS.register("SliceTf")
def _sized_slice(b: DeployedBuilder, ctx: Context) -> Value:
    x, begin, size = ctx.inputs
    if begin.constant and size.constant:
        return layers.sized_slice(b, x, begin, size)
    return b.apply("Slice", x, b.indices(begin), b.indices(b.apply("Add", begin, size)))


@LOWERINGS.register("StridedSlice")
def _strided_slice(b: DeployedBuilder, ctx: Context) -> Value:
    if not ctx.attr("fromType"):
        masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        return layers.strided_slice(ctx, *(ctx.attr(f"{name}Mask") for name in masks))
    if not all(value.constant for value in ctx.inputs[1:]):  # it has ONNX's operands
        return b.apply("Slice", ctx.input, *map(b.indices, ctx.inputs[1:]))
    axes = ctx.numbers(3) if ctx.given(3) else range(len(ctx.numbers(1)))
    return layers.sliced(b, ctx.input, ctx.numbers(1), ctx.numbers(2), axes, ctx.numbers(4) if ctx.given(4) else None)


@LOWERINGS.register("Reduction")
def _reduction(b: DeployedBuilder, ctx: Context) -> Value:
    op = ("Sum", "L1", "SumSquare", "Mean", "Max", "Min", "Prod")[ctx.attr("operation")]
    axes = ctx.attr("dim", None) or (ctx.numbers(1) if ctx.given(1) else range(ctx.rank))
    return layers.reduced(b, f"Reduce{op}", ctx.input, axes, ctx.attr("keepDims"))


@LOWERINGS.register("Padding")
def _pad(b: DeployedBuilder, ctx: Context) -> Value:
    pads, mode = ctx.numbers(1), ("constant", "reflect", "symmetric", "edge")[ctx.attr("mode", 0)]
    return layers.padded(ctx, pads[::2], pads[1::2], mode, ctx.numbers(2)[0] if ctx.given(2) else 0)


@LOWERINGS.register("Shape")
def _shape(b: DeployedBuilder, ctx: Context) -> Value:
    shape = layers.shape_of(ctx, np.int32)
    start, stop = ctx.attr("start", 0), ctx.attr("end") if ctx.attr("hasEnd", 0) else layers.END
    if shape.constant:
        return layers.constant(shape.name, b.numbers(shape)[start:stop], np.int32)
    return layers.sliced(b, shape, [start], [stop], [0])


@LOWERINGS.register("Flatten")
def _flatten(b: DeployedBuilder, ctx: Context) -> Value:
    if ctx.attr("endAxis"):
        return layers.reshape(b, ctx.input, [0] * ctx.attr("axis") + [-1])
    return b.apply("Flatten", ctx.input, axis=ctx.attr("axis"))


def _axes(ctx: Context) -> list[int]:
    return ctx.attr("squeezeDims", None) or (ctx.numbers(1) if ctx.given(1) else [])


LOWERINGS.add("UnaryOp", lambda b, ctx: layers.unary(b, ctx.input, _UNARY[ctx.attr("opType")]))
LOWERINGS.add("ReLU", lambda b, ctx: layers.unary(b, ctx.input, "LeakyRelu", ctx.attr("slope", 0)))
LOWERINGS.add(
    "ReLU6", lambda b, ctx: layers.unary(b, ctx.input, "Clip", ctx.attr("minValue", 0), ctx.attr("maxValue", 6))
)
LOWERINGS.add("ELU", lambda b, ctx: layers.unary(b, ctx.input, "Elu", ctx.attr("alpha")))
LOWERINGS.add("PReLU", lambda b, ctx: layers.prelu(b, ctx.input, ctx.weight("slope")))
LOWERINGS.add("Scale", lambda b, ctx: layers.scaled(b, ctx.input, *map(ctx.weight, ctx.op.stored)))
LOWERINGS.add("Softmax", lambda b, ctx: layers.along(b, "Softmax", ctx.input, ctx.attr("axis")))
LOWERINGS.add("Concat", lambda b, ctx: b.concat(ctx.inputs, ctx.attr("axis", 0)))
LOWERINGS.add("Reshape", lambda b, ctx: layers.reshape(b, ctx.input, ctx.given(1) or ctx.attr("dims")))
LOWERINGS.add("Permute Transpose", lambda b, ctx: b.transposed(ctx.input, ctx.attr("dims", None) or ctx.numbers(1)))
LOWERINGS.add("Squeeze", lambda b, ctx: layers.squeeze(b, ctx.input, _axes(ctx)))
LOWERINGS.add("Unsqueeze", lambda b, ctx: b.apply("Unsqueeze", ctx.input, integers(_axes(ctx))))
LOWERINGS.add("ExpandDims", lambda b, ctx: b.apply("Unsqueeze", ctx.input, integers(_axes(ctx) or [ctx.attr("axis")])))
LOWERINGS.add(
    "Gather GatherV2",
    lambda b, ctx: layers.gather(b, ctx.input, ctx.inputs[1], ctx.numbers(2)[0] if ctx.given(2) else 0),
)
LOWERINGS.add("Pack", lambda b, ctx: layers.stack(b, ctx.inputs, ctx.attr("axis")))
LOWERINGS.add("Unpack", lambda b, ctx: layers.unstack(b, ctx.input, ctx.attr("axis"), len(ctx.op.outputs)))
LOWERINGS.add("Tile", lambda b, ctx: b.apply("Tile", ctx.input, b.indices(ctx.inputs[1])))
LOWERINGS.add("BroadcastTo", lambda b, ctx: b.apply("Expand", ctx.input, b.indices(ctx.inputs[1])))
LOWERINGS.add("Fill", lambda b, ctx: b.apply("Expand", ctx.inputs[1], b.indices(ctx.input)))
LOWERINGS.add("Range", lambda b, ctx: b.apply("Range", *ctx.inputs))
LOWERINGS.add("Select", lambda b, ctx: b.apply("Where", b.cast(ctx.input, np.dtype(bool)), *ctx.inputs[1:]))
LOWERINGS.add("Cast", lambda b, ctx: b.cast(ctx.input, np.dtype(TYPES[ctx.attr("dstT")])))
LOWERINGS.add("Reverse", lambda b, ctx: layers.sliced(b, ctx.input, [-1], [-layers.END], ctx.numbers(1), [-1]))
LOWERINGS.add("Rank", lambda b, ctx: layers.constant(ctx.op.name, ctx.rank, np.int32))
LOWERINGS.add("Size", lambda b, ctx: layers.constant(ctx.op.name, math.prod(ctx.sizes), np.int32))
LOWERINGS.add("ArgMax ArgMin", lambda b, ctx: layers.arg_extreme(ctx, ctx.kind, ctx.attr("axis")))
LOWERINGS.add(
    "DepthToSpace",
    lambda b, ctx: b.add(ctx.kind, ctx.x, blocksize=ctx.attr("blockSize"), mode=("DCR", "CRD")[ctx.attr("mode")]),
)
