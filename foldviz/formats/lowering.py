"""Layers that several formats share, spelled in ONNX operators on a `Builder`. Data is float32, channels first."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foldviz.errors import BadGraph
from foldviz.graph import Array, Builder, Placeholder, Tensor
from foldviz.text import shape_text


class Unsupported(Exception):
    """Raised before a layer's first node is added, to make it an opaque box. The message is the reason."""


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, np.float32)


def integers(values: ArrayLike) -> Array:
    return np.asarray(values, np.int64)


@lru_cache(maxsize=512)
def placeholder(shape: tuple[int, ...]) -> Placeholder:
    return Placeholder(shape)


def reshaped(weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    if weight.shape == shape:
        return weight
    return placeholder(shape) if isinstance(weight, Placeholder) else Tensor(weight.array().reshape(shape))


def aligned(weight: Tensor, rank: int, axis: int = 1) -> Tensor:
    """A weight shaped to broadcast against a tensor of this rank, with its first axis at `axis`."""
    if not weight.shape:
        return weight
    return reshaped(weight, (1,) * axis + weight.shape + (1,) * (rank - axis - len(weight.shape)))


def known_sizes(builder: Builder, x: str, start: int = 1) -> tuple[int, ...]:
    """The sizes of `x` from axis `start` on, for a layer that cannot be spelled without them."""
    shape = builder.shape(x)
    sizes = tuple(size for size in (shape or ())[start:] if isinstance(size, int))
    if shape is None or len(sizes) < len(shape[start:]):
        raise Unsupported("the size of its input is not known")
    return sizes


def reshape(builder: Builder, x: str, shape: Sequence[int]) -> str:
    """A size of 0 keeps the input's, and -1 is inferred."""
    return builder.add("Reshape", x, integers(shape))


def cut(builder: Builder, x: str, spans: Mapping[int, tuple[int, int]]) -> str:
    """`spans` gives the start and the stop along each axis that is cut."""
    starts, stops = zip(*spans.values(), strict=True)
    return builder.add("Slice", x, integers(starts), integers(stops), integers(list(spans)))


def scale_shift(builder: Builder, x: str, scale: float = 1, shift: float = 0) -> str:
    """scale * x + shift, which is `x` itself if there is nothing to do."""
    x = x if scale == 1 else builder.add("Mul", x, floats(scale))
    return x if shift == 0 else builder.add("Add", x, floats(shift))


def total(builder: Builder, terms: Sequence[str]) -> str:
    return builder.add("Add" if len(terms) == 2 else "Sum", *terms)


def clip(builder: Builder, x: str, low: float, high: float) -> str:
    return builder.add("Clip", x, floats(low), floats(high))


def swish(builder: Builder, x: str, beta: float = 1) -> str:
    return builder.add("Mul", x, builder.add("Sigmoid", scale_shift(builder, x, beta)))


def mish(builder: Builder, x: str) -> str:
    return builder.add("Mul", x, builder.add("Tanh", builder.add("Softplus", x)))


def tanh_gelu(builder: Builder, x: str) -> str:
    """x/2 * (1 + tanh(u)) is x * sigmoid(2u), with u = sqrt(2/pi) * (x + 0.044715 x^3)."""
    root = math.sqrt(8 / math.pi)
    slope = scale_shift(builder, builder.add("Mul", x, x), 0.044715 * root, root)
    return builder.add("Mul", x, builder.add("Sigmoid", builder.add("Mul", x, slope)))


def repeat_pixels(builder: Builder, x: str, factors: Sequence[float]) -> str:
    """Nearest-neighbour upsampling, with one factor for each spatial axis."""
    scales = floats([1, 1, *factors])
    return builder.add(
        "Resize", x, "", scales, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )


def shuffle_channels(builder: Builder, x: str, groups: int) -> str:
    channels, *rest = known_sizes(builder, x) or (1,)
    if channels % groups:
        raise BadGraph(f"its {channels} channels do not divide into {groups} groups")
    x = reshape(builder, x, [0, groups, channels // groups, *rest])
    x = builder.add("Transpose", x, perm=[0, 2, 1, *range(3, 3 + len(rest))])
    return reshape(builder, x, [0, channels, *rest])


def yolo_reorg(builder: Builder, x: str, stride: int) -> str:
    """YOLOv2's reorg. It has the result shape of a space-to-depth, but reads its input as fewer, larger planes."""
    sizes = known_sizes(builder, x)
    if len(sizes) != 3 or sizes[0] % stride**2 or sizes[1] % stride or sizes[2] % stride:
        raise BadGraph(f"a stride of {stride} does not divide its input of {shape_text(sizes)}")
    channels, height, width = sizes
    x = reshape(builder, x, [0, channels // stride**2, height * stride, width * stride])
    x = builder.add("SpaceToDepth", x, blocksize=stride)
    return reshape(builder, x, [0, channels * stride**2, height // stride, width // stride])


def caffe_pool(
    builder: Builder, x: str, op: str, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> str:
    """A MaxPool or AveragePool whose output size rounds up, with `pads` on both sides of each axis.

    An average counts the padding, but not what the last window overhangs beyond it. Runtimes disagree on
    `ceil_mode` at the edges, so the overhang is spelled as padding wherever the sizes are known.
    """
    window: dict[str, Any] = {"kernel_shape": list(kernel), "strides": list(strides)}
    counts_padding = 1 if op == "AveragePool" and any(pads) else None
    try:
        sizes = known_sizes(builder, x, start=2)
    except Unsupported:
        if not any(pads) and any(stride > length for length, stride in zip(kernel, strides, strict=True)):
            raise  # at some sizes, its last window lies wholly outside its input
        return builder.add(op, x, pads=[*pads, *pads], ceil_mode=1, count_include_pad=counts_padding, **window)
    overhangs = []
    for size, length, stride, pad in zip(sizes, kernel, strides, pads, strict=True):
        last = -((length - size - 2 * pad) // stride) * stride  # where the last window starts
        if last < 0:
            raise BadGraph(f"its window of {shape_text(kernel)} is larger than its input of {shape_text(sizes)}")
        if last >= size + pad and not any(pads):
            raise Unsupported("its last window lies wholly outside its input, where Caffe computes no usable value")
        overhangs.append(0 if last >= size + pad else last + length - size - 2 * pad)
    if counts_padding and any(overhangs):
        x = builder.add("Pad", x, integers([0, 0, *pads] * 2))
        return builder.add(op, x, pads=[0] * len(pads) + overhangs, **window)
    ends = [pad + overhang for pad, overhang in zip(pads, overhangs, strict=True)]
    return builder.add(op, x, pads=[*pads, *ends], count_include_pad=counts_padding, **window)
