"""The canonical form of a side: its operations, each with the settings that it has, defaults included."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.diagnosis.edits.form import CARRIERS, MOVERS, Form
from foldviz.diagnosis.edits.storing import quantised_table, store, store_layer, store_table
from foldviz.drift.matching.canonical_graph import FUSED, LEADING, ROUNDERS, TRAILING
from foldviz.drift.matching.norms import FUSED_NORMS, Norm, spelt_out_norms
from foldviz.folding.affine.linear import LINEAR_OPS, Linear
from foldviz.graph import Array, Draft, Node
from foldviz.graph.tensor import is_float

ELEMENTWISE = TRAILING - LEADING - ROUNDERS - {"BatchNormalization"} | {"Sin", "Cos", "Ceil"}
_NO_SETTING = ("stash_type", "momentum", "seed", "allowzero", "num_outputs", "saturate", "is_test", "spatial")
_IMPLIED = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}  # for each axis; schemas do not list these
_OPERAND_NAMES = {"B": "bias", "Scale": "scale", "input_mean": "mean", "input_var": "variance", "var": "variance"}
Write = Callable[[Draft, Any], object]


class Setting(NamedTuple):
    value: Any  # None where it is absent
    node: Node  # which holds it
    write: Write | None = None
    is_operand: bool = False
    meaning: Any = None  # what is compared, where one meaning has several spellings


@dataclass(eq=False)
class Operation:
    kind: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]  # those that carry data
    output: str
    settings: dict[str, Setting] = field(default_factory=dict)
    layer: Linear | None = None

    @property
    def head(self) -> Node:
        return self.nodes[0]

    def write(self, draft: Draft, form: Form, values: Mapping[str, Any]) -> None:
        """A layer's weight and bias go together, since in int8 the bias's scale follows from the weight's."""
        for name, value in values.items():
            if write := self.settings[name].write:
                write(draft, value)
        if self.layer and not values.keys().isdisjoint(("weight", "bias")):
            store_layer(draft, form, self.layer, self.settings["bias"].node, values.get("weight"), values.get("bias"))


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
            found.append(_single(form, node))
    return found


def _is_silent(form: Form, node: Node) -> bool:
    if node.op == "Dropout":
        return (training := form.constant(node.operand(2))) is None or not training.any()
    return node.op in CARRIERS - MOVERS


# One node


def _single(form: Form, node: Node) -> Operation:
    kind, slot, inputs = node.op, form.constant_slot(node), tuple(form.operands(node))
    settings = _attributes(form, node) | _constants(form, node)
    if slot is not None and (node.op in ("Add", "Mul") or (node.op in ("Sub", "Div") and slot == 1)):
        kind = "shift" if node.op in ("Add", "Sub") else "scale"
        settings = {"offset" if kind == "shift" else "factor": _arithmetic(form, node, slot)}
    elif node.op in FUSED_NORMS:
        kind = "LayerNorm" if node.op == "LayerNormalization" else "RMSNorm"
        axes = list(range(settings["axis"].meaning or -1, 0))
        settings["axis"] = settings["axis"]._replace(meaning=axes)
    elif node.op == "Reshape" and (shape := form.shape(node.outputs[0])):
        settings["shape"] = Setting(list(shape), node, lambda draft, new: _reshape(draft, form, node, new), True)
    elif node.op == "Reshape":  # without its result, open sizes cannot be told from fixed ones
        settings = {}
    elif node.op == "Gather" and (table := quantised_table(form, node)):
        values = (table.levels.astype(np.float32) - table.zero) * table.step
        settings["table"] = Setting(values, node, lambda draft, new: store_table(draft, node, table, new), True)
    elif node.op == "Split":
        used = [index for index, name in enumerate(node.outputs) if form.readers(name) or name == form.output]
        settings["output"] = Setting(used, node, lambda draft, new: _exchange_outputs(draft, node, used[0], new[0]))
    output = next((name for name in node.outputs if name == form.output or form.readers(name)), node.outputs[0])
    return Operation(kind, (node,), inputs, output, settings)


def _schema(form: Form, node: Node) -> onnx.defs.OpSchema | None:
    op = FUSED.get(node.op, node.op)
    return onnx.defs.get_schema(op, form.graph.opset) if onnx.defs.has(op, form.graph.opset) else None


def _attributes(form: Form, node: Node) -> dict[str, Setting]:
    values: dict[str, Any] = {}
    shape = form.shape(node.operand(0)) or form.shape(node.operand(1)) or ()
    for name, attribute in schema.attributes.items() if (schema := _schema(form, node)) else ():
        default = attribute.default_value
        values[name] = type(node.attrs)([default]).get(default.name) if default.type else None
        if name in _IMPLIED and node.op != "Pad" and shape:
            values[name] = [_IMPLIED[name]] * (len(shape) - 2) * (2 if name == "pads" else 1)
    values |= node.attrs

    def setting(name: str, value: Any) -> Setting:
        def write(draft: Draft, new: Any) -> None:
            changed = draft.set_attrs(node, **{name: new.tolist() if isinstance(new, np.ndarray) else new})
            if name == "training_mode":  # it has the running statistics as further results
                extra = (draft.new_name(f"{node.name}/statistics") for _ in range(2 * new))
                draft.put(changed.replaced(outputs=(node.outputs[0], *extra)))

        return Setting(value, node, write, meaning=_from_the_end(name, value, len(shape)))

    return {name: setting(name, value) for name, value in values.items() if name not in _NO_SETTING}


def _constants(form: Form, node: Node) -> dict[str, Setting]:
    schema, found = _schema(form, node), {}
    formal = [each.name for each in schema.inputs] if schema else []
    for slot in range(max(len(formal), len(node.inputs))):
        name = formal[slot] if slot < len(formal) else f"operand {slot + 1}"
        if node.op in ELEMENTWISE - {"Clip", "PRelu", "Where"}:
            name = "exponent" if node.op == "Pow" and slot else "constant"
        elif node.op not in ("RNN", "GRU", "LSTM"):
            name = "table" if node.op == "Gather" and not slot else _OPERAND_NAMES.get(name, name)
        if node.operand(slot) not in form.data:
            setting = _operand(form, node, slot)
            found[name] = setting._replace(
                meaning=_from_the_end(name, setting.value, len(form.shape(node.inputs[0]) or ()))
            )
    return found


def _operand(form: Form, node: Node, slot: int) -> Setting:
    return Setting(form.constant(node.operand(slot)), node, lambda draft, x: store(draft, form, node, slot, x), True)


def _from_the_end(name: str, value: Any, rank: int) -> Any:
    """Axes count from either end, and the leading ones may have been merged."""
    if name not in ("axis", "axes") or value is None or not rank:
        return None
    return (np.asarray(value) % rank - rank).tolist()


def _arithmetic(form: Form, node: Node, slot: int) -> Setting:
    """A Sub is the Add of the negative, and a Div the Mul by the reciprocal."""
    inverse: Callable[[Any], Array] = {"Sub": np.negative, "Div": np.reciprocal}.get(node.op, np.asarray)
    value = inverse(np.asarray(form.constant(node.inputs[slot]), np.float64))
    return Setting(value, node, lambda draft, new: store(draft, form, node, slot, inverse(np.float64(new))), True)


def _reshape(draft: Draft, form: Form, node: Node, shape: list[int]) -> None:
    """Sizes that stay are copied from the input, so that the batch and the sequence's length stay open."""
    given, old = form.shape(node.inputs[0]) or (), form.shape(node.outputs[0]) or ()
    sizes = [0 if given[: axis + 1] == tuple(shape[: axis + 1]) else size for axis, size in enumerate(shape)]
    kept = [axis for axis, size in enumerate(sizes) if size and old[axis : axis + 1] == (size,)]
    sizes = [-1 if axis in kept[:1] else size for axis, size in enumerate(sizes)]
    draft.set_input(draft.set_attrs(node, allowzero=None), 1, draft.new_weight(f"{node.name}.shape", np.array(sizes)))


def _exchange_outputs(draft: Draft, node: Node, one: int, other: int) -> None:
    outputs = list(node.outputs)
    outputs[one], outputs[other] = outputs[other], outputs[one]
    draft.put(draft.current(node).replaced(outputs=tuple(outputs)))


# Several nodes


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
    settings = {name: each for name, each in _attributes(form, node).items() if name not in ("kernel_shape", "transB")}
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
    axes = [(_attributes(form, node) | _constants(form, node))["axes"] for node in means]
    settings = {"axis": axes[-1]._replace(write=None)}
    if (add := form.after(norm.variance)) and add.op == "Add" and (slot := form.constant_slot(add)) is not None:
        settings["epsilon"] = _operand(form, add, slot)
    for name, node in (("scale", norm.scale), ("bias", norm.bias)):
        if node and (slot := form.constant_slot(node)) is not None:
            settings[name] = _operand(form, node, slot)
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

    settings = {"num_groups": Setting(scale.size, node, write), **_attributes(form, node)}
    return Operation("GroupNormalization", (node,), reshape.inputs[:1], node.outputs[0], settings)


def _product(form: Form, node: Node, taken: set[Node]) -> Operation | None:
    """A MatMul of data by data, with the scalars that scale its operands or its result."""
    if node.op != "MatMul" or len(form.operands(node)) != 2:
        return None
    factors = []
    for near in (*map(form.before, node.inputs), form.after(node)):
        if near and near not in taken and near.op in ("Mul", "Div") and (single := _single(form, near)).kind == "scale":
            factors += [single.settings["factor"]] * (single.settings["factor"].value.size == 1)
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
