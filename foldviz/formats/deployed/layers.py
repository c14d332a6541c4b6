"""Layers that the deployed formats have in common, whatever they call them. Values keep their layout if they can."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from foldviz.formats.deployed.builder import DeployedBuilder
from foldviz.formats.deployed.program import OperatorContext
from foldviz.formats.lowering import LoweringTable, Unsupported, Value, floats, integers, pointwise, shaping
from foldviz.formats.lowering.windows import same_padding
from foldviz.graph import Array, Tensor

Table = LoweringTable[OperatorContext]
END = 2**62  # past any axis

# Functions that are not one operator in the builder's opset.
_SPELT_OUT: dict[str, Callable[..., str]] = {
    "Clip": pointwise.clip,
    "Swish": pointwise.swish,
    "Mish": pointwise.mish,
    "TanhGelu": pointwise.tanh_gelu,
    "Gelu": lambda b, x: b.add(  # halved first, since a last factor would be offered as a fold
        "Mul", b.add("Mul", x, floats(0.5)), b.add("Add", b.add("Erf", b.add("Div", x, floats(2**0.5))), floats(1))
    ),
    "Square": lambda b, x: b.add("Mul", x, x),
    "Rsqrt": lambda b, x: b.add("Reciprocal", b.add("Sqrt", x)),
    "Affine": pointwise.scale_shift,
    "LeakyRelu": lambda b, x, alpha: b.add("LeakyRelu", x, alpha=float(alpha)) if alpha else b.add("Relu", x),
    "Elu": lambda b, x, alpha=1: b.add("Elu", x, alpha=float(alpha)),
    "HardSigmoid": lambda b, x, alpha=1 / 6, beta=0.5: b.add("HardSigmoid", x, alpha=float(alpha), beta=float(beta)),
}


def unary(builder: DeployedBuilder, x: Value, function: str, *parameters: float) -> Value:
    """An ONNX operator by its name, one of `_SPELT_OUT`, or with no name, nothing."""
    if not function:
        return x
    if function == "HardSwish" and parameters and not np.allclose(parameters, (1 / 6, 0.5), rtol=1e-6):
        return builder.elementwise("Mul", x, unary(builder, x, "HardSigmoid", *parameters))
    tensor, spelt = builder.tensor(x, x.moved), _SPELT_OUT.get(function)
    return Value(spelt(builder, tensor, *parameters) if spelt else builder.add(function, tensor), moved=x.moved)


def binary(builder: DeployedBuilder, function: str, x: Value, y: Value) -> Value:
    if function == "SquaredDifference":
        return unary(builder, builder.elementwise("Sub", x, y), "Square")
    if function == "NotEqual":
        return builder.elementwise("Not", builder.elementwise("Equal", x, y))
    if function == "FloorDiv":
        quotient = builder.elementwise("Div", x, y)
        return unary(builder, quotient, "Floor" if builder.dtype(x).kind == "f" else "")
    return builder.elementwise(function, x, builder.as_type(y, builder.dtype(x)))


def eltwise(builder: DeployedBuilder, op: str, values: Sequence[Value], factors: Sequence[float] | None) -> Value:
    """Caffe's layer, which scales each operand first."""
    terms = zip(values, factors or [1] * len(values), strict=True)
    return reduce(partial(builder.apply, op), [unary(builder, x, "Affine", factor) for x, factor in terms])


def add_functions(table: Table, unaries: str, binaries: str = "") -> None:
    """Each name is a format's own, followed by `:` and the function's if that is another."""
    for kind, function in named(unaries).items():
        table.add(kind, lambda _, ctx, f=function: unary(ctx.builder, ctx.input, f))  # type: ignore[misc]
    for kind, function in named(binaries).items():
        table.add(kind, lambda _, ctx, f=function: binary(ctx.builder, f, *ctx.inputs))  # type: ignore[misc]


def named(pairs: str) -> dict[str, str]:
    return {pair.partition(":")[0]: pair.rpartition(":")[2] for pair in pairs.split()}


def numbered(names: str, first: int = 0) -> dict[int, str]:
    return dict(enumerate(names.split(), first))


def constant(name: str, values: Any, dtype: Any = np.float32) -> Value:
    return Value(name, Tensor(np.asarray(values, dtype)))


def padding(ctx: OperatorContext, pads: Sequence[int] | str, spans: Sequence[int], strides: Sequence[int]) -> Any:
    """The attribute for `pads`, which has the starts and then the ends, or is SAME_UPPER or SAME_LOWER."""
    if not isinstance(pads, str):
        return {"pads": list(pads)}
    found = same_padding(ctx.spatial_sizes(len(spans)), spans, strides)
    if "pads" not in found:
        return {"auto_pad": pads}
    return found if pads == "SAME_UPPER" else {"pads": found["pads"][len(spans) :] + found["pads"][: len(spans)]}


def convolution(
    ctx: OperatorContext,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int] | str,
    group: int = 1,
    output_padding: Sequence[int] | None = None,
) -> Value:
    """The weight is in ONNX's layout. With `output_padding`, the convolution is a transposed one."""
    builder = ctx.builder
    kernel: Any = list((builder.sizes(weight) or ())[2:])
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    attrs = {"kernel_shape": kernel, "strides": list(strides), "dilations": list(dilations), "group": group}
    if output_padding is None:
        attrs |= padding(ctx, pads, spans, strides)
    else:
        attrs |= {"auto_pad": pads} if isinstance(pads, str) else {"pads": list(pads)}
        attrs |= {"output_padding": list(output_padding)} if any(output_padding) else {}
    operands = [ctx.x, *(builder.tensor(value) for value in (weight, bias) if value)]
    return ctx.value(builder.add("Conv" if output_padding is None else "ConvTranspose", *operands, **attrs))


def transposed_kernel(builder: DeployedBuilder, weight: Value, group: int) -> Value:
    """From (outputs, inputs per group, ...) to ONNX's (inputs, outputs per group, ...)."""
    outputs, inputs, *kernel = map(int, builder.sizes(weight) or ())  # type: ignore[arg-type]
    if group == 1:
        return builder.transposed(weight, [1, 0, *range(2, 2 + len(kernel))])
    grouped = builder.transposed(weight.reshaped([group, outputs // group, inputs, -1]), [0, 2, 1, 3])
    return grouped.reshaped([group * inputs, outputs // group, *kernel])


def dense(builder: DeployedBuilder, x: Value, weight: Value, bias: Value | None) -> Value:
    """Along the last axis. The weight is (outputs, inputs)."""
    if builder.rank(x) == 2:
        return builder.apply("Gemm", x, *filter(None, (weight, bias)), transB=1)
    product = builder.apply("MatMul", x, builder.transposed(weight, [1, 0]))
    return builder.apply("Add", product, bias) if bias else product


def matmul(builder: DeployedBuilder, x: Value, y: Value, swap_x: bool, swap_y: bool) -> Value:
    def swapped(value: Value) -> Value:
        rank = builder.rank(value)
        return builder.transposed(value, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else value

    return builder.apply("MatMul", swapped(x) if swap_x else x, swapped(y) if swap_y else y)


def attention(builder: DeployedBuilder, qkv: Sequence[Value], mask: Value | None, scale: Value | float | None) -> Value:
    q, k, v = qkv
    width: Any = (builder.sizes(q) or ())[-1]
    factor = scale if isinstance(scale, Value) else floats(scale or 1 / math.sqrt(width))
    scores = builder.apply("Mul", matmul(builder, q, k, False, True), factor)
    if mask and builder.dtype(mask).kind == "b":
        scores = builder.apply("Where", mask, scores, floats(-np.inf))
    elif mask:
        scores = builder.apply("Add", scores, mask)
    return builder.apply("MatMul", builder.apply("Softmax", scores, axis=-1), v)


def pool(
    ctx: OperatorContext,
    op: str,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int] | str,
    ceil: bool = False,
    inclusive: bool = False,
) -> Value:
    attrs = padding(ctx, pads, kernel, strides) | {"ceil_mode": 1 if ceil and max(strides) > 1 else None}
    attrs |= {"count_include_pad": 1} if inclusive and op == "AveragePool" else {}
    return ctx.value(ctx.builder.add(op, ctx.x, kernel_shape=list(kernel), strides=list(strides), **attrs))


def reduced(builder: DeployedBuilder, op: str, x: Value, axes: Sequence[int], keep: bool) -> Value:
    if not axes:  # ONNX would take that for all of them
        return x
    rank = builder.rank(x)
    own = sorted(builder.axis(x, axis) % rank for axis in axes)
    if op == "ReduceMean" and rank > 3 and own == list(range(2, rank)):
        pooled = builder.add("GlobalAveragePool", builder.tensor(x, x.moved))
        return Value(pooled, moved=x.moved) if keep else Value(builder.add("Flatten", pooled))
    moved = x.moved and keep
    return Value(pointwise.reduction(builder, op, builder.tensor(x, moved), own if moved else axes, keep), moved=moved)


def along(builder: DeployedBuilder, op: str, x: Value, axis: int) -> Value:
    return builder.apply(op, x, moved=x.moved, axis=builder.axis(x, axis))


def layer_norm(
    builder: DeployedBuilder, x: Value, axes: int, epsilon: float, scale: Value | None = None, bias: Value | None = None
) -> Value:
    """Over the last so many axes."""
    sizes: Any = (builder.sizes(x) or ())[-axes:]
    if scale is None and None in sizes:
        return normalised(builder, x, range(-axes, 0), epsilon)
    shape = [-1] if axes == 1 else sizes
    parameters = (v.reshaped(shape) for v in (scale or constant(f"{x.name}.ones", np.ones(sizes)), bias) if v)
    return builder.apply("LayerNormalization", x, *parameters, axis=-axes, epsilon=float(epsilon))


def normalised(builder: DeployedBuilder, x: Value, axes: Sequence[int], epsilon: float, centre: bool = True) -> Value:
    def mean(value: Value) -> Value:
        return builder.apply("ReduceMean", value, axes=list(axes))

    x = builder.apply("Sub", x, mean(x)) if centre else x
    deviation = builder.apply("Sqrt", builder.apply("Add", mean(builder.apply("Mul", x, x)), floats(epsilon)))
    return builder.apply("Div", x, deviation)


def group_norm(builder: DeployedBuilder, x: Value, groups: int, epsilon: float, *affine: Value) -> Value:
    """As PyTorch exports it. `affine` is a scale and a bias for each channel."""
    grouped = builder.apply("Reshape", x, integers([0, groups, -1]))
    ones = np.ones(groups, np.float32)
    normal = builder.apply("InstanceNormalization", grouped, ones, 0 * ones, epsilon=float(epsilon))
    result = builder.apply("Reshape", normal, builder.apply("Shape", x))
    builder.assume(result.name, builder.sizes(x))
    return scaled(builder, result, *affine)


def scaled(builder: DeployedBuilder, x: Value, scale: Value | None = None, bias: Value | None = None) -> Value:
    """With one number for each channel, on axis 1."""
    for op, operand in (("Mul", scale), ("Add", bias)):
        x = builder.apply(op, x, builder.aligned(operand, 1, builder.rank(x))) if operand else x
    return x


def prelu(builder: DeployedBuilder, x: Value, slope: Value) -> Value:
    """On axis 1."""
    if slope.constant and slope.constant.size == 1 and not builder.is_narrow(slope):
        return unary(builder, x, "LeakyRelu", *builder.numbers(slope))
    return builder.apply("PRelu", x, builder.aligned(slope, 1, builder.rank(x)) if builder.rank(slope) == 1 else slope)


def reshape(builder: DeployedBuilder, x: Value, shape: Value | Sequence[int]) -> Value:
    """A size of 0 keeps the input's, and -1 is inferred."""
    if isinstance(shape, Value) and not shape.constant:
        result = builder.apply("Reshape", x, builder.indices(shape))
        if builder.sizes(result) is None and isinstance(rank := (builder.sizes(shape) or [None])[0], int):
            builder.assume(result.name, [None] * rank, builder.dtype(x))
        return result
    sizes = builder.numbers(shape) if isinstance(shape, Value) else list(shape)
    per_channel = x.name in builder.grids and builder.grids[x.name].scale.size > 1  # its scales need their axis
    if x.constant and 0 not in sizes and not per_channel:
        return x.reshaped(sizes)
    return builder.apply("Reshape", x, integers(sizes))


def squeeze(builder: DeployedBuilder, x: Value, axes: Sequence[int]) -> Value:
    """With no axes, all those of size 1."""
    return builder.apply("Squeeze", x, *([integers(axes)] if axes else []))


def stack(builder: DeployedBuilder, values: Sequence[Value], axis: int) -> Value:
    return builder.concat([builder.apply("Unsqueeze", value, integers([axis])) for value in values], axis)


def unstack(builder: DeployedBuilder, x: Value, axis: int, count: int) -> list[Value]:
    return [squeeze(builder, part, [axis]) for part in builder.split(x, axis, count)]


def split(builder: DeployedBuilder, x: Value, axis: int, count: int, sizes: Sequence[int] = ()) -> list[Value]:
    """A size of -1 takes the rest."""
    whole: Any = (builder.sizes(x) or ())[axis] if -1 in sizes else 0
    return builder.split(x, axis, count, [whole - sum(sizes) - 1 if size == -1 else size for size in sizes])


def sliced(
    builder: DeployedBuilder,
    x: Value,
    starts: Sequence[int],
    stops: Sequence[int],
    axes: Sequence[int],
    steps: Sequence[int] | None = None,
) -> Value:
    sizes = builder.sizes(x) or (None,) * (max(axes, default=0) + 1)
    spans = [
        (start, stop, builder.axis(x, axis), step)
        for start, stop, axis, step in zip(starts, stops, axes, steps or [1] * len(axes), strict=True)
        if (start, step) != (0, 1) or stop < (size if isinstance(size := sizes[axis], int) else 2**31 - 1)
    ]
    return builder.apply("Slice", x, *map(integers, zip(*spans, strict=True)), moved=x.moved) if spans else x


def sized_slice(builder: DeployedBuilder, x: Value, begin: Value, size: Value) -> Value:
    """TensorFlow's Slice, in which a size of -1 takes the rest."""
    starts, sizes = builder.numbers(begin), builder.numbers(size)
    stops = [END if length < 0 else start + length for start, length in zip(starts, sizes, strict=True)]
    return sliced(builder, x, starts, stops, range(len(starts)))


def strided_slice(ctx: OperatorContext, begin: int, end: int, ellipsis: int, new_axis: int, shrink: int) -> Value:
    """TensorFlow's. The operands are the starts, the stops and perhaps the steps, and each mask has a bit for each."""
    builder, spans, dropped, added, axis, kept = ctx.builder, [], [], [], 0, 0
    starts, stops = ctx.numbers(1), ctx.numbers(2)
    steps = ctx.numbers(3) if ctx.given(3) else [1] * len(starts)
    for index, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << index
        if ellipsis & bit:
            passed = ctx.rank - (len(starts) - 1 - new_axis.bit_count())
            axis, kept = axis + passed, kept + passed
        elif new_axis & bit:
            added.append(kept)
            kept += 1
        elif shrink & bit:
            spans.append((start, start + 1 or END, axis, 1))
            dropped.append(axis)
            axis += 1
        else:
            first, last = (0, END) if step > 0 else (-1, -END)
            spans.append((first if begin & bit else start, last if end & bit else stop, axis, step))
            axis, kept = axis + 1, kept + 1
    x = sliced(builder, ctx.input, *zip(*spans, strict=True)) if spans else ctx.input
    x = squeeze(builder, x, dropped) if dropped else x
    return builder.apply("Unsqueeze", x, integers(added)) if added else x


def padded(
    ctx: OperatorContext, starts: Sequence[int], ends: Sequence[int], mode: str = "constant", value: float = 0
) -> Value:
    if mode not in ("constant", "reflect", "edge"):
        raise Unsupported(f"ONNX has no {mode} padding")
    builder, rank = ctx.builder, len(starts)
    moved = ctx.input.moved or (ctx.channels_last and rank == 4 and not starts[-1] and not ends[-1])
    order = [0, rank - 1, *range(1, rank - 1)] if moved else range(rank)
    pads = integers([side[axis] for side in (starts, ends) for axis in order])
    filler = [builder.scalar(value, ctx.input)] if value else []
    return builder.apply("Pad", ctx.input, pads, *filler, moved=moved, mode=mode)


def resized(
    ctx: OperatorContext,
    mode: str,
    coordinates: str,
    sizes: Value | Sequence[int] = (),
    scales: Sequence[float] = (),
    **attrs: Any,
) -> Value:
    """`sizes` or `scales` are those of the spatial axes."""
    builder = ctx.builder
    attrs = {"nearest_mode": "floor" if mode == "nearest" else None} | attrs
    attrs |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    if scales:
        return ctx.value(builder.add("Resize", ctx.x, "", floats([1, 1, *scales]), **attrs))
    wanted: str | Array = builder.indices(sizes) if isinstance(sizes, Value) else integers(sizes)
    leading: Any = (builder.shape(ctx.x) or (None,))[:2]
    if not isinstance(wanted, str) and None not in leading:
        return ctx.value(builder.add("Resize", ctx.x, "", "", integers([*leading, *wanted]), **attrs))
    result = shaping.resize(builder, ctx.x, wanted, 2, **attrs)
    builder.assume(result, [*leading, *([None] * (ctx.rank - 2) if isinstance(wanted, str) else wanted.tolist())])
    return ctx.value(result)


def shape_of(ctx: OperatorContext, dtype: Any) -> Value:
    if all(isinstance(size, int) for size in ctx.sizes):
        return constant(ctx.op.name, ctx.sizes, dtype)
    return ctx.builder.cast(ctx.builder.apply("Shape", ctx.input), np.dtype(dtype))


def gather(builder: DeployedBuilder, x: Value, indices: Value, axis: int) -> Value:
    return builder.apply("Gather", x, builder.indices(indices) if indices.constant else indices, axis=axis)


def arg_extreme(ctx: OperatorContext, op: str, axis: int) -> Value:
    dtype = ctx.declared[ctx.op.outputs[0]].dtype
    found = ctx.builder.apply(op, ctx.input, axis=axis, keepdims=0)
    return ctx.builder.cast(found, dtype if dtype.kind == "i" else np.dtype(np.int32))
