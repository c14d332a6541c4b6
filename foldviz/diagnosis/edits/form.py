"""`Form`: one side of a block, with the value of each of its tensors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldviz.drift import Block
from foldviz.drift.matching.canonical_graph import RESHAPES, ROUNDERS
from foldviz.errors import CannotRun
from foldviz.graph import Array, Draft, Editor, Graph, Node
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds

MOVERS = RESHAPES | {"Transpose"}
SHUFFLES = MOVERS | {"DepthToSpace", "SpaceToDepth", "Gather", "Slice", "Split", "Concat"}  # these only move values
CARRIERS = MOVERS | ROUNDERS | {"Identity"}  # these change no value, but for rounding


class Form:
    """Whatever does not depend on the data's values counts as a constant here, even if it is computed from a shape."""

    def __init__(self, block: Block, graph: Graph, feeds: Sequence[Feeds]) -> None:
        self.block, self.graph, self.feeds = block, graph, feeds
        self.editor, self.output = Editor(graph), graph.outputs[0].name
        self.data = {port.name for port in graph.inputs}
        for node in graph.nodes:
            if node.op not in ("Shape", "Size") and not self.data.isdisjoint(node.reads()):
                self.data.update(node.outputs[:1] if node.op == "DynamicQuantizeLinear" else filter(None, node.outputs))
        needed, nodes = {self.output}, []
        for node in reversed(graph.nodes):
            if not node.scope and not self.data.isdisjoint(needed.intersection(node.outputs)):
                needed.update(self.operands(node))
                nodes.append(node)
        self.nodes = nodes[::-1]  # those that the result's values come through

    @cached_property
    def batches(self) -> list[Feeds]:
        """Every tensor. If the graph does not run, those ahead of the node that fails."""
        names = [name for node in self.graph.nodes if not node.scope for name in node.outputs if name]
        backend, batches = self.block.models.originals.backend.of(self.graph), list(self.feeds)
        known, unknown, count = 0, len(names) + 1, len(names)
        while known < count:
            try:
                run = backend.runner(names[:count], threads=1)
                batches, known = [batch | run(batch) for batch in self.feeds], count
            except CannotRun:
                unknown = count
            count = (known + unknown) // 2
        return batches

    def value(self, tensor: str) -> Array | None:
        """On the first batch."""
        value = self.batches[0].get(tensor)
        if value is None and (stored := self.graph.weights.get(tensor) or self.editor.constant(tensor)):
            return stored.array()
        return value if isinstance(value, np.ndarray) else None

    def required(self, tensor: str) -> Array:
        if (value := self.value(tensor)) is None:
            raise CannotRun(f"The value of {tensor!r} is not known.")
        return value

    def shape(self, tensor: str) -> tuple[int, ...] | None:
        return None if (value := self.value(tensor)) is None else value.shape

    def constant(self, tensor: str) -> Array | None:
        return None if tensor in self.data or not tensor else self.value(tensor)

    def operands(self, node: Node) -> list[str]:
        return [name for name in node.inputs if name in self.data]

    def constant_slot(self, node: Node) -> int | None:
        """Where an operator of two operands has a float constant, if it has one."""
        values = [self.constant(name) for name in node.inputs] if len(node.inputs) == 2 else []
        return next((slot for slot, value in enumerate(values) if value is not None and is_float(value.dtype)), None)

    def readers(self, tensor: str) -> list[Node]:
        return [node for node in self.nodes if tensor in node.inputs]

    def before(self, tensor: str) -> Node | None:
        """The node that made a tensor's values, which carriers may have passed on."""
        while (node := self.graph.producers.get(tensor)) and node.op in CARRIERS:
            tensor = node.inputs[0]
        return node

    def after(self, node: Node) -> Node | None:
        """The only node that takes a node's values, past any carriers."""
        while len(readers := self.readers(node.outputs[0])) == 1:
            if (node := readers[0]).op not in CARRIERS:
                return node
        return None

    def draft(self) -> Draft:
        return Draft(self.editor)
