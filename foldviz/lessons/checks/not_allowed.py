"""The exercises of "When a fold is not allowed". Their answers come from forcing the folds."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from foldviz.api.network import Network
from foldviz.examples import toy
from foldviz.folding import Stepper, fold, patterns
from foldviz.graph import Array
from foldviz.lessons.checks.trained import norm
from foldviz.lessons.exercises import exercise, network, whole_number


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
    if isinstance(answer, str) or not isinstance(answer, Iterable):
        return "The answer is a list of channel numbers, such as [0, 1]."
    given, a = {whole_number(channel) for channel in answer}, norm("block3.expand.bn").a
    wanted = set(np.flatnonzero(a < 0).tolist())
    if extra := sorted(given - wanted):
        return f"Channel {extra[0]} would not go wrong. Which of a BatchNorm's numbers decides the sign of a?"
    return "Some channels are missing. Look at the sign of each gamma." if wanted - given else None


@exercise("Without zero padding, every value that the convolution reads has had the shift.")
def unblocked(answer: Any) -> str | None:
    if [node.op for node in network(answer).nodes] != ["Conv", "Relu", "BatchNormalization", "Conv"]:
        return "Keep the four layers and their order. Change only a layer's options."
    if fold(answer).batchnorms:
        return f"It is still blocked. {patterns(answer)[-1].detail}"
    return None


def _forced_error(small: Network) -> Array:
    stepper = Stepper(small)
    stepper.apply("bn1", kind="forced")
    x = np.zeros(small.source.example_shapes["input"], np.float32)
    (right,), (wrong,) = (each.run(x).values() for each in (small, stepper.network))
    return np.asarray(np.abs(wrong - right))
