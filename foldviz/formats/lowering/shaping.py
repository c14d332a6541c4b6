"""Reshaping, slicing, padding and resizing, as several formats have them. Tensors are channels-first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.lowering.context import Context
from foldviz.formats.lowering.errors import Unsupported
from foldviz.formats.lowering.values import floats, integers
from foldviz.graph import Array, Builder
from foldviz.text import shape_text


def known_sizes(builder: Builder, x: str, start: int = 1) -> tuple[int, ...]:
    """The sizes of `x` from axis `start` on, for a layer that cannot be lowered without them."""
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


def pad(ctx: Context, pads: Sequence[int], mode: str | None = None, value: float = 0) -> str:
    """Pad the layer's input. `pads` has the start of each spatial axis, and then the ends."""
    builder, half = ctx.builder, len(pads) // 2
    filler = [builder.tensor(builder.scalar(value, ctx.input))] if value else []
    return builder.add("Pad", ctx.x, integers([0, 0, *pads[:half], 0, 0, *pads[half:]]), *filler, mode=mode)


def resize(builder: Builder, x: str, sizes: str | Array, start: int, **attrs: Any) -> str:
    """`sizes` are those of the axes from `start` on. The axes ahead keep theirs, which may be open."""
    whole = builder.add("Concat", builder.add("Shape", x, end=start), sizes, axis=0)
    return builder.add("Resize", x, "", "", whole, **attrs)


def repeat_pixels(builder: Builder, x: str, factors: Sequence[float]) -> str:
    """Nearest-neighbour upsampling, with one factor for each spatial axis."""
    scales = floats([1, 1, *factors])
    return builder.add(
        "Resize", x, "", scales, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )


def shuffle_channels(ctx: Context, groups: int) -> str:
    builder = ctx.builder
    channels, *rest = known_sizes(builder, ctx.x) or (1,)
    if channels % groups:
        raise BadGraph(f"its {channels} channels do not divide into {groups} groups")
    x = reshape(builder, ctx.x, [0, groups, channels // groups, *rest])
    x = builder.add("Transpose", x, perm=[0, 2, 1, *range(3, 3 + len(rest))])
    return reshape(builder, x, [0, channels, *rest])


def shuffle_channels_of_any_size(ctx: Context, groups: int) -> str:
    """Where the spatial sizes are open, a Gather does the shuffle."""
    if (count := ctx.channels) is None:
        raise Unsupported("the number of its channels is not known")
    if groups < 1 or count % groups or count > 2**20:
        raise ValueError(f"{count} channels do not divide into {groups} groups")
    if None in ctx.spatial_sizes(ctx.builder.rank(ctx.input) - 2):
        return ctx.builder.add("Gather", ctx.x, np.arange(count).reshape(groups, -1).T.reshape(-1), axis=1)
    return shuffle_channels(ctx, groups)


def yolo_reorg(builder: Builder, x: str, stride: int) -> str:
    """YOLOv2's reorg. It has the result shape of a space-to-depth, but reads its input as fewer, larger planes."""
    sizes = known_sizes(builder, x)
    if len(sizes) != 3 or sizes[0] % stride**2 or sizes[1] % stride or sizes[2] % stride:
        raise BadGraph(f"a stride of {stride} does not divide its input of {shape_text(sizes)}")
    channels, height, width = sizes
    x = reshape(builder, x, [0, channels // stride**2, height * stride, width * stride])
    x = builder.add("SpaceToDepth", x, blocksize=stride)
    return reshape(builder, x, [0, channels * stride**2, height // stride, width // stride])
