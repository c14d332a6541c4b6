"""`fv.quantize`, whose result is a `Network`."""

from typing import Any

from foldviz.api.network import Network
from foldviz.quantizing import quantizer


def quantize(network: Network, inputs: Any, per_channel: bool = True, max_error: float | None = None) -> Network:
    """The network in standard 8-bit QDQ: equalised, calibrated on `inputs`, and with weights and biases refitted.

    `per_channel` gives each weight a scale per channel. With `max_error`, the largest relative L2 error allowed at the
    outputs, the fewest tensors that reach it stay in float; the result's `nodes_to_exclude` lists their nodes.
    """
    return Network.of(quantizer.quantize(network, inputs, per_channel, max_error).network)
