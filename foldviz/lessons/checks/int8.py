"""The exercises of "Why folding hurts int8"."""

from typing import Any

import numpy as np

from foldviz import examples, mistakes
from foldviz.folding import fold
from foldviz.graph import Array
from foldviz.lessons.checks.trained import norm, tiny, weights
from foldviz.lessons.exercises import arrays, close, exercise, layer_name


@exercise("Each halving of a channel's share of the range costs it one bit.")
def levels(function: Any) -> str | None:
    peaks = _peaks("block3.dw")
    (given,) = arrays(function(peaks), result=peaks.shape)
    steps = np.round(127 * peaks / peaks.max())
    if close(given, 2 * steps + 1):
        return None
    if close(given, steps) or close(given, steps + 1) or close(given, 2 * steps):
        return "Count the levels below zero, those above it, and zero itself."
    if not close(given, np.round(given)):
        return "A number of levels is whole. The channel's peak is rounded to the nearest level."
    return "The largest peak gets the level 127. Find the level of each channel's own peak, and count from there."


@exercise("Its dead channels got huge factors (lesson 2). They carry no signal, and yet they set the scale.")
def costliest_layer(answer: Any) -> str | None:
    name, folded, images = layer_name(answer, tiny()), fold(tiny()), examples.samples()[0][:64]
    layers = [node.name for node in folded.nodes if node.is_op("Conv", "Gemm")]
    if name not in layers:
        return f"{name} has no weights in the folded network. Name a convolution or a dense layer."
    exact = folded.run(images)["logits"]
    errors = {
        layer: np.linalg.norm(mistakes.plant(folded, "weights-int8-per-tensor", layer).run(images)["logits"] - exact)
        for layer in layers
    }
    if errors[name] < max(errors.values()):
        return f"Another layer costs more than {name}. Round one layer at a time, and measure the output error."
    return None


@exercise("This is cross-layer equalisation (Nagel and others, 2019). It helps on hardware without per-channel scales.")
def equalising_factors(function: Any) -> str | None:
    first = _peaks("block1.dw")
    second = np.abs(weights("block1.pw.conv")[0] * norm("block1.pw.bn").a[:, None, None, None]).max(axis=(0, 2, 3))
    (s,) = arrays(function(first, second), s=first.shape)
    if not (s > 0).all():
        return "Each s must be above zero, or it does not pass through the ReLU."
    if close(first / s, second * s):
        return None
    if close(first * s, second / s):
        return "That is upside down: the first layer is divided by s."
    return "The new peaks are first / s and second · s. Set them equal, and solve for s."


def _peaks(block: str) -> Array:
    return np.asarray(np.abs(weights(f"{block}.conv")[0]).max(axis=(1, 2, 3)) * np.abs(norm(f"{block}.bn").a))
