"""Activations, and the other layers that work number by number."""

import math
from functools import reduce

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.caffe.site import Kind, Site
from foldviz.formats.lowering import Unsupported, floats, scale_shift

MANY = range(1, 2**16)


def _plain(op: str) -> Kind:
    return Kind(lambda site: site.builder.add(op, site.x))


def relu(site: Site) -> str:
    slope = site.options.number("negative_slope", 0)
    return site.builder.add("LeakyRelu", site.x, alpha=slope) if slope else site.builder.add("Relu", site.x)


def relu6(site: Site) -> str:
    if site.options.number("negative_slope", 0):
        return site.builder.add("Min", relu(site), floats(6))
    return lowering.clip(site.builder, site.x, 0, 6)


def clip(site: Site) -> str:
    if "min" not in site.options or "max" not in site.options:
        raise BadGraph("it needs a min and a max")
    return lowering.clip(site.builder, site.x, site.options.number("min", 0), site.options.number("max", 0))


def _argument(site: Site, factor: float = 1) -> str:
    scale, shift = site.options.number("scale", 1), site.options.number("shift", 0)
    return scale_shift(site.builder, site.x, scale * factor, shift * factor)


def _log_of_base(site: Site) -> float:
    base = site.options.number("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise BadGraph(f"{base:g} is no base for a logarithm")
    return 1 if base == -1 else math.log(base)


def power(site: Site) -> str:
    x, exponent = _argument(site), site.options.number("power", 1)
    return x if exponent == 1 else site.builder.add("Pow", x, floats(exponent))


def threshold(site: Site) -> str:
    above = site.builder.add("Greater", site.x, floats(site.options.number("threshold", 0)))
    return site.builder.add("Cast", above, to=1)


def eltwise(site: Site) -> str:
    builder, operation = site.builder, site.choice("operation", ("PROD", "SUM", "MAX"))
    shapes = {shape[1:] for x in site.inputs if (shape := builder.shape(x)) and None not in shape[1:]}
    if len(shapes) > 1:
        raise Unsupported("its bottoms differ in shape, which Caffe does not allow")
    coefficients = site.options.numbers("coeff")
    if operation == "SUM" or "operation" not in site.options:
        if coefficients and len(coefficients) != len(site.inputs):
            raise BadGraph("it needs one coeff for each bottom, or none")
        pairs = zip(site.inputs, coefficients or [1.0] * len(site.inputs), strict=True)
        return lowering.total(builder, [scale_shift(builder, x, factor) for x, factor in pairs])
    if operation == "MAX":
        return builder.add("Max", *site.inputs)
    if coefficients:
        raise Unsupported("it has a coeff for a product, which Caffe does not allow")
    return reduce(lambda left, right: builder.add("Mul", left, right), site.inputs)


def axpy(site: Site) -> str:
    """SENet's gate: one factor per channel, times the second bottom, plus the third."""
    gate, x, residual = site.inputs
    if len(site.loose_shape) == 2:
        gate = lowering.reshape(site.builder, gate, [0, 0, 1, 1])
    return site.builder.add("Add", site.builder.add("Mul", x, gate), residual)


def dropout(site: Site) -> str:
    """With `scale_train: false`, from the Fast R-CNN fork, the test phase scales down instead."""
    if site.trains:
        raise Unsupported("it has phase: TRAIN, where its result is random. Remove that line")
    kept = 1 if site.options.flag("scale_train", True) else 1 - site.options.number("dropout_ratio", 0.5)
    return scale_shift(site.builder, site.x, kept)


_EXPONENTIAL = "base scale shift"
KINDS = {
    "ReLU": Kind(relu, "relu_param", "negative_slope"),
    "ReLU6": Kind(relu6, "relu6_param", "negative_slope"),
    "Sigmoid": _plain("Sigmoid")._replace(block="sigmoid_param"),
    "TanH": _plain("Tanh")._replace(block="tanh_param"),
    "AbsVal": _plain("Abs"),
    "BNLL": _plain("Softplus"),
    "ELU": Kind(lambda s: s.builder.add("Elu", s.x, alpha=s.options.number("alpha", 1.0)), "elu_param", "alpha"),
    "Swish": Kind(lambda s: lowering.swish(s.builder, s.x, s.options.number("beta", 1)), "swish_param", "beta"),
    "Mish": Kind(lambda s: lowering.mish(s.builder, s.x)),
    "Clip": Kind(clip, "clip_param", "min max"),
    "Threshold": Kind(threshold, "threshold_param", "threshold"),
    "Power": Kind(power, "power_param", "power scale shift"),
    "Exp": Kind(lambda s: s.builder.add("Exp", _argument(s, _log_of_base(s))), "exp_param", _EXPONENTIAL),
    "Log": Kind(
        lambda s: scale_shift(s.builder, s.builder.add("Log", _argument(s)), 1 / _log_of_base(s)),
        "log_param",
        _EXPONENTIAL,
    ),
    "Dropout": Kind(dropout, "dropout_param", "dropout_ratio scale_train"),
    "Eltwise": Kind(eltwise, "eltwise_param", "operation coeff stable_prod_grad", MANY),
    "Axpy": Kind(axpy, bottoms=range(3, 4)),
}
