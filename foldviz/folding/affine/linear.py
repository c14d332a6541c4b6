"""The linear layers, described alike: which operand is the weight, and how it is laid out.

For y = W·x + bias:

    a*y + b     = (a*W)·x + (a*bias + b)      a scales each output channel's weights
    W·(a*x + b) = (W*a)·x + (bias + W·b)      a scales each input channel's weights
"""

import numpy as np
from msgspec import Struct

from foldviz.graph import Array, Editor, Node, Shape

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Kernel(Struct, frozen=True, gc=False):
    """A weight is [out, in/groups, ...] if `out_first`, as in Conv, and [in, out/groups, ...] otherwise."""

    shape: tuple[int, ...]
    out_first: bool = True
    groups: int = 1

    @property
    def outputs(self) -> int:
        return self.shape[0] if self.out_first else self.shape[1] * self.groups

    @property
    def inputs(self) -> int:
        return self.shape[1] * self.groups if self.out_first else self.shape[0]

    def per_output(self, values: Array) -> Array:
        """One value per output channel, shaped to broadcast against the weight."""
        return self._spread(values, leading=self.out_first)

    def per_input(self, values: Array) -> Array:
        """One value per input channel, shaped to broadcast against the weight."""
        return self._spread(values, leading=not self.out_first)

    def filters(self, weight: Array) -> Array:
        """The weight as [out, in/groups, taps]."""
        if self.out_first:
            return weight.reshape(*self.shape[:2], -1)
        grouped = weight.reshape(self.groups, self.shape[0] // self.groups, self.shape[1], -1)
        return grouped.swapaxes(1, 2).reshape(self.outputs, self.shape[0] // self.groups, -1)

    def response(self, weight: Array, levels: Array) -> Array:
        """W·b: what each output channel gives when each input channel holds a constant level."""
        filters = self.filters(weight)
        grouped = filters.reshape(self.groups, self.outputs // self.groups, -1)
        return np.asarray(grouped @ levels.repeat(filters.shape[2]).reshape(self.groups, -1, 1)).reshape(-1)

    def _spread(self, values: Array, leading: bool) -> Array:
        table = values.reshape(-1, 1) if leading else values.reshape(self.groups, -1)
        if not leading and self.groups > 1:
            table = table.repeat(self.shape[0] // self.groups, axis=0)
        return table.reshape(table.shape + (1,) * (len(self.shape) - 2))


class Linear(Struct, frozen=True):
    node: Node
    kernel: Kernel
    weight_slot: int = 1

    @classmethod
    def of(cls, node: Node, shape: tuple[int, ...], weight_slot: int = 1) -> "Linear | None":
        """`shape` is the weight's. None unless the weight is one matrix or one set of filters."""
        if node.op in ("Gemm", "MatMul"):
            out_first = bool(node.attrs.get("transB")) if node.op == "Gemm" else weight_slot == 0
            return cls(node, Kernel(shape, out_first), weight_slot) if len(shape) == 2 and all(shape) else None
        groups = node.attrs.get("group", 1)
        valid = len(shape) > 2 and all(shape) and groups > 0 and shape[0] % groups == 0
        return cls(node, Kernel(shape, node.op == "Conv", groups)) if valid else None

    @property
    def data(self) -> str:
        return self.node.inputs[1 - self.weight_slot]

    @property
    def weight(self) -> str:
        return self.node.inputs[self.weight_slot]

    @property
    def bias(self) -> str:
        return self.node.operand(2)


def weight_slot(editor: Editor, node: Node) -> int:
    """Only a MatMul can have its weight on the left."""
    return 0 if node.op == "MatMul" and editor.is_constant(node.inputs[0]) else 1


def pads(node: Node, window: tuple[int, ...], shape: Shape | None = None) -> bool:
    """Whether a convolution or pool with this window reads zeros beyond the border of an input of this shape."""
    if node.attrs.get("auto_pad", "NOTSET") not in ("SAME_UPPER", "SAME_LOWER"):
        return any(node.attrs.get("pads", ()))
    ones = [1] * len(window)
    sizes, strides = shape[2:] if shape else ones, node.attrs.get("strides", ones)
    # The last window starts this far from the end. With an open size, it may start at the last value.
    room = [
        (size - 1) % max(stride, 1) + 1 if isinstance(size, int) else 1
        for size, stride in zip(sizes, strides, strict=False)
    ]
    dilations = node.attrs.get("dilations", ones)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=False)]
    return len(room) != len(spans) or any(map(int.__gt__, spans, room))
