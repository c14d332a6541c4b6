"""The exercises of "When a fold is not allowed". Their answers come from forcing the folds."""

from itertools import pairwise
from typing import Any

import numpy as np

from foldviz.api.network import Network
from foldviz.examples import toy
from foldviz.folding import Stepper, fold, patterns
from foldviz.graph import Array
from foldviz.lessons.checks.trained import norm
from foldviz.lessons.exercises import channel_numbers, exercise, network, whole_number


@exercise("The smaller the feature map, the larger the share of its pixels that lie on the border.")
def wrong_pixels(function: Any) -> str | None:
    for size, kernel in ((8, 3), (13, 3), (9, 5), (12, 7)):
        small = toy(["bn", f"conv 4 {kernel}x{kernel}"], input=(1, 3, size, size))
        wrong = np.count_nonzero(_forced_error(small).max(axis=(0, 1)) > 1e-4)
        if (given := whole_number(function(size, kernel))) != wrong:
            case = f"For size {size} and kernel {kernel}, {given} is too {'many' if given > wrong else 'few'}."
            return f"{case} A pixel is right if its whole window lies inside the image. Count those first."
    return None


@exercise("One such channel is enough to block the fold for the whole layer.")
def wrong_channels(answer: Any) -> str | None:
    a = norm("block3.expand.bn").a
    given, wanted = channel_numbers(answer, len(a)), set(np.flatnonzero(a < 0).tolist())
    if not given <= set(range(len(a))):
        return f"This layer's channels run from 0 to {len(a) - 1}."
    if extra := sorted(given - wanted):
        return f"Channel {extra[0]} would not go wrong. Which of a BatchNorm's numbers decides the sign of a?"
    return "Some channels are missing. Look at the sign of each gamma." if wanted - given else None


@exercise("Without zero padding, every value that the convolution reads has had the shift.")
def unblocked(answer: Any) -> str | None:
    nodes = (mended := network(answer)).nodes
    in_line = all(after.inputs[0] == before.outputs[0] for before, after in pairwise(nodes))
    if not in_line or [node.op for node in nodes] != ["Conv", "Relu", "BatchNormalization", "Conv"]:
        return "Keep the four layers and their order, each reading the one before. Change only a layer's options."
    if fold(mended).batchnorms:
        return f"It is still blocked. {patterns(mended)[-1].detail}"
    if any(nodes[-1].attrs.get("pads", ())):
        return "The second convolution still pads. Make it fold whatever the BatchNorm's numbers are."
    return None


def _forced_error(small: Network) -> Array:
    stepper = Stepper(small)
    stepper.apply("bn1", kind="forced")
    x = np.zeros(small.source.example_shapes["input"], np.float32)
    (right,), (wrong,) = (each.run(x).values() for each in (small, stepper.network))
    return np.asarray(np.abs(wrong - right))
