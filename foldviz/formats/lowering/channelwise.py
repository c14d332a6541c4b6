"""BatchNorm, and the other layers that have one parameter per channel."""

from collections.abc import Sequence

from foldviz.formats.lowering.context import Context
from foldviz.formats.lowering.values import Value


def batch_norm(ctx: Context, x: str, parameters: Sequence[str], epsilon: float, training: bool = False) -> str:
    """`parameters` are the scale, the bias, the mean and the variance."""
    attrs = {"epsilon": float(epsilon), "training_mode": 1 if training else None}
    return ctx.builder.node("BatchNormalization", [x, *parameters], [""] * (3 if training else 1), attrs=attrs)[0]


def vectors(ctx: Context, parameters: Sequence[Value]) -> list[str]:
    """The tensors of parameters that must have one number for each channel of the layer's input."""
    for parameter in parameters:
        ctx.builder.require_shape(parameter, [ctx.channels])
    return [ctx.builder.tensor(parameter) for parameter in parameters]


def per_channel(ctx: Context, op: str, x: Value, operand: Value) -> Value:
    """A Mul, an Add or a PRelu with one number for each channel."""
    builder = ctx.builder
    return builder.elementwise(op, x, operand if ctx.channels_last else builder.aligned(operand, 1, builder.rank(x)))


def affine_channel(ctx: Context, scale: Value, bias: Value) -> Value:
    return per_channel(ctx, "Add", per_channel(ctx, "Mul", ctx.input, scale), bias)
