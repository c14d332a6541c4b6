"""The layers that Paddle and Caffe2 compute alike, spelled on a `Flow`. `last` says that the data is channels-last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldviz.errors import BadGraph, MissingShape
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, integers, shuffle_channels
from foldviz.text import shape_text

NEEDS_SIZE = "it needs the size of its input, which is open. Load the model with that shape as inputs="
Sizes = Sequence[int | None]


def channels(flow: Flow, x: Value, last: bool) -> int | None:
    shape = flow.sizes(x)
    return size if shape and isinstance(size := shape[-1 if last else 1], int) else None


def spatial(flow: Flow, x: Value, last: bool, count: int) -> Sizes:
    shape = flow.sizes(x) or (None,) * (count + 2)
    if len(shape) != count + 2:
        raise ValueError(f"it takes {count + 2} axes, but its input is {shape_text(shape)}")
    return [size if isinstance(size, int) else None for size in (shape[1:-1] if last else shape[2:])]


def require_shape(flow: Flow, weight: Value, wanted: Sizes) -> None:
    """ONNX's own inference lets weights for the wrong number of channels pass."""
    shape = flow.sizes(weight)
    if shape is None:
        return
    if len(shape) != len(wanted) or any(
        a and isinstance(b, int) and a != b for a, b in zip(wanted, shape, strict=True)
    ):
        raise BadGraph(
            f"{flow.title} needs {weight.name!r} to be {shape_text(wanted)}, but it is {shape_text(shape)}. "
            "Check the input's shape, and that the weights belong to this definition."
        )


def same_padding(sizes: Sizes, kernel: Sequence[int], strides: Sequence[int]) -> dict[str, Any]:
    """The attribute for SAME padding, with the odd cell last. It is explicit unless it depends on an open size."""
    totals = []
    for size, length, stride in zip(sizes, kernel, strides, strict=True):
        if size is None and min(length, stride) > 1:
            if any(length < stride for length, stride in zip(kernel, strides, strict=True)):
                raise Unsupported(NEEDS_SIZE)  # runtimes would pad by less than nothing
            return {"auto_pad": "SAME_UPPER"}
        totals.append(max(length - ((size or 0) % stride or stride), 0))
    return {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}


def windowed(flow: Flow, op: str, x: Value, last: bool, *weights: str, **attrs: Any) -> Value:
    """A convolution or a pool. Its weights are channels-first already."""
    if min((*attrs.get("kernel_shape", ()), *attrs.get("strides", ()), *attrs.get("dilations", ())), default=1) < 1:
        raise ValueError("a kernel, a stride or a dilation is below 1")
    result = flow.apply(op, x, *weights, moved=last, **attrs)
    if any(isinstance(size, int) and size < 1 for size in (flow.sizes(result) or ())[1:]):
        given = shape_text(flow.sizes(x))
        raise MissingShape("", f"{flow.title} has no result for its input of {given}. Pass a larger shape as inputs=.")
    return result


def batch_norm(flow: Flow, x: Value, parameters: Sequence[Value], last: bool, epsilon: float, training: bool) -> Value:
    """`parameters` are the scale, the bias, the mean and the variance."""
    for parameter in parameters:
        require_shape(flow, parameter, [channels(flow, x, last)])
    operands = [flow.tensor(x, last), *map(flow.tensor, parameters)]
    attrs = {"epsilon": float(epsilon), "training_mode": 1 if training else None}
    results = flow.node("BatchNormalization", operands, [""] * (3 if training else 1), attrs=attrs)
    return Value(results[0], moved=last and flow.rank(x) > 2)


def per_channel(flow: Flow, op: str, x: Value, operand: Value, last: bool) -> Value:
    """A Mul, an Add or a PRelu with one number for each channel."""
    return flow.elementwise(op, x, operand if last else flow.aligned(operand, 1, flow.rank(x)))


def affine_channel(flow: Flow, x: Value, scale: Value, bias: Value, last: bool) -> Value:
    return per_channel(flow, "Add", per_channel(flow, "Mul", x, scale, last), bias, last)


def channel_shuffle(flow: Flow, x: Value, groups: int, last: bool) -> Value:
    if (count := channels(flow, x, last)) is None:
        raise Unsupported("the number of its channels is not known")
    if groups < 1 or count % groups or count > 2**20:
        raise ValueError(f"{count} channels do not divide into {groups} groups")
    if None in spatial(flow, x, last, flow.rank(x) - 2):
        return flow.apply("Gather", x, np.arange(count).reshape(groups, -1).T.reshape(-1), moved=last, axis=1)
    return Value(shuffle_channels(flow, flow.tensor(x, last), groups), moved=last)


def pad(flow: Flow, x: Value, pads: Sequence[int], last: bool, mode: str = "constant", value: float = 0) -> Value:
    """`pads` has the start of each spatial axis, and then the ends."""
    half = len(pads) // 2
    filler = [flow.scalar(value, x)] if value else []
    return flow.apply("Pad", x, integers([0, 0, *pads[:half], 0, 0, *pads[half:]]), *filler, moved=last, mode=mode)
