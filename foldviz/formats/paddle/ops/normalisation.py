"""Normalisations, and the other operators that scale and shift."""

import numpy as np

from foldviz.formats import layers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, floats, integers
from foldviz.formats.paddle.ops.call import Call, lowers


@lowers(
    "batch_norm sync_batch_norm",
    "X Mean Variance Scale Bias MomentumTensor",
    "epsilon momentum use_global_stats trainable_statistics",
)
def batch_norm(flow: Flow, op: Call) -> Value:
    testing = op.attr("is_test", False) and not op.attr("trainable_statistics", False)
    parameters = [*_scale_and_bias(flow, op, op["Mean"]), op["Mean"], op["Variance"]]
    training = not (testing or op.attr("use_global_stats", False))
    return layers.batch_norm(flow, op.x, parameters, op.channels_last, op.attr("epsilon", 1e-5), training)


def _scale_and_bias(flow: Flow, op: Call, like: Value) -> list[Value]:
    def neutral(slot: str, number: int) -> Value:
        if like.constant is None:
            raise Unsupported(f"it has no {slot}")
        return op.constant(np.full(like.constant.shape, number, like.constant.dtype), f".{slot.lower()}")

    return [op[slot] if slot in op.slots else neutral(slot, number) for slot, number in (("Scale", 1), ("Bias", 0))]


@lowers("affine_channel", "X Scale Bias")
def affine_channel(flow: Flow, op: Call) -> Value:
    return layers.affine_channel(flow, op.x, op["Scale"], op["Bias"], op.channels_last)


@lowers("layer_norm", "X Scale Bias", "begin_norm_axis epsilon")
def layer_norm(flow: Flow, op: Call) -> Value:
    """Its parameters are stored flat, however many axes they cover."""
    axis = op.attr("begin_norm_axis", 1)
    covered = (flow.sizes(op.x) or ())[axis:]
    sizes = [size for size in covered if isinstance(size, int)] if len(covered) > 1 else [-1]
    if len(sizes) < len(covered):
        raise Unsupported("the sizes of the axes that it covers are not known")
    scale = flow.reshaped(op["Scale"], sizes) if "Scale" in op.slots else flow.scalar(1, op.x)
    parameters = [scale, *(flow.reshaped(bias, sizes) for bias in op.slots.get("Bias", ()))]
    return flow.apply("LayerNormalization", op.x, *parameters, axis=axis, epsilon=op.attr("epsilon", 1e-5))


@lowers("instance_norm group_norm", "X Scale Bias", "groups epsilon")
def group_norm(flow: Flow, op: Call) -> Value:
    x, last = op.x, op.channels_last
    groups = op.attr("groups") if op.kind == "group_norm" else layers.channels(flow, x, last)
    if not groups or groups > 2**20:
        raise Unsupported("the number of its channels is not known")
    tensor, epsilon = flow.tensor(x, last), op.attr("epsilon", 1e-5)
    grouped = flow.add("Reshape", tensor, integers([0, groups, -1]))
    normal = flow.add("InstanceNormalization", grouped, floats([1] * groups), floats([0] * groups), epsilon=epsilon)
    result = Value(flow.add("Reshape", normal, flow.add("Shape", tensor)), moved=last and flow.rank(x) > 2)
    flow.assume(result.name, flow.shape(tensor), flow.dtype(x))
    for slot, arithmetic in (("Scale", "Mul"), ("Bias", "Add")):
        result = layers.per_channel(flow, arithmetic, result, op[slot], last) if slot in op.slots else result
    return result


@lowers("lrn", options="n k alpha beta")
def local_response(flow: Flow, op: Call) -> Value:
    """Unlike ONNX, Paddle does not divide alpha by the size of the window."""
    size = op.attr("n", 5)
    attrs = {"alpha": op.attr("alpha", 1e-4) * size, "beta": op.attr("beta", 0.75), "bias": op.attr("k", 2.0)}
    return flow.apply("LRN", op.x, moved=op.channels_last, size=size, **attrs)


@lowers("scale", "X ScaleTensor|scale", "bias bias_after_scale")
def scale(flow: Flow, op: Call) -> Value:
    x, steps = op.x, []
    if not op.is_fixed("scale"):
        steps.append(("Mul", flow.cast(op["scale"], flow.dtype(x))))
    elif (factor := op.number("scale", 1)) != 1:
        if factor % 1 and flow.dtype(x).kind != "f":
            raise Unsupported("it scales integers by a fraction, which Paddle's versions round differently")
        steps.append(("Mul", flow.scalar(factor, x)))
    if bias := op.attr("bias", 0):
        steps.insert(len(steps) if op.attr("bias_after_scale", True) else 0, ("Add", flow.scalar(bias, x)))
    for arithmetic, operand in steps:
        x = flow.elementwise(arithmetic, x, operand)
    return x if steps else flow.elementwise("Identity", x)


@lowers("dropout", "X Seed dropout_prob", "dropout_implementation mode seed fix_seed")
def dropout(flow: Flow, op: Call) -> Value:
    if not op.attr("is_test", False):
        raise Unsupported("it is in training mode, where its result is random. Export the model in eval mode")
    if op.attr("dropout_implementation|mode", "downgrade_in_infer") == "upscale_in_train":
        return flow.elementwise("Identity", op.x)
    return flow.elementwise("Mul", op.x, flow.scalar(1 - op.number("dropout_prob", 0.5), op.x))
