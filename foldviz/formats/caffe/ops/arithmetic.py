"""Activations, and the other layers that work element by element."""

import math
from functools import reduce

from foldviz.errors import BadGraph
from foldviz.formats.caffe.ops.context import LOWERINGS, MANY, CaffeContext, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, floats, pointwise, shaping
from foldviz.formats.lowering.pointwise import scale_shift

LOWERINGS.add("Sigmoid", lambda builder, ctx: builder.add("Sigmoid", ctx.x), block="sigmoid_param")
LOWERINGS.add("TanH", lambda builder, ctx: builder.add("Tanh", ctx.x), block="tanh_param")
LOWERINGS.add("AbsVal", lambda builder, ctx: builder.add("Abs", ctx.x))
LOWERINGS.add("BNLL", lambda builder, ctx: builder.add("Softplus", ctx.x))
LOWERINGS.add("Mish", lambda builder, ctx: pointwise.mish(builder, ctx.x))


@lowers("ELU", "alpha", block="elu_param")
def elu(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return builder.add("Elu", ctx.x, alpha=ctx.options.number("alpha", 1.0))


@lowers("Swish", "beta", block="swish_param")
def swish(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return pointwise.swish(builder, ctx.x, ctx.options.number("beta", 1))


@lowers("ReLU", "negative_slope", block="relu_param")
def relu(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    slope = ctx.options.number("negative_slope", 0)
    return builder.add("LeakyRelu", ctx.x, alpha=slope) if slope else builder.add("Relu", ctx.x)


@lowers("ReLU6", "negative_slope", block="relu6_param")
def relu6(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    if ctx.options.number("negative_slope", 0):
        return builder.add("Min", relu(builder, ctx), floats(6))
    return pointwise.clip(builder, ctx.x, 0, 6)


@lowers("Clip", "min max", block="clip_param")
def clip(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    if "min" not in ctx.options or "max" not in ctx.options:
        raise BadGraph("it needs a min and a max")
    return pointwise.clip(builder, ctx.x, ctx.options.number("min", 0), ctx.options.number("max", 0))


def _argument(ctx: CaffeContext, factor: float = 1) -> str:
    scale, shift = ctx.options.number("scale", 1), ctx.options.number("shift", 0)
    return scale_shift(ctx.builder, ctx.x, scale * factor, shift * factor)


def _log_of_base(ctx: CaffeContext) -> float:
    base = ctx.options.number("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise BadGraph(f"{base:g} is no base for a logarithm")
    return 1 if base == -1 else math.log(base)


@lowers("Exp", "base scale shift", block="exp_param")
def exp(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return builder.add("Exp", _argument(ctx, _log_of_base(ctx)))


@lowers("Log", "base scale shift", block="log_param")
def log(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    return scale_shift(builder, builder.add("Log", _argument(ctx)), 1 / _log_of_base(ctx))


@lowers("Power", "power scale shift", block="power_param")
def power(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    x, exponent = _argument(ctx), ctx.options.number("power", 1)
    return x if exponent == 1 else builder.add("Pow", x, floats(exponent))


@lowers("Threshold", "threshold", block="threshold_param")
def threshold(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    above = builder.add("Greater", ctx.x, floats(ctx.options.number("threshold", 0)))
    return builder.add("Cast", above, to=1)


@lowers("Eltwise", "operation coeff stable_prod_grad", block="eltwise_param", bottoms=MANY)
def eltwise(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    operation = ctx.choice("operation", ("PROD", "SUM", "MAX"))
    shapes = {shape[1:] for x in ctx.bottoms if (shape := builder.shape(x)) and None not in shape[1:]}
    if len(shapes) > 1:
        raise Unsupported("its bottoms differ in shape, which Caffe does not allow")
    coefficients = ctx.options.numbers("coeff")
    if operation == "SUM" or "operation" not in ctx.options:
        if coefficients and len(coefficients) != len(ctx.bottoms):
            raise BadGraph("it needs one coeff for each bottom, or none")
        pairs = zip(ctx.bottoms, coefficients or [1.0] * len(ctx.bottoms), strict=True)
        return pointwise.total(builder, [scale_shift(builder, x, factor) for x, factor in pairs])
    if operation == "MAX":
        return builder.add("Max", *ctx.bottoms)
    if coefficients:
        raise Unsupported("it has a coeff for a product, which Caffe does not allow")
    return reduce(lambda left, right: builder.add("Mul", left, right), ctx.bottoms)


@lowers("Axpy", bottoms=range(3, 4))
def axpy(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """SENet's gate: one factor per channel, times the second bottom, plus the third."""
    gate, x, residual = ctx.bottoms
    if len(ctx.assumed_shape) == 2:
        gate = shaping.reshape(builder, gate, [0, 0, 1, 1])
    return builder.add("Add", builder.add("Mul", x, gate), residual)


@lowers("Dropout", "dropout_ratio scale_train", block="dropout_param")
def dropout(builder: LayoutBuilder, ctx: CaffeContext) -> str:
    """With `scale_train: false`, from the Fast R-CNN fork, the test phase scales down instead."""
    if ctx.trains:
        raise Unsupported("it has phase: TRAIN, where its result is random. Remove that line")
    kept = 1 if ctx.options.flag("scale_train", True) else 1 - ctx.options.number("dropout_ratio", 0.5)
    return scale_shift(builder, ctx.x, kept)
