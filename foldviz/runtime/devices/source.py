"""What a reader tells of a deployed model, so that its runtime can be asked for the graph's tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from foldviz.graph import Graph, Node, Source, Tensor
from foldviz.runtime.devices.worker import Exposed


@dataclass(frozen=True, eq=False, repr=False)
class DeployedSource(Source):
    is_deployed: ClassVar[bool] = True
    files: tuple[Path, ...] = ()  # the paths, made absolute
    fed: Mapping[str, Any] = field(default_factory=dict)  # each input of the graph, as the runtime knows it
    exposed: Mapping[str, Exposed] = field(default_factory=dict)
    nodes: frozenset[Node] = frozenset()  # as they were read, like the weights
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    channels_last: bool = False
    has_open_sizes: bool = False  # whether the file leaves some of its inputs' shapes to the caller

    def describes(self, graph: Graph) -> bool:
        """Whether the graph is the file's, unchanged from its inputs on. It may end earlier."""
        same_weights = all(self.weights.get(name) is tensor for name, tensor in graph.weights.items())
        return same_weights and self.nodes.issuperset(graph.nodes) and {p.name for p in graph.inputs} == {*self.fed}

    def may_deliver(self, shape: tuple[int, ...], delivered: tuple[int, ...], order: tuple[int, ...]) -> bool:
        """Runtimes drop the batch axis, or add axes of size 1. Some have their channels last."""
        if order and not (self.channels_last and order == (0, *range(2, len(order)), 1)):
            return False
        moved = [shape[axis] for axis in order] or shape
        return [size for size in moved if size != 1] == [size for size in delivered if size != 1]
