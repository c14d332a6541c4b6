"""Normalisations, and the other operators that scale and shift."""

import numpy as np

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, channelwise, floats, integers
from foldviz.formats.paddle.ops.context import PaddleContext, lowers


@lowers(
    "batch_norm sync_batch_norm",
    "epsilon momentum use_global_stats trainable_statistics",
    operands="X Mean Variance Scale Bias MomentumTensor",
)
def batch_norm(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    testing = ctx.attr("is_test", False) and not ctx.attr("trainable_statistics", False)
    parameters = channelwise.vectors(ctx, [*_scale_and_bias(ctx, ctx["Mean"]), ctx["Mean"], ctx["Variance"]])
    training = not (testing or ctx.attr("use_global_stats", False))
    return channelwise.batch_norm(ctx, ctx.x, parameters, ctx.attr("epsilon", 1e-5), training)


def _scale_and_bias(ctx: PaddleContext, like: Value) -> list[Value]:
    def neutral(slot: str, number: int) -> Value:
        if like.constant is None:
            raise Unsupported(f"it has no {slot}")
        return ctx.constant(np.full(like.constant.shape, number, like.constant.dtype), f".{slot.lower()}")

    return [ctx[slot] if slot in ctx.slots else neutral(slot, number) for slot, number in (("Scale", 1), ("Bias", 0))]


@lowers("affine_channel", operands="X Scale Bias")
def affine_channel(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    return channelwise.affine_channel(ctx, ctx["Scale"], ctx["Bias"])


@lowers("layer_norm", "begin_norm_axis epsilon", operands="X Scale Bias")
def layer_norm(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """Its parameters are stored flat, however many axes they cover."""
    axis = ctx.attr("begin_norm_axis", 1)
    covered = (builder.sizes(ctx.input) or ())[axis:]
    sizes = [size for size in covered if isinstance(size, int)] if len(covered) > 1 else [-1]
    if len(sizes) < len(covered):
        raise Unsupported("the sizes of the axes that it covers are not known")
    scale = builder.reshaped(ctx["Scale"], sizes) if "Scale" in ctx.slots else builder.scalar(1, ctx.input)
    parameters = [scale, *(builder.reshaped(bias, sizes) for bias in ctx.slots.get("Bias", ()))]
    return builder.apply("LayerNormalization", ctx.input, *parameters, axis=axis, epsilon=ctx.attr("epsilon", 1e-5))


@lowers("instance_norm group_norm", "groups epsilon", operands="X Scale Bias")
def group_norm(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    groups = ctx.attr("groups") if ctx.kind == "group_norm" else ctx.channels
    if not groups or groups > 2**20:
        raise Unsupported("the number of its channels is not known")
    tensor, epsilon = ctx.x, ctx.attr("epsilon", 1e-5)
    grouped = builder.add("Reshape", tensor, integers([0, groups, -1]))
    normal = builder.add("InstanceNormalization", grouped, floats([1] * groups), floats([0] * groups), epsilon=epsilon)
    result = ctx.value(builder.add("Reshape", normal, builder.add("Shape", tensor)))
    builder.assume(result.name, builder.shape(tensor), builder.dtype(ctx.input))
    for slot, arithmetic in (("Scale", "Mul"), ("Bias", "Add")):
        result = channelwise.per_channel(ctx, arithmetic, result, ctx[slot]) if slot in ctx.slots else result
    return result


@lowers("lrn", "n k alpha beta")
def local_response(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    """Unlike ONNX, Paddle does not divide alpha by the size of the window."""
    size = ctx.attr("n", 5)
    attrs = {"alpha": ctx.attr("alpha", 1e-4) * size, "beta": ctx.attr("beta", 0.75), "bias": ctx.attr("k", 2.0)}
    return builder.add("LRN", ctx.x, size=size, **attrs)


@lowers("scale", "bias bias_after_scale", operands="X ScaleTensor|scale")
def scale(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    x, steps = ctx.input, []
    if not ctx.is_fixed("scale"):
        steps.append(("Mul", builder.cast(ctx["scale"], builder.dtype(x))))
    elif (factor := ctx.number("scale", 1)) != 1:
        if factor % 1 and builder.dtype(x).kind != "f":
            raise Unsupported("it scales integers by a fraction, which Paddle's versions round differently")
        steps.append(("Mul", builder.scalar(factor, x)))
    if bias := ctx.attr("bias", 0):
        steps.insert(len(steps) if ctx.attr("bias_after_scale", True) else 0, ("Add", builder.scalar(bias, x)))
    for arithmetic, operand in steps:
        x = builder.elementwise(arithmetic, x, operand)
    return x if steps else builder.elementwise("Identity", x)


@lowers("dropout", "dropout_implementation mode seed fix_seed", operands="X Seed dropout_prob")
def dropout(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    if not ctx.attr("is_test", False):
        raise Unsupported("it is in training mode, where its result is random. Export the model in eval mode")
    if ctx.attr("dropout_implementation|mode", "downgrade_in_infer") == "upscale_in_train":
        return builder.elementwise("Identity", ctx.input)
    return builder.elementwise("Mul", ctx.input, builder.scalar(1 - ctx.number("dropout_prob", 0.5), ctx.input))
