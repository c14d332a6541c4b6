"""Activations, arithmetic and reductions that several formats have. Data is float32."""

import math
from collections.abc import Sequence

from foldviz.formats.lowering.values import floats, integers
from foldviz.graph import Builder


def scale_shift(builder: Builder, x: str, scale: float = 1, shift: float = 0) -> str:
    """scale * x + shift, which is `x` itself if there is nothing to do."""
    x = x if scale == 1 else builder.add("Mul", x, floats(scale))
    return x if shift == 0 else builder.add("Add", x, floats(shift))


def total(builder: Builder, terms: Sequence[str]) -> str:
    return builder.add("Add" if len(terms) == 2 else "Sum", *terms)


def clip(builder: Builder, x: str, low: float, high: float) -> str:
    return builder.add("Clip", x, floats(low), floats(high))


def swish(builder: Builder, x: str, beta: float = 1) -> str:
    return builder.add("Mul", x, builder.add("Sigmoid", scale_shift(builder, x, beta)))


def mish(builder: Builder, x: str) -> str:
    return builder.add("Mul", x, builder.add("Tanh", builder.add("Softplus", x)))


def tanh_gelu(builder: Builder, x: str) -> str:
    """x/2 * (1 + tanh(u)) is x * sigmoid(2u), with u = sqrt(2/pi) * (x + 0.044715 x^3)."""
    root = math.sqrt(8 / math.pi)
    slope = scale_shift(builder, builder.add("Mul", x, x), 0.044715 * root, root)
    return builder.add("Mul", x, builder.add("Sigmoid", builder.add("Mul", x, slope)))


def reduction(builder: Builder, op: str, x: str, axes: Sequence[int], keep: bool = True) -> str:
    """In the builder's opset, only ReduceSum takes its axes as an operand."""
    if op == "ReduceSum":
        return builder.add(op, x, integers(axes), keepdims=int(keep))
    return builder.add(op, x, axes=list(axes), keepdims=int(keep))
