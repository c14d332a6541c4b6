"""Darknet's activations, by the names that a cfg gives them."""

from collections.abc import Callable

from foldviz.formats.lowering import floats, integers
from foldviz.formats.lowering.pointwise import clip, mish, scale_shift, swish, tanh_gelu
from foldviz.graph import Builder


def _three_slopes(
    builder: Builder, x: str, low: float, high: float, slope: float, tail: float, shift: float = 0
) -> str:
    """A line of this slope between `low` and `high`, which goes on with the slope `tail` outside."""
    middle = scale_shift(builder, clip(builder, x, low, high), slope - tail, shift)
    return builder.add("Add", middle, scale_shift(builder, x, tail))


def _hard_mish(builder: Builder, x: str) -> str:
    return builder.add("Mul", x, builder.add("HardSigmoid", x, alpha=0.5, beta=1.0))


def _stair(builder: Builder, x: str) -> str:
    """Flat from each even number to the next odd one, and then rising by 1."""
    steps = builder.add("Floor", scale_shift(builder, x, 0.5))
    rise = builder.add("Sub", x, scale_shift(builder, steps, 2, 1))
    return builder.add("Add", steps, builder.add("Relu", rise))


def _normalize_channels(builder: Builder, x: str) -> str:
    x = builder.add("Relu", x)
    return builder.add("Div", x, builder.add("Add", builder.add("ReduceSum", x, integers([1])), floats(1e-4)))


def _softmax_channels(builder: Builder, x: str) -> str:
    return _normalize_channels(builder, builder.add("Exp", x))


ACTIVATIONS: dict[str, Callable[[Builder, str], str]] = {
    "logistic": lambda builder, x: builder.add("Sigmoid", x),
    "loggy": lambda builder, x: scale_shift(builder, builder.add("Sigmoid", x), 2, -1),
    "tanh": lambda builder, x: builder.add("Tanh", x),
    "relu": lambda builder, x: builder.add("Relu", x),
    "relu6": lambda builder, x: clip(builder, x, 0, 6),
    "leaky": lambda builder, x: builder.add("LeakyRelu", x, alpha=0.1),
    "revleaky": lambda builder, x: builder.add("LeakyRelu", x, alpha=0.1),
    "relie": lambda builder, x: builder.add("LeakyRelu", x, alpha=0.01),
    "ramp": lambda builder, x: builder.add("Add", builder.add("Relu", x), scale_shift(builder, x, 0.1)),
    "elu": lambda builder, x: builder.add("Elu", x),
    "selu": lambda builder, x: builder.add("Selu", x, alpha=1.6732, gamma=1.0507),
    "gelu": tanh_gelu,
    "swish": swish,
    "mish": mish,
    "hard_mish": _hard_mish,
    "hardtan": lambda builder, x: clip(builder, x, -1, 1),
    "lhtan": lambda builder, x: _three_slopes(builder, x, 0, 1, slope=1, tail=0.001),
    "plse": lambda builder, x: _three_slopes(builder, x, -4, 4, slope=0.125, tail=0.01, shift=0.5),
    "stair": _stair,
    "normalize_channels": _normalize_channels,
    "normalize_channels_softmax": _softmax_channels,
    "normalize_channels_softmax_maxval": lambda builder, x: _softmax_channels(
        builder, builder.add("Sub", x, builder.add("ReduceMax", x, axes=[1]))
    ),
}
# Darknet computes these apart from the others, and only some sections call for that.
SECTIONS_WITH = {
    **dict.fromkeys(("swish", "mish"), ("convolutional", "shortcut")),
    **{name: ("convolutional",) for name in ACTIVATIONS if name.startswith(("hard_mish", "normalize_channels"))},
}
