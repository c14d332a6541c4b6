"""The exercises of "Three branches become one". Their answers are held to convolutions that really run."""

from typing import Any

import numpy as np

from foldviz.api.network import Network
from foldviz.graph import Array, Builder
from foldviz.lessons.exercises import arrays, close, exercise

CHANNELS = 3


@exercise("With stride 1 and centred padding, a 1×1 kernel is a 3×3 kernel that is zero off its centre.")
def padded(function: Any) -> str | None:
    kernel = np.random.default_rng(0).standard_normal((2, CHANNELS, 1, 1))
    (given,) = arrays(function(kernel), kernel=(2, CHANNELS, 3, 3))
    if close(_convolved(given), _convolved(kernel)):
        return None
    if np.count_nonzero(given) > kernel.size:
        return "Only one of the nine taps reads the pixel that the 1×1 kernel reads. The others must be zero."
    return "The 1×1 kernel reads the pixel under the centre of the 3×3 window. Put its weights there."


@exercise("Each output channel copies its own input channel, so only the diagonal of the centre tap is 1.")
def identity(function: Any) -> str | None:
    (given,) = arrays(function(CHANNELS), kernel=(CHANNELS, CHANNELS, 1, 1))
    if close(_convolved(given), _image()):
        return None
    return "Its result is not its input. Output channel i must read input channel i alone, with a weight of 1."


def _image() -> Array:
    return np.random.default_rng(1).standard_normal((1, CHANNELS, 5, 5), np.float32)


def _convolved(kernel: Array) -> Array:
    builder, image = Builder(), _image()
    y = builder.add("Conv", builder.input("x", image.shape), kernel.astype(np.float32), pads=[kernel.shape[2] // 2] * 4)
    return Network.of(builder.build([y])).run(image)[y]
