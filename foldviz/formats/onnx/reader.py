"""Reading an ONNX model into a `Graph`."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from foldviz.errors import BadFile, BadGraph
from foldviz.formats.interface import Inputs, Role
from foldviz.formats.onnx.storage import Decoder, parse
from foldviz.formats.protobuf.wire import WireError
from foldviz.graph import Array, Attributes, Body, Graph, Node, Port, Source, Tensor
from foldviz.graph.names import Names
from foldviz.graph.schema import require_valid
from foldviz.limits import MAX_NESTING, MAX_NODES, require_within

CALL_KEY = "foldviz.call."  # + a depth: node metadata that names the call which the node came from
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
_LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_CONTENT = ("node", "input", "output", "initializer")


def role(path: Path, head: bytes) -> Role | None:
    # The IR version comes first, and then the key of another field of a model.
    starts_well = len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 64 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"
    return "model" if starts_well and path.name != "saved_model.pb" else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    try:
        model, payloads = parse(definition)
    except (WireError, DecodeError) as error:
        problem = f"this ONNX file is truncated or damaged ({error}). Download or export it again."
        raise BadFile(definition, problem) from error
    return _network(model, definition, payloads)


def from_proto(model: onnx.ModelProto) -> Graph:
    """The network is unaffected by later changes to `model`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return _network(copy, None, {})


def _network(model: onnx.ModelProto, path: Path | None, payloads: dict[str, Array]) -> Graph:
    require_within("The number of nodes", len(model.graph.node), MAX_NODES)
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise BadGraph("the model has no outputs or no opset, so it is incomplete. Download or export it again.")
    if not model.opset_import:
        model.opset_import.add(domain="", version=1)
    listed = {info.name for info in model.graph.input}
    all_listed = model.ir_version < 4 or all(tensor.name in listed for tensor in model.graph.initializer)
    if not _is_plain(model):
        from foldviz.formats.onnx.normalise import normalise  # onnx-ir is slow to import, and few models need it

        model = normalise(model, CALL_KEY)
    graph, decoder = model.graph, Decoder(path, payloads)
    weights = {tensor.name: decoder.tensor(tensor) for tensor in graph.initializer}
    flattener = _Flattener(decoder, weights, graph)
    ports = [Port(info) for info in graph.input]
    outputs = tuple(map(Port, graph.output))
    network = Graph(
        nodes=tuple(flattener.nodes),
        inputs=tuple(port for port in ports if port.name not in weights),
        outputs=outputs,
        weights=weights,
        header=_header(model),
        source=Source(paths=(path,) if path else (), data_files=tuple(decoder.data_files.values())),
        overridable=() if all_listed else tuple(port for port in ports if port.name in weights),
    )
    require_valid(network)
    return network


def _is_plain(model: onnx.ModelProto) -> bool:
    """Whether it is one sorted graph, with no functions and no subgraphs."""
    later: set[str] = set()
    for node in reversed(model.graph.node):
        later.update(node.output)
        later.discard("")
        if not later.isdisjoint(node.input) or _subgraphs(node):
            return False
    return not model.functions


def _subgraphs(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    if node.op_type not in _CONTROL_FLOW and not node.domain:
        return []
    return [attribute for attribute in node.attribute if attribute.type == attribute.GRAPH]


def _header(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = {field.name: value for field, value in model.graph.ListFields() if field.name not in _CONTENT}
    fields = {field.name: value for field, value in model.ListFields() if field.name != "graph"}
    try:
        return onnx.ModelProto(graph={"name": "network"} | graph, **fields)
    except ValueError as error:
        raise BadGraph(f"its description is damaged ({error}). Download or export it again.") from error


class _Flattener:
    """Lists the nodes of a graph and its subgraphs under unique names, and turns Constant nodes into weights."""

    def __init__(self, decoder: Decoder, weights: dict[str, Tensor], graph: onnx.GraphProto) -> None:
        self.decoder, self.weights = decoder, weights
        self.nodes: list[Node] = []
        self.names, self.scopes = Names(), Names()
        self.given = {node.name for node in graph.node} - {""}  # no made-up name may take one of these
        self.names.taken |= self.given
        self._add(graph, "", 0)

    def _add(self, graph: onnx.GraphProto, scope: str, depth: int) -> None:
        require_within("The depth of nested subgraphs", depth, MAX_NESTING)
        results = {info.name for info in graph.output}
        for proto in graph.node:
            op, outputs = proto.op_type, tuple(proto.output[:])
            domain = "" if proto.domain == "ai.onnx" else proto.domain
            attrs = Attributes(proto.attribute)
            if op in ("Constant", "ConstantOfShape") and not domain and (value := self._value(attrs)):
                if op == "Constant" and len(outputs) == 1 and outputs[0] not in results:
                    self.weights[outputs[0]] = value
                    continue
                attrs = Attributes().updated(value=value.array())
            origin = proto if proto.doc_string or proto.metadata_props else None
            group = _calls(proto) if origin else ()
            name = self._name("/".join((*group, proto.name)) if group else proto.name, outputs[0] if outputs else op)
            node = Node(name, op, tuple(proto.input[:]), outputs, attrs, domain, scope, group=group, origin=origin)
            if subgraphs := _subgraphs(proto):
                bodies = tuple(self._body(attribute, name, depth) for attribute in subgraphs)
                node = node.replaced(attrs=attrs.updated(**{body.attribute: None for body in bodies}), bodies=bodies)
            self.nodes.append(node)

    def _name(self, given: str, fallback: str) -> str:
        if given in self.given:
            self.given.remove(given)
            return given
        return self.names.claim(given or fallback)

    def _body(self, attribute: onnx.AttributeProto, owner: str, depth: int) -> Body:
        scope = self.scopes.claim(f"{owner}/{attribute.name}")
        self._add(graph := attribute.g, scope, depth + 1)
        inputs, outputs = tuple(map(Port, graph.input)), tuple(map(Port, graph.output))
        return Body(attribute.name, scope, inputs, outputs, str(graph.name), str(graph.doc_string))

    def _value(self, attrs: Attributes) -> Tensor | None:
        for attribute in attrs.protos:
            if attribute.name == "value":
                return self.decoder.tensor(attribute.t)
            if attribute.name in _LITERALS and attribute.type in (1, 2, 6, 7):  # a float, an int, or a list of either
                return Tensor(np.array(attrs[attribute.name], _LITERALS[attribute.name]))
        return None


def _calls(proto: onnx.NodeProto) -> tuple[str, ...]:
    """Take the marks of the function calls that a node was inlined from out of its metadata."""
    marks = [entry for entry in proto.metadata_props if str(entry.key).startswith(CALL_KEY)]
    group = tuple(entry.value for entry in sorted(marks, key=lambda entry: entry.key))
    for entry in marks:
        proto.metadata_props.remove(entry)
    return group
