"""Adding a BatchNorm to a TensorRT network that is built layer by layer."""

import sys
from typing import Any

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding.steps import ChannelScale
from foldviz.text import shape_text


def add_scale(network: Any, tensor: Any, channel_scale: ChannelScale, axis: int = 1) -> Any:
    """Add a channel-mode Scale layer that reads `tensor`, and return the layer.

    `channel_scale` is a step's. `axis` is the tensor's channel axis: 1 for NCHW, or -1 for NHWC.
    """
    # TensorRT and TensorRT-RTX have the same interface under different names, so use the one that made the network.
    library = sys.modules.get(type(network).__module__)
    if library is None or not hasattr(network, "add_scale_nd"):
        raise FoldvizError(f"Expected a TensorRT network, not a {type(network).__name__}. Use create_network().")
    if not isinstance(channel_scale, tuple):
        raise FoldvizError(f"Expected a step's .channel_scale, not a {type(channel_scale).__name__}.")
    shape, channels = tuple(tensor.shape), len(channel_scale[1])
    if not -len(shape) <= axis < len(shape) or shape[axis] != channels:
        raise FoldvizError(
            f"The scale has {channels} channels, but the tensor of {shape_text(shape)} does not on axis {axis}. "
            "Pass the axis that holds its channels."
        )
    shift, scale, power = (np.ascontiguousarray(values, np.float32) for values in channel_scale)
    return network.add_scale_nd(tensor, library.ScaleMode.CHANNEL, shift, scale, power, axis % len(shape))
