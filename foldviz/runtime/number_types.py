"""The number type that a network declares, by its inputs, weights, Casts and quantisers."""

import onnx

from foldviz.graph import Graph, Node
from foldviz.runtime.tolerances import FLOAT32, TYPES, NumberType

HALVES = {onnx.TensorProto.FLOAT16: "float16", onnx.TensorProto.BFLOAT16: "bfloat16"}
_INTEGER_OPS = ("QLinear", "QGemm", "QAttention", "DynamicQuantize", "MatMulInteger", "ConvInteger", "MatMulNBits")


def number_type(*networks: Graph) -> NumberType:
    """The coarsest type that any of them declares."""
    declared = set().union(*map(_declared, networks))
    return next((kind for kind in TYPES if kind.name in declared), FLOAT32)


def has_halves(network: Graph) -> bool:
    return not _declared(network).isdisjoint(HALVES.values())


def computes_in_integers(node: Node) -> bool:
    """Whether it rounds inside itself, where no quantiser shows by how much."""
    return node.op.startswith(_INTEGER_OPS) and node.op != "DynamicQuantizeLinear"


def _declared(network: Graph) -> set[str]:
    smallest = 0 if network.source.is_deployed else 1  # only the converters for devices compress scalars too
    casts = {node.attrs.get("to") for node in network.nodes if node.op == "Cast"}
    types = {port.dtype for port in network.inputs} | {t.dtype for t in network.weights.values() if t.size > smallest}
    names = {dtype.name for dtype in types if dtype is not None}
    names |= {name for code, name in (*HALVES.items(), (onnx.TensorProto.FLOAT, "float32")) if code in casts}
    quantised = any(node.op == "DequantizeLinear" or computes_in_integers(node) for node in network.nodes)
    return names - {"int8"} | ({"int8"} if quantised else set())
