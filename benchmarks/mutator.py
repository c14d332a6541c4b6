"""One random change to an ONNX model, and the causes that are true of it. It imports nothing from foldviz."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Elu", "Softplus", "HardSwish", "Selu")
CURVED = (*ACTIVATIONS, "Gelu", "Erf", "HardSigmoid", "LeakyRelu", "Clip")
SIBLINGS = [("MaxPool", "AveragePool"), ("Add", "Sub", "Mul"), ("ReduceMean", "ReduceMax"), ("Softmax", "LogSoftmax")]
CHOICES = {
    "mode": ("nearest", "linear", "DCR", "CRD", "reflect", "edge", "constant"),
    "approximate": ("none", "tanh"),
    "direction": ("forward", "reverse"),
    "nearest_mode": ("floor", "ceil"),
}
FLAGS = ("linear_before_reset", "is_causal", "unidirectional", "count_include_pad", "transB")
WEIGHTED = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "Gather", "Attention", "Add", "Mul")
NORMS = ("BatchNormalization", "LayerNormalization", "RMSNormalization")


class Mutation(NamedTuple):
    text: str
    node: str
    causes: set[str]


class Mutator:
    """Each method changes `node` in place if it can, and says what it did."""

    KINDS = ("attribute", "constant", "activation", "operator", "order", "values", "edge", "removal", "insertion")

    def __init__(self, model, generator):
        self.model, self.random = onnx.ModelProto(), generator
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        for node in self.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
        self.data, self.nodes = {port.name for port in self.graph.input} - self.constants.keys(), []
        for node in self.graph.node:
            if node.op_type != "Shape" and self.data.intersection(node.input):
                self.data.update(node.output)
                self.nodes.append(node)
        del self.graph.value_info[:]

    def mutate(self, kind):
        for index in self.random.permutation(len(self.nodes)):
            if found := getattr(self, kind)(node := self.nodes[index]):
                return Mutation(f"{kind} of {node.op_type} {node.name}: {found[0]}", node.name, set(found[1].split()))
        return None

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def floats(self, node, wanted):
        arrays = (
            (i, numpy_helper.to_array(self.constants[x])) for i, x in enumerate(node.input) if x in self.constants
        )
        return [(slot, x) for slot, x in arrays if x.dtype.kind == "f" and wanted(x)]

    def set(self, node, slot, values):
        node.input[slot] = f"{node.name}.mutated"
        self.graph.initializer.append(numpy_helper.from_array(np.array(values), node.input[slot]))

    def attribute(self, node):
        opset = next(entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx"))
        schema = onnx.defs.get_schema(node.op_type, opset).attributes if onnx.defs.has(node.op_type, opset) else {}
        values = {name: each.default_value for name, each in schema.items() if each.default_value.type}
        values = {
            name: helper.get_attribute_value(x) for name, x in (values | {a.name: a for a in node.attribute}).items()
        }
        options = []
        for name, value in values.items():
            if isinstance(value, float) and name != "momentum":
                options.append((name, value * (1000 if name == "epsilon" else self.pick([0.5, 2]))))
            elif name in CHOICES:
                options.append((name, self.pick([each for each in CHOICES[name] if each != value.decode()])))
            elif name in FLAGS:
                options.append((name, 1 - value))
            elif name == "axis" and "Softmax" in node.op_type:
                options.append((name, self.pick([1, -2])))
            elif name == "perm" and len(value) > 2:
                options.append((name, [value[0], *map(int, self.random.permutation(value[1:]))]))
            elif name == "pads" and any(value) and node.op_type == "Conv":
                options.append(("dilations", [2] * (len(value) // 2)))
        if not options:
            return None
        changes = dict([self.pick(options)])
        if "dilations" in changes:
            changes["pads"] = [2 * size for size in values["pads"]]
        kept = [each for each in node.attribute if each.name not in changes]
        del node.attribute[:]
        node.attribute.extend(kept + [helper.make_attribute(*change) for change in changes.items()])
        also = {
            "Transpose": "values-rearranged",
            "DepthToSpace": "values-rearranged",
            "Gemm": "weights-rearranged weights-differ",
            "BatchNormalization": "wrong-epsilon",
            "LeakyRelu": "leaky-relu-slope activation-differs",
            "AveragePool": "pool-count-include-pad",
        }
        return changes, "attribute-differs " + also.get(node.op_type, "activation-differs" * (node.op_type in CURVED))

    def constant(self, node):
        if scalars := self.floats(node, lambda x: x.size == 1 and x.item()):
            slot, value = self.pick(scalars)
            self.set(node, slot, new := value * value.dtype.type(1000 if abs(value) < 1e-4 else self.pick([0.5, 2])))
            return f"{value} to {new}", "constant-differs activation-differs"
        return None

    def activation(self, node):
        if node.op_type not in CURVED:
            return None
        old, node.op_type = node.op_type, self.pick([op for op in ACTIVATIONS if op != node.op_type])
        del node.attribute[:], node.input[1:]
        return f"was {old}", "activation-differs"

    def operator(self, node):
        if others := [op for family in SIBLINGS if node.op_type in family for op in family if op != node.op_type]:
            old, node.op_type = node.op_type, self.pick(others)
            kept = [a for a in node.attribute if a.name not in ("count_include_pad", "storage_order", "dilations")]
            del node.attribute[:]
            node.attribute.extend(kept)
            # A Sub of a constant is the Add of another, and an operator may be part of an activation.
            return f"was {old}", "operator-missing operator-added activation-differs weights-differ constant-differs"
        return None

    def order(self, node):
        if node.op_type not in WEIGHTED or not (weights := self.floats(node, lambda x: x.size > 8)):
            return None
        slot, x = self.pick(weights)
        axis = self.pick([axis for axis, size in enumerate(x.shape) if size > 1])
        options = {
            "flipped": np.flip(x, axis),
            "rolled": np.roll(x, x.shape[axis] // 2, axis),
            "shuffled": self.random.permutation(x, axis),
        }
        if x.ndim > 1:
            options["transposed"] = x.swapaxes(0, 1).reshape(x.shape)
        self.set(node, slot, options[how := self.pick(list(options))])
        return f"{how} operand {slot} {x.shape} on {axis}", "weights-rearranged input-channel-order"

    def values(self, node):
        if node.op_type not in WEIGHTED + NORMS or not (weights := self.floats(node, lambda x: x.size > 4)):
            return None
        slot, x = self.pick(weights)
        noise = self.random.standard_normal(x.shape)
        options = {"noisy": x * (1 + noise / 4), "scaled": x * 1.5, "fresh": np.abs(noise) * x.std(), "zeroed": x * 0}
        self.set(node, slot, options[how := self.pick(list(options))].astype(x.dtype))
        also = "conv-bias-dropped mean-not-subtracted operator-missing" * (how == "zeroed")
        return f"{how} operand {slot} {x.shape}", f"weights-differ {also}"

    def edge(self, node):
        slots = [slot for slot, name in enumerate(node.input) if name in self.data]
        if len(slots) < 2:
            return None
        if node.op_type not in ("Add", "Mul"):
            node.input[slots[0]], node.input[slots[1]] = node.input[slots[1]], node.input[slots[0]]
            return "swapped", "operands-swapped values-rearranged weights-rearranged"
        slot, earlier = self.pick(slots), self.nodes[: self.nodes.index(node)]
        node.input[slot] = self.pick(earlier[-12:]).output[0]
        return (
            f"operand {slot} is {node.input[slot]}",
            "operands-swapped operator-missing operator-added activation-differs",
        )

    def removal(self, node):
        if node.op_type in ("Identity", "Reshape", "Cast", "Squeeze", "Unsqueeze") or len(node.output) > 1:
            return None
        old, source = node.op_type, self.pick([name for name in node.input if name in self.data])
        node.CopyFrom(helper.make_node("Identity", [source], node.output, node.name))
        also = {
            "BatchNormalization": "bn-dropped",
            "Add": "weights-differ conv-bias-dropped",
            "Transpose": "values-rearranged",
        }
        return f"was {old}", f"operator-missing activation-differs {also.get(old, '')}"

    def insertion(self, node):
        if node.op_type not in ("Conv", "Gemm", "Softmax", "Add", *NORMS, *ACTIVATIONS):
            return None
        op, result = self.pick(["Relu", "Tanh", "Softmax", "Sigmoid"]), node.output[0]
        node.output[0] = f"{result}.before"
        self.graph.node.insert(
            list(self.graph.node).index(node) + 1, helper.make_node(op, node.output[:1], [result], "new")
        )
        return op, "operator-added activation-differs"
