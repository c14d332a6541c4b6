"""Reading the map `scale * x + shift` out of a BatchNorm, or out of a Mul, Div, Add or Sub by a constant."""

from collections.abc import Callable

import numpy as np

from foldviz.graph.affine import Affine
from foldviz.graph.node import Node
from foldviz.graph.tensor import Array, Tensor

ARITHMETIC = ("Mul", "Div", "Add", "Sub")
DEFAULT_EPSILON = float(np.float32(1e-5))


def epsilon_of(batchnorm: Node) -> float:
    return float(batchnorm.attrs.get("epsilon", DEFAULT_EPSILON))


def is_training(batchnorm: Node) -> bool:
    """Whether it uses each batch's own statistics, and so is no fixed map."""
    return bool(batchnorm.attrs.get("training_mode")) or any(batchnorm.outputs[1:])


def arithmetic_map(op: str, values: Array, constant_first: bool = False) -> Affine:
    """The map of `x op values`, or of `values op x`, which must be no Div. `values` line up with x's leading axes."""
    if op in ("Mul", "Div"):
        return Affine(values if op == "Mul" else 1 / values)
    return Affine(1, values) if op == "Add" else Affine(-1, values) if constant_first else Affine(1, -values)


def channel_map(node: Node, constant: Callable[[str], Tensor | None], rank: int | None = None) -> Affine | None:
    """The map that a node applies to its one operand that is no constant. None for any other node.

    `rank` is that operand's. Without it, the constant of a Mul, Div, Add or Sub is taken to run along axis 1.
    """
    if not node.is_op("BatchNormalization", *ARITHMETIC):
        return None
    operands = [constant(name) for name in node.inputs]
    values = [tensor.exact() for tensor in operands if tensor]
    constant_first = operands[0] is not None
    if len(values) != len(operands) - 1 or (constant_first and node.op in ("BatchNormalization", "Div")):
        return None
    if node.op == "BatchNormalization":
        gamma, beta, mean, variance = values
        return None if is_training(node) else Affine.batchnorm(gamma, beta, mean, variance, epsilon_of(node))
    shape = (1, -1) if rank is None else (1,) * (rank - values[0].ndim) + values[0].shape
    return arithmetic_map(node.op, values[0].reshape(shape), constant_first)
