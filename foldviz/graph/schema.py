"""Checking that a graph is well formed, so that all later code can rely on it."""

from functools import cache

import onnx

from foldviz.errors import BadGraph
from foldviz.graph.graph import Graph
from foldviz.graph.node import Node

_REMEDY = "Download or export the model again."
Signature = tuple[range, range, dict[str, int], frozenset[str], tuple[int, ...]]


def require_valid(network: Graph) -> None:
    """Every tensor is written once before it is read, and every standard operator has the operands that it needs."""
    sparse = (tensor.values.name for tensor in network.header.graph.sparse_initializer)
    fed = [*network.inputs, *(port for node in network.nodes for body in node.bodies for port in body.inputs)]
    known = {"", *network.weights, *sparse, *(port.name for port in fed)}
    for node in network.nodes:
        if not known.issuperset(node.reads()):
            missing = next(name for name in node.reads() if name not in known)
            raise BadGraph(f"{node.title} reads the tensor {missing!r}, which nothing ahead of it writes. {_REMEDY}")
        for name in filter(None, node.outputs):
            if name in known:
                raise BadGraph(f"{node.title} writes the tensor {name!r}, which has a value already. {_REMEDY}")
            known.add(name)
        # Protobuf hands over a name that is not UTF-8 as bytes.
        if {type(node.name), type(node.op), type(node.domain)} != {str}:
            raise BadGraph(f"the node {node.name!r} has a damaged name. {_REMEDY}")
        if not node.domain and (problem := _misfit(node, network.opset)):
            raise BadGraph(f"{node.title} {problem}. {_REMEDY}")
    for port in network.outputs:
        if not port.name or port.name not in known:
            raise BadGraph(f"nothing writes the output {port.name!r}. {_REMEDY}")
    if set(map(type, known)) != {str}:
        raise BadGraph(f"a tensor has a damaged name. {_REMEDY}")


def _misfit(node: Node, opset: int) -> str | None:
    if (signature := _signature(node.op, opset)) is None:
        return None
    inputs, outputs, types, required, needed = signature
    if len(node.inputs) not in inputs or len(node.outputs) not in outputs:
        return f"has {len(node.inputs)} inputs and {len(node.outputs)} outputs, which this operator does not take"
    if "" in node.inputs and not all(map(node.operand, needed)):
        return "lacks an input"
    for attribute in node.attrs.protos:
        if types.get(attribute.name, attribute.type) != attribute.type:
            return f"has the wrong type of value for its attribute {attribute.name!r}"
    if required and (missing := required - {*node.attrs, *(body.attribute for body in node.bodies)}):
        return f"lacks its attribute {min(missing)!r}"
    return None


@cache
def _signature(op: str, opset: int) -> Signature | None:
    try:
        schema = onnx.defs.get_schema(op, opset)
    except (onnx.defs.SchemaError, TypeError):
        return None  # a runtime's own operator in the standard domain: nothing is known of it
    attributes, optional = schema.attributes, schema.FormalParameterOption.Optional
    return (
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: attribute.type.value for name, attribute in attributes.items()},  # type: ignore[attr-defined]
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        tuple(index for index, operand in enumerate(schema.inputs[: schema.min_input]) if operand.option != optional),
    )
