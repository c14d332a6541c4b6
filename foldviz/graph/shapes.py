"""The number type and shape of every tensor, inferred on first use."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from foldviz.graph.node import OPAQUE
from foldviz.graph.port import Port, Shape
from foldviz.graph.proto import bulk_weights, to_proto

if TYPE_CHECKING:
    from foldviz.graph.network import Network

INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


class Shapes:
    """Folding changes no shape, so a network and all its folds share one of these; `aliases` covers the new names."""

    def __init__(self, network: "Network") -> None:
        self.network = network
        self.aliases: dict[str, str] = {}

    def port(self, name: str) -> Port:
        known = name
        while known in self.aliases:
            known = self.aliases[known]
        if (weight := self.network.weights.get(known)) is not None:
            return Port.of(name, weight.dtype, weight.shape)
        if (info := self._inferred.get(known)) is None:
            return Port.of(name)
        return Port(info) if known == name else Port(info).renamed(name)

    def shape(self, name: str) -> Shape | None:
        return self.port(name).shape

    def dtype(self, name: str) -> np.dtype[Any] | None:
        return self.port(name).dtype

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        network = self.network
        # A weight that the caller can override must not decide a shape.
        unread = {*bulk_weights(network), *(port.name for port in network.overridable)}
        model = to_proto(network, without=unread, as_inputs=True)
        model.opset_import.add(domain=OPAQUE, version=1)
        with suppress(*INFERENCE_ERRORS):  # what the file declares is then all that is known
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        found: dict[str, onnx.ValueInfoProto] = {}
        graphs = [model.graph]
        for graph in graphs:
            for info in (*graph.value_info, *graph.output, *graph.input):
                if info.name not in found or info.type.tensor_type.HasField("shape"):
                    found[info.name] = info
            if any(node.bodies for node in network.nodes):
                graphs += [a.g for node in graph.node for a in node.attribute if a.type == a.GRAPH]
        return found
