"""A network as an ONNX protobuf message."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import onnx

from foldviz.graph.node import Node
from foldviz.graph.port import Port
from foldviz.graph.structure import Structure
from foldviz.graph.tensor import Tensor, is_float

BULK_BYTES = 2048


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether ONNX stores this type exactly as numpy holds it, unlike strings and packed 4-bit types."""
    return dtype.kind in "iub" or (dtype.itemsize > 1 and is_float(dtype))


def bulk_weights(network: Structure) -> dict[str, Tensor]:
    """The large weights. Protobuf would copy them several times, so they travel beside the message."""
    return {name: w for name, w in network.weights.items() if w.nbytes >= BULK_BYTES and is_plain(w.dtype)}


def tensor_header(name: str, tensor: Tensor) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=tensor.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype))


def to_proto(network: Structure, without: Collection[str] = (), as_inputs: bool = False) -> onnx.ModelProto:
    """The weights named in `without` are left out, for the caller to add or, with `as_inputs`, to feed."""
    model = onnx.ModelProto()
    model.CopyFrom(network.header)
    graph = model.graph
    scopes = defaultdict(list)
    for node in network.nodes:
        scopes[node.scope].append(node)
    _fill(graph, scopes, "", (*network.inputs, *network.overridable), network.outputs)

    declared = [info for info in network.header.graph.value_info if _is_inner(network, info.name)]
    del graph.value_info[:]
    graph.value_info.extend(declared)
    listed = {port.name for port in network.overridable}
    for name, tensor in network.weights.items():
        # Up to IR version 3, every initializer has to be an input too.
        if (model.ir_version < 4 or (as_inputs and name in without)) and name not in listed:
            graph.input.append(Port.of(name, tensor.dtype, tensor.shape).proto)
        if name in without:
            continue
        if is_plain(tensor.dtype):
            header = tensor_header(name, tensor)
            header.raw_data = tensor.array().tobytes()
            graph.initializer.append(header)
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.array(), name))
    return model


def node_proto(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(
        name=node.name, op_type=node.op, input=node.inputs, output=node.outputs, attribute=node.attrs.protos
    )
    if node.domain:
        proto.domain = node.domain
    if node.origin is not None:
        proto.metadata_props.extend(node.origin.metadata_props)
        if node.origin.doc_string:
            proto.doc_string = node.origin.doc_string
    return proto


def _is_inner(network: Structure, name: str) -> bool:
    producer = network.producers.get(name)
    return producer is not None and not producer.scope


def _fill(
    graph: onnx.GraphProto, scopes: dict[str, list[Node]], scope: str, inputs: Iterable[Port], outputs: Iterable[Port]
) -> None:
    graph.input.extend(port.proto for port in inputs)
    graph.output.extend(port.proto for port in outputs)
    for node in scopes[scope]:
        proto = node_proto(node)
        for body in node.bodies:
            attribute = proto.attribute.add(name=body.attribute, type=onnx.AttributeProto.GRAPH)
            attribute.g.MergeFrom(onnx.GraphProto(name=body.name or body.scope, doc_string=body.doc_string or None))
            _fill(attribute.g, scopes, body.scope, body.inputs, body.outputs)
        graph.node.append(proto)
