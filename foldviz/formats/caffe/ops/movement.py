"""The layers that move values without computing."""

import math
from collections.abc import Sequence
from itertools import pairwise

from foldviz.errors import BadGraph
from foldviz.formats.caffe.ops.context import LOWERINGS, MANY, CaffeContext, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, integers, shaping
from foldviz.formats.lowering.shaping import known_sizes
from foldviz.graph import Shape
from foldviz.text import shape_text


@lowers("Concat", "axis concat_dim", block="concat_param", bottoms=MANY)
def concat(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    axis = ctx.axis(1, "concat_dim" if "concat_dim" in ctx.options else "axis")
    return builder.add("Concat", *ctx.bottoms, axis=axis)


@lowers("Slice", "axis slice_point slice_dim", block="slice_param")
def slice_(builder: LayoutBuilder, ctx: CaffeContext) -> Sequence[str]:
    axis, parts = ctx.axis(1, "slice_dim" if "slice_dim" in ctx.options else "axis"), len(ctx.entry.tops)
    if not isinstance(size := ctx.shape()[axis], int):
        raise Unsupported("the size of its input is not known")
    points = ctx.options.integers("slice_point") or [size // parts * i for i in range(1, parts)]
    sizes = [stop - start for start, stop in pairwise([0, *points, size])]
    if len(sizes) != parts or min(sizes) < 1 or ("slice_point" not in ctx.options and size % parts):
        raise BadGraph(f"it cannot cut {size} entries into its {parts} tops at {points}")
    return builder.node("Split", [ctx.x, integers(sizes)], [""] * parts, attrs={"axis": axis})


@lowers("Flatten", "axis end_axis", block="flatten_param")
def flatten(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    rank, first, last = len(ctx.assumed_shape), ctx.axis(1), ctx.axis(-1, "end_axis")
    if (first, last) == (1, rank - 1):
        return builder.add("Flatten", ctx.x)
    if last < first:
        raise BadGraph("its end_axis lies ahead of its axis")
    return _reshape(ctx, first, last + 1, [-1])


@lowers("Reshape", "shape axis num_axes", block="reshape_param")
def reshape(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    rank = len(ctx.assumed_shape)
    axis, count = ctx.options.integer("axis", 0), ctx.options.integer("num_axes", -1, least=-1)
    start = axis if axis >= 0 else rank + axis + 1
    stop = rank if count < 0 else start + count
    if not 0 <= start <= stop <= rank:
        raise BadGraph(f"its axis and num_axes do not lie within its input of {shape_text(ctx.assumed_shape)}")
    return _reshape(ctx, start, stop, ctx.options.child("shape").integers("dim", least=-1))


def _reshape(ctx: CaffeContext, start: int, stop: int, sizes: list[int]) -> str:
    """Replace the axes from `start` to `stop`."""
    tail = known_sizes(ctx.builder, ctx.x, stop) if stop < len(ctx.assumed_shape) else ()
    x = shaping.reshape(ctx.builder, ctx.x, [0] * start + sizes + list(tail))
    before, after = ctx.assumed_shape, ctx.builder.shape(x) or (None,)
    if all(isinstance(size, int) for size in before + after) and _count(before) != _count(after):
        raise BadGraph(f"it cannot turn {shape_text(before)} into {shape_text(after)}")
    return x


def _count(shape: Shape) -> int:
    return math.prod(size for size in shape if isinstance(size, int))


@lowers("Permute", "order", block="permute_param")
def permute(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """Axes that `order` leaves out follow in their old order."""
    order, axes = ctx.options.integers("order", least=0), range(len(ctx.assumed_shape))
    order += [axis for axis in axes if axis not in order]
    if sorted(order) != list(axes):
        raise BadGraph(f"its order is none of the {len(axes)} axes of its input")
    return builder.add("Transpose", ctx.x, perm=order)


@lowers("Crop", "axis offset", block="crop_param", bottoms=range(2, 3))
def crop(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    axis, offsets = ctx.axis(2), ctx.options.integers("offset", least=0) or [0]
    sizes, wanted = (known_sizes(builder, x, axis) for x in ctx.bottoms)
    offsets *= len(sizes) if len(offsets) == 1 else 1
    spans = [(offset, offset + size) for offset, size in zip(offsets, wanted, strict=False)]
    if not len(offsets) == len(sizes) == len(wanted) or any(x[1] > size for x, size in zip(spans, sizes, strict=True)):
        raise BadGraph(f"it cannot cut {shape_text(wanted)} out of {shape_text(sizes)} at {offsets}")
    ctx.read_shape_only(1)
    return shaping.cut(builder, ctx.x, dict(enumerate(spans, axis)))


@lowers("Tile", "axis tiles", block="tile_param")
def tile(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    repeats = [1] * len(ctx.shape())
    repeats[ctx.axis(1)] = ctx.options.integer("tiles", 1, least=1)
    return builder.add("Tile", ctx.x, integers(repeats))


@lowers("Reorg", "stride reverse", block="reorg_param")
def reorg(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    if ctx.options.flag("reverse", False):
        raise Unsupported("foldviz does not compute its option reverse")
    return shaping.yolo_reorg(builder, ctx.x, ctx.options.integer("stride", 1, least=1))


@lowers("ShuffleChannel", "group", block="shuffle_channel_param")
def shuffle(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return shaping.shuffle_channels(ctx, ctx.options.integer("group", 1, least=1))


@lowers("Silence", bottoms=MANY)
def silence(builder: LayoutBuilder, ctx: CaffeContext) -> Sequence[str]:
    """It only keeps its bottoms from being outputs."""
    for bottom in range(len(ctx.bottoms)):
        ctx.read_shape_only(bottom)
    return ()


LOWERINGS.add("Split", lambda builder, ctx: [ctx.x] * len(ctx.entry.tops))
