"""TFLite's built-in operators. Maps are channels-last, and kernels are (outputs, height, width, inputs)."""

from typing import Any

from foldviz.formats.deployed import DeployedBuilder, layers
from foldviz.formats.deployed import OperatorContext as Context
from foldviz.formats.lowering import Unsupported, Value, integers

LOWERINGS = layers.Table()
_FUSED: dict[int, tuple[Any, ...]] = {0: ("",), 1: ("Relu",), 2: ("Clip", -1, 1), 3: ("Clip", 0, 6), 4: ("Tanh",)}
_ARITHMETIC = layers.named("ADD:Add SUB:Sub MUL:Mul DIV:Div")
_CLIPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_REDUCTIONS = layers.named("MEAN:Mean SUM:Sum REDUCE_MAX:Max REDUCE_MIN:Min REDUCE_PROD:Prod")

layers.add_functions(
    LOWERINGS,
    "RELU:Relu LOGISTIC:Sigmoid TANH:Tanh HARD_SWISH:HardSwish ELU:Elu EXP:Exp LOG:Log SQRT:Sqrt RSQRT:Rsqrt ABS:Abs "
    "NEG:Neg SQUARE:Square SIN:Sin COS:Cos FLOOR:Floor CEIL:Ceil ROUND:Round SIGN:Sign LOGICAL_NOT:Not QUANTIZE: "
    "DEQUANTIZE:",
    "MAXIMUM:Max MINIMUM:Min POW:Pow SQUARED_DIFFERENCE:SquaredDifference FLOOR_DIV:FloorDiv PRELU:PRelu LESS:Less "
    "GREATER:Greater EQUAL:Equal NOT_EQUAL:NotEqual LESS_EQUAL:LessOrEqual GREATER_EQUAL:GreaterOrEqual "
    "LOGICAL_AND:And LOGICAL_OR:Or",
)


def _activated(ctx: Context, x: Value) -> Value:
    return layers.unary(ctx.builder, x, *_FUSED[ctx.attr("fusedActivationFunction", 0)])


def _pads(ctx: Context) -> str | list[int]:
    """Only `dilations` sets the option `pads`. In the file, `padding` is 0 for SAME and 1 for VALID."""
    return ctx.attr("pads", [0] * 4) if ctx.attr("padding") else "SAME_UPPER"


def _pair(ctx: Context, name: str) -> list[int]:
    """Such as strideH and strideW."""
    return [ctx.attr(name.format(axis), 1) for axis in "HW"]


def _quantise_as_it_runs(b: DeployedBuilder, ctx: Context) -> None:
    """A layer with int8 weights and a float input quantises that input by its range."""
    if ctx.declared[ctx.op.inputs[1]].grid and not ctx.declared[ctx.op.inputs[0]].grid:
        moved = ctx.input.moved
        grid = b.node("DynamicQuantizeLinear", [b.tensor(ctx.input, moved)], [""] * 3, name=f"{ctx.op.name}/range")
        ctx.inputs = [
            Value(b.add("DequantizeLinear", *grid, name=f"{ctx.op.name}/input"), moved=moved),
            *ctx.inputs[1:],
        ]


@LOWERINGS.register("CONV_2D DEPTHWISE_CONV_2D")
def _convolution(b: DeployedBuilder, ctx: Context) -> Value:
    _quantise_as_it_runs(b, ctx)
    weight = b.transposed(ctx.inputs[1], [0, 3, 1, 2] if ctx.kind == "CONV_2D" else [3, 0, 1, 2])
    channels: Any = ctx.channels
    group = channels // (b.sizes(weight) or ())[1]
    window = _pair(ctx, "stride{}"), _pair(ctx, "dilation{}Factor"), _pads(ctx)
    return _activated(ctx, layers.convolution(ctx, weight, ctx.given(2), *window, group))


@LOWERINGS.register("TRANSPOSE_CONV")
def _transposed_convolution(b: DeployedBuilder, ctx: Context) -> Value:
    """Its operands are the result's shape, the kernel, the input and the bias."""
    wanted, weight, bias = ctx.numbers(0)[1:3], b.transposed(ctx.inputs[1], [3, 0, 1, 2]), ctx.given(3)
    ctx.inputs, strides = ctx.inputs[2:3], _pair(ctx, "stride{}")
    sizes: Any = zip(ctx.sizes[1:3], strides, (b.sizes(weight) or ())[2:], wanted, strict=True)
    excess = [(size - 1) * stride + kernel - result for size, stride, kernel, result in sizes]
    starts = [0 if ctx.attr("padding") else max(each, 0) // 2 for each in excess]
    ends = [max(each, 0) - start for each, start in zip(excess, starts, strict=True)]
    extra = [max(-each, 0) for each in excess]
    return _activated(ctx, layers.convolution(ctx, weight, bias, strides, [1, 1], starts + ends, 1, extra))


@LOWERINGS.register("FULLY_CONNECTED")
def _dense(b: DeployedBuilder, ctx: Context) -> Value:
    _quantise_as_it_runs(b, ctx)
    x, weight = ctx.inputs[:2]
    features: Any = (b.sizes(weight) or ())[1]
    if not ctx.attr("keepNumDims", False) and ctx.sizes[1:] != (features,):
        x = layers.reshape(b, x, [-1, features])
    return _activated(ctx, layers.dense(b, x, weight, ctx.given(2)))


@LOWERINGS.register("BATCH_MATMUL")
def _matmul(b: DeployedBuilder, ctx: Context) -> Value:
    _quantise_as_it_runs(b, ctx)
    return layers.matmul(b, ctx.input, ctx.inputs[1], ctx.attr("adjX"), ctx.attr("adjY"))


@LOWERINGS.register("MAX_POOL_2D AVERAGE_POOL_2D")
def _pool(b: DeployedBuilder, ctx: Context) -> Value:
    op, kernel = "MaxPool" if "MAX" in ctx.kind else "AveragePool", [ctx.attr("filterHeight"), ctx.attr("filterWidth")]
    return _activated(ctx, layers.pool(ctx, op, kernel, _pair(ctx, "stride{}"), _pads(ctx)))


@LOWERINGS.register("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(b: DeployedBuilder, ctx: Context) -> Value:
    aligned, centred = ctx.attr("alignCorners", False), ctx.attr("halfPixelCenters", False)
    coordinates = "align_corners" if aligned else "half_pixel" if centred else "asymmetric"
    if ctx.kind == "RESIZE_BILINEAR":
        return layers.resized(ctx, "linear", coordinates, ctx.inputs[1])
    rounding = "round_prefer_ceil" if aligned or centred else "floor"
    return layers.resized(ctx, "nearest", coordinates, ctx.inputs[1], nearest_mode=rounding)


@LOWERINGS.register("PAD PADV2 MIRROR_PAD", moves=True)
def _pad(b: DeployedBuilder, ctx: Context) -> Value:
    pads, mode = ctx.numbers(1), "constant"
    if ctx.kind == "MIRROR_PAD":
        mode = "reflect" if not ctx.attr("mode") else "edge" if max(pads) <= 1 else "symmetric"
    return layers.padded(ctx, pads[::2], pads[1::2], mode, ctx.numbers(2)[0] if ctx.given(2) else 0)


@LOWERINGS.register("TRANSPOSE", moves=True)
def _transpose(b: DeployedBuilder, ctx: Context) -> Value:
    order = ctx.numbers(1)
    if ctx.input.moved and order == [0, len(order) - 1, *range(1, len(order) - 1)]:
        return Value(b.add("Identity", ctx.input.name))
    return b.transposed(ctx.input, order)


@LOWERINGS.register("STRIDED_SLICE", moves=True)
def _strided_slice(b: DeployedBuilder, ctx: Context) -> Value:
    if ctx.attr("offset", False):
        raise Unsupported("its stops are offsets")
    masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    return layers.strided_slice(ctx, *(ctx.attr(f"{name}Mask") for name in masks))


@LOWERINGS.register("SOFTMAX")
def _softmax(b: DeployedBuilder, ctx: Context) -> Value:
    return layers.along(b, "Softmax", layers.unary(b, ctx.input, "Affine", ctx.attr("beta")), -1)


@LOWERINGS.register("L2_NORMALIZATION")
def _unit_length(b: DeployedBuilder, ctx: Context) -> Value:
    return b.apply("LpNormalization", ctx.input, axis=-1)


@LOWERINGS.register("ADD_N")
def _total(b: DeployedBuilder, ctx: Context) -> Value:
    return b.elementwise("Sum", *ctx.inputs)


@LOWERINGS.register("GATHER", moves=True)
def _gather(b: DeployedBuilder, ctx: Context) -> Value:
    if ctx.attr("batchDims", 0):
        raise Unsupported("it has batch axes")
    return layers.gather(b, ctx.input, ctx.inputs[1], ctx.attr("axis", 0))


LOWERINGS.add(
    " ".join(_ARITHMETIC), lambda b, ctx: _activated(ctx, layers.binary(b, _ARITHMETIC[ctx.kind], *ctx.inputs))
)
LOWERINGS.add(" ".join(_CLIPS), lambda b, ctx: layers.unary(b, ctx.input, "Clip", *_CLIPS[ctx.kind]))
LOWERINGS.add("LEAKY_RELU", lambda b, ctx: layers.unary(b, ctx.input, "LeakyRelu", ctx.attr("alpha")))
LOWERINGS.add(
    "GELU", lambda b, ctx: layers.unary(b, ctx.input, "TanhGelu" if ctx.attr("approximate", False) else "Gelu")
)
LOWERINGS.add("LOG_SOFTMAX", lambda b, ctx: layers.along(b, "LogSoftmax", ctx.input, -1))
LOWERINGS.add(
    " ".join(_REDUCTIONS),
    lambda b, ctx: layers.reduced(b, f"Reduce{_REDUCTIONS[ctx.kind]}", ctx.input, ctx.numbers(1), ctx.attr("keepDims")),
)
LOWERINGS.add("ARG_MAX", lambda b, ctx: layers.arg_extreme(ctx, "ArgMax", ctx.numbers(1)[0]))
LOWERINGS.add("ARG_MIN", lambda b, ctx: layers.arg_extreme(ctx, "ArgMin", ctx.numbers(1)[0]))
LOWERINGS.add("CONCATENATION", lambda b, ctx: _activated(ctx, b.concat(ctx.inputs, ctx.attr("axis", 0))))
LOWERINGS.add("CAST", lambda b, ctx: b.cast(ctx.input, ctx.declared[ctx.op.outputs[0]].dtype))
LOWERINGS.add("SELECT SELECT_V2", lambda b, ctx: b.elementwise("Where", *ctx.inputs))
LOWERINGS.add("SHAPE", lambda b, ctx: layers.shape_of(ctx, ctx.declared[ctx.op.outputs[0]].dtype))
LOWERINGS.add("PACK", lambda b, ctx: layers.stack(b, ctx.inputs, ctx.attr("axis", 0)))
LOWERINGS.add("EMBEDDING_LOOKUP", lambda b, ctx: layers.gather(b, ctx.inputs[1], ctx.input, 0))
LOWERINGS.add("SPLIT", lambda b, ctx: b.split(ctx.inputs[1], ctx.numbers(0)[0], len(ctx.op.outputs)))
for _kinds, _function in {
    "RESHAPE": lambda b, ctx: layers.reshape(b, ctx.input, ctx.given(1) or ctx.attr("newShape")),
    "SQUEEZE": lambda b, ctx: layers.squeeze(b, ctx.input, ctx.attr("squeezeDims", None)),
    "EXPAND_DIMS": lambda b, ctx: b.apply("Unsqueeze", ctx.input, integers(ctx.numbers(1))),
    "SLICE": lambda b, ctx: layers.sized_slice(b, *ctx.inputs),
    "SPLIT_V": lambda b, ctx: layers.split(b, ctx.input, ctx.numbers(2)[0], len(ctx.op.outputs), ctx.numbers(1)),
    "UNPACK": lambda b, ctx: layers.unstack(b, ctx.input, ctx.attr("axis", 0), len(ctx.op.outputs)),
    "REVERSE_V2": lambda b, ctx: layers.sliced(b, ctx.input, [-1], [-layers.END], ctx.numbers(1), [-1]),
    "TILE": lambda b, ctx: b.apply("Tile", ctx.input, b.indices(ctx.inputs[1])),
    "BROADCAST_TO": lambda b, ctx: b.apply("Expand", ctx.input, b.indices(ctx.inputs[1])),
    "DEPTH_TO_SPACE": lambda b, ctx: b.add("DepthToSpace", ctx.x, blocksize=ctx.attr("blockSize")),
    "SPACE_TO_DEPTH": lambda b, ctx: b.add("SpaceToDepth", ctx.x, blocksize=ctx.attr("blockSize")),
}.items():
    LOWERINGS.add(_kinds, _function, moves=True)
