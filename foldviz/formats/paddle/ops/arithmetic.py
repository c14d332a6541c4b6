"""Activations, arithmetic, matrix products and reductions."""

import math
from collections.abc import Callable

import numpy as np

from foldviz.formats import layers, lowering
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, floats, integers
from foldviz.formats.paddle.ops.call import Call, lowers

_UNARY = {op.lower(): op for op in ("Relu", "Sigmoid", "Tanh", "Softsign", "Abs", "Exp", "Log", "Sqrt", "Erf", "Sin")}
_UNARY |= {op.lower(): op for op in ("Cos", "Floor", "Ceil", "Reciprocal")} | {"logical_not": "Not"}
_BINARY = {
    kind: op
    for op, kinds in {
        "Add": "elementwise_add add",
        "Sub": "elementwise_sub subtract",
        "Mul": "elementwise_mul multiply",
        "Div": "elementwise_div divide",
        "Pow": "elementwise_pow",
        "Max": "elementwise_max maximum",
        "Min": "elementwise_min minimum",
        "Mod": "elementwise_mod remainder",
        "Equal": "equal",
        "Less": "less_than",
        "LessOrEqual": "less_equal",
        "Greater": "greater_than",
        "GreaterOrEqual": "greater_equal",
        "And": "logical_and",
        "Or": "logical_or",
    }.items()
    for kind in kinds.split()
}


def _hard_swish(flow: Flow, x: str, op: Call) -> str:
    if (op.attr("threshold", 6), op.attr("scale", 6), op.attr("offset", 3)) != (6, 6, 3):
        raise Unsupported("foldviz implements only its usual threshold, scale and offset")
    return flow.add("HardSwish", x)


def _gelu(flow: Flow, x: str, op: Call) -> str:
    if op.attr("approximate", False):
        return lowering.tanh_gelu(flow, x)
    error = flow.add("Erf", flow.add("Mul", x, floats(math.sqrt(0.5))))
    return flow.add("Mul", x, lowering.scale_shift(flow, error, 0.5, 0.5))


def _soft(flow: Flow, x: str, op: Call) -> str:
    """Past its threshold, softplus(x) is taken as x. From the usual 20 on, float32 cannot tell the two apart."""
    if op.attr("threshold|lambda", 20) < 17:
        raise Unsupported("foldviz does not implement so low a threshold")
    if op.kind == "mish":
        return lowering.mish(flow, x)
    beta = op.attr("beta", 1)
    return lowering.scale_shift(flow, flow.add("Softplus", lowering.scale_shift(flow, x, beta)), 1 / beta)


def _hard_sigmoid(flow: Flow, x: str, op: Call) -> str:
    return flow.add("HardSigmoid", x, alpha=op.attr("slope", 0.2), beta=op.attr("offset", 0.5))


_ACTIVATIONS: dict[str, Callable[[Flow, str, Call], str]] = {
    "relu6": lambda flow, x, op: lowering.clip(flow, x, 0, op.attr("threshold", 6)),
    "leaky_relu": lambda flow, x, op: flow.add("LeakyRelu", x, alpha=op.attr("alpha|negative_slope", 0.02)),
    "elu": lambda flow, x, op: flow.add("Elu", x, alpha=op.attr("alpha", 1.0)),
    "selu": lambda flow, x, op: flow.add("Selu", x, alpha=op.attr("alpha"), gamma=op.attr("scale")),
    "square": lambda flow, x, op: flow.add("Mul", x, x),
    "rsqrt": lambda flow, x, op: flow.add("Reciprocal", flow.add("Sqrt", x)),
    "gelu": _gelu,
    **dict.fromkeys(("brelu", "hardtanh"), lambda f, x, op: lowering.clip(f, x, op.attr("t_min"), op.attr("t_max"))),
    **dict.fromkeys(("swish", "silu"), lambda flow, x, op: lowering.swish(flow, x, op.attr("beta", 1))),
    **dict.fromkeys(("hard_swish", "hardswish"), _hard_swish),
    **dict.fromkeys(("hard_sigmoid", "hardsigmoid"), _hard_sigmoid),
    **dict.fromkeys(("softplus", "mish"), _soft),
}


@lowers(" ".join(_UNARY))
def unary(flow: Flow, op: Call) -> Value:
    return flow.elementwise(_UNARY[op.kind], _truth(flow, op.x) if op.kind == "logical_not" else op.x)


def _truth(flow: Flow, x: Value) -> Value:
    return x if flow.dtype(x) == np.bool_ else flow.cast(x, np.dtype(np.bool_))


@lowers(
    " ".join(_ACTIVATIONS),
    options="alpha negative_slope beta scale slope offset threshold lambda t_min t_max approximate",
)
def activation(flow: Flow, op: Call) -> Value:
    x, dtype = op.x, flow.dtype(op.x)
    if dtype != np.float32:  # the spellings have float32 constants
        x = flow.cast(x, np.dtype(np.float32))
    result = Value(_ACTIVATIONS[op.kind](flow, flow.tensor(x, x.moved), op), moved=x.moved)
    return result if dtype == np.float32 else flow.cast(result, dtype)


@lowers("prelu", "X Alpha", "mode")
def prelu(flow: Flow, op: Call) -> Value:
    slope = op["Alpha"]
    if op.attr("mode") != "channel":
        return flow.elementwise("PRelu", op.x, slope)
    return layers.per_channel(flow, "PRelu", op.x, flow.reshaped(slope, [-1]), op.channels_last)


@lowers("clip", "X Min|min Max|max")
def clip(flow: Flow, op: Call) -> Value:
    dtype = flow.dtype(op.x)
    widest = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    bounds = [min(max(op.number(slot), float(widest.min)), float(widest.max)) for slot in ("min", "max")]
    return flow.elementwise("Clip", op.x, *(flow.scalar(bound, op.x) for bound in bounds))


@lowers("pow", "X FactorTensor|factor", "y")
def power(flow: Flow, op: Call) -> Value:
    return flow.elementwise("Pow", op.x, flow.scalar(op.number("factor", op.attr("y", 1)), op.x))


@lowers("softmax log_softmax", options="axis")
def softmax(flow: Flow, op: Call) -> Value:
    kind = "Softmax" if op.kind == "softmax" else "LogSoftmax"
    return flow.elementwise(kind, op.x, axis=flow.axis(op.x, op.attr("axis", -1)))


@lowers(" ".join(_BINARY), "X Y", "axis")
def binary(flow: Flow, op: Call) -> Value:
    """`axis` is where the first axis of the operand with fewer lands in the other."""
    operands = [_truth(flow, x) if op.kind.startswith("logical_") else x for x in (op.x, op["Y"])]
    if _BINARY[op.kind] == "Mod" and flow.dtype(op.x).kind == "f":
        raise Unsupported("foldviz implements it for integers only")
    if (axis := op.attr("axis", -1)) != -1:
        rank = max(map(flow.rank, operands))
        operands = [x if flow.rank(x) == rank else flow.aligned(x, axis, rank) for x in operands]
    return flow.elementwise(_BINARY[op.kind], *operands)


@lowers("elementwise_floordiv floor_divide", "X Y", "axis")
def floor_divide(flow: Flow, op: Call) -> Value:
    x, y = op.x, op["Y"]
    if op.attr("axis", -1) != -1 or flow.dtype(x).kind == "f":
        raise Unsupported("foldviz implements it for integers only, with no axis")
    return flow.elementwise("Div", flow.elementwise("Sub", x, flow.elementwise("Mod", x, y)), y)


@lowers("desc.sum add_n")
def add_all(flow: Flow, op: Call) -> Value:
    return flow.elementwise("Sum", *op.slots["X"])


@lowers("where", "Condition X Y")
def where(flow: Flow, op: Call) -> Value:
    return flow.elementwise("Where", op["Condition"], op.x, op["Y"])


@lowers(
    "matmul matmul_v2 bmm", "X Y", "transpose_X transpose_Y trans_x trans_y transpose_x transpose_y alpha head_number"
)
def matmul(flow: Flow, op: Call) -> Value:
    def operand(value: Value, flag: str) -> Value:
        if not op.attr(flag, False) or (rank := flow.rank(value)) < 2:
            return value
        return flow.transposed(value, [*range(rank - 2), rank - 1, rank - 2])

    if op.attr("head_number", 1) != 1:
        raise Unsupported("foldviz does not implement its option head_number")
    x, y = operand(op.x, "transpose_X|trans_x|transpose_x"), operand(op["Y"], "transpose_Y|trans_y|transpose_y")
    product, alpha = flow.apply("MatMul", x, y), op.attr("alpha", 1)
    return product if alpha == 1 else flow.apply("Mul", product, flow.scalar(alpha, x))


@lowers("mul", "X Y", "x_num_col_dims y_num_col_dims scale_x scale_y scale_out")
def flattening_matmul(flow: Flow, op: Call) -> Value:
    x, kept = op.x, op.attr("x_num_col_dims", 1)
    if flow.rank(op["Y"]) != 2:
        raise Unsupported("foldviz implements it only for a weight with two axes")
    if flow.rank(x) > kept + 1:
        x = flow.apply("Reshape", x, integers([0] * kept + [-1]))
    return flow.apply("MatMul", x, op["Y"])


@lowers("linear_v2", "X Weight Bias", "transpose_weight")
def linear(flow: Flow, op: Call) -> Value:
    weight = flow.transposed(op["Weight"], [1, 0]) if op.attr("transpose_weight", False) else op["Weight"]
    return flow.apply("Add", flow.apply("MatMul", op.x, weight), op["Bias"])


@lowers(
    "reduce_mean reduce_sum reduce_max reduce_min reduce_prod mean pir.sum max min prod",
    "X dim",
    "axis reduce_all keep_dim keepdim in_dtype out_dtype dtype",
)
def reduce(flow: Flow, op: Call) -> Value:
    x, kind = op.x, f"Reduce{op.kind.removeprefix('reduce_').title()}"
    axes = [] if op.attr("reduce_all", False) else op.numbers("dim", op.attr("axis", []))
    if op.states_dtype:
        x = x if flow.dtype(x) == op.dtype else flow.cast(x, op.dtype)
    elif kind == "ReduceSum" and flow.dtype(x).name in ("bool", "int32"):
        x = flow.cast(x, np.dtype(np.int64))
    keep = bool(op.attr("keep_dim|keepdim", False))
    axes = [flow.axis(x, axis) if keep else axis for axis in axes or range(flow.rank(x))]
    if kind == "ReduceSum":
        return flow.apply(kind, x, integers(axes), moved=x.moved and keep, keepdims=int(keep))
    return flow.apply(kind, x, moved=x.moved and keep, axes=axes, keepdims=int(keep))


@lowers("p_norm", options="porder axis keepdim epsilon")
def norm(flow: Flow, op: Call) -> Value:
    if (order := op.attr("porder", 2)) not in (1, 2):
        raise Unsupported("foldviz implements only its orders 1 and 2")
    return flow.apply(f"ReduceL{order:.0f}", op.x, axes=[op.attr("axis", -1)], keepdims=int(op.attr("keepdim", False)))


@lowers("arg_max argmax", "X axis", "keepdims dtype")
def arg_max(flow: Flow, op: Call) -> Value:
    result = flow.apply("ArgMax", op.x, axis=int(op.number("axis")), keepdims=int(op.attr("keepdims", False)))
    return flow.cast(result, op.dtype) if op.states_dtype and op.dtype != np.int64 else result


@lowers("top_k top_k_v2 topk", "X K|k", "axis largest sorted")
def top_k(flow: Flow, op: Call) -> list[Value]:
    attrs = {"axis": op.attr("axis", -1), "largest": int(op.attr("largest", True))}
    return list(map(Value, flow.node("TopK", [flow.tensor(op.x), flow.tensor(op.indices("k"))], ["", ""], attrs=attrs)))
