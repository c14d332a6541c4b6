"""The linear layers, described alike: which operand is the weight, and how it is laid out."""

from msgspec import Struct

from foldviz.folding.affine.kernel import Kernel
from foldviz.graph import Editor, Node, Shape

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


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
    spans = [
        (size - 1) * dilation + 1 for size, dilation in zip(window, node.attrs.get("dilations", ones), strict=False)
    ]
    return len(room) != len(spans) or any(map(int.__gt__, spans, room))
