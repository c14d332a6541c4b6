"""`Patch`: a draft with the changes that mistakes make to norms and linear layers."""

import numpy as np

from foldviz.folding.linear import Linear
from foldviz.folding.maps import shape_of
from foldviz.graph import Array, Attributes, Draft, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.channel_maps import channel_map, epsilon_of
from foldviz.mistakes.anatomy import Anatomy, Nodes

GAMMA, BETA, MEAN, VARIANCE = 1, 2, 3, 4  # a BatchNorm's operands


class Patch(Draft):
    """Every node and tensor keeps its name, so that the faulty network can be compared with the right one."""

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy.editor)
        self.anatomy = anatomy

    # Norms

    def epsilon(self, batchnorm: Node) -> float:
        return epsilon_of(self.current(batchnorm))

    def affine(self, norm: Nodes) -> tuple[Array, Array]:
        """The scale and shift that a norm amounts to, per channel."""
        whole = Affine()
        for node in norm:
            link = channel_map(self.current(node), self.constant)
            assert link is not None, "each node of a norm is a map"
            whole = whole.then(link)
        return whole.scale.reshape(-1), whole.shift.reshape(-1)

    def set_affine(self, norm: Nodes, scale: Array | float, shift: Array | float) -> None:
        """Make the first node a BatchNorm that applies this scale and shift, and the others do nothing."""
        first = self.current(norm[0])
        slot = self.data_slot(first)
        like = self.operand(norm[0], 1 - slot)
        ones = np.ones(like.size if first.is_op("BatchNormalization") else self.channels(norm[0].outputs[0]))
        names = [self.new_weight(f"{first.name}.changed", Tensor(ones * x, like.dtype)) for x in (scale, shift, 0, 1)]
        attrs = first.attrs if first.is_op("BatchNormalization") else Attributes()
        inputs = (first.inputs[slot], *names)
        self.put(first.replaced(op="BatchNormalization", inputs=inputs, attrs=attrs.updated(epsilon=0.0)))
        self.neutralise(norm[1:])

    def neutralise(self, arithmetic: Nodes) -> None:
        for node in arithmetic:
            slot = 1 - self.data_slot(node)
            self.set_constant(node, slot, np.full(self.operand(node, slot).shape, float(node.op in ("Mul", "Div"))))

    def channels(self, tensor: str) -> int:
        """0 if it is not known."""
        shape = shape_of(self.editor, tensor) or ()
        return shape[1] if len(shape) > 1 and isinstance(shape[1], int) else 0

    # Linear layers

    def bias(self, layer: Linear) -> Array:
        zeros, node = np.zeros(layer.kernel.outputs), self.current(layer.node)
        if add := self.anatomy.bias_add(layer):
            return self.values(add, 1 - self.data_slot(add)).reshape(-1)
        return zeros + self.values(node, 2) * node.attrs.get("beta", 1.0) if node.operand(2) else zeros

    def set_bias(self, layer: Linear, bias: Array) -> None:
        if add := self.anatomy.bias_add(layer):
            slot = 1 - self.data_slot(add)
            self.set_constant(add, slot, bias.reshape(self.operand(add, slot).shape))
        elif layer.node.op != "MatMul":
            self.set_constant(layer.node, 2, bias)
            self.set_attrs(layer.node, beta=None)
        elif bias.any():
            self.append(layer.node, "Add", bias.astype(self.operand(layer.node, 1).dtype))

    def fold(self, layer: Linear, factor: Array | None = None) -> None:
        """Move the layer's BatchNorm into its weight and bias. `factor` replaces the right one for the weight."""
        norm = self.anatomy.norm_after(layer)
        scale, shift = self.affine(norm)
        weight = self.operand(layer.node, 1)
        self.set_constant(layer.node, 1, weight.scaled(layer.kernel.per_output(scale) if factor is None else factor))
        self.set_bias(layer, scale * self.bias(layer) + shift)
        self.set_affine(norm, 1, 0)
