"""`Editor`: a graph's index, which applies a draft's `Edit` and undoes it in time proportional to its size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Set
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from foldviz.graph.constants import EVALUABLE, QUANTISERS, evaluate
from foldviz.graph.edit import Edit
from foldviz.graph.graph import Graph
from foldviz.graph.node import Node
from foldviz.graph.port import Shape
from foldviz.graph.tensor import Tensor

Result = TypeVar("Result")


class Editor:
    """A working copy of a network, which itself is never touched. A `Draft` writes the changes to it."""

    def __init__(self, network: Graph) -> None:
        self.original = network
        self.nodes: dict[str, Node] = {}
        self.producers: dict[str, Node] = {}
        self.weights = dict(network.weights)
        self.overridable = {port.name for port in network.overridable}
        # Sort keys. Each ends in 0, so that the keys of new nodes fit on either side of it.
        self.order: dict[str, tuple[int, ...]] = {node.name: (i, 0) for i, node in enumerate(network.nodes)}
        self.order[""] = (-1, 0)
        bodies = [body for node in network.nodes for body in node.bodies]
        self.exposed = {port.name for ports in (network.outputs, *(body.outputs for body in bodies)) for port in ports}
        # By axis, the sizes of tensors that its users have worked out. An edit keeps the shape that goes with a name.
        self.sizes: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._memo: dict[Hashable, Any] = {}
        self._readers: defaultdict[str, dict[str, Node]] = defaultdict(dict)
        self._static: dict[str, bool] = {}  # results computed from weights alone -> whether a quantiser is involved
        self._evaluated: dict[str, Tensor | None] = {}
        self.history: list[tuple[Edit, dict[str, Tensor]]] = []
        for node in network.nodes:
            self._insert(node)
        fed = (port.name for ports in (network.inputs, *(body.inputs for body in bodies)) for port in ports)
        self._reserved = {*fed, *self.producers, *network.removed, *(body.scope for body in bodies)}

    def memoised(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """What `compute` gives, kept until the graph next changes."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: Result = self._memo[key]
        return result

    def readers(self, tensor: str) -> Collection[Node]:
        return self._readers[tensor].values()

    def reader_names(self, tensor: str) -> Set[str]:
        return self._readers[tensor].keys()

    def value_readers(self, tensor: str) -> list[Node]:
        """The readers that would notice if the tensor's values changed."""
        return [node for node in self.readers(tensor) if not node.is_op("Shape", "Size")]

    def times_read(self, reader: Node, tensor: str) -> int:
        """Asked for each operand of a wide Concat, `count` would take quadratic time."""
        return self.memoised(("operands", reader), lambda: Counter(reader.inputs))[tensor]

    def sole_reader(self, tensor: str) -> Node | None:
        """None if it has several or none, or is an output."""
        readers = self.readers(tensor)
        return next(iter(readers)) if len(readers) == 1 and tensor not in self.exposed else None

    def shape(self, tensor: str) -> Shape | None:
        """The shape that holds for every input, whatever the file declares."""
        if tensor in self.weights and tensor not in self.overridable:
            return self.weights[tensor].shape
        return self.original.shapes.symbolic(tensor)

    def is_taken(self, tensor: str) -> bool:
        return tensor in self.weights or tensor in self.producers or tensor in self._reserved

    def is_constant(self, tensor: str) -> bool:
        return tensor in self._static or (tensor in self.weights and tensor not in self.overridable)

    def is_quantised(self, tensor: str) -> bool:
        return self._static.get(tensor, False)

    def constant(self, tensor: str) -> Tensor | None:
        """The value of a weight, or of an expression over weights. None for all that depends on the caller."""
        if tensor not in self._static:
            return None if tensor in self.overridable else self.weights.get(tensor)
        waiting = [tensor]
        while waiting:
            node = self.producers[waiting[-1]]
            if missing := [name for name in node.inputs if name in self._static and name not in self._evaluated]:
                waiting += missing
            elif (result := waiting.pop()) not in self._evaluated:
                operands = [self._evaluated.get(name) or self.weights.get(name) for name in node.inputs]
                known = all(operand or not name for name, operand in zip(node.inputs, operands, strict=True))
                output = node.outputs.index(result)
                self._evaluated[result] = evaluate(node, operands, self.original.opset, output) if known else None
        return self._evaluated[tensor]

    def apply(self, edit: Edit) -> None:
        shadowed = {name: self.weights[name] for name in edit.weights if name in self.weights}
        self.history.append((edit, shadowed))
        if shadowed:
            self._evaluated.clear()
        self.weights.update(edit.weights)
        self.original.shapes.add_aliases(edit.aliases)
        for name, (anchor, distance) in edit.anchors.items():
            side = 1 if distance > 0 else -1  # the nodes of later edits sort closer to the anchor
            self.order[name] = (*self.order[anchor][:-1], side, -side * len(self.history), distance, 0)
        self._swap(edit.removed, edit.added)

    def undo(self) -> None:
        edit, shadowed = self.history.pop()
        for name in edit.weights:
            del self.weights[name]
        self.weights.update(shadowed)
        self._swap(edit.added, edit.removed)
        for name in edit.anchors:
            self.order.pop(name, None)
        self.sizes.clear()  # the edit's names are free again
        self._evaluated.clear()

    def sorted_nodes(self) -> list[Node]:
        return [self.nodes[name] for name in sorted(self.nodes, key=self.order.__getitem__)]

    def graph(self, removed: Mapping[str, tuple[int, str]] | None = None, inexact: tuple[str, ...] = ()) -> Graph:
        """The present state. Weights that nothing reads any more are left out."""
        if not self.history:
            return self.original
        original, nodes = self.original, tuple(self.sorted_nodes())
        used = chain(*map(attrgetter("inputs"), nodes), sorted(self.exposed | self.overridable))
        return original.derive(
            shapes=None if inexact else original.shapes,
            nodes=nodes,
            weights={name: self.weights[name] for name in used if name in self.weights},
            removed={**original.removed, **(removed or {})},
            inexact=original.inexact + inexact,
        )

    def _swap(self, old: tuple[Node, ...], new: tuple[Node, ...]) -> None:
        self._memo.clear()
        for node in old:
            del self.nodes[node.name]
            for name in node.inputs:
                self._readers[name].pop(node.name, None)
            for name in node.outputs:
                self.producers.pop(name, None)
                self._static.pop(name, None)
        for node in sorted(new, key=lambda node: self.order[node.name]):
            self._insert(node)

    def _insert(self, node: Node) -> None:
        self.nodes[node.name] = node
        for name in node.inputs:
            self._readers[name][node.name] = node
        for name in filter(None, node.outputs):
            self.producers[name] = node
        if node.op in EVALUABLE and not node.domain and all(map(self.is_constant, filter(None, node.inputs))):
            quantised = node.op in QUANTISERS or any(map(self.is_quantised, node.inputs))
            self._static.update(dict.fromkeys(filter(None, node.outputs), quantised))
