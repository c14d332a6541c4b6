"""The few words that fit on a box."""

from foldviz.graph import OPAQUE, Node
from foldviz.graph.shapes import Shapes
from foldviz.text import shape_text


def shapes_text(shapes: Shapes, tensors: tuple[str, ...]) -> str:
    """The different shapes of a box's results. Long symbols, such as batch_size, keep their first letters."""
    known = [shape for name in tensors if (shape := shapes.shape(name)) is not None]
    short = ([size[:5] if isinstance(size, str) else size for size in shape] for shape in known)
    return ", ".join(dict.fromkeys(map(shape_text, short)))


def hint(shapes: Shapes, role: str, name: str, nodes: tuple[Node, ...]) -> str:
    """What tells a box from others of its type, such as "3×3 /2 depthwise"."""
    if role != "layer":
        dtype = shapes.dtype(name)
        return "" if dtype is None else str(dtype)
    for node in nodes:
        if node.domain == OPAQUE:
            return "opaque"
        if node.is_op("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
            return _window(shapes, node)
    return nodes[0].domain


def _window(shapes: Shapes, node: Node) -> str:
    weight = shapes.shape(node.operand(1)) or ()
    attrs = {name: value for name in ("kernel_shape", "strides", "group") if (value := node.attrs.get(name))}
    kernel, strides = attrs.get("kernel_shape", weight[2:]), attrs.get("strides", [1])
    if not isinstance(kernel, list | tuple) or not isinstance(strides, list):
        return ""
    words = [shape_text(kernel)] if kernel else []
    if set(strides) != {1}:
        words.append("/" + ",".join(map(str, strides[:1] if len(set(strides)) == 1 else strides)))
    if (groups := attrs.get("group", 1)) != 1:
        words.append("depthwise" if weight[1:2] == (1,) else f"{groups} groups")
    return " ".join(words)
