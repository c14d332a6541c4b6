"""The canonical form of a side: layers, norms, products and activations are one operation each, however spelt."""

import math
from collections.abc import Iterator

import numpy as np

from foldviz.diagnosis.edits.form import CARRIERS, MOVERS, Form
from foldviz.diagnosis.edits.operations import (
    ELEMENTWISE,
    Operation,
    Setting,
    attributes,
    constant_operands,
    operand,
    single,
)
from foldviz.diagnosis.edits.storing import store
from foldviz.drift.matching.canonical_graph import FUSED, ROUNDERS
from foldviz.drift.matching.norms import Norm, spelt_out_norms
from foldviz.folding.affine.linear import LINEAR_OPS, Linear
from foldviz.graph import Draft, Node
from foldviz.graph.tensor import is_float


def operations(form: Form, whole: bool) -> list[Operation]:
    """With `whole`, norms, activations and scaled products are one operation each, and reshapes are none."""
    found: list[Operation] = []
    taken: set[Node] = set()
    norms = spelt_out_norms(form.graph, lambda name: name not in form.data) if whole else ()
    composites = [_spelt_out_norm(form, norm) for norm in norms]
    for recognise in (_layer, _group_norm, _product, _activation) if whole else (_bare_layer,):
        taken.update(node for each in composites for node in each.nodes)
        for node in form.nodes:
            if node not in taken and (operation := recognise(form, node, taken)):
                composites.append(operation)
                taken.update(operation.nodes)
    heads = {operation.head: operation for operation in composites}
    for node in form.nodes:
        if node in heads:
            found.append(heads[node])
        elif node not in taken and not _is_silent(form, node) and not (whole and node.op in MOVERS):
            found.append(single(form, node))
    return found


def _is_silent(form: Form, node: Node) -> bool:
    if node.op == "Dropout":
        return (training := form.constant(node.operand(2))) is None or not training.any()
    return node.op in CARRIERS - MOVERS


def _layer(form: Form, node: Node, taken: set[Node]) -> Operation | None:
    """A matrix is [out, in], whichever way it is stored. An Add behind the layer may hold its bias."""
    op = FUSED.get(node.op, node.op)
    if op not in LINEAR_OPS or (weight := form.constant(node.inputs[1])) is None:
        return None
    if not (plain := Linear.of(node.replaced(op=op), weight.shape)):
        return None
    layer, holder, bias = Linear(node, plain.kernel), node, form.constant(node.operand(2))
    if bias is None and (add := form.after(node)) and add.op == "Add" and (slot := form.constant_slot(add)) is not None:
        added = form.constant(add.inputs[slot])
        if add not in taken and added is not None and added.size == layer.kernel.outputs:
            holder, bias = add, added
    settings = {name: each for name, each in attributes(form, node).items() if name not in ("kernel_shape", "transB")}
    settings["weight"] = Setting(
        weight.T if weight.ndim == 2 and not layer.kernel.out_first else weight, node, None, True
    )
    settings["bias"] = Setting(np.zeros(layer.kernel.outputs) if bias is None else bias.ravel(), holder, None, True)
    nodes = tuple(dict.fromkeys((node, holder)))
    return Operation("layer", nodes, tuple(form.operands(node)), holder.outputs[0], settings, layer)


def _bare_layer(form: Form, node: Node, taken: set[Node]) -> Operation | None:
    return _layer(form, node, set(form.nodes))


def _spelt_out_norm(form: Form, norm: Norm) -> Operation:
    means = [node for node in (norm.mean, norm.variance) if node]
    axes = [(attributes(form, node) | constant_operands(form, node))["axes"] for node in means]
    settings = {"axis": axes[-1]._replace(write=None)}
    if (add := form.after(norm.variance)) and add.op == "Add" and (slot := form.constant_slot(add)) is not None:
        settings["epsilon"] = operand(form, add, slot)
    for name, node in (("scale", norm.scale), ("bias", norm.bias)):
        if node and (slot := form.constant_slot(node)) is not None:
            settings[name] = operand(form, node, slot)
    return Operation(
        "LayerNorm" if norm.mean else "RMSNorm", norm.nodes, (norm.source,), norm.nodes[-1].outputs[0], settings
    )


def _group_norm(form: Form, node: Node, taken: set[Node]) -> Operation | None:
    """Exporters spell it as an InstanceNormalization of a tensor that is reshaped to a row for each group."""
    reshape = form.graph.producers.get(node.inputs[0]) if node.op == "InstanceNormalization" else None
    while reshape and reshape.op in ROUNDERS:
        reshape = form.graph.producers.get(reshape.inputs[0])
    if not reshape or reshape.op != "Reshape" or (scale := form.constant(node.inputs[1])) is None:
        return None
    if not np.allclose(scale, 1, 0.01):
        return None

    def write(draft: Draft, groups: int) -> None:
        for holder, slot, values in ((reshape, 1, [0, groups, -1]), (node, 1, [1] * groups), (node, 2, [0] * groups)):
            store(draft, form, holder, slot, np.array(values))

    settings = {"num_groups": Setting(scale.size, node, write), **attributes(form, node)}
    return Operation("GroupNormalization", (node,), reshape.inputs[:1], node.outputs[0], settings)


def _product(form: Form, node: Node, taken: set[Node]) -> Operation | None:
    """A MatMul of data by data, with the scalars that scale its operands or its result."""
    if node.op != "MatMul" or len(form.operands(node)) != 2:
        return None
    factors = []
    for near in (*map(form.before, node.inputs), form.after(node)):
        if near and near not in taken and near.op in ("Mul", "Div") and (scaling := single(form, near)).kind == "scale":
            factors += [scaling.settings["factor"]] * (scaling.settings["factor"].value.size == 1)
    if not factors:
        return Operation("product", (node,), node.inputs, node.outputs[0], {"scale": Setting(1.0, node)})
    scale, (value, holder, write, *_) = math.prod(each.value.item() for each in factors), factors[-1]
    setting = Setting(scale, holder, lambda draft, new: write and write(draft, value * new / scale), True)
    return Operation(
        "product", (node, *(each.node for each in factors)), node.inputs, node.outputs[0], {"scale": setting}
    )


def _activation(form: Form, first: Node, taken: set[Node]) -> Operation | None:
    """The longest run of elementwise nodes that is a function of one tensor, unless it only scales and shifts."""
    if not _is_elementwise(form, first) or len(set(form.operands(first))) != 1:
        return None
    source = form.operands(first)[0]
    tensor = source
    while (rounder := form.graph.producers.get(tensor)) and rounder.op in ROUNDERS:  # each reader may have its own
        tensor = rounder.inputs[0]
        source = tensor if len(form.readers(tensor)) > 1 else source
    nodes = max(_closed_runs(form, source, taken), key=len, default=())
    inner = [node for node in nodes if node.op not in ROUNDERS]
    is_affine = all(node.op in ("Add", "Sub", "Mul", "Div", "Neg") and len(form.operands(node)) == 1 for node in inner)
    if first not in nodes or is_affine:
        return None
    nodes = (first, *(node for node in nodes if node is not first))
    return Operation("activation", nodes, (source,), inner[-1].outputs[0])


def _closed_runs(form: Form, source: str, taken: set[Node]) -> Iterator[tuple[Node, ...]]:
    made: dict[str, set[Node]] = {source: set()}
    for node in form.nodes:
        operands = form.operands(node)
        if node not in taken and made.keys() >= set(operands) and (node.op in ROUNDERS or _is_elementwise(form, node)):
            run = made[node.outputs[0]] = {node}.union(*(made[name] for name in operands))
            closed = all(reader in run for part in run - {node} for reader in form.readers(part.outputs[0]))
            if closed and node.op not in ROUNDERS:
                yield tuple(part for part in form.nodes if part in run)


def _is_elementwise(form: Form, node: Node) -> bool:
    constants = (form.constant(name) for name in node.inputs if name and name not in form.data)
    given = form.value(form.operands(node)[0])
    floats = given is None or is_float(given.dtype) or node.op == "Where"
    return node.op in ELEMENTWISE and floats and all(x is not None and x.size == 1 for x in constants)
