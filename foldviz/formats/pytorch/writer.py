"""Putting a folded network's weights into a copy of its module."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import nn

from foldviz.formats.pytorch.places import LAYER_OPS, NEW_BIAS, Places
from foldviz.graph import Array, Editor, Graph, Node

Parameters = dict[str, Array]  # those of a module that have changed, by name
Folded = Parameters | None  # None for a module that is gone


def folded_modules(places: Places, original: Graph, folded: Graph) -> tuple[dict[str, Folded], set[str]]:
    """What has become of each module, and the paths of those whose calls disagree on that."""
    editor, modules, torn = Editor(folded), dict[str, Folded](), set()
    for path in places.layers | places.maps:
        calls = places.calls[path]
        left = [node.name in folded.by_name for nodes in calls for node in nodes]
        if path in places.maps and not all(left):
            modules[path] = None
            torn.update([path] * any(left))
        elif path in places.layers:
            first, *others = (_parameters(editor, original, nodes) for nodes in calls)
            modules[path] = first
            for other in others:
                if first.keys() != other.keys() or not all(np.array_equal(first[x], other[x]) for x in first):
                    torn.add(path)
    return modules, torn


def _parameters(editor: Editor, original: Graph, nodes: list[Node]) -> Parameters:
    """Of one call of a layer."""
    old = next(node for node in nodes if node.op in LAYER_OPS)
    new, changed = editor.nodes[old.name], {}
    if new.inputs[1] != old.inputs[1] and (weight := editor.constant(new.inputs[1])):
        transposed = new.op in ("Gemm", "MatMul") and not new.attrs.get("transB")
        changed["weight"] = weight.exact().T if transposed else weight.exact()
    adds = [node for node in nodes if old.op == "MatMul" and node.op == "Add" and len(nodes) == 2]
    before = [name for node in adds for name in node.inputs if name in original.weights] + [old.operand(2)]
    kept = (editor.nodes.get(name) for name in (*(node.name for node in adds), old.name + NEW_BIAS))
    after = [name for node in kept if node for name in node.inputs if editor.is_constant(name)] + [new.operand(2)]
    if after != before:
        changed["bias"] = np.asarray(sum(tensor.exact() for tensor in map(editor.constant, after) if tensor))
    return changed


def write_into(module: Any, modules: dict[str, Folded]) -> None:
    """New parameters take the place of the old, which other modules may share."""
    dtype = next((x.dtype for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()), None)
    for path, parameters in sorted(modules.items(), reverse=True):  # children before their parents
        part = module.get_submodule(path)
        if parameters is None:
            parent, _, name = path.rpartition(".")
            children = OrderedDict(part.named_children())
            module.get_submodule(parent).add_module(name, nn.Sequential(children) if children else nn.Identity())
            continue
        for name, values in parameters.items():
            like = next((x for x in (getattr(part, name), part.weight) if x is not None), None)
            values = values if values.ndim else np.zeros(like.shape if like is not None else ())  # its Add has gone
            tensor = torch.tensor(np.ascontiguousarray(values), dtype=dtype if like is None else like.dtype)
            setattr(part, name, nn.Parameter(tensor, requires_grad=like is None or like.requires_grad))
        if parameters and hasattr(part, "affine"):
            part.affine = True
