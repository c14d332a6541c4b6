"""Convolutions and pools, and the rules by which formats pad them. `x` defaults to the layer's own input."""

from collections.abc import Sequence
from typing import Any

from foldviz.errors import BadGraph, MissingShape
from foldviz.formats.lowering.context import Context
from foldviz.formats.lowering.errors import NEEDS_SIZE, Unsupported
from foldviz.formats.lowering.shaping import known_sizes, pad
from foldviz.text import shape_text

Sizes = Sequence[int | None]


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


def windowed(ctx: Context, op: str, *weights: str, x: str = "", **attrs: Any) -> str:
    """A convolution or a pool that must leave a result. Its weights are channels-first already."""
    builder = ctx.builder
    if min((*attrs.get("kernel_shape", ()), *attrs.get("strides", ()), *attrs.get("dilations", ())), default=1) < 1:
        raise ValueError("a kernel, a stride or a dilation is below 1")
    result = builder.add(op, x or ctx.x, *weights, **attrs)
    if any(isinstance(size, int) and size < 1 for size in (builder.shape(result) or ())[1:]):
        problem = f"{builder.title} has no result for its input of {shape_text(builder.sizes(ctx.input))}."
        raise MissingShape("", f"{problem} Pass a larger shape as inputs=.")
    return result


def padded_pool(
    ctx: Context, op: str, kernel: list[int], strides: list[int], pads: list[int], inclusive: bool, x: str = ""
) -> str:
    """An `inclusive` average counts the padding, but no more of it at the end than there is at the start."""
    starts, ends = pads[: len(kernel)], pads[len(kernel) :]
    counted, inclusive = list(map(min, starts, ends)), inclusive and op == "AveragePool" and any(starts)
    if pads_ahead := inclusive and counted != ends:  # ONNX counts all of a pool's padding, or none
        pads = [0] * len(starts) + [end - done for end, done in zip(ends, counted, strict=True)]
    if any(amount >= length > 0 for amount, length in zip(pads, kernel * 2, strict=True)):
        raise Unsupported("one of its windows can lie wholly in the padding")
    x, include = pad(ctx, starts + counted) if pads_ahead else x, 1 if inclusive and not pads_ahead else None
    return windowed(ctx, op, x=x, kernel_shape=kernel, strides=strides, pads=pads, count_include_pad=include)


def caffe_pool(ctx: Context, op: str, kernel: list[int], strides: list[int], pads: list[int]) -> str:
    """A MaxPool or AveragePool whose output size rounds up, with `pads` on both sides of each axis.

    An average counts the padding, but not what the last window overhangs beyond it. Runtimes disagree on
    `ceil_mode` at the edges, so the overhang becomes padding wherever the sizes are known.
    """
    try:
        sizes = known_sizes(ctx.builder, ctx.x, start=2)
    except Unsupported:
        if not any(pads) and any(stride > length for length, stride in zip(kernel, strides, strict=True)):
            raise  # at some sizes, its last window lies wholly outside its input
        include = 1 if op == "AveragePool" and any(pads) else None
        return windowed(
            ctx, op, kernel_shape=kernel, strides=strides, pads=pads * 2, ceil_mode=1, count_include_pad=include
        )
    ends = []
    for size, length, stride, start in zip(sizes, kernel, strides, pads, strict=True):
        last = -((length - size - 2 * start) // stride) * stride  # where the last window starts
        if last < 0:
            raise BadGraph(f"its window of {shape_text(kernel)} is larger than its input of {shape_text(sizes)}")
        if last >= size + start and not any(pads):
            raise Unsupported("its last window lies wholly outside its input, where Caffe computes no usable value")
        ends.append(start if last >= size + start else last + length - size - start)
    return padded_pool(ctx, op, kernel, strides, pads + ends, inclusive=True)
