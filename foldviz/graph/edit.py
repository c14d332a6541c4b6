"""`Edit`: one finished change of a graph, as data."""

from collections.abc import Mapping
from operator import attrgetter

from msgspec import Struct

from foldviz.graph.node import Node
from foldviz.graph.structure import Structure
from foldviz.graph.tensor import Tensor


class Edit(Struct, frozen=True, eq=False, gc=False):
    """Nodes out, nodes in. An added node takes the place of its removed namesake, or runs next to its anchor."""

    removed: tuple[Node, ...] = ()
    added: tuple[Node, ...] = ()
    weights: Mapping[str, Tensor] = {}
    # A new node -> an old one ("" for the start), and how far after that it runs. A negative distance is ahead of it.
    anchors: Mapping[str, tuple[str, int]] = {}
    aliases: Mapping[str, str] = {}  # a new tensor -> an old one of the same shape and type
    constants: frozenset[str] = frozenset()  # those of its nodes that only prepare weights
    freed: int = 0  # how many parameters nothing reads afterwards

    @classmethod
    def between(cls, before: Structure, after: Structure) -> "Edit":
        """The edit that turns one network into another that was derived from it."""
        anchors: dict[str, tuple[str, int]] = {}
        previous = ""
        for node in after.nodes:
            if node.name in before.by_name:
                previous = node.name
            else:
                anchors[node.name] = previous, len(anchors) + 1
        weights = {name: tensor for name, tensor in after.weights.items() if before.weights.get(name) is not tensor}
        return cls(
            removed=tuple(node for node in before.nodes if after.by_name.get(node.name) is not node),
            added=tuple(node for node in after.nodes if before.by_name.get(node.name) is not node),
            weights=weights,
            anchors=anchors,
            freed=before.parameters - after.parameters + sum(tensor.size for tensor in weights.values()),
        )

    def matches(self, other: "Edit") -> bool:
        """Whether both take out the very same nodes and weights, and wire the new ones alike."""
        wiring = attrgetter("name", "op", "inputs", "outputs")
        same_loss = self.removed == other.removed and self.freed == other.freed
        return same_loss and list(map(wiring, self.added)) == list(map(wiring, other.added))
