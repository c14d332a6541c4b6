"""Recognising a LayerNorm or an RMSNorm that is spelt out: a mean of squares, its root, and the division by that."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

from foldviz.graph import Graph, Node

FUSED_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_ROUNDING = ("Cast", "QuantizeLinear", "DequantizeLinear")
_PARTS = frozenset((*_ROUNDING, "ReduceMean", "Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg"))
MOST_NODES = 64  # with a quantiser behind each operator, a norm has about 40


class Norm(NamedTuple):
    nodes: tuple[Node, ...]  # in running order
    source: str
    mean: Node | None  # None for an RMSNorm
    variance: Node
    scale: Node | None
    bias: Node | None


def spelt_out_norms(network: Graph, is_fixed: Callable[[str], bool]) -> Iterator[Norm]:
    """`is_fixed` tells the tensors that do not depend on the data."""
    variances = [node for node in network.nodes if node.is_op("ReduceMean") and not node.scope]
    position = {node: index for index, node in enumerate(network.nodes)} if variances else {}

    def writer(tensor: str) -> Node | None:
        while (node := network.producers.get(tensor)) and node.op in _ROUNDING:
            tensor = node.inputs[0]
        return node

    for variance in variances:
        square = writer(variance.inputs[0])
        if not square or not (square.op == "Pow" or (square.op == "Mul" and len(set(map(writer, square.inputs))) == 1)):
            continue
        centre = writer(square.inputs[0])
        mean = writer(centre.inputs[1]) if centre and centre.op == "Sub" else None
        if not (centre and mean and mean.op == "ReduceMean" and writer(mean.inputs[0]) is writer(centre.inputs[0])):
            mean = None
        source = (mean or square).inputs[0]
        if nodes := _normalising(network, source, variance, is_fixed, position):
            scale = _applied(network, nodes[-1], "Mul", is_fixed)
            bias = _applied(network, (nodes + scale)[-1], "Add", is_fixed) if scale else []
            last = (part[-1] if part else None for part in (scale, bias))
            yield Norm((*nodes, *scale, *bias), source, mean, variance, *last)


def _normalising(
    network: Graph, source: str, variance: Node, is_fixed: Callable[[str], bool], position: dict[Node, int]
) -> list[Node]:
    """The nodes from the source up to where the root of the variance has met it again."""
    made: dict[str, set[Node]] = {source: set()}  # each tensor, with the nodes that compute it
    unreduced, rooted = {source}, set[str]()
    waiting = sorted(position[node] for node in network.readers[source])
    while waiting and len(made) < MOST_NODES:
        node = network.nodes[heapq.heappop(waiting)]
        operands, result = [name for name in node.inputs if name and not is_fixed(name)], node.outputs[0]
        if node.op not in _PARTS or result in made or not all(name in made for name in operands):
            continue
        made[result] = {node}.union(*(made[name] for name in operands))
        if node.op != "ReduceMean" and not unreduced.isdisjoint(operands):
            unreduced.add(result)
        if not rooted.isdisjoint(operands) or (node.op in ("Sqrt", "Pow") and variance in made[result]):
            rooted.add(result)
        if result in unreduced and result in rooted:
            inner = (name for part in made[result] - {node} for name in part.outputs)
            readers = {reader for name in inner for reader in network.readers.get(name, ()) if reader.op != "Shape"}
            if readers <= made[result]:  # TensorFlow scales the mean too, and subtracts it last
                return sorted(made[result], key=position.__getitem__)
        for reader in network.readers.get(result, ()):
            heapq.heappush(waiting, position[reader])
    return []


def _applied(network: Graph, last: Node, op: str, is_fixed: Callable[[str], bool]) -> list[Node]:
    """The nodes up to the one that applies a weight with this operator, if that comes next."""
    nodes = [last]
    while len(readers := network.readers.get(nodes[-1].outputs[0], ())) == 1:
        nodes += readers
        if nodes[-1].op not in _ROUNDING:
            return nodes[1:] if nodes[-1].op == op and any(map(is_fixed, nodes[-1].inputs)) else []
    return []
