"""`Structure`: the part of a graph that ONNX stores, which is all that exporting and shape inference need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from foldviz.graph.node import Node
from foldviz.graph.port import Port
from foldviz.graph.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Structure:
    """`nodes` is in running order and holds the nodes of subgraphs too, each ahead of the If or Loop that owns it."""

    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: Mapping[str, Tensor]
    header: onnx.ModelProto  # opsets, metadata and declared shapes: all but nodes, ports and weights
    # The weights that the caller may replace, which are therefore no constants.
    overridable: tuple[Port, ...] = field(default=(), kw_only=True)

    @cached_property
    def opset(self) -> int:
        return max((entry.version for entry in self.header.opset_import if entry.domain in ("", "ai.onnx")), default=0)

    @cached_property
    def parameters(self) -> int:
        """The values in the weights that something reads. A file may hold others, which the first fold drops."""
        ports = (port.name for port in (*self.outputs, *self.overridable))
        read = set(ports).union(*(node.reads() for node in self.nodes))
        return sum(tensor.size for name, tensor in self.weights.items() if name in read)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}
