"""Changes to a network's numbers and attributes, kept apart from it so that many can be tried cheaply."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from foldviz.folding.linear import Linear
from foldviz.folding.maps import shape_of
from foldviz.graph import Array, Attributes, Graph, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.channel_maps import channel_map, epsilon_of
from foldviz.graph.names import fresh
from foldviz.mistakes.anatomy import Anatomy, Nodes

GAMMA, BETA, MEAN, VARIANCE = 1, 2, 3, 4  # a BatchNorm's operands


class Patch:
    """Reading gives the values as changed so far, so mistakes stack. Every node and tensor keeps its name."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy
        self.nodes: dict[str, Nodes] = {}  # a node's name -> its new version, among any nodes put around it
        self.weights: dict[str, Tensor] = {}

    def applied(self, nodes: Iterable[Node]) -> Nodes:
        return tuple(new for node in nodes for new in self.nodes.get(node.name, (node,)))

    def network(self, note: str) -> Graph:
        original = self.anatomy.network
        nodes = self.applied(original.nodes)
        used = {name for node in nodes for name in node.inputs} | self.anatomy.editor.exposed
        used |= self.anatomy.editor.overridable
        weights = {name: tensor for name, tensor in {**original.weights, **self.weights}.items() if name in used}
        return original.derive(nodes=nodes, weights=weights, inexact=(*original.inexact, note))

    def current(self, node: Node) -> Node:
        return next(new for new in self.applied([node]) if new.name == node.name)

    def tensor(self, node: Node, slot: int) -> Tensor:
        name = self.current(node).inputs[slot]
        tensor = self.weights.get(name) or self.anatomy.editor.constant(name)
        assert tensor is not None, "a mistake applies only where its operands are constants"
        return tensor

    def values(self, node: Node, slot: int) -> Array:
        return self.tensor(node, slot).exact()

    def set(self, node: Node, slot: int, values: Array | Tensor) -> None:
        """Give a node another constant operand. The old one stays as it is, since others may share it."""
        inputs = list(self.current(node).inputs)
        inputs += [""] * (slot + 1 - len(inputs))
        if not isinstance(values, Tensor):
            values = Tensor(values, self.tensor(node, slot if inputs[slot] else 1).dtype)
        inputs[slot] = self._store(f"{inputs[slot] or node.name}_changed", values)
        self._put(node, self.current(node).replaced(inputs=tuple(inputs)))

    def set_attrs(self, node: Node, **attrs: Any) -> None:
        current = self.current(node)
        self._put(node, current.replaced(attrs=current.attrs.updated(**attrs)))

    def prepend(self, node: Node, op: str, *constants: Array, **attrs: Any) -> None:
        """Pass the node's data through a new operator first."""
        current = self.current(node)
        slot = self._data_slot(current)
        new = self._new(node, op, current.inputs[slot], constants, attrs)
        inputs = (*current.inputs[:slot], new.outputs[0], *current.inputs[slot + 1 :])
        self._put(node, new, current.replaced(inputs=inputs))

    def append(self, node: Node, op: str, *constants: Array, **attrs: Any) -> None:
        """Pass the node's result through a new operator, which takes over the result's name."""
        *others, last = self.applied([node])
        new = self._new(node, op, "", constants, attrs)
        self.nodes[node.name] = (
            *others,
            last.replaced(outputs=(*new.outputs, *last.outputs[1:])),
            new.replaced(inputs=(*new.outputs, *new.inputs[1:]), outputs=last.outputs[:1]),
        )

    # Norms

    def epsilon(self, batchnorm: Node) -> float:
        return epsilon_of(self.current(batchnorm))

    def affine(self, norm: Nodes) -> tuple[Array, Array]:
        """The scale and shift that a norm amounts to, per channel."""
        whole = Affine()
        for node in norm:
            link = channel_map(
                self.current(node), lambda name: self.weights.get(name) or self.anatomy.editor.constant(name)
            )
            assert link is not None, "each node of a norm is a map"
            whole = whole.then(link)
        return whole.scale.reshape(-1), whole.shift.reshape(-1)

    def set_affine(self, norm: Nodes, scale: Array | float, shift: Array | float) -> None:
        """Make the first node a BatchNorm that applies this scale and shift, and the others do nothing."""
        first = self.current(norm[0])
        slot = self._data_slot(first)
        like = self.tensor(norm[0], 1 - slot)
        ones = np.ones(like.size if first.is_op("BatchNormalization") else self.channels(norm[0].outputs[0]))
        names = [self._store(f"{first.name}.changed", Tensor(ones * x, like.dtype)) for x in (scale, shift, 0, 1)]
        attrs = first.attrs if first.is_op("BatchNormalization") else Attributes()
        inputs = (first.inputs[slot], *names)
        self._put(norm[0], first.replaced(op="BatchNormalization", inputs=inputs, attrs=attrs.updated(epsilon=0.0)))
        self.neutralise(norm[1:])

    def neutralise(self, arithmetic: Nodes) -> None:
        for node in arithmetic:
            slot = 1 - self._data_slot(self.current(node))
            self.set(node, slot, np.full(self.tensor(node, slot).shape, float(node.op in ("Mul", "Div"))))

    def channels(self, tensor: str) -> int:
        """0 if it is not known."""
        shape = shape_of(self.anatomy.editor, tensor) or ()
        return shape[1] if len(shape) > 1 and isinstance(shape[1], int) else 0

    # Linear layers

    def bias(self, layer: Linear) -> Array:
        zeros, node = np.zeros(layer.kernel.outputs), self.current(layer.node)
        if add := self.anatomy.bias_add(layer):
            return self.values(add, 1 - self._data_slot(self.current(add))).reshape(-1)
        return zeros + self.values(node, 2) * node.attrs.get("beta", 1.0) if node.operand(2) else zeros

    def set_bias(self, layer: Linear, bias: Array) -> None:
        if add := self.anatomy.bias_add(layer):
            slot = 1 - self._data_slot(self.current(add))
            self.set(add, slot, bias.reshape(self.tensor(add, slot).shape))
        elif layer.node.op != "MatMul":
            self.set(layer.node, 2, bias)
            self.set_attrs(layer.node, beta=None)
        elif bias.any():
            self.append(layer.node, "Add", bias.astype(self.tensor(layer.node, 1).dtype))

    def fold(self, layer: Linear, factor: Array | None = None) -> None:
        """Move the layer's BatchNorm into its weight and bias. `factor` replaces the right one for the weight."""
        norm = self.anatomy.norm_after(layer)
        scale, shift = self.affine(norm)
        weight = self.tensor(layer.node, 1)
        self.set(layer.node, 1, weight.scaled(layer.kernel.per_output(scale) if factor is None else factor))
        self.set_bias(layer, scale * self.bias(layer) + shift)
        self.set_affine(norm, 1, 0)

    def _data_slot(self, node: Node) -> int:
        return int(node.inputs[0] in self.weights or self.anatomy.editor.is_constant(node.inputs[0]))

    def _put(self, node: Node, *new: Node) -> None:
        parts = (new if old.name == node.name else (old,) for old in self.applied([node]))
        self.nodes[node.name] = tuple(part for group in parts for part in group)

    def _store(self, wanted: str, tensor: Tensor) -> str:
        name = fresh(wanted, lambda name: name in self.weights or self.anatomy.editor.is_taken(name))
        self.weights[name] = tensor
        return name

    def _new(self, beside: Node, op: str, source: str, constants: Iterable[Array], attrs: dict[str, Any]) -> Node:
        editor, near = self.anatomy.editor, {node.name for node in self.applied([beside])}
        name = fresh(f"{beside.name}/{op}", lambda name: name in near or name in editor.nodes or editor.is_taken(name))
        operands = (self._store(f"{name}.{slot}", Tensor(values)) for slot, values in enumerate(constants, 1))
        encoded = Attributes().updated(**attrs)
        return Node(name, op, (source, *operands), (name,), encoded, layer=beside.layer, group=beside.group)
