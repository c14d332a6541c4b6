"""The repair of last resort: the original's block takes the converted block's place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.rewriting import for_opset
from foldviz.drift import Block, Boundary
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Body, Draft, Editor, Graph, Node

Adapter = tuple[str, tuple[Array, ...], dict[str, Any]]  # an operator, its constants and its attributes


def replace_block(draft: Draft, block: Block, model: Graph) -> None:
    """`model` has the original's layout and number type, so it gets the Transposes and Casts that it needs."""
    twin, end, model = block.models.converted.network, block.output, _without_hardswish(model)
    model = model.piece(inputs=model.inputs)  # a Split in the block must not write one of its inputs again
    model = for_opset(Form(block, model, block.original_feeds()), twin.opset)
    if end.converted not in twin.producers:
        raise FoldvizError(f"The block '{block.name}' has no nodes in {twin.name} to replace.")
    bodies = [body for node in model.nodes for body in node.bodies]
    inner = (port.name for body in bodies for port in body.inputs)
    names = {name: draft.new_name(name) for name in (*model.weights, *model.producers, *inner)} | {"": ""}
    scopes = {body.scope: draft.new_name(body.scope) for body in bodies} | {"": ""}
    shared = {port.name for port in model.overridable} & draft.editor.overridable
    draft.weights |= {names[name]: tensor for name, tensor in model.weights.items() if name not in shared}
    names |= {name: name for name in shared}
    nodes: list[Node] = []

    def adapted(tensor: str, steps: Sequence[Adapter]) -> str:
        for op, constants, attrs in steps:
            nodes.append(draft.new_node(twin.producers[end.converted], op, tensor, *constants, **attrs))
            tensor = nodes[-1].outputs[0]
        return tensor

    for port, start in zip(block.original.inputs, block.inputs, strict=True):
        names[port.name] = adapted(start.converted, _adapters(start, port.dtype, inward=True))
    for node in model.nodes:
        inputs, outputs = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
        own = tuple(_renamed(body, scopes[body.scope], names) for body in node.bodies)
        nodes.append(node.replaced(inputs=inputs, outputs=outputs, scope=scopes[node.scope], bodies=own))
    result = adapted(names[end.original], _adapters(end, block.reference()[0].dtype, inward=False))
    if not nodes or nodes[-1].outputs != (result,):
        adapted(result, [("Identity", (), {})])
    nodes[-1] = nodes[-1].replaced(outputs=(end.converted,))
    copies = [name for name, first in block.models.converted.first_copy.items() if first == end.converted != name]
    for tensor in (end.converted, *copies):
        old = draft.current(twin.producers[tensor])  # it stays, since a Split ends several blocks
        outputs = tuple(draft.new_name(name) if name == tensor else name for name in old.outputs)
        last = draft.put(old.replaced(outputs=outputs))
        new = nodes if tensor == end.converted else [draft.new_node(old, "Identity", end.converted, output=tensor)]
        for node in reversed(new):
            draft.insert_after(last, node.replaced(layer=None))


def _adapters(boundary: Boundary, dtype: np.dtype[Any] | None, inward: bool) -> list[Adapter]:
    """The operators between the converted network's tensor and the original's form of it."""
    steps: list[Adapter] = []
    if boundary.factors is not None:
        steps.append(("Mul" if inward else "Div", (boundary.factors.astype(dtype),), {}))
    if boundary.order:
        order = np.argsort(boundary.order).tolist() if inward else list(boundary.order)
        steps.append(("Transpose", (), {"perm": order}))
    if boundary.shapes:
        steps.append(("Reshape", (np.array([-1, *boundary.shapes[not inward][1:]]),), {}))
    if dtype is not None and boundary.dtype is not None and dtype != boundary.dtype:
        steps.append(("Cast", (), {"to": onnx.helper.np_dtype_to_tensor_dtype(dtype if inward else boundary.dtype)}))
    return steps[::-1] if inward else steps


def _renamed(body: Body, scope: str, names: Mapping[str, str]) -> Body:
    inputs, outputs = (tuple(port.renamed(names[port.name]) for port in ports) for ports in (body.inputs, body.outputs))
    return replace(body, scope=scope, inputs=inputs, outputs=outputs)


def _without_hardswish(model: Graph) -> Graph:
    """Older opsets lack it, and ONNX Runtime expands it under names that a model it has optimised may hold already."""
    draft = Draft(Editor(model))
    for node in model.nodes:
        if node.is_op("HardSwish"):
            gate = draft.insert_before(node, draft.new_node(node, "HardSigmoid", *node.inputs, alpha=1 / 6))
            draft.put(node.replaced(op="Mul", inputs=(*node.inputs, *gate.outputs)))
    return draft.graph()
