"""A network as stages, which converters leave alone: each is a layer with the elementwise operators behind it.

Converters fold BatchNorms, spell activations out, and add Transposes, Casts and quantisers. None of that changes which
linear layers, pools and joins there are, or which feeds which. Each of those heads a stage, and the operators that
only touch its elements one by one, or rearrange them, trail behind it in the same stage. A norm that is spelt out
is one stage, as it is when fused.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from foldviz.drift.matching.integer_operators import spelt_out
from foldviz.drift.matching.norms import FUSED_NORMS, spelt_out_norms
from foldviz.folding import Change, Stepper
from foldviz.folding.affine.linear import Linear
from foldviz.graph import Editor, Graph, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.graph.constants import RANDOM
from foldviz.mistakes.block_index import BlockIndex

FUSED = {"FusedConv": "Conv", "FusedGemm": "Gemm", "FusedMatMul": "MatMul"}  # ONNX Runtime's own operators
WEIGHT_FOLDS = ("backward", "forward", "merge")  # the kinds of step that converters take too
RESHAPES = frozenset(("Reshape", "Flatten", "Squeeze", "Unsqueeze"))
LEADING = RESHAPES | {"Transpose", "Identity", "Dropout", "Pad"}  # these prepare a tensor for its reader
ROUNDERS = frozenset(("Cast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"))
TRAILING = LEADING | {
    *ROUNDERS,
    *ARITHMETIC,
    *("BatchNormalization", "Sum", "Max", "Min", "Pow", "Where"),
    *("Abs", "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sign", "Greater", "Less", "Floor", "Round"),
    *("Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Clip", "Elu", "Selu", "Celu", "Sigmoid", "Tanh", "Softplus"),
    *("Softsign", "HardSigmoid", "HardSwish", "Swish", "Mish", "Gelu", "FastGelu", "QuickGelu", "BiasGelu"),
}
FAMILIES = {
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), "average"),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool", "ReduceMax"), "maximum"),
    **dict.fromkeys(("Resize", "Upsample"), "resize"),
    **dict.fromkeys(("Add", "Sum"), "sum"),
    **dict.fromkeys(FUSED_NORMS, "norm"),
    **{"DynamicQuantizeLSTM": "LSTM", "QAttention": "Attention"},
}
PRODUCTS = ("MatMul", "FusedMatMul", "Attention", "MultiHeadAttention")  # the families that multiply data by data
_PROBABILITIES = frozenset(("Sigmoid", "HardSigmoid", "Softmax", "Softplus", "Exp"))
CHANNELS_FIRST = frozenset(("Conv", "ConvTranspose", "FusedConv", "AveragePool", "MaxPool", "GlobalAveragePool"))


@dataclass(eq=False, slots=True)
class Stage:
    head: Node | None  # None for an input
    family: str
    operands: tuple[str, ...] = ()
    linear: Linear | None = None
    parents: list["Stage"] = field(default_factory=list)
    children: list["Stage"] = field(default_factory=list)
    tail: set[str] = field(default_factory=set)  # the arithmetic and activations that trail in it
    future: int = 0  # a hash of the stages that follow it


class CanonicalGraph:
    def __init__(self, source: Graph, spell_out: bool = True) -> None:
        self.source = source  # as the user gave it
        self.network = network = spelt_out(source) if spell_out else source
        self.editor = Editor(network.derive(overridable=()) if network.overridable else network)
        self.position = {node.name: index for index, node in enumerate(network.nodes)}
        self.live = set(network.piece().nodes)  # without detection post-processing, and what no output needs
        self.stages: list[Stage] = []
        self.stage_of: dict[str, Stage] = {}  # for every tensor that carries data, and so not for shapes and weights
        self.axes: dict[str, tuple[int, ...]] = {}  # how a tensor is transposed from channels-first, where it is
        self.first_copy: dict[str, str] = {}  # quantisers are often repeated for each reader
        self.fingerprints: dict[Hashable, Any] = {}  # of its last matching, since most hold for the next one too
        self._quantisers: dict[tuple[str, ...], str] = {}
        self.norm_of = {node: n for n in spelt_out_norms(network, self.editor.is_constant) for node in n.nodes}
        inner = (port for node in network.nodes for body in node.bodies for port in body.inputs)
        for port in (*network.inputs, *inner):
            self._open(Stage(None, "input"), [port.name])
        for node in network.nodes:
            self._place(node)
        for stage in reversed(self.stages):
            slots = (child.parents.index(stage) if child.family == "Concat" else 0 for child in stage.children)
            stage.future = hash((stage.family, *sorted(zip((c.future for c in stage.children), slots, strict=True))))

    def constant(self, tensor: str) -> Tensor | None:
        """The value of a weight, also behind a Cast or a DequantizeLinear."""
        return self.editor.constant(tensor)

    def weight(self, layer: Linear) -> Tensor:
        weight = self.constant(layer.weight)
        assert weight is not None, "only a node with a constant weight counts as a layer"
        return weight

    def position_of(self, tensor: str) -> int:
        node = self.network.producers.get(tensor)
        return self.position[node.name] if node else -1

    def data_operands(self, node: Node) -> list[str]:
        return [name for name in node.reads() if name in self.stage_of]

    def on_data_path(self, node: Node) -> bool:
        return not self.stage_of.keys().isdisjoint(node.outputs)

    def is_random(self, node: Node) -> bool:
        training = node.is_op("Dropout") and (mode := self.constant(node.operand(2))) and mode.array().any()
        return bool(training) or node.is_op(*RANDOM)

    def holds_probabilities(self, tensor: str) -> bool:
        """Whether some of its values come from a sigmoid or a softmax, with no linear layer since."""
        stages = [self.stage_of[tensor]] if tensor in self.stage_of else []
        for stage in stages:
            if stage.family in _PROBABILITIES or not stage.tail.isdisjoint(_PROBABILITIES):
                return True
            stages += [] if stage.linear else [parent for parent in stage.parents if parent not in stages]
        return False

    def between(self, end: str, stops: Container[str]) -> tuple[list[Node], list[str]]:
        """The nodes that compute `end` from tensors in `stops`, in order, and the stops that they read."""
        nodes: dict[str, Node] = {}
        starts: dict[str, None] = {}
        waiting = [end]
        for name in waiting:
            node = self.network.producers.get(name)
            copy = self.first_copy.get(name, name)
            if copy in stops and (node is None or copy != self.first_copy.get(end, end)):
                starts[name] = None
            elif node and node.name not in nodes:
                nodes[node.name] = node
                waiting += node.reads()
        return sorted(nodes.values(), key=lambda node: self.position[node.name]), list(starts)

    @cached_property
    def block_index(self) -> BlockIndex:
        return BlockIndex(self.network)

    @cached_property
    def folds(self) -> Mapping[str, list[Change]]:
        """For each linear layer, all that an exact fold would put into it."""
        changes: dict[str, list[Change]] = {}
        for step in Stepper(self.network, WEIGHT_FOLDS, target="onnx").steps:
            for change in step.changes:
                changes.setdefault(change.node.name, []).append(change)
        return changes

    def _place(self, node: Node) -> None:
        operands = self.data_operands(node)
        if not operands or node.op in ("Shape", "Size"):
            return
        outputs, parents = list(filter(None, node.outputs)), [self.stage_of[name] for name in operands]
        writer = self.network.producers.get(operands[0])
        if (norm := self.norm_of.get(node)) and node is norm.nodes[0]:
            self._open(Stage(node, "norm", (norm.source,), None, parents), outputs)
        elif norm:
            self.stage_of.update(dict.fromkeys(outputs, self.stage_of[norm.nodes[0].outputs[0]]))
        elif node.op in TRAILING and len(set(parents)) == 1 and (writer is None or writer.scope == node.scope):
            self.stage_of.update(dict.fromkeys(outputs, parents[0]))
            parents[0].tail |= {node.op} - LEADING - ROUNDERS
        else:
            linear = self._linear(node)
            family = "linear" if linear else FAMILIES.get(node.op, node.op)
            self._open(Stage(node, family, (linear.data,) if linear else tuple(operands), linear, parents), outputs)
        axes = max(self.axes.get(name, ()) for name in operands)
        if node.op == "Transpose" and (order := node.attrs.get("perm")):
            self.axes[outputs[0]] = tuple(axes[axis] for axis in order) if len(axes) == len(order) else tuple(order)
        elif axes and node.op not in CHANNELS_FIRST | RESHAPES and not (node.op in PRODUCTS and operands[1:]):
            self.axes.update(dict.fromkeys(outputs, axes))
        if node.op in ("QuantizeLinear", "DequantizeLinear"):
            key = (node.op, node.scope, *(self.first_copy.get(name, name) for name in node.inputs))
            self.first_copy[outputs[0]] = self._quantisers.setdefault(key, outputs[0])

    def _open(self, stage: Stage, outputs: list[str]) -> None:
        self.stages.append(stage)
        self.stage_of.update(dict.fromkeys(outputs, stage))
        for parent in dict.fromkeys(stage.parents):
            parent.children.append(stage)

    def _linear(self, node: Node) -> Linear | None:
        op = FUSED.get(node.op) or ("" if node.domain else node.op)
        if op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            return None
        slot = 0 if op == "MatMul" and node.inputs[0] not in self.stage_of else 1
        weight = self.constant(node.inputs[slot])
        layer = weight and Linear.of(Node(node.name, op, node.inputs, node.outputs, node.attrs), weight.shape, slot)
        return Linear(node, layer.kernel, slot) if layer else None
