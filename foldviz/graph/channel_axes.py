"""Which axis of each tensor holds its channels: the features that weights mix, not the positions or tokens."""

from foldviz.graph.node import Node
from foldviz.graph.port import Shape
from foldviz.graph.shapes import Shapes
from foldviz.graph.structure import Structure

LAST = -1
_FIRST_AFTER_BATCH = {
    *("Conv", "ConvTranspose", "FusedConv", "Gemm", "FusedGemm", "Flatten", "InstanceNormalization", "LRN"),
    *("BatchNormalization", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "GroupNormalization"),
}
_ALWAYS_LAST = frozenset(("LSTM", "GRU", "RNN", "Attention", "MultiHeadAttention", "EmbedLayerNormalization"))
_MATMULS = frozenset(("MatMul", "FusedMatMul", "MatMulNBits", "MatMulInteger"))
_RESHAPES = frozenset(("Reshape", "Squeeze", "Unsqueeze"))


def channel_axes(graph: Structure, shapes: Shapes) -> dict[str, int]:
    """Layers set the axis, and other operators pass it on. A negative one counts from the end."""
    data = {port.name for port in graph.inputs}
    data.update(port.name for node in graph.nodes for body in node.bodies for port in body.inputs)
    axes: dict[str, int] = {}
    for node in graph.nodes:
        operands = [name for name in node.reads() if name in data]
        if operands and node.op not in ("Shape", "Size"):
            data.update(node.outputs)
            if (axis := _of_result(node, operands, axes, shapes)) is not None:
                axes.update(dict.fromkeys(node.outputs, axis))
    for node in reversed(graph.nodes):  # ahead of the first layer, the readers tell
        if node.operand(0) in data and node.inputs[0] not in axes and (axis := _of_operand(node, axes)) is not None:
            axes[node.inputs[0]] = axis
    return axes


def _of_result(node: Node, operands: list[str], axes: dict[str, int], shapes: Shapes) -> int | None:
    if node.op in _FIRST_AFTER_BATCH:
        return 1
    if node.op in _ALWAYS_LAST or (node.op == "Gather" and node.inputs[0] not in operands):  # that is an embedding
        return LAST
    if node.op in _MATMULS:
        if node.inputs[0] not in operands:
            return -2
        # Attention scores have tokens on both of their last axes, so their heads count as channels.
        return LAST if axes.get(node.inputs[1], LAST) == LAST else 1
    source = next((name for name in operands if name in axes), None)
    if source is None:
        return None
    if node.op == "Transpose" and (order := node.attrs.get("perm")):
        return _normal(order.index(axes[source] % len(order)), len(order))
    if node.op in _RESHAPES or node.op == "Gather" or node.attrs.get("keepdims") == 0:
        return _after_reshape(axes[source], shapes.shape(source), shapes.shape(node.outputs[0]))
    return axes[source]


def _after_reshape(axis: int, before: Shape | None, after: Shape | None) -> int:
    """The channels stay where they are, unless only another axis has their number."""
    kept = axis if axis in (1, LAST) else LAST
    if not before or not after or not -len(before) <= axis < len(before) or not isinstance(before[axis], int):
        return kept
    places = [_normal(index, len(after)) for index, size in enumerate(after) if index and size == before[axis]]
    return places[0] if places and kept not in places else kept


def _of_operand(node: Node, axes: dict[str, int]) -> int | None:
    if node.op in _MATMULS or node.op in _ALWAYS_LAST:
        return LAST
    axis = axes.get(node.outputs[0]) if node.outputs else None
    if axis is not None and node.op == "Transpose" and (order := node.attrs.get("perm")):
        return _normal(order[axis % len(order)], len(order))
    return None if node.op in _RESHAPES else axis


def _normal(axis: int, rank: int) -> int:
    return LAST if axis == rank - 1 else axis
