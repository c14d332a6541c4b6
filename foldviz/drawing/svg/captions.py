"""The short texts on a box: shapes, kernel sizes and what a group contains."""

from collections.abc import Sequence
from functools import lru_cache

from foldviz.drawing.layout.boxes import Box
from foldviz.graph import OPAQUE, Node, Shape, Tensor
from foldviz.graph.shapes import Shapes
from foldviz.text import counted, shape_text


def shapes_text(shapes: Shapes, tensors: Sequence[str]) -> str:
    """The different shapes of a box's results."""
    known = (shape for name in tensors if (shape := shapes.shape(name)) is not None)
    return ", ".join(dict.fromkeys(map(_shape_text, known)))


@lru_cache(1024)
def _shape_text(shape: Shape) -> str:
    """Exporters make up long symbols, such as DynamicDimension.0. The panel shows those in full."""
    long = {size for size in shape if isinstance(size, str) and len(size) > 6}
    return shape_text([("?" if axis else "N") if size in long else size for axis, size in enumerate(shape)])


def group_hint(box: Box, statuses: Sequence[str]) -> str:
    layers = counted(len({node.label for node in box.nodes if not node.fused_into}), "layer")
    steps, blocked = statuses.count("foldable"), statuses.count("blocked")
    return layers + f" · {steps} to fold" * bool(steps) + f" · {blocked} blocked" * bool(blocked)


def hint(shapes: Shapes, role: str, name: str, nodes: Sequence[Node], weight: Tensor | None) -> str:
    """What tells a box from others of its type, such as "3×3 /2 depthwise"."""
    if role != "layer":
        dtype = shapes.dtype(name)
        return "" if dtype is None else str(dtype)
    for node in nodes:
        if node.domain == OPAQUE:
            return "opaque"
        if node.is_op("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
            return _window(node, shapes.shape(node.operand(1)) or (weight.shape if weight else ()))
    return nodes[0].domain


def _window(node: Node, weight: Sequence[int | str | None]) -> str:
    attrs = node.attrs
    kernel, strides, groups = attrs.get("kernel_shape", weight[2:]), attrs.get("strides", [1]), attrs.get("group", 1)
    if not isinstance(kernel, list | tuple) or not isinstance(strides, list):
        return ""
    words = [shape_text(kernel)] if kernel else []
    if (steps := set(strides)) != {1}:
        words.append("/" + ",".join(map(str, steps if len(steps) == 1 else strides)))
    if groups != 1:
        words.append("depthwise" if tuple(weight[1:2]) == (1,) else f"g{groups}")
    return " ".join(words)
