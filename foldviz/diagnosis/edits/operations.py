"""An `Operation` with its settings, and those of a single node: its attributes, defaults included, and constants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.storing import quantised_table, store, store_layer, store_table
from foldviz.drift.matching.canonical_graph import FUSED, LEADING, ROUNDERS, TRAILING
from foldviz.drift.matching.norms import FUSED_NORMS
from foldviz.folding.affine.linear import Linear
from foldviz.graph import Array, Draft, Node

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


def single(form: Form, node: Node) -> Operation:
    kind, slot, inputs = node.op, form.constant_slot(node), tuple(form.operands(node))
    settings = attributes(form, node) | constant_operands(form, node)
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


def attributes(form: Form, node: Node) -> dict[str, Setting]:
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


def constant_operands(form: Form, node: Node) -> dict[str, Setting]:
    schema, found = _schema(form, node), {}
    formal = [each.name for each in schema.inputs] if schema else []
    for slot in range(max(len(formal), len(node.inputs))):
        name = formal[slot] if slot < len(formal) else f"operand {slot + 1}"
        if node.op in ELEMENTWISE - {"Clip", "PRelu", "Where"}:
            name = "exponent" if node.op == "Pow" and slot else "constant"
        elif node.op not in ("RNN", "GRU", "LSTM"):
            name = "table" if node.op == "Gather" and not slot else _OPERAND_NAMES.get(name, name)
        if node.operand(slot) not in form.data:
            setting = operand(form, node, slot)
            found[name] = setting._replace(
                meaning=_from_the_end(name, setting.value, len(form.shape(node.inputs[0]) or ()))
            )
    return found


def operand(form: Form, node: Node, slot: int) -> Setting:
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
