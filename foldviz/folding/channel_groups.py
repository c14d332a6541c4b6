"""Which channels must share a factor, and which constants take it.

Every channel that a layer writes gets a number. The numbers travel forward by folding's own algebra, as if they were
factors. An Add joins those of its operands. Whatever a factor cannot cross joins them to `FIXED`, whose factor is 1.
"""

from typing import NamedTuple

import numpy as np

from foldviz.folding.activations import activation_at, clip_bounds
from foldviz.folding.affine.linear import LINEAR_OPS, Kernel, Linear
from foldviz.folding.affine.passing import PASSING
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Editor, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.tensor import is_float

FIXED = 1  # as a factor, this number is the identity
SELF_GATED = ("Swish", "HardSwish", "Mish")
_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")


class Operand(NamedTuple):
    """A constant that is multiplied by `factor[channels] ** power`, when a tensor is divided by its factors."""

    node: Node
    slot: int
    channels: Array  # broadcasts against the constant
    power: int


class ScaledLayer(NamedTuple):
    """A node whose weight takes the factors of its result, and those of its data unless it is a norm."""

    node: Node
    kernel: Kernel
    weight: Tensor
    data: str | None
    inputs: Array
    outputs: Array

    def filters(self) -> Array:
        """As [groups, outputs of a group, inputs of a group, taps]."""
        filters = self.kernel.filters(self.weight.array().astype(np.float32, copy=False).reshape(self.kernel.shape))
        return filters.reshape(self.kernel.groups, -1, *filters.shape[1:])


class Activation(NamedTuple):
    """One that a factor crosses only with the help of a new node: x·gate(x), or a Relu with a cap."""

    name: str
    source: str
    nodes: tuple[Node, ...]
    cap: float = np.inf


class ChannelGroups:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.layers: dict[str, ScaledLayer] = {}
        self.operands: list[Operand] = []
        self.activations: list[Activation] = []
        self.tensors: dict[str, Affine] = {}  # the numbers of each tensor's channels
        self.count = FIXED + 1
        self._links: list[tuple[Array, Array]] = []
        inside: set[str] = set()
        for node in editor.sorted_nodes():
            if node.name in inside or node.is_op("Shape", "Size") or editor.is_constant(node.outputs[0]):
                continue
            if not node.domain and not node.scope and (gated := self._self_gated(node)):
                inside.update(part.name for part in gated)
            elif node.domain or node.scope or not self._follow(node):
                self._fix(*node.reads())
        self._fix(*editor.exposed)
        self.shared = _components(self.count, self._links)  # for each number, the one whose factor it has
        free = (self.shared[each][self.shared[each] != FIXED] for each in map(self._numbers, self.tensors))
        # For each number, the lowest of its group: the channels that meet in tensors, and so change in one step.
        self.groups = _components(self.count, [(each, each[:1]) for each in free if each.size])

    def of(self, tensor: str) -> Array:
        """The shared numbers of its channels, shaped to line up with its leading axes."""
        return np.asarray(self.shared[self._numbers(tensor)])

    def _numbers(self, tensor: str) -> Array:
        return self.tensors[tensor].scale.astype(int) if tensor in self.tensors else np.array(FIXED)

    def _fix(self, *tensors: str) -> None:
        self._links += [(self._numbers(name), np.array(FIXED)) for name in tensors if name in self.tensors]

    def _rank(self, tensor: str) -> int:
        return len(self.editor.shape(tensor) or ())

    def _follow(self, node: Node) -> bool:
        """Number the node's results. False if no factor can cross it."""
        if node.op in LINEAR_OPS:
            return self._linear(node)
        if node.op in _NORMS:
            self._norm(node)
            return False
        if node.op in ("Add", "Sub", "Sum"):
            return self._sum(node)
        if node.op in ("Mul", "Div"):
            return self._product(node)
        if node.op == "Concat":
            return self._concat(node)
        if node.operand(0) not in self.tensors:
            return False
        self._fix(*node.inputs[1:])
        if node.op == "Split":
            return self._split(node)
        return self._clip(node) if node.op == "Clip" else self._pass(node)

    def _float_constant(self, tensor: str) -> Tensor | None:
        value = None if self.editor.is_quantised(tensor) else self.editor.constant(tensor)
        return value if value and is_float(value.dtype) else None

    def _new(self, node: Node, axis: int, size: int) -> Array:
        numbers = np.arange(self.count, self.count + size)
        self.count += size
        self.tensors[node.outputs[0]] = Affine(numbers.reshape((1,) * axis + (size,)))
        return numbers

    def _read(self, tensor: str, axis: int, size: int) -> Array:
        """The numbers that a layer sees along this axis."""
        if vectors := self.tensors.get(tensor, Affine()).along(axis, size):
            return vectors[0].astype(int)
        self._fix(tensor)
        return np.full(size, FIXED)

    def _linear(self, node: Node) -> bool:
        weight, data = self._float_constant(node.inputs[1]), node.inputs[0]
        axis = self._rank(data) - 1 if node.op == "MatMul" else 1
        if not weight or axis < 1 or node.attrs.get("transA") or not (layer := Linear.of(node, weight.shape)):
            return False
        kernel, bias = layer.kernel, self._float_constant(layer.bias)
        if layer.bias and not (bias and bias.shape[-1:] == (kernel.outputs,)):
            return False
        inputs, outputs = self._read(data, axis, kernel.inputs), self._new(node, axis, kernel.outputs)
        self.layers[node.name] = ScaledLayer(node, kernel, weight, data, inputs, outputs)
        self.operands += [
            Operand(node, 1, kernel.per_input(inputs), 1),
            Operand(node, 1, kernel.per_output(outputs), -1),
        ]
        self.operands += [Operand(node, 2, outputs, -1)] * bool(bias)
        return True

    def _norm(self, node: Node) -> None:
        slots = [slot for slot in (1, 2) if node.operand(slot)]
        gamma, *rest = (self._float_constant(node.inputs[slot]) for slot in slots)
        axis = 1 if node.op in _NORMS[:2] else self._rank(node.inputs[0]) - 1
        if gamma and len(gamma.shape) == 1 and axis > 0 and all(beta and beta.shape == gamma.shape for beta in rest):
            size = gamma.size
            outputs = self._new(node, axis, size)
            self.layers[node.name] = ScaledLayer(
                node, Kernel((size, 1), True, size), gamma, None, np.full(size, FIXED), outputs
            )
            self.operands += [Operand(node, slot, outputs, -1) for slot in slots]

    def _vector_axis(self, node: Node, constant: Tensor) -> int | None:
        """The one axis of the result along which a constant operand varies."""
        rank, varying = self._rank(node.outputs[0]), np.flatnonzero(np.array(constant.shape) != 1)
        return int(varying[0]) + rank - len(constant.shape) if rank and len(varying) == 1 else None

    def _sum(self, node: Node) -> bool:
        result, data = node.outputs[0], [name for name in node.inputs if not self.editor.is_constant(name)]
        if not all(name in self.tensors and self._rank(name) == self._rank(result) > 0 for name in data):
            return False
        first = self._numbers(data[0])
        constants = {slot: self._float_constant(name) for slot, name in enumerate(node.inputs) if name not in data}
        lined_up = first.reshape(first.shape + (1,) * (self._rank(result) - first.ndim))
        operands = []
        for slot, constant in constants.items():
            shape = lined_up.shape[lined_up.ndim - len(constant.shape) :] if constant else ()
            if (
                not constant
                or np.prod(shape) != first.size
                or np.broadcast_shapes(shape, constant.shape) != constant.shape
            ):
                return False
            operands.append(Operand(node, slot, first.reshape(shape), -1))
        if any(self._numbers(name).shape != first.shape for name in data):
            return False
        self.operands += operands
        self._links += [(first, self._numbers(name)) for name in data[1:]]
        self.tensors[result] = self.tensors[data[0]]
        return True

    def _product(self, node: Node) -> bool:
        """A constant with a value per channel is a layer. Any other factor, such as a gate, stays as it is."""
        result = node.outputs[0]
        for slot in (1, 0) if node.op == "Mul" else ():
            constant, data = self._float_constant(node.inputs[slot]), node.inputs[1 - slot]
            if constant and (axis := self._vector_axis(node, constant)) and self._rank(data) == self._rank(result):
                size = constant.size
                inputs, outputs = self._read(data, axis, size), self._new(node, axis, size)
                self.layers[node.name] = ScaledLayer(
                    node, Kernel((size, 1), True, size), constant, data, inputs, outputs
                )
                self.operands += [
                    Operand(node, slot, x.reshape(constant.shape), p) for x, p in ((inputs, 1), (outputs, -1))
                ]
                return True
        for slot in (1, 0) if node.op == "Mul" else (0,):
            if (data := node.inputs[slot]) in self.tensors and self._rank(data) == self._rank(result) > 0:
                self._fix(node.inputs[1 - slot])
                self.tensors[result] = self.tensors[data]
                return True
        return False

    def _sizes(self, tensors: tuple[str, ...], axis: int) -> list[int] | None:
        sizes = [shape[axis] if (shape := self.editor.shape(name)) else None for name in tensors]
        known = [size for size in sizes if isinstance(size, int)]
        return known if len(known) == len(sizes) else None

    def _concat(self, node: Node) -> bool:
        if not (rank := self._rank(node.outputs[0])) or self.tensors.keys().isdisjoint(node.inputs):
            return False
        axis = node.attrs.get("axis", 1) % rank
        parts = [self.tensors.get(name, Affine()) for name in node.inputs]
        if all(part.shape == parts[0].shape and axis not in part.axes for part in parts):
            self._links += [(self._numbers(node.inputs[0]), self._numbers(name)) for name in node.inputs[1:]]
            self.tensors[node.outputs[0]] = parts[0]
            return True
        if not (sizes := self._sizes(node.inputs, axis)) or any(part.axes - {axis} for part in parts):
            return False
        joined = np.concatenate([self._read(name, axis, size) for name, size in zip(node.inputs, sizes, strict=True)])
        self.tensors[node.outputs[0]] = Affine(joined.reshape((1,) * axis + (-1,)))
        return True

    def _split(self, node: Node) -> bool:
        if not (rank := self._rank(node.inputs[0])):
            return False
        axis = node.attrs.get("axis", 0) % rank
        if not (sizes := self._sizes(node.outputs, axis)):
            return False
        for name, stop, size in zip(node.outputs, np.cumsum(sizes), sizes, strict=True):
            self.tensors[name] = self.tensors[node.inputs[0]].selected(axis, np.arange(stop - size, stop))
        return True

    def _clip(self, node: Node) -> bool:
        bounds = clip_bounds(self.editor, node)
        if not bounds or bounds[0] != 0 or not bounds[1] > 0 or not self._rank(node.inputs[0]):
            return False
        if bounds[1] < np.finfo(np.float32).max:
            self.activations.append(Activation("Clip", node.inputs[0], (node,), bounds[1]))
        self.tensors[node.outputs[0]] = self.tensors[node.inputs[0]]
        return True

    def _pass(self, node: Node) -> bool:
        if node.op not in PASSING:
            return False
        draft = StepDraft(self.editor)
        try:
            moved = PASSING[node.op](draft, node, self.tensors[node.inputs[0]], True)
        except Blocked:
            return False
        if draft.nodes:  # it would have to change too, as a Pad with a value other than 0 does
            return False
        self.tensors[node.outputs[0]] = moved
        return True

    def _self_gated(self, node: Node) -> tuple[Node, ...]:
        source = next((name for name in node.inputs if name in self.tensors), "")
        found = activation_at(self.editor, node, source) if source and self._rank(source) else None
        if not found or found[0] not in SELF_GATED or node.op == "Mish":
            return ()
        name, nodes = found
        if any(self.editor.sole_reader(part.outputs[0]) is None for part in nodes[:-1]):
            return ()
        self.activations.append(Activation(name, source, nodes))
        product = max(index for index, part in enumerate(nodes) if source in part.inputs)
        self.tensors |= {part.outputs[0]: self.tensors[source] for part in nodes[product:]}
        return nodes


def _components(count: int, links: list[tuple[Array, Array]]) -> Array:
    """For each number, the lowest that it is linked to, directly or in turn."""
    lowest = np.arange(count)
    pairs = [np.broadcast_arrays(a.reshape(-1), b.reshape(-1)) for a, b in links]
    a, b = (np.concatenate([pair[side] for pair in pairs] + [lowest[:0]]) for side in (0, 1))
    while (lowest[a] != lowest[b]).any():
        left, right = lowest[a], lowest[b]
        np.minimum.at(lowest, np.maximum(left, right), np.minimum(left, right))
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return lowest
