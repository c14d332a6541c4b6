"""Tidying an exported graph, and naming its parts after the modules that they came from."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import onnx


class Scope(NamedTuple):
    """One call of a module."""

    path: str
    call: str  # the exporter's name for it


def constants_to_weights(graph: onnx.GraphProto) -> None:
    """Leave only the real inputs as inputs, and only computation as nodes."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    weights = {tensor.name for tensor in graph.initializer}
    for index, value in reversed(list(enumerate(graph.input))):
        if value.name in weights:
            del graph.input[index]


def name_after_modules(graph: onnx.GraphProto, paths: dict[str, str]) -> dict[str, tuple[Scope, ...]]:
    """Call a module's only node `layer1.0.conv1`, other nodes `layer1.0.Add`, and each tensor after its node.

    Returns the calls around each node, the outermost first.
    """
    scopes = [node.name.rpartition("/")[0] for node in graph.node]  # such as /module9/module4_1, for a second call
    size = Counter(scopes)
    parents = {scope.rpartition("/")[0] for scope in scopes}
    renamed = {value.name: value.name for value in (*graph.input, *graph.output)}
    taken, uses = set(renamed), Counter[str]()

    def unique(stem: str) -> str:
        name = stem
        while name in taken:
            uses[stem] += 1
            name = f"{stem}_{uses[stem]}"
        taken.add(name)
        return name

    for tensor in graph.initializer:
        alias, _, rest = tensor.name.partition(".")
        if alias in paths:
            renamed[tensor.name] = unique(f"{paths[alias]}.{rest}".lstrip("."))
    constants = {tensor.name for tensor in graph.initializer}
    around = {}
    for node, scope in zip(graph.node, scopes, strict=True):
        calls = accumulate(f"/{part}" for part in scope.split("/")[1:])
        own = tuple(Scope(paths.get(call.rpartition("/")[2].partition("_")[0], ""), call) for call in calls)
        path = own[-1].path if own else ""
        # A BatchNorm module is still a BatchNorm when it holds its activation, as timm's do.
        alone = path and size[scope] == 1 and (scope not in parents or node.op_type == "BatchNormalization")
        node.name = unique(path if alone else f"{path}.{node.op_type}".lstrip("."))
        around[node.name] = own
        for name in node.input:
            if name in constants and name not in renamed:
                renamed[name] = unique(f"{node.name}.constant")
        for index, name in enumerate(node.output):
            renamed.setdefault(name, name and (unique(node.name) if index else node.name))
    _rename_tensors(graph, renamed)
    return around


def _rename_tensors(graph: onnx.GraphProto, renamed: dict[str, str]) -> None:
    for tensor in graph.initializer:
        tensor.name = renamed.get(tensor.name, tensor.name)
    for value in (*graph.value_info, *graph.output):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_tensors(attribute.g, renamed)
