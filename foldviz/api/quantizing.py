"""`fv.quantize`, whose result is a `Network`."""

import warnings
from typing import Any

from foldviz.api.network import Network
from foldviz.quantizing import quantizer
from foldviz.text import percent


def quantize(network: Network, inputs: Any, per_channel: bool = True, max_error: float | None = None) -> Network:
    """The network in standard 8-bit QDQ: equalised, calibrated on `inputs`, and with weights and biases refitted.

    `per_channel` gives each weight a scale per channel. With `max_error`, the largest relative L2 error allowed at the
    outputs, the fewest tensors that reach it stay in float; the result's `nodes_to_exclude` lists their nodes.
    """
    result = quantizer.quantize(network, inputs, per_channel, max_error)
    if max_error is None and result.error > quantizer.RUINED:
        problem = f"With everything in 8 bits, the outputs of {network.name} differ by {percent(result.error)}."
        warnings.warn(f"{problem} Pass max_error=, and the tensors that need it stay in float.", stacklevel=2)
    return Network.of(result.network)
