"""What a reader tells of a deployed model, so that its runtime can be asked for the graph's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from foldviz.errors import FoldvizError
from foldviz.graph import Graph, Node, Source, Tensor
from foldviz.runtime.devices.worker import Exposed

Versions = tuple[tuple[int, int], ...]


def versions_of(paths: Sequence[Path]) -> Versions:
    """The size and the time of change of each file that exists."""
    return tuple((status.st_size, status.st_mtime_ns) for status in (path.stat() for path in paths if path.exists()))


def require_unchanged(paths: Sequence[Path], versions: Versions) -> None:
    """The runtime opens the files itself, and would give another model's results."""
    if versions_of(paths) != versions:
        raise FoldvizError(f"{paths[0].name} has changed or gone since it was read. Load it again.")


@dataclass(frozen=True, eq=False, repr=False)
class DeployedSource(Source):
    is_deployed: ClassVar[bool] = True
    files: tuple[Path, ...] = ()  # the paths, made absolute
    versions: Versions = ()  # of those files, when they were read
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
