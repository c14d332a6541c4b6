"""Activations, arithmetic, matrix products and reductions."""

import math
from collections.abc import Callable

import numpy as np

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, channelwise, floats, integers, pointwise
from foldviz.formats.paddle.ops.context import PaddleContext, lowers

_UNARY = {op.lower(): op for op in ("Relu", "Sigmoid", "Tanh", "Softsign", "Abs", "Exp", "Log", "Sqrt", "Erf", "Sin")}
_UNARY |= {op.lower(): op for op in ("Cos", "Floor", "Ceil", "Reciprocal")} | {"logical_not": "Not"}
_BINARY = {f"elementwise_{op.lower()}": op for op in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mod")}
_BINARY |= {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "remainder": "Mod"}
_BINARY |= {"maximum": "Max", "minimum": "Min", "equal": "Equal", "logical_and": "And", "logical_or": "Or"}
_BINARY |= {f"{op.lower()}_than": op for op in ("Less", "Greater")}
_BINARY |= {f"{op.lower()}_equal": f"{op}OrEqual" for op in ("Less", "Greater")}


def _hard_swish(builder: LayoutBuilder, x: str, ctx: PaddleContext) -> str:
    if (ctx.attr("threshold", 6), ctx.attr("scale", 6), ctx.attr("offset", 3)) != (6, 6, 3):
        raise Unsupported("foldviz implements only its usual threshold, scale and offset")
    return builder.add("HardSwish", x)


def _gelu(builder: LayoutBuilder, x: str, ctx: PaddleContext) -> str:
    if ctx.attr("approximate", False):
        return pointwise.tanh_gelu(builder, x)
    error = builder.add("Erf", builder.add("Mul", x, floats(math.sqrt(0.5))))
    return builder.add("Mul", x, pointwise.scale_shift(builder, error, 0.5, 0.5))


def _soft(builder: LayoutBuilder, x: str, ctx: PaddleContext) -> str:
    """Past its threshold, softplus(x) is taken as x. From the usual 20 on, float32 cannot tell the two apart."""
    if ctx.attr("threshold|lambda", 20) < 17:
        raise Unsupported("foldviz does not implement so low a threshold")
    if ctx.kind == "mish":
        return pointwise.mish(builder, x)
    beta = ctx.attr("beta", 1)
    return pointwise.scale_shift(builder, builder.add("Softplus", pointwise.scale_shift(builder, x, beta)), 1 / beta)


def _hard_sigmoid(builder: LayoutBuilder, x: str, ctx: PaddleContext) -> str:
    return builder.add("HardSigmoid", x, alpha=ctx.attr("slope", 0.2), beta=ctx.attr("offset", 0.5))


_ACTIVATIONS: dict[str, Callable[[LayoutBuilder, str, PaddleContext], str]] = {
    "relu6": lambda builder, x, ctx: pointwise.clip(builder, x, 0, ctx.attr("threshold", 6)),
    "leaky_relu": lambda builder, x, ctx: builder.add("LeakyRelu", x, alpha=ctx.attr("alpha|negative_slope", 0.02)),
    "elu": lambda builder, x, ctx: builder.add("Elu", x, alpha=ctx.attr("alpha", 1.0)),
    "selu": lambda builder, x, ctx: builder.add("Selu", x, alpha=ctx.attr("alpha"), gamma=ctx.attr("scale")),
    "square": lambda builder, x, ctx: builder.add("Mul", x, x),
    "rsqrt": lambda builder, x, ctx: builder.add("Reciprocal", builder.add("Sqrt", x)),
    "gelu": _gelu,
    **dict.fromkeys(
        ("brelu", "hardtanh"), lambda b, x, ctx: pointwise.clip(b, x, ctx.attr("t_min"), ctx.attr("t_max"))
    ),
    **dict.fromkeys(("swish", "silu"), lambda builder, x, ctx: pointwise.swish(builder, x, ctx.attr("beta", 1))),
    **dict.fromkeys(("hard_swish", "hardswish"), _hard_swish),
    **dict.fromkeys(("hard_sigmoid", "hardsigmoid"), _hard_sigmoid),
    **dict.fromkeys(("softplus", "mish"), _soft),
}


@lowers(" ".join(_UNARY))
def unary(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x = builder.as_type(ctx.input, bool) if ctx.kind == "logical_not" else ctx.input
    return builder.elementwise(_UNARY[ctx.kind], x)


@lowers(" ".join(_ACTIVATIONS), "alpha negative_slope beta scale slope offset threshold lambda t_min t_max approximate")
def activation(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x = builder.as_type(ctx.input, np.float32)  # the lowerings have float32 constants
    result = Value(_ACTIVATIONS[ctx.kind](builder, builder.tensor(x, x.moved), ctx), moved=x.moved)
    return result if x is ctx.input else builder.cast(result, builder.dtype(ctx.input))


@lowers("prelu", "mode", operands="X Alpha")
def prelu(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    slope = ctx["Alpha"]
    if ctx.attr("mode") != "channel":
        return builder.elementwise("PRelu", ctx.input, slope)
    return channelwise.per_channel(ctx, "PRelu", ctx.input, builder.reshaped(slope, [-1]))


@lowers("clip", operands="X Min|min Max|max")
def clip(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    dtype = builder.dtype(ctx.input)
    widest = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    bounds = [min(max(ctx.number(slot), float(widest.min)), float(widest.max)) for slot in ("min", "max")]
    return builder.elementwise("Clip", ctx.input, *(builder.scalar(bound, ctx.input) for bound in bounds))


@lowers("pow", "y", operands="X FactorTensor|factor")
def power(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return builder.elementwise("Pow", ctx.input, builder.scalar(ctx.number("factor", ctx.attr("y", 1)), ctx.input))


@lowers("softmax log_softmax", "axis")
def softmax(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    kind = "Softmax" if ctx.kind == "softmax" else "LogSoftmax"
    return builder.elementwise(kind, ctx.input, axis=builder.axis(ctx.input, ctx.attr("axis", -1)))


@lowers(" ".join(_BINARY), "axis", operands="X Y")
def binary(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """`axis` is where the first axis of the operand with fewer lands in the other."""
    operands = [builder.as_type(x, bool) if ctx.kind.startswith("logical_") else x for x in (ctx.input, ctx["Y"])]
    if _BINARY[ctx.kind] == "Mod" and builder.dtype(ctx.input).kind == "f":
        raise Unsupported("foldviz implements it for integers only")
    if (axis := ctx.attr("axis", -1)) != -1:
        rank = max(map(builder.rank, operands))
        operands = [x if builder.rank(x) == rank else builder.aligned(x, axis, rank) for x in operands]
    return builder.elementwise(_BINARY[ctx.kind], *operands)


@lowers("elementwise_floordiv floor_divide", "axis", operands="X Y")
def floor_divide(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, y = ctx.input, ctx["Y"]
    if ctx.attr("axis", -1) != -1 or builder.dtype(x).kind == "f":
        raise Unsupported("foldviz implements it for integers only, with no axis")
    return builder.elementwise("Div", builder.elementwise("Sub", x, builder.elementwise("Mod", x, y)), y)


@lowers("desc.sum add_n")
def add_all(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return builder.elementwise("Sum", *ctx.slots["X"])


@lowers("where", operands="Condition X Y")
def where(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return builder.elementwise("Where", ctx["Condition"], ctx.input, ctx["Y"])


@lowers(
    "matmul matmul_v2 bmm",
    "transpose_X transpose_Y trans_x trans_y transpose_x transpose_y alpha head_number",
    operands="X Y",
)
def matmul(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    def operand(value: Value, flag: str) -> Value:
        if not ctx.attr(flag, False) or (rank := builder.rank(value)) < 2:
            return value
        return builder.transposed(value, [*range(rank - 2), rank - 1, rank - 2])

    if ctx.attr("head_number", 1) != 1:
        raise Unsupported("foldviz does not implement its option head_number")
    x, y = operand(ctx.input, "transpose_X|trans_x|transpose_x"), operand(ctx["Y"], "transpose_Y|trans_y|transpose_y")
    product, alpha = builder.apply("MatMul", x, y), ctx.attr("alpha", 1)
    return product if alpha == 1 else builder.apply("Mul", product, builder.scalar(alpha, x))


@lowers("mul", "x_num_col_dims y_num_col_dims scale_x scale_y scale_out", operands="X Y")
def flattening_matmul(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, kept = ctx.input, ctx.attr("x_num_col_dims", 1)
    if builder.rank(ctx["Y"]) != 2:
        raise Unsupported("foldviz implements it only for a weight with two axes")
    if builder.rank(x) > kept + 1:
        x = builder.apply("Reshape", x, integers([0] * kept + [-1]))
    return builder.apply("MatMul", x, ctx["Y"])


@lowers("linear_v2", "transpose_weight", operands="X Weight Bias")
def linear(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    weight = builder.transposed(ctx["Weight"], [1, 0]) if ctx.attr("transpose_weight", False) else ctx["Weight"]
    return builder.apply("Add", builder.apply("MatMul", ctx.input, weight), ctx["Bias"])


@lowers(
    "reduce_mean reduce_sum reduce_max reduce_min reduce_prod mean pir.sum max min prod",
    "axis reduce_all keep_dim keepdim in_dtype out_dtype dtype",
    operands="X dim",
)
def reduce(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, kind = ctx.input, f"Reduce{ctx.kind.removeprefix('reduce_').title()}"
    axes = [] if ctx.attr("reduce_all", False) else ctx.numbers("dim", ctx.attr("axis", []))
    if ctx.states_dtype:
        x = builder.as_type(x, ctx.dtype)
    elif kind == "ReduceSum" and builder.dtype(x).name in ("bool", "int32"):
        x = builder.cast(x, np.int64)
    keep = bool(ctx.attr("keep_dim|keepdim", False))
    axes = [builder.axis(x, axis) if keep else axis for axis in axes or range(builder.rank(x))]
    moved = x.moved and keep
    return Value(pointwise.reduction(builder, kind, builder.tensor(x, moved), axes, keep), moved=moved)


@lowers("p_norm", "porder axis keepdim epsilon")
def norm(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    if (order := ctx.attr("porder", 2)) not in (1, 2):
        raise Unsupported("foldviz implements only its orders 1 and 2")
    axis, keep = ctx.attr("axis", -1), ctx.attr("keepdim", False)
    return Value(pointwise.reduction(builder, f"ReduceL{order:.0f}", builder.tensor(ctx.input), [axis], keep))


@lowers("arg_max argmax", "keepdims dtype", operands="X axis")
def arg_max(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    result = builder.apply("ArgMax", ctx.input, axis=int(ctx.number("axis")), keepdims=int(ctx.attr("keepdims", False)))
    return builder.cast(result, ctx.dtype) if ctx.states_dtype and ctx.dtype != np.int64 else result


@lowers("top_k top_k_v2 topk", "axis largest sorted", operands="X K|k")
def top_k(builder: LayoutBuilder, ctx: PaddleContext) -> list[Value]:
    attrs = {"axis": ctx.attr("axis", -1), "largest": int(ctx.attr("largest", True))}
    operands = [builder.tensor(ctx.input), builder.tensor(ctx.indices("k"))]
    return [Value(name) for name in builder.node("TopK", operands, ["", ""], attrs=attrs)]
