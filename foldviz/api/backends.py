"""Choosing what runs each side of a comparison."""

from typing import Any

from foldviz.api.network import load
from foldviz.graph import Graph
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.backends.device import Device
from foldviz.runtime.backends.onnx_runtime import OnnxRuntime, Providers
from foldviz.runtime.devices.source import DeployedSource, require_unchanged


def twin_backend(model: Any, original: Graph, providers: Providers) -> Backend:
    """A deployed model runs on its own runtime, unless it was changed after loading."""
    backend = backend_for(model, providers)
    graph, source = backend.graph, backend.graph.source
    if not isinstance(source, DeployedSource) or not source.describes(graph):
        return backend
    if source.has_open_sizes and (shapes := _stated_shapes(graph, original)):
        require_unchanged(source.files, source.versions)
        graph = load(*source.files, inputs=shapes)
    return Device.of_file(graph)


def _stated_shapes(twin: Graph, original: Graph) -> dict[str, list[int | None]]:
    """The original's input sizes under the twin's names, if they tell anything new."""
    if len(twin.inputs) != len(original.inputs):
        return {}
    by_name, shapes, is_new = {port.name: port for port in original.inputs}, {}, False
    for port, in_place in zip(twin.inputs, original.inputs, strict=True):
        stated, own = by_name.get(port.name, in_place).shape or (), port.shape or ()
        shapes[port.name] = sizes = [size if isinstance(size, int) else None for size in stated]
        is_new |= len(sizes) != len(own) or any(a and a != b for a, b in zip(sizes, own, strict=True))
    return shapes if is_new else {}


def backend_for(model: Any, providers: Providers) -> Backend:
    if isinstance(model, Backend):
        return model
    return OnnxRuntime(load(model), providers)
