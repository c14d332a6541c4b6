"""Building a network operator by operator, as the readers of other formats and the examples do."""

import math
import pickle
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from foldviz.errors import BadGraph
from foldviz.graph.graph import Graph, Source
from foldviz.graph.names import Names
from foldviz.graph.node import OPAQUE, Attributes, Body, Layer, Node
from foldviz.graph.port import UNKNOWN, Port, Shape, nameless, of_type
from foldviz.graph.proto import BULK_BYTES, node_proto
from foldviz.graph.shapes import INFERENCE_ERRORS, Shapes
from foldviz.graph.tensor import Array, Tensor
from foldviz.limits import MAX_ELEMENTS, MAX_NESTING, MAX_NODES, require_within

OPSET, IR_VERSION = 17, 8  # every current runtime takes these
_SHAPE_KEEPING = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softplus", "Identity")  # no need to ask ONNX about these


class Builder:
    """Tensors are passed around as names. Every name is made unique, so always use the one that is returned."""

    def __init__(self, name: str = "network") -> None:
        self.name = name
        self.nodes: list[Node] = []
        self.weights: dict[str, Tensor] = {}
        self._inputs: list[Port] = []
        # Networks repeat themselves. Like nodes share their attributes and one inference.
        self._types: dict[str, Port] = {}
        self._inferences: dict[Hashable, list[Port | None]] = {}
        self._attributes: dict[bytes, Attributes] = {}
        self._inferred = 0  # how many nodes have had their shapes inferred
        self._tensors, self._node_names, self._layer_names, self._scope_names = Names(), Names(), Names(), Names()
        self._layer: Layer | None = None
        self._group: tuple[str, ...] = ()
        self._scopes = [""]

    def declare(self, name: str, shape: Sequence[int | str | None] | None, dtype: DTypeLike = np.float32) -> str:
        """A tensor that comes from no node, such as a Loop body's input."""
        sizes = [size for size in shape or () if isinstance(size, int)]
        require_within(f"The size of {name!r}", math.prod(max(abs(size), 1) for size in sizes), MAX_ELEMENTS)
        name = self._tensors.claim(name)
        self.assume(name, shape, dtype)
        return name

    def input(self, name: str, shape: Sequence[int | str | None] | None, dtype: DTypeLike = np.float32) -> str:
        name = self.declare(name, shape, dtype)
        self._inputs.append(self._types[name].renamed(name))
        return name

    def weight(self, name: str, values: Array | Tensor) -> str:
        name = self._tensors.claim(name)
        self.weights[name] = values if isinstance(values, Tensor) else Tensor(values)
        return name

    @contextmanager
    def layer(
        self, name: str, kind: str, options: Mapping[str, Any] | None = None, group: tuple[str, ...] = ()
    ) -> Iterator[Layer]:
        """The nodes added within belong to one layer of the source format, and are named after it."""
        outer = self._layer, self._group
        self._layer, self._group = Layer(self._layer_names.claim(name), kind, options or {}), group
        try:
            yield self._layer
        finally:
            self._layer, self._group = outer

    @contextmanager
    def scope(self, name: str) -> Iterator[str]:
        """The nodes added within form a subgraph. Hand it to its If or Loop through `body`."""
        require_within("The depth of nested subgraphs", len(self._scopes), MAX_NESTING)
        self._scopes.append(self._scope_names.claim(name))
        try:
            yield self._scopes[-1]
        finally:
            self._scopes.pop()

    def body(self, attribute: str, scope: str, inputs: Sequence[str], outputs: Sequence[str]) -> Body:
        return Body(attribute, scope, tuple(map(self.port, inputs)), tuple(map(self.port, outputs)))

    def add(self, op: str, *inputs: str | Array, name: str = "", output: str = "", **attrs: Any) -> str:
        """Add an operator with one result. An array among the inputs becomes a weight."""
        return self.node(op, inputs, [output], name=name, attrs=attrs)[0]

    def node(
        self,
        op: str,
        inputs: Sequence[str | Array],
        outputs: Sequence[str],
        *,
        name: str = "",
        attrs: Mapping[str, Any] | None = None,
        bodies: Sequence[Body] = (),
        domain: str = "",
    ) -> tuple[str, ...]:
        """Add any operator. An output given as "" is named after the node."""
        require_within("The number of nodes", len(self.nodes) + 1, MAX_NODES)
        if not name and self._layer:
            name = self._layer.name + (f"/{op}" if self._layer.name in self._node_names.taken else "")
        name = self._node_names.claim(name or op)
        operands = tuple(x if isinstance(x, str) else self.weight(f"{name}.{i}", x) for i, x in enumerate(inputs))
        results = tuple(self._tensors.claim(wanted or f"{name}:{i}") for i, wanted in enumerate(outputs))
        if (key := pickle.dumps(attrs)) not in self._attributes:  # a key that tells 1 from 1.0, and takes arrays
            self._attributes[key] = Attributes().updated(**attrs or {})
        encoded, scope = self._attributes[key], self._scopes[-1]
        node = Node(name, op, operands, results, encoded, domain, scope, tuple(bodies), self._layer, self._group)
        self.nodes.append(node)
        return results

    def opaque(self, kind: str, inputs: Sequence[str], outputs: Sequence[str], reason: str = "") -> tuple[str, ...]:
        """A box that is drawn but cannot run. `reason` says why, if not because its type is unknown."""
        return self.node(kind, inputs, outputs, attrs={"reason": reason or None}, domain=OPAQUE)

    def assume(self, tensor: str, shape: Sequence[int | str | None] | None, dtype: DTypeLike = np.float32) -> None:
        """State a shape that is known already, or that inference cannot find, as for an opaque layer, If or Loop."""
        number_type = None if dtype is None else np.dtype(dtype)
        self._types[tensor] = nameless(number_type, None if shape is None else tuple(shape))

    def port(self, tensor: str) -> Port:
        """What is known of a tensor. Layers that do not fit together raise `BadGraph` here."""
        return self._inferred_type(tensor).renamed(tensor)

    def shape(self, tensor: str) -> Shape | None:
        return self._inferred_type(tensor).shape

    def build(
        self, outputs: Sequence[str], source: Source | None = None, renames: Mapping[str, str] | None = None
    ) -> Graph:
        """`renames` gives tensors their final names, such as a blob's name for the last value that it holds."""
        final = dict(renames or {})
        for name in set(final.values()) - final.keys():  # whatever holds a wanted name makes way
            if name in self._tensors.taken:
                final[name] = self._tensors.claim(name)

        def renamed(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(map(final.get, names, names))

        def ports(items: Sequence[Port]) -> tuple[Port, ...]:
            return tuple(port.renamed(final[port.name]) if port.name in final else port for port in items)

        def rewired(node: Node) -> Node:
            bodies = tuple(replace(b, inputs=ports(b.inputs), outputs=ports(b.outputs)) for b in node.bodies)
            return node.replaced(inputs=renamed(node.inputs), outputs=renamed(node.outputs), bodies=bodies)

        ends = ports([self.port(name) for name in outputs])
        header = onnx.ModelProto(ir_version=IR_VERSION, producer_name="foldviz")
        header.opset_import.add(domain="", version=OPSET)
        header.graph.name = self.name or "network"
        # Inference can say nothing of an opaque layer's results, so what was assumed of them is declared.
        assumed = [name for node in self.nodes if node.domain for name in node.outputs if name in self._types]
        header.graph.value_info.extend(port.proto for port in ports([self.port(name) for name in assumed]))
        weights = dict(zip(renamed(list(self.weights)), self.weights.values(), strict=True))
        nodes = tuple(map(rewired, self.nodes) if final else self.nodes)
        network = Graph(nodes, ports(self._inputs), ends, weights, header, source or Source())
        if any(port.shape is None for port in ends):  # inference over the whole graph follows computed shapes
            network = network.derive(outputs=tuple(network.shapes.port(port.name) for port in ends))
        known = {final.get(name, name): self._known(name) for node in self.nodes for name in node.outputs}
        if not any(node.bodies for node in nodes) and all(t.shape and None not in t.shape for t in known.values()):
            return network.derive(Shapes(network, {port.name: port for port in network.inputs} | known))
        return network

    def _inferred_type(self, tensor: str) -> Port:
        while self._inferred < len(self.nodes):
            node = self.nodes[self._inferred]
            self._inferred += 1
            if not self._types.keys() >= set(node.outputs):
                for name, result in zip(node.outputs, self._results(node), strict=False):
                    if result:
                        self._types.setdefault(name, result)
        return self._known(tensor)

    def _known(self, tensor: str) -> Port:
        if (weight := self.weights.get(tensor)) is not None:
            return nameless(weight.dtype, weight.shape)
        return self._types.get(tensor, UNKNOWN)

    def _results(self, node: Node) -> Sequence[Port | None]:
        operands = {name: self._known(name) for name in node.inputs if name}
        if node.is_op(*_SHAPE_KEEPING):
            return list(operands.values())
        if node.domain or node.bodies or UNKNOWN in operands.values():
            return ()
        # Only operands that can be sizes are worth passing by value.
        values = {
            name: weight.array()
            for name in operands
            if (weight := self.weights.get(name)) and (weight.dtype.kind == "i" or node.op in ("Resize", "Range"))
            if weight.nbytes < BULK_BYTES
        }
        given = [(operands.get(name), values[name].tobytes() if name in values else None) for name in node.inputs]
        key = node.op, len(node.outputs), id(node.attrs), *given
        if key not in self._inferences:
            self._inferences[key] = _infer(node, operands, values)
        return self._inferences[key]


def _infer(node: Node, operands: Mapping[str, Port], values: Mapping[str, Array]) -> list[Port | None]:
    types = {name: port.proto.type for name, port in operands.items()} | {"": onnx.TypeProto()}
    tensors = {name: onnx.numpy_helper.from_array(array, name) for name, array in values.items()}
    try:
        schema = onnx.defs.get_schema(node.op, OPSET)
        results = onnx.shape_inference.infer_node_outputs(schema, node_proto(node), types, tensors)
    except INFERENCE_ERRORS as error:
        given = ", ".join(repr(operands[name].renamed(name)) for name in node.inputs if name)
        raise BadGraph(f"{node.title} does not fit its inputs ({given}): {error}") from error
    return [of_type(results[name].SerializeToString()) if name in results else None for name in node.outputs]
