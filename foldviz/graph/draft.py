"""`Draft`: the one way to change a graph. It collects changes, and gives them as an `Edit` or as a new graph."""

from collections.abc import Iterator
from typing import Any

from foldviz.graph.edit import Edit
from foldviz.graph.editor import Editor
from foldviz.graph.graph import Graph
from foldviz.graph.names import fresh
from foldviz.graph.node import Attributes, Node
from foldviz.graph.tensor import Array, Tensor


class Draft:
    """Changes to an editor's graph, kept apart from it, so that a draft costs nothing to start or to drop.

    Nodes are identified by name: any version of a node stands for its current one. Reading gives the state as changed
    so far, so changes add up. Many drafts can share one editor.
    """

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.nodes: dict[str, Node] = {}  # the new nodes, and the new version of each node that changes
        self.weights: dict[str, Tensor] = {}  # the new weights; one under an old name replaces that for all readers
        self.renames: dict[str, str] = {}  # tensors that get another name at the end, in all nodes but in no port
        self.constants: set[str] = set()  # the nodes that only prepare weights
        self._removed: dict[str, Node] = {}
        self._places: dict[str, list[str]] = {}  # an old node -> itself and the nodes inserted around it, in order
        self._anchors: dict[str, str] = {}  # a new node -> the old one in whose place it is listed
        self._tensors: set[str] = set()  # the names handed out
        self._aliases: dict[str, str] = {}

    # Reading

    def current(self, node: Node) -> Node:
        return self.nodes.get(node.name, node)

    def producer(self, tensor: str) -> Node:
        changed = (node for node in self.nodes.values() if tensor in node.outputs)
        return next(changed, None) or self.editor.producers[tensor]

    def constant(self, tensor: str) -> Tensor | None:
        return self.weights.get(tensor) or self.editor.constant(tensor)

    def operand(self, node: Node, slot: int) -> Tensor:
        """The value of an operand that is known to be a constant."""
        tensor = self.constant(self.current(node).inputs[slot])
        assert tensor is not None, f"operand {slot} of {node.title} is no constant"
        return tensor

    def values(self, node: Node, slot: int) -> Array:
        """`operand` in float64."""
        return self.operand(node, slot).exact()

    def data_slot(self, node: Node) -> int:
        """Which of a node's first two operands is its data: the second if the first is a constant."""
        first = self.current(node).inputs[0]
        return int(first in self.weights or self.editor.is_constant(first))

    # Making names, weights and nodes

    def new_name(self, wanted: str) -> str:
        """A free name for a tensor or a scope."""
        name = fresh(wanted, lambda name: name in self._tensors or self.editor.is_taken(name))
        self._tensors.add(name)
        return name

    def new_name_like(self, tensor: str, suffix: str) -> str:
        """A free name for a tensor that has the shape and type of this one."""
        name = self.new_name(tensor + suffix)
        self._aliases[name] = tensor
        return name

    def new_weight(self, wanted: str, values: Array | Tensor) -> str:
        name = self.new_name(wanted)
        self.weights[name] = values if isinstance(values, Tensor) else Tensor(values)
        return name

    def new_node(self, beside: Node, op: str, *inputs: str | Array | Tensor, output: str = "", **attrs: Any) -> Node:
        """A node in the layer of `beside`, still to be inserted. Values among its inputs become weights."""
        name = self.new_name(f"{beside.name}/{op}")
        operands = tuple(x if isinstance(x, str) else self.new_weight(f"{name}.{i}", x) for i, x in enumerate(inputs))
        encoded = Attributes().updated(**attrs)
        return Node(name, op, operands, (output or name,), encoded, layer=beside.layer, group=beside.group)

    # Changing nodes

    def put(self, node: Node) -> Node:
        """Make this the current version of the node of its name."""
        self.nodes[node.name] = node
        return node

    def remove(self, node: Node) -> None:
        self.nodes.pop(node.name, None)
        if node.name in self.editor.nodes:
            self._removed[node.name] = self.editor.nodes[node.name]

    def insert_before(self, anchor: Node, node: Node) -> Node:
        """Add a node under a free name, and return it. Unless it names a scope, it gets the anchor's."""
        return self._insert(anchor, node, 0)

    def insert_after(self, anchor: Node, node: Node) -> Node:
        """Like `insert_before`. To add several in a row, make each the anchor of the next."""
        return self._insert(anchor, node, 1)

    def replace(self, node: Node, *new: Node) -> None:
        """Run these nodes in its place. One of them may have its name."""
        self.remove(node)
        last = None
        for each in new:
            if each.name == node.name:
                last = self.put(each.replaced(scope=node.scope))
            elif last:
                last = self.insert_after(last, each)
            else:
                self.insert_before(node, each)

    def set_attrs(self, node: Node, **attrs: Any) -> Node:
        """None removes an attribute."""
        node = self.current(node)
        return self.put(node.replaced(attrs=node.attrs.updated(**attrs)))

    def set_input(self, node: Node, slot: int, tensor: str) -> Node:
        node = self.current(node)
        ahead = (node.inputs + ("",) * slot)[:slot]
        return self.put(node.replaced(inputs=(*ahead, tensor, *node.inputs[slot + 1 :])))

    def set_constant(self, node: Node, slot: int, values: Array | Tensor) -> Node:
        """Give a node another constant operand. The old one stays as it is, since other nodes may share it.

        An array gets the number type of the old operand or, if there was none, of the node's weight.
        """
        old = self.current(node).operand(slot)
        if not isinstance(values, Tensor):
            values = Tensor(values, self.operand(node, slot if old else 1).dtype)
        return self.set_input(node, slot, self.new_weight(f"{old or node.name}_changed", values))

    def prepend(self, node: Node, op: str, *constants: Array, **attrs: Any) -> Node:
        """Pass the node's data through a new operator first."""
        slot = self.data_slot(node)
        new = self.insert_before(node, self.new_node(node, op, self.current(node).inputs[slot], *constants, **attrs))
        self.set_input(node, slot, new.outputs[0])
        return new

    def append(self, node: Node, op: str, *constants: Array, **attrs: Any) -> Node:
        """Pass the node's result through a new operator, behind any appended earlier. It takes the result's name."""
        result = node.outputs[0]
        last = next(part for part in self._in_place_of(node) if result in part.outputs)
        new = self.new_node(node, op, "", *constants, **attrs)
        self.put(last.replaced(outputs=(*new.outputs, *last.outputs[1:])))
        return self.insert_after(last, new.replaced(inputs=(*new.outputs, *new.inputs[1:]), outputs=(result,)))

    def rewire(self, tensor: str, to: str) -> None:
        """Make the nodes that read `tensor` in the editor's graph read `to` instead."""
        for node in map(self.current, self.editor.readers(tensor)):
            if node.name in self.nodes or node.name not in self._removed:
                self.put(node.replaced(inputs=tuple(to if name == tensor else name for name in node.inputs)))

    # Finishing

    def graph(self, part: Graph | None = None, **fields: Any) -> Graph:
        """The changed graph, or the changed version of a part of it, without the weights that nothing reads.

        `fields` go to `Graph.derive`, and so change the ports, for one. If nothing changes, it is the same object.
        """
        old = part or self.editor.graph()
        nodes = tuple(self._renamed(new) for node in old.nodes for new in self._in_place_of(node))
        if nodes == old.nodes and not fields and self.weights.keys().isdisjoint(old.weights):
            return old
        used = {name for node in nodes for name in node.reads()}
        used.update(port.name for port in (*fields.get("outputs", old.outputs), *old.overridable))
        weights = {name: tensor for name, tensor in {**old.weights, **self.weights}.items() if name in used}
        return old.derive(nodes=nodes, weights=weights, **fields)

    def edit(self) -> Edit:
        """The changes for `Editor.apply`. The constants that nothing reads any more go too."""
        editor, nodes = self.editor, dict(self.nodes)
        for tensor in self.renames:
            for node in (editor.producers.get(tensor), *editor.readers(tensor)):
                if node and node.name not in self._removed:
                    nodes.setdefault(node.name, node)
        added = tuple(map(self._renamed, nodes.values()))
        removed = self._removed | {name: editor.nodes[name] for name in nodes if name in editor.nodes}
        unused, freed = self._unused_constants(removed, {name for node in added for name in node.inputs})
        anchors = {
            name: (anchor, index - names.index(anchor))
            for anchor, names in self._places.items()
            for index, name in enumerate(names)
            if name != anchor and name in nodes
        }
        constants = frozenset((*self.constants, *unused))
        return Edit(tuple((removed | unused).values()), added, self.weights, anchors, self._aliases, constants, freed)

    def _insert(self, anchor: Node, node: Node, offset: int) -> Node:
        name = fresh(node.name, lambda name: name in self.editor.order or name in self._anchors)
        old = self._anchors[name] = self._anchors.get(anchor.name, anchor.name)
        names = self._places.setdefault(old, [old])
        names.insert(names.index(anchor.name) + offset, name)
        return self.put(node.replaced(name=name, scope=node.scope or anchor.scope))

    def _in_place_of(self, node: Node) -> Iterator[Node]:
        for name in self._places.get(self._anchors.get(node.name, node.name), (node.name,)):
            if name in self.nodes:
                yield self.nodes[name]
            elif name == node.name and name not in self._removed:
                yield node

    def _renamed(self, node: Node) -> Node:
        names = self.renames
        if not names or names.keys().isdisjoint(node.inputs + node.outputs):
            return node
        reads, writes = node.inputs, node.outputs
        return node.replaced(inputs=tuple(map(names.get, reads, reads)), outputs=tuple(map(names.get, writes, writes)))

    def _unused_constants(self, removed: dict[str, Node], still_read: set[str]) -> tuple[dict[str, Node], int]:
        """The nodes that prepared constants only for the removed ones, and how many parameters only those read."""
        editor, gone, freed = self.editor, set(removed), 0
        unused: dict[str, Node] = {}
        suspects = [name for node in removed.values() for name in node.inputs]
        settled = set(still_read)

        def is_unused(name: str) -> bool:
            return name not in settled and name not in editor.exposed and editor.reader_names(name) <= gone

        for name in suspects:
            if not editor.is_constant(name):
                continue
            producer = editor.producers.get(name)
            results = list(filter(None, producer.outputs)) if producer else [name]  # a Split has several
            if all(map(is_unused, results)):
                settled.update(results)
                if producer:
                    unused[producer.name] = producer
                    gone.add(producer.name)
                    suspects += producer.inputs
                else:
                    freed += editor.weights[name].size
        return unused, freed
