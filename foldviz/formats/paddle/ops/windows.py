"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldviz.formats import layers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.layers import Sizes
from foldviz.formats.lowering import Unsupported, integers
from foldviz.formats.paddle.ops.call import Call, lowers

_WINDOW = "strides paddings padding_algorithm dilations"


def _padding(op: Call, sizes: Sizes, kernel: Sequence[int], strides: Sequence[int]) -> dict[str, Any]:
    algorithm, stated = op.attr("padding_algorithm", "EXPLICIT"), op.attr("paddings", [0] * len(kernel))
    if algorithm == "SAME":
        return layers.same_padding(sizes, kernel, strides)
    if algorithm == "VALID":
        return {"pads": [0, 0] * len(kernel)}
    return {"pads": stated * 2 if len(stated) == len(kernel) else stated[::2] + stated[1::2]}


def _filter(flow: Flow, op: Call) -> list[int]:
    shape = flow.sizes(op["Filter"]) or (None,)
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape):
        raise Unsupported("the shape of its filter is not known")
    return sizes


def _window(flow: Flow, op: Call, kernel: list[int]) -> dict[str, Any]:
    strides, ones = op.attr("strides"), [1] * len(kernel)
    padding = _padding(op, layers.spatial(flow, op["Input"], op.channels_last, len(kernel)), kernel, strides)
    dilations = ones if op.attr("padding_algorithm", "") == "SAME" else op.attr("dilations", ones)
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding}


@lowers("conv2d depthwise_conv2d conv3d", "Input Filter", f"{_WINDOW} groups")
def convolution(flow: Flow, op: Call) -> Value:
    x, last, groups = op["Input"], op.channels_last, op.attr("groups", 1)
    outputs, _, *kernel = _filter(flow, op)
    if count := layers.channels(flow, x, last):
        layers.require_shape(flow, op["Filter"], [outputs, count // groups, *kernel])
    return layers.windowed(flow, "Conv", x, last, flow.tensor(op["Filter"]), group=groups, **_window(flow, op, kernel))


@lowers(
    "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
    "Input Filter output_size",
    f"{_WINDOW} groups output_padding",
)
def transposed_convolution(flow: Flow, op: Call) -> Value:
    x, last = op["Input"], op.channels_last
    _, outputs, *kernel = _filter(flow, op)
    layers.require_shape(flow, op["Filter"], [layers.channels(flow, x, last), outputs, *kernel])
    window, sizes = _window(flow, op, kernel), layers.spatial(flow, x, last, len(kernel))
    extra, wanted = op.attr("output_padding", []), op.numbers("output_size", [])
    if "pads" not in window or (wanted and None in sizes):
        raise Unsupported(layers.NEEDS_SIZE)
    if wanted:
        starts, ends = window["pads"][: len(kernel)], window["pads"][len(kernel) :]
        axes = zip(wanted, sizes, kernel, window["strides"], window["dilations"], starts, ends, strict=True)
        extra = [out - ((n - 1) * s + d * (k - 1) + 1 - start - end) for out, n, k, s, d, start, end in axes]
    attrs = {"group": op.attr("groups", 1), "output_padding": extra if any(extra) else None, **window}
    return layers.windowed(flow, "ConvTranspose", x, last, flow.tensor(op["Filter"]), **attrs)


@lowers(
    "pool2d pool3d max_pool2d_with_index",
    "X kernel_size|ksize",
    f"{_WINDOW} kernel_size pooling_type global_pooling adaptive exclusive ceil_mode",
)
def pool(flow: Flow, op: Call) -> Value:
    x, last = op.x, op.channels_last
    kind = {"max": "Max", "avg": "Average"}[op.attr("pooling_type", "max")]
    kernel = op.attr("kernel_size", None) or op.numbers("ksize")
    sizes, adaptive = layers.spatial(flow, x, last, len(kernel)), op.attr("adaptive", False)
    if op.attr("global_pooling", False) or (adaptive and set(kernel) == {1}):
        return flow.apply(f"Global{kind}Pool", x, moved=last)
    if adaptive:
        return _adaptive(flow, x, last, kind, sizes, kernel)
    if set(op.attr("dilations", [1])) != {1}:
        raise Unsupported("foldviz does not implement its option dilations")
    window = {"kernel_shape": kernel, "strides": op.attr("strides")}
    padding = _padding(op, sizes, kernel, window["strides"])
    inclusive = kind == "Average" and not op.attr("exclusive", True)
    if "pads" not in padding:
        if inclusive or op.attr("ceil_mode", False):
            raise Unsupported(layers.NEEDS_SIZE)
        return layers.windowed(flow, f"{kind}Pool", x, last, **window, **padding)
    starts, ends = padding["pads"][: len(kernel)], padding["pads"][len(kernel) :]
    if op.attr("ceil_mode", False):  # rounding up is rounding down after padding the end by almost a stride
        axes = zip(sizes, kernel, window["strides"], starts, ends, strict=True)
        ends = [end + (s - 1 if n is None else (k - n - start - end) % s) for n, k, s, start, end in axes]
    # An inclusive average counts as much of the padding at the end as there is at the start.
    counted = list(map(min, starts, ends))
    if inclusive and any(starts) and counted != ends:
        x = layers.pad(flow, x, starts + counted, last)
        starts, ends = [0] * len(starts), [end - done for end, done in zip(ends, counted, strict=True)]
    if any(amount >= length for amount, length in zip(starts + ends, kernel * 2, strict=True)):
        raise Unsupported("one of its windows can lie wholly in the padding")
    include = 1 if inclusive and any(starts) else None
    return layers.windowed(flow, f"{kind}Pool", x, last, **window, pads=starts + ends, count_include_pad=include)


def _adaptive(flow: Flow, x: Value, last: bool, kind: str, sizes: Sizes, wanted: list[int]) -> Value:
    kernel = [size // count for size, count in zip(sizes, wanted, strict=True) if size and size % count == 0]
    if len(kernel) == len(wanted):
        return layers.windowed(flow, f"{kind}Pool", x, last, kernel_shape=kernel, strides=kernel)
    if not all(0 < count <= 2**16 for count in wanted):
        raise ValueError(f"its output size is {wanted}")
    tensor, dtype = flow.tensor(x, last), flow.dtype(x)
    for axis, count in enumerate(wanted, 2):
        tensor = _uneven_windows(flow, tensor, dtype, kind, axis, count, len(wanted) + 1 - axis)
    return Value(tensor, moved=last)


def _uneven_windows(flow: Flow, x: str, dtype: np.dtype[Any], kind: str, axis: int, count: int, behind: int) -> str:
    """Pool one axis of any size n down to `count`. Window i holds cell j if the spans [i, i+1)/count and
    [j, j+1)/n overlap, which makes a mask to reduce under.
    """
    size = flow.add("Gather", flow.add("Shape", x), integers(axis))
    cells = flow.add("Range", integers(0), flow.add("Mul", size, integers(count)), integers(count))
    cells = flow.add("Reshape", cells, integers([1, -1] + [1] * behind))
    offsets = flow.add("Sub", cells, flow.add("Mul", np.arange(count).reshape([count, 1] + [1] * behind), size))
    mask = flow.add("And", flow.add("Greater", offsets, integers(-count)), flow.add("Less", offsets, size))
    neutral, along = np.array(-math.inf if kind == "Max" else 0, dtype), integers([-1 - behind])
    masked = flow.add("Where", mask, flow.add("Unsqueeze", x, integers([axis])), neutral)
    if kind == "Max":
        result = flow.add("ReduceMax", masked, axes=along.tolist(), keepdims=0)
    else:
        counts = flow.add("ReduceSum", flow.cast(Value(mask), dtype).name, along, keepdims=0)
        result = flow.add("Div", flow.add("ReduceSum", masked, along, keepdims=0), counts)
    if shape := flow.shape(x):
        flow.assume(result, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
    return result
