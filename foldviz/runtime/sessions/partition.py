"""Cutting a very long network into partitions that run one after the other.

ONNX Runtime's time to prepare a graph grows faster than the graph, and cannot be interrupted.
"""

from collections.abc import Iterator
from itertools import pairwise

from foldviz.graph import Graph, Port
from foldviz.graph.shapes import Shapes

PARTITION_NODES = 2500


def partitions(network: Graph, shapes: Shapes) -> list[Graph]:
    """`shapes` tell the number types of what one partition hands to a later one."""
    if len(network.nodes) < 2 * PARTITION_NODES:
        return [network]
    last_read = {name: index for index, node in enumerate(network.nodes) for name in node.reads()}
    given, ends = ({port.name: port for port in ports} for ports in (network.inputs, network.outputs))
    found = []
    for start, stop in pairwise([0, *_cuts(network, shapes, last_read), len(network.nodes)]):
        nodes = network.nodes[start:stop]
        written = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        results = [name for name in written if name in ends or last_read.get(name, 0) >= stop]
        unwritten = [] if start else [name for name in ends if name not in network.producers]
        read = dict.fromkeys((*unwritten, *(name for node in nodes for name in node.reads())))
        inputs = [given[name] for name in read if name in given]
        found.append(network.part(nodes, inputs, [ends.get(name) or Port.of(name) for name in results + unwritten]))
        given |= {name: Port.of(name, shapes.dtype(name)) for name in results}
    return found


def _cuts(network: Graph, shapes: Shapes, last_read: dict[str, int]) -> Iterator[int]:
    """The places outside any subgraph where only ordinary arrays are under way."""
    previous = barred_until = 0
    for index, node in enumerate(network.nodes):
        if index - previous >= PARTITION_NODES and index > barred_until:
            yield (previous := index)
        for name in filter(None, node.outputs):
            dtype = shapes.dtype(name)
            if node.scope or dtype is None or dtype.kind not in "fiub" or dtype.isbuiltin != 1:
                barred_until = max(barred_until, last_read.get(name, 0))
