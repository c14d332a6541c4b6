"""The linear layers, described alike: which operand is the weight, and how it is laid out."""

from dataclasses import dataclass

from foldviz.folding.kernel import Kernel
from foldviz.graph import Node

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True, slots=True)
class Linear:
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


def pads(node: Node, window: tuple[int, ...]) -> bool:
    """Whether a convolution or pool with this window reads zeros beyond its input's border."""
    if node.attrs.get("auto_pad", "NOTSET") in ("SAME_UPPER", "SAME_LOWER"):
        return any(size > 1 for size in window)
    return any(node.attrs.get("pads", ()))
