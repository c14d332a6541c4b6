"""Bringing an unusual ONNX model into the plain form that `Graph` holds, with onnx-ir's passes.

Local functions are inlined, since each call has weights of its own to fold. Subgraphs hand their weights to the main
graph, every tensor gets a name of its own, and the nodes are sorted.
"""

import logging
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, LiftSubgraphInitializersToMainGraphPass, RemoveUnusedOpsetsPass

from foldviz.errors import BadGraph
from foldviz.gc_pause import cycles_freed
from foldviz.graph.names import Names
from foldviz.limits import MAX_NESTING, MAX_NODES, require_within

# What it would warn of on the terminal is raised as an error further on.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


@cycles_freed()
def normalise(proto: onnx.ModelProto, call_key: str) -> onnx.ModelProto:
    """Inlined nodes name the calls that they came from in metadata, under keys that start with `call_key`."""
    try:
        model = ir.from_proto(proto)
        if model.functions:
            _mark_calls(model, call_key)
            for function in model.functions.values():  # ONNX lets the versions differ only if the operators agree
                for domain in function.opset_imports.keys() & model.opset_imports.keys():
                    function.opset_imports[domain] = model.opset_imports[domain]
            InlinePass()(model)
            model.functions.clear()
            RemoveUnusedOpsetsPass()(model)
        _rename_clashes(model)
        LiftSubgraphInitializersToMainGraphPass()(model)
        model.graph.sort()
        return ir.to_proto(model)
    except (ValueError, TypeError, KeyError, RuntimeError, AssertionError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        problem = "its graph has a cycle" if "cycle" in str(cause) else f"its graph is not valid ({cause})"
        raise BadGraph(f"{problem}. Export the model again.") from error


def _mark_calls(model: ir.Model, call_key: str) -> None:
    """Check what inlining would come to, and label each call: the inlined nodes inherit its metadata."""
    sizes: dict[ir.OperatorIdentifier, int] = {}
    depths: dict[ir.OperatorIdentifier, int] = {}

    def calls(nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return [node for node in nodes if node.op_identifier() in model.functions]

    def size(nodes: Iterable[ir.Node]) -> int:
        return sum(sizes.get(node.op_identifier(), 1) for node in nodes)

    callees = {key: {node.op_identifier() for node in calls(f.all_nodes())} for key, f in model.functions.items()}
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise BadGraph("its functions call each other in a cycle. Export the model again.") from error
    for key in order:
        sizes[key] = 1 + size(model.functions[key].all_nodes())
        depths[key] = 1 + max((depths[callee] for callee in callees[key]), default=0)
        require_within("The depth of nested functions", depths[key], MAX_NESTING)
    require_within("The number of nodes, with functions expanded,", size(model.graph.all_nodes()), MAX_NODES)

    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        names = Names()
        for node in calls(graph.all_nodes()):
            # Sorting these keys puts the outermost call first.
            mark = f"{call_key}{MAX_NESTING - depths[node.op_identifier()]:02}"
            node.metadata_props[mark] = names.claim(node.name or node.op_type)


def _rename_clashes(model: ir.Model) -> None:
    """Sibling subgraphs may use the same names. The main graph comes first, so its names all stay."""
    names = Names()
    for graph in model.graphs():
        values = (*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs))
        local = {value.name for value in values if value.name}
        clashes = local & names.taken
        names.taken |= local
        for value in dict.fromkeys(values):
            if value.name and value.name in clashes:
                value.name = names.claim(value.name)
        if graph is not model.graph:  # a subgraph's result has to come from a node inside it
            for index, value in enumerate(graph.outputs):
                if value.is_initializer():
                    node = ir.node("Identity", [value])
                    node.outputs[0].name = names.claim(f"{value.name}")
                    node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
                    graph.append(node)
                    graph.outputs[index] = node.outputs[0]
