"""ncnn's layers. Options go by the numbers of the .param file, and axes count without the batch axis."""

import math
from itertools import permutations
from typing import Any

import numpy as np

from foldviz.formats.deployed import DeployedBuilder, Grid, layers
from foldviz.formats.deployed import OperatorContext as Context
from foldviz.formats.lowering import Unsupported, Value, channelwise, floats, integers, shaping
from foldviz.formats.ncnn import expressions

LOWERINGS = layers.Table()
OPEN = -233  # a size that is left out, the rest of an axis, or SAME padding
NO_BATCH = 233
_SAME = {OPEN: "SAME_UPPER", -234: "SAME_LOWER"}
_FUSED = ("", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Mish", "HardSwish")
_BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Sub", "Div", "Pow")  # the last three are reversed
_UNARY = layers.numbered("Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos Tan Asin Acos Atan Reciprocal Tanh")
_REDUCTIONS = layers.numbered("Sum L1 SumSquare Mean Max Min Prod L1 L2 LogSum LogSumExp")
_WINDOW = "0 1 2 3 4 5 6 7 9 10 11 12 13 14 15 16 18 19"
_NO_OFFSET = np.zeros(1, np.int8)

layers.add_functions(LOWERINGS, "Sigmoid TanH:Tanh Swish Mish AbsVal:Abs Erf Softplus BNLL:Softplus Noop: DeepCopy:")


def _axis(axis: int) -> int:
    return axis if axis < 0 else axis + 1


def _spatial(ctx: Context, key: int, default: int, step: int = 10) -> list[int]:
    """An option's values from the outermost axis in. That of the width is the default for the others."""
    count, width = 1 if "1D" in ctx.kind else 3 if "3D" in ctx.kind else 2, ctx.attr(str(key), default)
    return [ctx.attr(str(key + step * axis), width) for axis in reversed(range(count))]


def _pads(ctx: Context, left: str, top: str, right: str, bottom: str) -> list[int]:
    west = ctx.attr(left, 0)
    north, east = ctx.attr(top, west), ctx.attr(right, west)
    if "3D" in ctx.kind:
        front = ctx.attr("24", west)
        return [front, north, west, ctx.attr("17", front), ctx.attr(bottom, north), east]
    return [west, east] if "1D" in ctx.kind else [north, west, ctx.attr(bottom, north), east]


def _computed(ctx: Context, key: str) -> list[int]:
    return expressions.sizes(str(ctx.attr(key, "")), [ctx.builder.sizes(x) or () for x in ctx.inputs])


def _weights(b: DeployedBuilder, ctx: Context, *shape: int) -> tuple[Value, Value | None]:
    """An int8 layer also quantises its input. The file holds the reciprocals of the steps."""
    weight, stored = ctx.weight("weight", shape), ctx.op.stored
    if "weight_scales" in stored:
        factors = np.repeat(stored["weight_scales"].array(), shape[0] // stored["weight_scales"].size)
        if b.dtype(weight) != np.int8:  # ncnn quantises them as it loads them
            levels = (b.values(weight).T * factors).T.round().clip(-127, 127)
            weight = layers.constant(weight.name, levels, np.int8)
        weight = b.on_grid(weight, Grid(1 / np.where(factors > 0, factors, 1), _NO_OFFSET))
        ctx.inputs = [b.rounded(ctx.input, Grid(1 / stored["input_scale"].array(), _NO_OFFSET))]
    return weight, ctx.weight("bias") if "bias" in stored else None


def _activated(ctx: Context, x: Value) -> Value:
    function = _FUSED[ctx.attr("9", 0)]
    parameters = np.ravel(ctx.attr("10", [])).tolist() if function in ("LeakyRelu", "Clip", "HardSwish") else ()
    x = layers.unary(ctx.builder, x, function, *parameters)
    factor = ctx.op.stored.get("output_scale")
    return ctx.builder.rounded(x, Grid(1 / factor.array(), _NO_OFFSET)) if factor else x


@LOWERINGS.register(
    "Convolution Convolution1D Convolution3D ConvolutionDepthWise ConvolutionDepthWise1D ConvolutionDepthWise3D",
    f"{_WINDOW} 8 17 21 22 23 24",
)
def _convolution(b: DeployedBuilder, ctx: Context) -> Value:
    kernel, pads = _spatial(ctx, 1, 0), _pads(ctx, "4", "14", "15", "16")
    if ctx.attr("19", 0) or ctx.attr("18", 0):
        raise Unsupported("its weights are inputs, or it pads with another value than zero")
    if ctx.rank == 2 and max(kernel) == 1:  # on a vector, it is a dense layer
        weight, bias = _weights(b, ctx, ctx.attr("0"), -1)
        return _activated(ctx, layers.dense(b, ctx.input, weight, bias))
    weights, window = _weights(b, ctx, ctx.attr("0"), -1, *kernel), (_spatial(ctx, 3, 1), _spatial(ctx, 2, 1))
    return _activated(ctx, layers.convolution(ctx, *weights, *window, _SAME.get(pads[0], pads), ctx.attr("7", 1)))


@LOWERINGS.register("Deconvolution Deconvolution1D DeconvolutionDepthWise DeconvolutionDepthWise1D", _WINDOW)
def _deconvolution(b: DeployedBuilder, ctx: Context) -> Value:
    group, pads = ctx.attr("7", 1), _pads(ctx, "4", "14", "15", "16")
    weight, bias = _weights(b, ctx, ctx.attr("0"), -1, *_spatial(ctx, 1, 0))
    window = _spatial(ctx, 3, 1), _spatial(ctx, 2, 1), pads, group, _spatial(ctx, 18, 0, step=1)
    return _activated(ctx, layers.convolution(ctx, layers.transposed_kernel(b, weight, group), bias, *window))


@LOWERINGS.register("InnerProduct", "0 1 2 8 9 10")
def _dense(b: DeployedBuilder, ctx: Context) -> Value:
    weight, bias = _weights(b, ctx, ctx.attr("0"), -1)
    by_rows = ctx.rank == 3 and ctx.sizes[-1] in (None, ctx.attr("2") // ctx.attr("0"))
    x = ctx.input if by_rows or ctx.rank == 2 else b.apply("Flatten", ctx.input)
    return _activated(ctx, layers.dense(b, x, weight, bias))


@LOWERINGS.register("Gemm", "0 1 2 3 4 5 6 7 8 9 10 12 13 14 20 21 22")
def _gemm(b: DeployedBuilder, ctx: Context) -> Value:
    given, stored, swap = iter(ctx.inputs), ctx.op.stored, (ctx.attr("2", 0), ctx.attr("3", 0))
    x = ctx.weight("A", [ctx.attr("9" if swap[0] else "7"), -1]) if "A" in stored else next(given)
    y = ctx.weight("B", [ctx.attr("8" if swap[1] else "9"), -1]) if "B" in stored else next(given)
    result, bias = layers.matmul(b, x, y, *swap), next(given, None)
    if "C" in stored:
        bias = ctx.weight("C", [-1] if ctx.attr("10", 0) in (0, 4) else [ctx.attr("7"), -1])
    result = b.apply("Add", result, layers.unary(b, bias, "Affine", ctx.attr("1", 1))) if bias else result
    result = layers.unary(b, result, "Affine", ctx.attr("0", 1))
    return b.transposed(result, [0, 2, 1]) if ctx.attr("14", 0) else result


@LOWERINGS.register("MultiHeadAttention", "0 1 2 3 4 5 6")
def _attention(b: DeployedBuilder, ctx: Context) -> Value:
    width, heads, given = ctx.attr("0"), ctx.attr("1", 1), list(ctx.inputs)
    mask = given.pop() if ctx.attr("5", 0) else None

    def projected(x: Value, name: str, *shape: int) -> Value:
        return layers.dense(b, x, ctx.weight(name, shape), ctx.weight(f"{name}_bias"))

    q, k, v = (
        b.transposed(layers.reshape(b, projected(x, name, width, -1), [0, 0, heads, width // heads]), [0, 2, 1, 3])
        for name, x in zip("qkv", [*given, given[-1], given[-1]], strict=False)
    )
    mixed = b.transposed(layers.attention(b, (q, k, v), mask, ctx.attr("6", None)), [0, 2, 1, 3])
    return projected(layers.reshape(b, mixed, [0, 0, width]), "out", -1, width)


@LOWERINGS.register("Embed", "0 1 2 3")
def _embedding(b: DeployedBuilder, ctx: Context) -> Value:
    rows = layers.gather(b, ctx.weight("weight", [-1, ctx.attr("0")]), ctx.input, 0)
    return b.apply("Add", rows, ctx.weight("bias")) if "bias" in ctx.op.stored else rows


@LOWERINGS.register("BatchNorm", "0 1")
def _batch_norm(b: DeployedBuilder, ctx: Context) -> str:
    parameters = [ctx.weight(name) for name in ("scale", "bias", "mean", "variance")]
    return channelwise.batch_norm(ctx, ctx.x, channelwise.vectors(ctx, parameters), ctx.attr("1", 0))


def _affine(ctx: Context) -> list[Any]:
    return [ctx.weight(name) if name in ctx.op.stored else None for name in ("scale", "bias")]


@LOWERINGS.register("Scale Bias", "0 1")
def _scale(b: DeployedBuilder, ctx: Context) -> Value:
    return layers.scaled(b, *ctx.inputs, *([] if ctx.given(1) else _affine(ctx)))


@LOWERINGS.register("LayerNorm RMSNorm", "0 1 2")
def _layer_norm(b: DeployedBuilder, ctx: Context) -> Value:
    sizes: Any = ctx.sizes
    axes = next(n for n in range(1, ctx.rank) if None in sizes[-n:] or math.prod(sizes[-n:]) == ctx.attr("0"))
    epsilon, (scale, bias) = ctx.attr("1", 1e-3), _affine(ctx)
    if ctx.kind == "LayerNorm":
        return layers.layer_norm(b, ctx.input, axes, epsilon, scale, bias)
    x = layers.normalised(b, ctx.input, range(-axes, 0), epsilon, centre=False)
    return b.apply("Mul", x, scale.reshaped(sizes[-axes:])) if scale else x


@LOWERINGS.register("InstanceNorm", "0 1 2")
def _instance_norm(b: DeployedBuilder, ctx: Context) -> Value:
    (scale, bias), ones = _affine(ctx), np.ones(ctx.attr("0"), np.float32)
    return b.apply(
        "InstanceNormalization", ctx.input, scale or ones, bias or 0 * ones, epsilon=float(ctx.attr("1", 1e-3))
    )


@LOWERINGS.register("Pooling Pooling1D", "0 1 2 3 4 5 6 7 8 11 12 13 14 15 18")
def _pool(b: DeployedBuilder, ctx: Context) -> Value:
    op, mode = "AveragePool" if ctx.attr("0", 0) else "MaxPool", ctx.attr("5", 0)
    if ctx.attr("4", 0):
        return b.apply("Flatten", b.apply(f"Global{op}", ctx.input))
    if not ctx.attr("7", 0):
        pads = {2: "SAME_UPPER", 3: "SAME_LOWER"}.get(mode) or _pads(ctx, "3", "13", "14", "15")
        return layers.pool(ctx, op, _spatial(ctx, 1, 0), _spatial(ctx, 2, 1), pads, not mode, ctx.attr("6", 0))
    if (wanted := _spatial(ctx, 8, 0)) == [1] * len(wanted):
        return b.apply(f"Global{op}", ctx.input)
    kernel, rests = zip(*map(divmod, shaping.known_sizes(b, ctx.x, 2), wanted), strict=True)
    if any(rests):
        raise Unsupported("its adaptive windows differ in size")
    return layers.pool(ctx, op, kernel, kernel, [0, 0] * len(kernel))


@LOWERINGS.register("BinaryOp", "0 1 2")
def _binary(b: DeployedBuilder, ctx: Context) -> Value:
    kind = ctx.attr("0", 0)
    x, y = (ctx.input, b.scalar(ctx.attr("2", 0), ctx.input)) if ctx.attr("1", 0) else ctx.inputs

    def spread(value: Value, other: Value) -> Value:
        """A blob with fewer axes lies along the outer ones. Only a vector that does not fit there is a row."""
        own, whole = b.sizes(value) or (), b.sizes(other) or ()
        is_row = len(own) == 2 < len(whole) and own[1] != whole[1] and None not in (own[1], whole[1])
        return value if is_row else b.aligned(value, 0, len(whole) or 1)

    x, y = spread(x, y), spread(y, x)
    return layers.binary(b, _BINARY[kind], *((y, x) if kind > 6 else (x, y)))


@LOWERINGS.register("Eltwise", "0 1")
def _eltwise(b: DeployedBuilder, ctx: Context) -> Value:
    op = ("Mul", "Add", "Max")[ctx.attr("0", 0)]
    return layers.eltwise(b, op, ctx.inputs, ctx.attr("1", None) if op == "Add" else None)


@LOWERINGS.register("Interp", "0 1 2 3 4 5 6 9")
def _resize(b: DeployedBuilder, ctx: Context) -> Value:
    mode, count = {1: "nearest", 2: "linear", 3: "cubic"}[ctx.attr("0")], ctx.rank - 2
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if ctx.attr("6", 0) else "half_pixel"
    if sizes := _computed(ctx, "9"):
        return layers.resized(ctx, mode, coordinates, sizes[::-1])
    if like := ctx.given(1):
        known: Any = (b.sizes(like) or (None,))[-count:]
        return layers.resized(ctx, mode, coordinates, b.apply("Shape", like, start=2) if None in known else known)
    if all(sizes := [ctx.attr(key, 0) for key in "34"][-count:]):
        return layers.resized(ctx, mode, coordinates, sizes)
    return layers.resized(ctx, mode, coordinates, scales=[ctx.attr(key, 1) for key in "12"][-count:])


@LOWERINGS.register("Slice", "0 1 2")
def _split(b: DeployedBuilder, ctx: Context) -> list[Value]:
    axis, count, sizes = _axis(ctx.attr("1", 0)), len(ctx.op.outputs), list[int]()
    if (cuts := ctx.attr("2", None)) is not None:
        spans = zip([0, *cuts], [*cuts, layers.END], strict=True)
        return [layers.sliced(b, ctx.input, [start], [stop], [axis]) for start, stop in spans]
    whole: Any = ctx.sizes[axis]
    if whole is None and set(ctx.attr("0")) == {OPEN}:
        return b.split(ctx.input, axis, count)
    for index, size in enumerate(ctx.attr("0")):
        sizes.append((whole - sum(sizes)) // (count - index) if size == OPEN else size)
    return b.split(ctx.input, axis, count, sizes)


@LOWERINGS.register("Crop", "0 1 2 3 4 5 6 7 8 9 10 11 19 20 21")
def _crop(b: DeployedBuilder, ctx: Context) -> Value:
    if starts := _computed(ctx, "19") or ctx.attr("9", None):
        stops = [layers.END if stop == OPEN else stop for stop in _computed(ctx, "20") or ctx.attr("10")]
        axes = map(_axis, _computed(ctx, "21") or ctx.attr("11", None) or range(len(starts)))
        return layers.sliced(b, ctx.input, [0 if start == OPEN else start for start in starts], stops, list(axes))
    spans, like = [], shaping.known_sizes(b, ctx.inputs[1].name) if ctx.given(1) else ()
    for index in range(min(ctx.rank - 1, 3)):  # the width, the height and the channels
        start, size, tail = (ctx.attr(str(index + offset), 0) for offset in (0, 3, 6))
        size = like[-1 - index] if index < len(like) else size
        spans.append((start, start + size if size > 0 else -tail or layers.END, -1 - index))
    return layers.sliced(b, ctx.input, *zip(*spans, strict=True))


@LOWERINGS.register("Padding", "0 1 2 3 4 5 7 8")
def _pad(b: DeployedBuilder, ctx: Context) -> Value:
    starts, ends = ([0, 0, *(ctx.attr(key, 0) for key in keys)][-ctx.rank :] for keys in ("702", "813"))
    return layers.padded(ctx, starts, ends, ("constant", "edge", "reflect")[ctx.attr("4", 0)], ctx.attr("5", 0))


@LOWERINGS.register("Permute", "0")
def _transpose(b: DeployedBuilder, ctx: Context) -> Value:
    """The permutations are numbered in lexicographic order."""
    return b.transposed(ctx.input, [0, *list(permutations(range(1, ctx.rank)))[ctx.attr("0", 0)]])


@LOWERINGS.register("Reshape", "0 1 2 6 11 12 13")
def _reshape(b: DeployedBuilder, ctx: Context) -> Value:
    inner_first = _computed(ctx, "6") or [
        size for key in ("0", "1", "11", "2") if (size := ctx.attr(key, OPEN)) != OPEN
    ]
    if ctx.attr("13", NO_BATCH) != NO_BATCH and (ctx.attr("13") or inner_first.pop() != 1):
        raise Unsupported("it moves values into the batch")
    kept: Any = (*ctx.sizes[:0:-1], 1, 1, 1)
    return layers.reshape(b, ctx.input, [1, *[size or kept[i] for i, size in enumerate(inner_first)][::-1]])


@LOWERINGS.register("Squeeze", "0 1 2 3")
def _squeeze(b: DeployedBuilder, ctx: Context) -> Value:
    flagged = [-1 - index for index in range(ctx.rank - 1) if ctx.attr(str(index), 0)]
    axes = [axis for axis in [*map(_axis, ctx.attr("3", []))] or flagged if ctx.sizes[axis] in (1, None)]
    axes = axes[: ctx.rank - 2]  # a blob keeps one axis
    return layers.squeeze(b, ctx.input, axes) if axes else ctx.input


@LOWERINGS.register("Reduction", "0 1 2 3 4 5")
def _reduction(b: DeployedBuilder, ctx: Context) -> Value:
    axes = range(1, ctx.rank) if ctx.attr("1", 1) else [*map(_axis, ctx.attr("3"))]
    x = layers.reduced(b, f"Reduce{_REDUCTIONS[ctx.attr('0', 0)]}", ctx.input, axes, ctx.attr("4", 0))
    return layers.unary(b, x if b.rank(x) > 1 else layers.reshape(b, x, [1, 1]), "Affine", ctx.attr("2", 1))


@LOWERINGS.register("ShuffleChannel", "0 1")
def _shuffle(b: DeployedBuilder, ctx: Context) -> str:
    channels: Any = ctx.channels
    return shaping.shuffle_channels_of_any_size(
        ctx, channels // ctx.attr("0") if ctx.attr("1", 0) else ctx.attr("0", 1)
    )


@LOWERINGS.register("Power", "0 1 2")
def _power(b: DeployedBuilder, ctx: Context) -> Value:
    x = layers.unary(b, ctx.input, "Affine", ctx.attr("1", 1), ctx.attr("2", 0))
    return x if ctx.attr("0", 1) == 1 else b.apply("Pow", x, floats(ctx.attr("0")))


@LOWERINGS.register("LRN", "0 1 2 3 4")
def _lrn(b: DeployedBuilder, ctx: Context) -> Value:
    if ctx.attr("0", 0):
        raise Unsupported("it normalises within each channel")
    alpha, beta, bias = (float(ctx.attr(*each)) for each in (("2", 1), ("3", 0.75), ("4", 1)))
    return b.apply("LRN", ctx.input, size=ctx.attr("1", 5), alpha=alpha, beta=beta, bias=bias)


def _with_parameters(kind: str, function: str, *defaults: float) -> None:
    def lowering(b: Any, ctx: Context) -> Value:
        return layers.unary(b, ctx.input, function, *(ctx.attr(str(i), each) for i, each in enumerate(defaults)))

    LOWERINGS.add(kind, lowering, " ".join(map(str, range(len(defaults)))))


_with_parameters("ReLU", "LeakyRelu", 0)
_with_parameters("Clip", "Clip", -np.inf, np.inf)
_with_parameters("ELU", "Elu", 0.1)
_with_parameters("HardSigmoid", "HardSigmoid", 0.2, 0.5)
_with_parameters("HardSwish", "HardSwish", 0.2, 0.5)
_with_parameters("Dropout", "Affine", 1)
LOWERINGS.add("GELU", lambda b, ctx: layers.unary(b, ctx.input, "TanhGelu" if ctx.attr("0", 0) else "Gelu"), "0")
LOWERINGS.add("UnaryOp", lambda b, ctx: layers.unary(b, ctx.input, _UNARY[ctx.attr("0", 0)]), "0")
LOWERINGS.add("PReLU", lambda b, ctx: layers.prelu(b, ctx.input, ctx.weight("slope")), "0")
LOWERINGS.add("Softmax", lambda b, ctx: layers.along(b, "Softmax", ctx.input, _axis(ctx.attr("0", 0))), "0 1")
LOWERINGS.add("Split", lambda b, ctx: [ctx.input] * len(ctx.op.outputs))
LOWERINGS.add("Concat", lambda b, ctx: b.concat(ctx.inputs, _axis(ctx.attr("0", 0))), "0")
LOWERINGS.add("Flatten", lambda b, ctx: b.apply("Flatten", ctx.input))
LOWERINGS.add("ExpandDims", lambda b, ctx: b.apply("Unsqueeze", ctx.input, integers([*map(_axis, ctx.attr("3"))])), "3")
LOWERINGS.add("MatMul", lambda b, ctx: layers.matmul(b, ctx.input, ctx.inputs[1], False, ctx.attr("0", 0)), "0")
LOWERINGS.add("SDPA", lambda b, ctx: layers.attention(b, ctx.inputs[:3], ctx.given(3), ctx.attr("6", 0)), "5 6")
LOWERINGS.add(
    "GroupNorm",
    lambda b, ctx: layers.group_norm(b, ctx.input, ctx.attr("0", 1), ctx.attr("2", 1e-3), *_affine(ctx)),
    "0 1 2 3",
)
LOWERINGS.add(
    "PixelShuffle",
    lambda b, ctx: b.add("DepthToSpace", ctx.x, blocksize=ctx.attr("0", 1), mode=("CRD", "DCR")[ctx.attr("1", 0)]),
    "0 1",
)
LOWERINGS.add(
    "MemoryData",
    lambda b, ctx: ctx.weight("data", [1, *(size for key in ("2", "11", "1", "0") if (size := ctx.attr(key, 0)))]),
    "0 1 2 11 21",
)
