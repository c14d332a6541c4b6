"""Activations, arithmetic, normalisations and FC."""

import math

from foldviz.formats import layers, lowering
from foldviz.formats.caffe2.ops.call import Call, lowers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import integers

_SAME_NAME = "Relu Sigmoid Tanh Softplus Softsign Abs Exp Log Sqrt Not Sum Max Min Mean"
_COPIES = "Copy Alias StopGradient EnsureCPUOutput CopyFromCPUInput CopyCPUToGPU CopyGPUToCPU"
_ELEMENTWISE = {kind: kind for kind in _SAME_NAME.split()} | dict.fromkeys(_COPIES.split(), "Identity")
_ELEMENTWISE["Negative"] = "Neg"
BINARY = {kind: kind for kind in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")}
BINARY |= {"LT": "Less", "LE": "LessOrEqual", "GT": "Greater", "GE": "GreaterOrEqual", "EQ": "Equal", "NE": "Equal"}
_DEFAULTS = {"LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}}


@lowers(" ".join(_ELEMENTWISE))
def elementwise(flow: Flow, op: Call) -> Value:
    return flow.elementwise(_ELEMENTWISE[op.op.kind], *op.values)


@lowers(" ".join(_DEFAULTS), "alpha beta")
def activation(flow: Flow, op: Call) -> Value:
    attrs = {name: float(op.arg(name, default)) for name, default in _DEFAULTS[op.op.kind].items()}
    return flow.elementwise(op.op.kind, op.x, **attrs)


@lowers("Swish")
def swish(flow: Flow, op: Call) -> Value:
    return Value(lowering.swish(flow, flow.tensor(op.x, op.x.moved)), moved=op.x.moved)


@lowers("PRelu")
def prelu(flow: Flow, op: Call) -> Value:
    return layers.per_channel(flow, "PRelu", op.x, op.vectors(flow)[0], op.last)


@lowers("Clip", "min max")
def clip(flow: Flow, op: Call) -> Value:
    bounds = op.arg("min", -math.inf), op.arg("max", math.inf)
    return flow.elementwise("Clip", op.x, *(flow.scalar(bound, op.x) for bound in bounds))


@lowers("Scale", "scale")
def scale(flow: Flow, op: Call) -> Value:
    return flow.elementwise("Mul", op.x, flow.scalar(op.arg("scale", 1.0), op.x))


@lowers(" ".join(BINARY), "broadcast axis axis_str")
def binary(flow: Flow, op: Call) -> Value:
    """With `broadcast`, the second operand starts at `axis`, or is aligned with the end."""
    x, axis = op.x, op.arg("axis", -1) if op.arg("broadcast", 0) else -1
    if letter := op.arg("broadcast", 0) and op.arg("axis_str", ""):
        axis = op.arg("order", "NCHW").index(letter)
    size = (flow.sizes(x) or {axis: None})[axis] if op.operands[1] is None else None
    y = op.weight(1, [size if isinstance(size, int) else None])
    result = flow.elementwise(BINARY[op.op.kind], x, y if axis == -1 else flow.aligned(y, axis, flow.rank(x)))
    return flow.elementwise("Not", result) if op.op.kind == "NE" else result


@lowers("Dropout", "ratio")
def dropout(flow: Flow, op: Call) -> Value:
    if op.arg("is_test", 0):
        return flow.elementwise("Identity", op.x)
    reason = "it is in training mode, where its result is random. Export the net with is_test=1"
    (result,) = flow.opaque("Dropout", [tensor := flow.tensor(op.x, op.x.moved)], [""], reason)
    flow.assume(result, flow.shape(tensor), flow.dtype(op.x))
    return Value(result, moved=op.x.moved)


@lowers("SpatialBN", "epsilon momentum num_batches spatial")
def batch_norm(flow: Flow, op: Call) -> Value:
    training = not op.arg("is_test", 0)
    return layers.batch_norm(flow, op.x, op.vectors(flow), op.last, op.arg("epsilon", 1e-5), training)


@lowers("AffineChannel", "is_learnable")
def affine_channel(flow: Flow, op: Call) -> Value:
    factor, bias = op.vectors(flow)
    return layers.affine_channel(flow, op.x, factor, bias, op.last)


@lowers("InstanceNorm", "epsilon")
def instance_norm(flow: Flow, op: Call) -> Value:
    return flow.apply("InstanceNormalization", op.x, *op.vectors(flow), moved=op.last, epsilon=op.arg("epsilon", 1e-5))


@lowers("LRN", "size alpha beta bias")
def local_response(flow: Flow, op: Call) -> Value:
    attrs = {name: float(op.arg(name, default)) for name, default in (("alpha", 0), ("beta", 0), ("bias", 1))}
    return flow.apply("LRN", op.x, moved=op.last, size=op.arg("size"), **attrs)


@lowers("FC FCTransposed", "axis axis_w float16_compute")
def fully_connected(flow: Flow, op: Call) -> Value:
    """Both the input and the weight count as matrices, flattened in memory order."""
    x, axis, out_first = op.x, op.arg("axis", 1), op.op.kind == "FC"
    shape = flow.sizes(x)
    flat = shape[axis:] if shape else (None,)
    width = math.prod(flat) if all(isinstance(size, int) for size in flat) else None  # type: ignore[arg-type]
    weight = op.weight(1, [1, width] if out_first else [width, 1])
    if weight.constant:
        weight = weight.reshaped([math.prod(weight.constant.shape[: op.arg("axis_w", 1)]), -1])
    layers.require_shape(flow, weight, [None, width] if out_first else [width, None])
    outputs = (flow.sizes(weight) or [None, None])[0 if out_first else 1]
    layers.require_shape(flow, bias := op.weight(2, [1]), [outputs if isinstance(outputs, int) else None])
    kept = range(len(shape))[axis] if shape else axis
    if shape is None or len(shape) != kept + 1:
        x = flow.apply("Flatten", x) if kept == 1 else flow.apply("Reshape", x, integers([0] * kept + [-1]))
    if kept != 1:
        return flow.apply(
            "Add", flow.apply("MatMul", x, flow.transposed(weight, [1, 0]) if out_first else weight), bias
        )
    result = flow.apply("Gemm", x, weight, bias, transB=int(out_first))
    if flow.sizes(result) is None:
        flow.assume(result.name, [None, outputs], flow.dtype(weight))
    return result


@lowers("Softmax", "axis")
def softmax(flow: Flow, op: Call) -> Value:
    """It normalises over all axes from `axis` on."""
    x, axis = op.x, op.arg("axis", 1)
    shape = flow.sizes(x)
    if shape and all(size == 1 for size in shape[axis:][1:]):
        return flow.elementwise("Softmax", x, axis=flow.axis(x, axis))
    flat = flow.apply("Softmax", flow.apply("Flatten", x, axis=axis))
    result = flow.apply("Reshape", flat, flow.apply("Shape", x))
    flow.assume(result.name, shape, flow.dtype(x))
    return result
