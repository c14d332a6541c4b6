"""A network as the boxes that people see: one per layer of the source format, per input and per output."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from foldviz.folding.activations import FORMULAS
from foldviz.graph import OPAQUE, Graph, Node
from foldviz.graph.constants import RANDOM

_FAMILIES = {
    "linear": ("Conv", "ConvTranspose", "Gemm", "MatMul", "FusedConv", "FusedGemm", "QLinearConv", "GRU", "LSTM"),
    "norm": ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization", "LRN"),
    "pool": ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "Resize", "Upsample"),
    "nonlinear": (*FORMULAS, "PRelu", "Elu", "Selu", "Gelu", "HardSigmoid", "Softplus", "Softmax", "LogSoftmax"),
}
_FAMILY_OF = {op: family for family, ops in _FAMILIES.items() for op in ops}
_MAX_ROOTS = 16  # weights remembered behind one constant expression
_contents = attrgetter("path", "nodes", "sources", "results", "weights")
Key = TypeVar("Key")


class Group(NamedTuple):
    key: str
    title: str


class Box(Struct, eq=False, gc=False):
    """A layer's key is its name. Other keys start with a line break and their role."""

    key: str
    name: str
    role: Literal["layer", "input", "output", "group"]
    path: tuple[Group, ...] = ()  # the groups around it, outermost first
    nodes: list[Node] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # the box that it reads from -> the tensor
    results: list[str] = field(default_factory=list)  # its tensors that other boxes read
    weights: list[str] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)  # all that it reads or writes

    @property
    def own(self) -> list[Node]:
        """Its nodes, without the activation that has joined it."""
        return self.nodes if len(self.nodes) == 1 else [n for n in self.nodes if not n.fused_into] or self.nodes

    @property
    def kind(self) -> str:
        return self.own[0].kind if self.role == "layer" else self.role

    @property
    def family(self) -> str:
        if self.role != "layer":
            return "other"
        own = self.own
        found = {"opaque" if node.domain == OPAQUE else _FAMILY_OF.get(node.op) for node in own}
        for family in ("opaque", *_FAMILIES):
            if family in found:
                return family
        if len(self.sources) > 1:
            return "join"
        return "norm" if self.weights and own[0].op in ("Mul", "Add", "Sub", "Div") else "other"


class Boxes:
    """The boxes in running order. Each group in `collapsed` is one box; expressions over weights get none.

    A layer that is unchanged since `before` keeps the same `Box` object, so that comparing two states is quick.
    """

    def __init__(self, network: Graph, collapsed: Collection[str] = (), before: "Boxes | None" = None) -> None:
        self.network = network
        self.roots: dict[str, tuple[str, ...]] = {name: (name,) for name in network.weights}
        self._paths = _scope_paths(network)
        self._writers: dict[str, str] = {}  # a tensor -> the box that it comes from
        self._found = self._read(before if before and before._paths == self._paths else None)
        self.layers = _without_cycles(self._found)
        self.depth = max(map(len, map(attrgetter("path"), self.layers.values())), default=0)  # of nested groups
        _split_reentered_groups(self.layers, self.depth)
        self._collapsed = collapsed
        self.shown: dict[str, Box] = self._collapse(before.shown if before else {}) if collapsed else self.layers
        users = Counter(chain.from_iterable(map(attrgetter("weights"), self.layers.values())))
        self.shared = {name for name, count in users.items() if count > 1 and network.weights[name].size > 1}

    def home(self, layer: str) -> str:
        """The box that a layer is in, or "" if there is no such layer."""
        if (box := self.layers.get(layer)) is None:
            return ""
        for group in box.path:
            if group.key in self._collapsed:
                return group.key
        return layer

    def _read(self, before: "Boxes | None") -> dict[str, Box]:
        members = self._members()
        old, touched = (before._found, self._touched_since(before)) if before else ({}, set())
        boxes, fresh = dict[str, Box](), list[Box]()
        for key, nodes in members.items():
            box = old.get(key)
            if box is None or isinstance(nodes, Box) or box.nodes != nodes or not touched.isdisjoint(box.tensors):
                still_read = [tensor for tensor in box.results if tensor not in touched] if box else []
                box = nodes if isinstance(nodes, Box) else self._layer(key, nodes)
                box.results = still_read
                fresh.append(box)
            boxes[key] = box
        for box in fresh:
            self._connect(box, boxes)
        for box in fresh:
            if len(box.results) > 1:
                box.results = list(filter(set(box.results).__contains__, dict.fromkeys(box.tensors)))
        return boxes

    def _members(self) -> dict[str, list[Node] | Box]:
        """Each layer's nodes, and the boxes of the inputs and outputs."""
        network, members, writers = self.network, dict[str, list[Node] | Box](), self._writers

        def port(name: str, role: Literal["input", "output"], path: tuple[Group, ...] = (), fed: str = "") -> None:
            key = f"\n{role} {name}"
            members[key] = Box(key, name, role, path, tensors=[fed])
            if role == "input":
                writers[name] = key

        for start in network.inputs:
            port(start.name, "input")
        owners = [node for node in network.nodes if node.bodies]
        carried = {
            start.name: (self._paths[body.scope][0], node.operand(index))
            for node in owners
            for body in node.bodies
            for index, start in enumerate(body.inputs)
        }
        exposed = {end.name for end in network.outputs}
        exposed.update(end.name for node in owners for body in node.bodies for end in body.outputs)
        for node in network.nodes:
            if self._is_constant(node) and exposed.isdisjoint(node.outputs):
                roots = tuple(dict.fromkeys(root for name in node.inputs if name for root in self.roots[name]))
                self.roots.update(dict.fromkeys(filter(None, node.outputs), roots[:_MAX_ROOTS]))
                continue
            for name in node.reads() if carried else ():
                if name in carried and name not in writers:
                    port(name, "input", *carried[name])
            key = network.by_name.get(node.fused_into, node).label if node.fused_into else node.label
            # A box moves behind its latest node, so that it follows all that it reads.
            nodes = members.pop(key, None)
            members[key] = [*nodes, node] if isinstance(nodes, list) else [node]
            for name in node.outputs:
                writers[name] = key
        for end in network.outputs:
            port(end.name, "output", fed=end.name)
        writers.pop("", None)
        return members

    def _touched_since(self, before: "Boxes") -> set[str]:
        """The tensors that have got or lost a reader, or come from somewhere else."""
        nodes = set(before.network.nodes).symmetric_difference(self.network.nodes)
        moved = changed_keys(before._writers, self._writers) | changed_keys(before.roots, self.roots)
        return moved.union(*(node.reads() for node in nodes)) - {""}

    def _layer(self, key: str, nodes: list[Node]) -> Box:
        tensors = [tensor for node in nodes for tensor in (*node.reads(), *node.outputs)]
        return Box(key, key, "layer", _path(nodes[0], self._paths), nodes, tensors=tensors)

    def _connect(self, box: Box, boxes: Mapping[str, Box]) -> None:
        for tensor in box.tensors:
            if tensor in self.roots:
                box.weights += [name for name in self.roots[tensor] if name not in box.weights]
            elif (source := self._writers.get(tensor, box.key)) != box.key:
                box.sources.setdefault(source, tensor)
                if tensor not in boxes[source].results:
                    boxes[source].results.append(tensor)

    def _is_constant(self, node: Node) -> bool:
        for name in node.inputs:
            if name and name not in self.roots:
                return False
        return not (node.domain or node.bodies or node.op in RANDOM)

    def _collapse(self, before: Mapping[str, Box]) -> dict[str, Box]:
        shown: dict[str, Box] = {}
        for layer in self.layers.values():
            key = self.home(layer.key)
            if key == layer.key:
                shown[key] = Box(key, layer.name, layer.role, layer.path, layer.nodes, weights=layer.weights)
            else:
                depth = [group.key for group in layer.path].index(key)
                shown.setdefault(key, Box(key, layer.path[depth].title, "group", layer.path[:depth]))
                shown[key].nodes += layer.nodes
            for source, tensor in layer.sources.items():
                if (writer := self.home(source)) != key:
                    shown[key].sources.setdefault(writer, tensor)
                    if tensor not in shown[writer].results:
                        shown[writer].results.append(tensor)
        for key, box in shown.items():
            if box.role == "layer" and key in before and _contents(before[key]) == _contents(box):
                shown[key] = before[key]
        return shown


ScopePaths = dict[str, tuple[tuple[Group, ...], int]]  # a scope -> its path, and how many named groups that holds


def _scope_paths(network: Graph) -> ScopePaths:
    paths: ScopePaths = {"": ((), 0)}
    for node in reversed(network.nodes):  # an If or Loop comes after its bodies
        for body in node.bodies:
            title = f"{node.label}: {body.attribute.removesuffix('_branch')}"
            paths[body.scope] = _inside(_path(node, paths), title), len(node.group)
    return paths


def _path(node: Node, paths: ScopePaths) -> tuple[Group, ...]:
    path, known = paths.get(node.scope, paths[""])
    for title in node.group[known:]:
        path = _inside(path, title)
    return path


def _inside(path: tuple[Group, ...], title: str) -> tuple[Group, ...]:
    return (*path, Group(f"{path[-1].key}\n{title}" if path else f"\ngroup {title}", title))


def _without_cycles(boxes: Mapping[str, Box]) -> dict[str, Box]:
    """Drop edges from later boxes. They arise where the nodes of two layers interleave."""
    earlier: dict[str, Box] = {}
    keys = earlier.keys()
    for key, box in boxes.items():
        if not box.sources.keys() <= keys:
            box = replace(box, sources={source: tensor for source, tensor in box.sources.items() if source in keys})
        earlier[key] = box
    return earlier


def _split_reentered_groups(boxes: dict[str, Box], deepest: int) -> None:
    """A frame has one top and one bottom, so groups that data leaves and enters again are split into their runs."""
    for depth in range(deepest):
        unit = {key: box.path[depth].key if len(box.path) > depth else key for key, box in boxes.items()}
        sources = defaultdict[str, set[str]](set)
        for key, box in boxes.items():
            sources[unit[key]].update(unit[source] for source in box.sources if unit[source] != unit[key])
        try:
            TopologicalSorter(sources).prepare()
        except CycleError:
            runs, previous = Counter[str](), ""
            for key, box in boxes.items():
                runs[unit[key]] += unit[key] != previous
                previous = unit[key]
                if runs[previous] > 1:
                    inner = (Group(f"{group.key}\n\n{runs[previous]}", group.title) for group in box.path[depth:])
                    boxes[key] = replace(box, path=(*box.path[:depth], *inner))


def changed_keys(old: Mapping[Key, object], new: Mapping[Key, object]) -> set[Key]:
    """The keys that came, went or got another value. The values must be hashable."""
    return {key for key, _ in old.items() ^ new.items()}
