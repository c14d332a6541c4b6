"""Operators that move values about without computing."""

from collections.abc import Sequence

import numpy as np

from foldviz.formats import layers, lowering
from foldviz.formats.caffe2.fills import DTYPES
from foldviz.formats.caffe2.ops.call import Call, lowers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, floats, integers


def _channel_axis(op: Call) -> int:
    return int(op.arg("axis", 3 if op.last else 1))


@lowers("Concat DepthConcat", "axis add_axis")
def concat(flow: Flow, op: Call) -> Value:
    values, axis = op.values, _channel_axis(op)
    if op.arg("add_axis", 0) and "axis" in op.op.args:
        values = [flow.apply("Unsqueeze", value, integers([axis])) for value in values]
    return flow.concat(values, axis)


@lowers("Split DepthSplit", "axis add_axis split")
def split(flow: Flow, op: Call) -> Sequence[Value]:
    if op.stand_in:  # one stand-in channel cannot be divided
        return [flow.elementwise("Identity", op.x) for _ in op.op.outputs]
    if len(op.operands) > 1 or op.arg("add_axis", 0):
        raise Unsupported("foldviz does not implement its second input or add_axis")
    return flow.split(op.x, _channel_axis(op), len(op.op.outputs), op.arg("split", []))


@lowers("ChannelShuffle", "group kernel")
def channel_shuffle(flow: Flow, op: Call) -> Value:
    return layers.channel_shuffle(flow, op.x, 1 if op.stand_in else op.arg("group", 1), op.last)


@lowers("Flatten", "axis")
def flatten(flow: Flow, op: Call) -> Value:
    return flow.apply("Flatten", op.x, axis=op.arg("axis", 1))


@lowers("Reshape FlattenToVec", "shape")
def reshape(flow: Flow, op: Call) -> Value:
    if op.stand_in:
        raise Unsupported("it needs the channel counts that only the init net has")
    if len(op.operands) > 1:
        x, shape = op.values
        return flow.apply(
            "Reshape", x, shape if flow.dtype(shape) == np.int64 else flow.cast(shape, np.dtype(np.int64))
        )
    sizes = op.arg("shape") if op.op.kind == "Reshape" else [-1]
    return op.x.reshaped(sizes) if op.x.constant and 0 not in sizes else flow.apply("Reshape", op.x, integers(sizes))


@lowers("Squeeze ExpandDims", "dims")
def squeeze(flow: Flow, op: Call) -> Value:
    return flow.apply("Squeeze" if op.op.kind == "Squeeze" else "Unsqueeze", op.x, integers(op.arg("dims")))


@lowers("Transpose NHWC2NCHW NCHW2NHWC", "axes")
def transpose(flow: Flow, op: Call) -> Value:
    axes = list(range(flow.rank(op.x)))
    orders = {"NHWC2NCHW": [0, axes[-1], *axes[1:-1]], "NCHW2NHWC": [0, *axes[2:], 1]}
    return flow.transposed(op.x, orders.get(op.op.kind) or op.arg("axes", []) or axes[::-1])


@lowers("ResizeNearest", "height_scale width_scale")
@lowers("UpsampleNearest", "scale")
def resize(flow: Flow, op: Call) -> Value:
    if len(op.operands) > 1:
        raise Unsupported("foldviz does not implement scales given as an input")
    both = op.arg("scale", 2) if op.op.kind == "UpsampleNearest" else 1
    factors = floats([op.arg("height_scale", both), op.arg("width_scale", both)]).tolist()
    # ONNX Runtime copies an input whose sizes stay, where Caffe2 samples it. An open size may be as small as 2.
    sizes = [size or 2 for size in layers.spatial(flow, op.x, op.last, 2)]
    if max(factors) > 1 and sizes == [int(size * factor) for size, factor in zip(sizes, factors, strict=True)]:
        raise Unsupported("its scales may be too near 1 to change its input's size. If that is open, pass inputs=")
    return Value(lowering.repeat_pixels(flow, flow.tensor(op.x, op.last), factors), moved=op.last)


@lowers("Cast", "to from_type")
def cast(flow: Flow, op: Call) -> Value:
    stated = op.arg("to")
    name = DTYPES.get(stated) or {"float": "float32", "double": "float64"}.get(str(stated).lower(), str(stated).lower())
    if name not in DTYPES.values():
        raise Unsupported(f"foldviz does not implement its number type {stated}")
    return flow.cast(op.x, np.dtype(name))
