"""Reading a Conv's attributes as a `Window` for each spatial axis, and writing them back."""

from collections.abc import Sequence
from typing import Any

from foldviz.folding.branches import Window
from foldviz.folding.steps import Blocked
from foldviz.graph import Node, Shape


def windows_of(conv: Node, kernel: Sequence[int], shape: Shape | None) -> tuple[Window, ...]:
    """`kernel` has the spatial sizes of the weight, and `shape` is that of the input."""
    rank, mode = len(kernel), conv.attrs.get("auto_pad", "NOTSET")
    strides, dilations = (conv.attrs.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = conv.attrs.get("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(*strides, *dilations) < 1:
        raise Blocked("wrong-axis", conv, f"The strides, dilations or pads of {conv.title} do not fit its weight.")
    windows = map(Window, kernel, strides, dilations, pads[:rank], pads[rank:])
    if not mode.startswith("SAME"):
        return tuple(windows)
    lengths = spatial_sizes(shape, rank)
    return tuple(_same(conv, window, length, mode) for window, length in zip(windows, lengths, strict=True))


def spatial_sizes(shape: Shape | None, rank: int) -> list[int | None]:
    sizes = shape[2:] if shape and len(shape) == rank + 2 else [None] * rank
    return [size if isinstance(size, int) else None for size in sizes]


def conv_attributes(windows: Sequence[Window]) -> dict[str, Any]:
    sizes, strides, dilations, before, after = map(list, zip(*windows, strict=True))
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": before + after, "auto_pad": None}


def _same(conv: Node, window: Window, length: int | None, mode: str) -> Window:
    if length is None and window.stride > 1 and window.size > 1:
        raise Blocked("unknown-shape", conv, f"How much {conv.title} pads depends on a size that is open.")
    total = max(window.taps[-1] - ((length or 1) - 1) % window.stride, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)
