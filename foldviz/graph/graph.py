"""`Graph`: a network's nodes, ports and weights."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import onnx

from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph.channel_axes import channel_axes
from foldviz.graph.edit import Edit
from foldviz.graph.node import OPAQUE, Attributes, Node
from foldviz.graph.port import Port
from foldviz.graph.proto import to_proto
from foldviz.graph.shapes import Shapes
from foldviz.graph.structure import Structure
from foldviz.saving import SourceFile
from foldviz.text import counted, listed, printable, suggestion

_DECIDE_SHAPES = frozenset(each.name for each in fields(Structure))


@dataclass(frozen=True)
class Source:
    """Where a network came from. A format with a writer of its own extends this with what the writer needs."""

    is_deployed: ClassVar[bool] = False  # whether it is a device runtime's file, which only a converter writes
    format: str = "onnx"
    paths: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # what the reader did or found that the user should know
    has_weights: bool = True
    example_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # sizes for generated inputs
    data_files: tuple[Path, ...] = ()  # the files that the model itself names, such as ONNX's external data

    @property
    def is_for_training(self) -> bool:
        """Whether the network was derived from a definition that also has losses, labels and the like."""
        return False

    def may_deliver(self, shape: tuple[int, ...], delivered: tuple[int, ...], order: tuple[int, ...]) -> bool:
        """Whether this format rightly gives an output of `shape` as `delivered`, with its axes in this order."""
        return False

    @property
    def has_module(self) -> bool:
        """Whether the network was exported from a PyTorch module that can be given back."""
        return False

    def for_target(self, network: "Graph", target: str) -> "Source":
        """The source whose `objection` admits the folds that `target` can store."""
        if target == self.format:
            return self
        if target != "onnx":
            hint = " Load it from a PyTorch module for that." * (target == "pytorch")
            raise FoldvizError(f"A network can be folded for its own format or for 'onnx', not for {target!r}.{hint}")
        return Source("onnx", self.paths, self.notes, self.has_weights, self.example_shapes)

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        """Why this format could not store the network after `edit`, if it could not. `nodes` are those before it."""
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Structure):
    """A graph with its weights. It never changes: folding makes a new one that shares what stayed the same."""

    source: Source = field(default_factory=Source)
    removed: Mapping[str, tuple[int, str]] = field(default_factory=dict)  # a lost tensor -> its step's number and title
    inexact: tuple[str, ...] = ()  # the deliberate mistakes in it
    read_from: frozenset[SourceFile] = frozenset()  # the files that saving must not replace unasked

    @property
    def name(self) -> str:
        return self.source.paths[0].name if self.source.paths else self.header.graph.name or "network"

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self)

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads()):
                readers[name].append(node)
        return dict(readers)

    @cached_property
    def by_label(self) -> dict[str, Node]:
        """The first node of each layer."""
        return {node.label: node for node in reversed(self.nodes)}

    @cached_property
    def batchnorms(self) -> int:
        return sum(node.is_op("BatchNormalization") for node in self.nodes)

    def channel_axis(self, tensor: str, rank: int) -> int:
        """Where a tensor of this rank has its channels. It is 1, and so no axis, for a vector."""
        axis = self._channel_axes.get(tensor, 1)
        return axis % rank if rank > 1 and -rank <= axis < rank else 1

    @cached_property
    def _channel_axes(self) -> dict[str, int]:
        return channel_axes(self, self.shapes)

    def node(self, name: str) -> Node:
        """The node of this name, or the first one of the source layer of this name."""
        found = self.by_name.get(name) or self.by_label.get(name)
        if found is None:
            raise FoldvizError(f"{self.name} has no layer named {name!r}.{suggestion(name, self.by_name)}")
        return found

    def derive(self, shapes: Shapes | None = None, **changes: Any) -> Self:
        """A copy with some fields changed. It keeps the known shapes, unless the changes could alter them.

        A caller whose changes alter no shape can pass `shapes`, which saves inferring them again.
        """
        derived = replace(self, **changes)
        if shapes is None and all(changes[name] is getattr(self, name) for name in changes.keys() & _DECIDE_SHAPES):
            shapes = vars(self).get("shapes")
        if shapes is not None:
            vars(derived)["shapes"] = shapes
        return derived

    def piece(self, outputs: Iterable[str] | None = None, inputs: Iterable[str | Port] = ()) -> Self:
        """The part that computes `outputs` (by default the graph's), fed at `inputs` instead of further up."""
        ports = {port.name: port for port in self.outputs}
        ends = self.outputs if outputs is None else tuple(ports.get(name) or self._end(name) for name in outputs)
        starts = tuple(self.shapes.port(start) if isinstance(start, str) else start for start in inputs)
        fed = {port.name for port in starts}
        needed, nodes = {port.name for port in ends}, []
        for node in reversed(self.nodes):
            if any(name in needed and name not in fed for name in node.outputs if name):
                needed.update(node.reads())
                nodes.append(node)
        if fed:  # of a Split's outputs, one may be fed while another is still computed
            nodes = [_diverted(node, fed) for node in nodes]
        own = (port for port in self.inputs if port.name not in fed and (port.name in needed or not fed))
        overridable = tuple(port for port in self.overridable if port.name not in fed)
        needed.update(port.name for port in overridable)
        weights = {name: tensor for name, tensor in self.weights.items() if name in needed and name not in fed}
        kept = tuple(reversed(nodes))
        return replace(self, nodes=kept, inputs=(*starts, *own), outputs=ends, weights=weights, overridable=overridable)

    def part(self, nodes: Iterable[Node], inputs: Iterable[Port], outputs: Iterable[Port]) -> Self:
        """Some of its nodes as a network of their own. Unlike `piece`, this takes time in proportion to them alone."""
        nodes, outputs = tuple(nodes), tuple(outputs)
        read = (*(port.name for port in outputs), *(name for node in nodes for name in node.reads()))
        weights = {name: self.weights[name] for name in read if name in self.weights}
        return replace(
            self,
            nodes=nodes,
            inputs=tuple(inputs),
            outputs=outputs,
            weights=weights,
            header=self._bare_header,
            overridable=tuple(self._overridable[name] for name in weights if name in self._overridable),
            removed={},
        )

    @cached_property
    def _overridable(self) -> dict[str, Port]:
        return {port.name: port for port in self.overridable}

    @cached_property
    def _bare_header(self) -> onnx.ModelProto:
        header = self.header
        graph = onnx.GraphProto(name=header.graph.name, sparse_initializer=header.graph.sparse_initializer)
        return onnx.ModelProto(ir_version=header.ir_version, opset_import=header.opset_import, graph=graph)

    def _end(self, name: str) -> Port:
        if name in self.removed:
            number, title = self.removed[name]
            raise FoldvizError(f"Step {number} ({title}) removed or changed {name!r}. Ask the original network for it.")
        if name not in self.producers and name not in self.weights and all(port.name != name for port in self.inputs):
            raise FoldvizError(f"{self.name} has no tensor named {name!r}.{suggestion(name, self.producers)}")
        if name in self.producers and self.producers[name].scope:
            raise FoldvizError(f"The tensor {name!r} exists only inside an If or Loop, so it cannot be an output.")
        return Port.of(name)

    def require_weights(self, action: str) -> None:
        if not self.source.has_weights:  # the notes tell of weights that were found, but are damaged or do not fit
            problem = f"{self.name} has no weights, so it cannot be {action}. Load it with its weights file."
            raise CannotRun(" ".join([problem, *self.source.notes]))

    def require_complete(self, action: str) -> None:
        """Refuse to run or export a definition without weights, or past a layer that is not understood."""
        self.require_weights(action)
        for node in self.nodes:
            if node.domain == OPAQUE:
                reason = node.attrs.get("reason", "foldviz does not know this type of layer")
                raise CannotRun(
                    f"{self.name} cannot be {action} past {node.title}: {reason}. "
                    f"The tensors ahead of it, such as {listed(map(repr, node.inputs[:1]))}, can still be asked for."
                )

    def to_onnx(self) -> onnx.ModelProto:
        """The network as an ONNX model, with its weights inside."""
        whole = self.piece()
        whole.require_complete("exported")
        return to_proto(whole)

    def __repr__(self) -> str:
        counts = counted(len(self.nodes), "node"), counted(self.batchnorms, "BatchNorm")
        size = counted(self.parameters, "parameter") if self.source.has_weights else "no weights"
        mark = ", INEXACT" if self.inexact else ""
        return printable(f"<Network {self.name} ({self.source.format}): {', '.join(counts)}, {size}{mark}>")


AnyGraph = TypeVar("AnyGraph", bound=Graph)  # for functions that return the class that they were given


def require_graph(network: object) -> None:
    if not isinstance(network, Graph):
        raise FoldvizError(f"Expected a network, not a {type(network).__name__}. Load it with fv.load first.")


def portable(graph: Graph) -> Graph:
    """For other processes: without views into a parsed file, which cannot be pickled, or what only a writer needs."""
    nodes = (node.replaced(attrs=Attributes(list(node.attrs.protos)), origin=None, layer=None) for node in graph.nodes)
    return graph.derive(nodes=tuple(nodes), source=Source(graph.source.format, graph.source.paths))


def _diverted(node: Node, fed: set[str]) -> Node:
    if fed.isdisjoint(node.outputs):
        return node
    return node.replaced(outputs=tuple(f"{name} (unused)" if name in fed else name for name in node.outputs))
