"""An edit in the making. Matching writes into a draft, and a refusal simply throws it away."""

import re
from collections.abc import Mapping
from typing import Any

from foldviz.folding.precision import require_in_range
from foldviz.folding.steps import Blocked, Change, Step
from foldviz.graph import Array, Edit, Editor, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.names import fresh

_FOLDED = re.compile(r"_folded(_\d+)?$")


class Draft:
    def __init__(
        self,
        editor: Editor,
        subject: tuple[Node, ...] = (),
        numbers: Mapping[str, Array] | None = None,
        force: bool = False,
    ) -> None:
        self.numbers = numbers or {}  # the subject's parameters, if it is a BatchNorm
        self.editor, self.subject, self.force = editor, subject, force
        self.nodes: dict[str, Node] = {}  # the new version of each node that changes, and the new nodes
        self.weights: dict[str, Tensor] = {}
        self.anchors: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.renames: dict[str, str] = {}
        self.constants: set[str] = set()
        self.through: list[Node] = []
        self.changes: list[Change] = []
        self.overruled: list[str] = []

    def forbid(self, code: str, node: Node, reason: str) -> None:
        """Refuse, unless the fold is being forced to show what goes wrong."""
        if not self.force:
            raise Blocked(code, node, reason)
        self.overruled.append(reason)

    def current(self, node: Node) -> Node:
        return self.nodes.get(node.name, node)

    def producer(self, tensor: str) -> Node:
        return (
            next((node for node in self.nodes.values() if tensor in node.outputs), None)
            or self.editor.producers[tensor]
        )

    def constant(self, node: Node, tensor: str, role: str) -> Tensor:
        """The value of one of a node's operands, which must be fixed."""
        if value := self.weights.get(tensor) or self.editor.constant(tensor):
            return value
        if tensor in self.editor.overridable:
            reason = f"The caller can override {tensor!r}, the {role} of {node.title}, because it is also an input."
            raise Blocked("overridable", node, reason)
        raise Blocked("not-constant", node, f"The {role} of {node.title} is known only while the network runs.")

    def store(self, node: Node, like: str, tensor: Tensor) -> str:
        """Add a new weight for `node`. The old one keeps its name and value, since others may share it."""
        require_in_range(node, tensor)
        name = self._fresh(_FOLDED.sub("", like) + "_folded")
        self.weights[name] = tensor
        return name

    def put(self, node: Node) -> None:
        self.nodes[node.name] = node

    def insert(self, node: Node, after: Node) -> Node:
        """Add a node, under a free name."""
        name = fresh(node.name, lambda name: name in self.editor.order or name in self.nodes)
        self.nodes[name], self.anchors[name] = node.replaced(name=name, scope=after.scope), after.name
        return self.nodes[name]

    def twin(self, tensor: str, suffix: str = "_folded") -> str:
        """A name for a new tensor of the same shape."""
        name = self._fresh(tensor + suffix)
        self.aliases[name] = tensor
        return name

    def revalue(self, tensor: str) -> None:
        """A tensor keeps its name only if it keeps its value."""
        if tensor not in self.renames:
            self.renames[tensor] = self.twin(tensor)

    def step(self, kind: str, affine: Affine | None = None, **details: Any) -> Step:
        """Finish: the subject goes unless it was put back, and so do the constants that nothing reads any more."""
        editor = self.editor
        gone = {node.name: node for node in self.subject if node.name not in self.nodes}
        for tensor in self.renames:
            for node in (editor.producers[tensor], *editor.readers(tensor)):
                if node.name not in gone:
                    self.nodes.setdefault(node.name, node)
        added = tuple(map(self._renamed, self.nodes.values()))
        removed = gone | {name: editor.nodes[name] for name in self.nodes if name in editor.nodes}
        freed = self._sweep_constants(removed, {name for node in added for name in node.inputs})
        edit = Edit(tuple(removed.values()), added, self.weights, self.anchors, self.aliases, frozenset(self.constants))
        fields: dict[str, Any] = {
            "targets": tuple({change.node.name: change.node for change in self.changes}.values()),
            "note": " ".join(dict.fromkeys(self.overruled)),
            **details,
        }
        return Step(
            kind,
            self.subject,
            edit,
            editor.original.shapes,
            through=tuple(self.through),
            affine=affine,
            numbers=self.numbers,
            changes=tuple(self.changes),
            freed=freed,
            has_numbers=editor.original.source.has_weights,
            **fields,
        )

    def _fresh(self, wanted: str) -> str:
        return fresh(wanted, lambda name: self.editor.is_taken(name) or name in self.weights or name in self.aliases)

    def _renamed(self, node: Node) -> Node:
        names = self.renames
        if names.keys().isdisjoint(node.inputs + node.outputs):
            return node
        inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
        return node.replaced(inputs=inputs, outputs=outputs)

    def _sweep_constants(self, removed: dict[str, Node], still_read: set[str]) -> int:
        editor, freed, swept = self.editor, 0, set()
        suspects = [name for node in removed.values() for name in node.inputs]
        for name in suspects:
            if name in still_read or name in swept or name in editor.exposed or not editor.is_constant(name):
                continue
            if editor.reader_names(name) <= removed.keys():
                swept.add(name)
                if producer := editor.producers.get(name):
                    removed[producer.name] = producer
                    self.constants.add(producer.name)
                    suspects += producer.inputs
                else:
                    freed += editor.weights[name].size
        return freed
