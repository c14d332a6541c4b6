"""The layers that only move numbers about."""

import math
from collections.abc import Sequence
from itertools import pairwise

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.caffe.pointwise import MANY
from foldviz.formats.caffe.site import Kind, Site
from foldviz.formats.lowering import Unsupported, integers, known_sizes
from foldviz.graph import Shape
from foldviz.text import shape_text


def concat(site: Site) -> str:
    return site.builder.add(
        "Concat", *site.inputs, axis=site.axis(1, "concat_dim" if "concat_dim" in site.options else "axis")
    )


def slice_(site: Site) -> Sequence[str]:
    axis, parts = site.axis(1, "slice_dim" if "slice_dim" in site.options else "axis"), len(site.entry.tops)
    if not isinstance(size := site.shape()[axis], int):
        raise Unsupported("the size of its input is not known")
    points = site.options.integers("slice_point") or [size // parts * i for i in range(1, parts)]
    sizes = [stop - start for start, stop in pairwise([0, *points, size])]
    if len(sizes) != parts or min(sizes) < 1 or ("slice_point" not in site.options and size % parts):
        raise BadGraph(f"it cannot cut {size} entries into its {parts} tops at {points}")
    return site.builder.node("Split", [site.x, integers(sizes)], [""] * parts, attrs={"axis": axis})


def flatten(site: Site) -> str:
    rank, first, last = len(site.loose_shape), site.axis(1), site.axis(-1, "end_axis")
    if (first, last) == (1, rank - 1):
        return site.builder.add("Flatten", site.x)
    if last < first:
        raise BadGraph("its end_axis lies ahead of its axis")
    return _reshape(site, first, last + 1, [-1])


def reshape(site: Site) -> str:
    rank, axis, count = (
        len(site.loose_shape),
        site.options.integer("axis", 0),
        site.options.integer("num_axes", -1, -1),
    )
    start = axis if axis >= 0 else rank + axis + 1
    stop = rank if count < 0 else start + count
    if not 0 <= start <= stop <= rank:
        raise BadGraph(f"its axis and num_axes do not lie within its input of {shape_text(site.loose_shape)}")
    return _reshape(site, start, stop, site.options.child("shape").integers("dim", least=-1))


def _reshape(site: Site, start: int, stop: int, sizes: list[int]) -> str:
    """Replace the axes from `start` to `stop`."""
    tail = known_sizes(site.builder, site.x, stop) if stop < len(site.loose_shape) else ()
    x = lowering.reshape(site.builder, site.x, [0] * start + sizes + list(tail))
    before, after = site.loose_shape, site.builder.shape(x) or (None,)
    if all(isinstance(size, int) for size in before + after) and _count(before) != _count(after):
        raise BadGraph(f"it cannot turn {shape_text(before)} into {shape_text(after)}")
    return x


def _count(shape: Shape) -> int:
    return math.prod(size for size in shape if isinstance(size, int))


def permute(site: Site) -> str:
    """Axes that `order` leaves out follow in their old order."""
    order, axes = site.options.integers("order", least=0), range(len(site.loose_shape))
    order += [axis for axis in axes if axis not in order]
    if sorted(order) != list(axes):
        raise BadGraph(f"its order is none of the {len(axes)} axes of its input")
    return site.builder.add("Transpose", site.x, perm=order)


def crop(site: Site) -> str:
    axis, offsets = site.axis(2), site.options.integers("offset", least=0) or [0]
    sizes, wanted = (known_sizes(site.builder, x, axis) for x in site.inputs)
    offsets *= len(sizes) if len(offsets) == 1 else 1
    spans = [(offset, offset + size) for offset, size in zip(offsets, wanted, strict=False)]
    if not len(offsets) == len(sizes) == len(wanted) or any(x[1] > size for x, size in zip(spans, sizes, strict=True)):
        raise BadGraph(f"it cannot cut {shape_text(wanted)} out of {shape_text(sizes)} at {offsets}")
    site.measure(1)
    return lowering.cut(site.builder, site.x, dict(enumerate(spans, axis)))


def tile(site: Site) -> str:
    repeats = [1] * len(site.shape())
    repeats[site.axis(1)] = site.options.integer("tiles", 1, least=1)
    return site.builder.add("Tile", site.x, integers(repeats))


def reorg(site: Site) -> str:
    if site.options.flag("reverse", False):
        raise Unsupported("foldviz does not compute its option reverse")
    return lowering.yolo_reorg(site.builder, site.x, site.options.integer("stride", 1, least=1))


def shuffle(site: Site) -> str:
    return lowering.shuffle_channels(site.builder, site.x, site.options.integer("group", 1, least=1))


def silence(site: Site) -> Sequence[str]:
    """It only keeps its bottoms from being outputs."""
    for bottom in range(len(site.inputs)):
        site.measure(bottom)
    return ()


KINDS = {
    "Concat": Kind(concat, "concat_param", "axis concat_dim", MANY),
    "Slice": Kind(slice_, "slice_param", "axis slice_point slice_dim"),
    "Split": Kind(lambda site: [site.x] * len(site.entry.tops)),
    "Silence": Kind(silence, bottoms=MANY),
    "Flatten": Kind(flatten, "flatten_param", "axis end_axis"),
    "Reshape": Kind(reshape, "reshape_param", "shape axis num_axes"),
    "Permute": Kind(permute, "permute_param", "order"),
    "Crop": Kind(crop, "crop_param", "axis offset", range(2, 3)),
    "Tile": Kind(tile, "tile_param", "axis tiles"),
    "Reorg": Kind(reorg, "reorg_param", "stride reverse"),
    "ShuffleChannel": Kind(shuffle, "shuffle_channel_param", "group"),
}
