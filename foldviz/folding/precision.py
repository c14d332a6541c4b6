"""Refusing folds that are exact on paper, but not in the weights' own number type."""

import numpy as np

from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Node, Tensor
from foldviz.graph.tensor import float_range, is_float


def require_in_range(node: Node, tensor: Tensor) -> None:
    if not is_float(tensor.dtype) or not tensor.size or tensor.bound() <= (limit := float_range(tensor.dtype).largest):
        return
    if not np.isfinite(tensor.stored).all():
        raise Blocked("not-finite", node, f"The weights of {node.title} hold NaN or infinity.")
    if not (peak := np.abs(tensor.exact()).max()) <= limit:
        reason = f"The folded weights of {node.title} would reach {peak:.3g}; {tensor.dtype} overflows at {limit:.5g}."
        raise Blocked("overflow", node, reason)


def require_digits_kept(node: Node, tensor: Tensor, factor: Array) -> None:
    """No channel's float16 weights may shrink so far that they lose more digits than rounding should cost."""
    if tensor.dtype != np.float16:
        return
    exact, within = tensor.exact(), tuple(axis for axis, size in enumerate(factor.shape) if size == 1)
    lost, whole = (np.sqrt(np.square(x).sum(within, keepdims=True)) for x in (tensor.array() - exact, exact))
    if (lost > 4 * float_range(tensor.dtype).epsilon * whole).any():
        reason = f"The folded weights of {node.title} would be too small for float16 to keep their digits."
        raise Blocked("underflow", node, reason)
