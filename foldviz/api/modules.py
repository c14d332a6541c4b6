"""Folding a PyTorch module, and making one a side of a comparison. Importing this imports torch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from foldviz.api.network import Network, load
from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper
from foldviz.formats.loading import is_module
from foldviz.formats.pytorch import reader
from foldviz.formats.pytorch.check import Check
from foldviz.formats.pytorch.example import example_from
from foldviz.formats.pytorch.places import BATCHNORMS, Places
from foldviz.formats.pytorch.source import ModuleSource
from foldviz.formats.pytorch.writer import Folded, folded_modules, write_into
from foldviz.formats.recordings import is_recording
from foldviz.graph import Graph
from foldviz.runtime.backends.onnx_runtime import Providers
from foldviz.runtime.backends.pytorch import Eager


def folded_module(module: Any, example: Any) -> Any:
    return _as_module(reader.load(module, example, checked=False, unshare=True), Stepper.finish)


def module_after(network: Graph, steps: Sequence[Step]) -> Any:
    """The module that `network` was loaded from, with those of these steps that a module can hold."""
    if not isinstance(network.source, ModuleSource):
        raise FoldvizError(f"{network.name} was not loaded from a PyTorch module, so there is none to give back.")
    if wrong := next((step for step in steps if not step.exact), None):
        raise FoldvizError(f"The step '{wrong.title}' is wrong on purpose, and goes into no module. Undo it first.")

    def replay(stepper: Stepper) -> None:
        for step in steps:
            with suppress(FoldvizError):
                stepper.apply(step.subject[0].name, step.kind)

    return _as_module(network, replay)


def _as_module(network: Graph, take_steps: Callable[[Stepper], object]) -> Any:
    with reader.tracing_conditions():
        source = network.source.for_target(network, "pytorch")
        assert isinstance(source, ModuleSource) and source.places
        places, call = source.places, source.call
        while True:  # each round pins at least one more module
            take_steps(stepper := Stepper(network.derive(source=replace(source, places=places))))
            modules, torn = folded_modules(places, network, stepper.network)
            if not torn:
                break
            places = replace(places, pinned=places.pinned | torn)
        module = call.copy_of_module()
        write_into(module, modules)
        if difference := Check(call, network, module=module.eval()).difference():
            raise FoldvizError(
                f"Folded, {call.name} would not compute what it does now. {difference}. Its forward may change a "
                "tensor in place, or read a layer's attributes. Fold its submodules one by one."
            )
        module.not_folded = _reasons(module, places, modules, stepper)
        return module.to(call.device)


def _reasons(module: Any, places: Places, modules: dict[str, Folded], stepper: Stepper) -> dict[str, str]:
    refused = {places.paths.get(node.name): each.reason for each in stepper.refusals for node in each.subject}
    reasons = {}
    for path, part in module.named_modules():
        if isinstance(part, BATCHNORMS) or (path in places.maps and modules.get(path, {}) is not None):
            unused = "On the example, it is not called as a module under this path, or has no effect on the outputs."
            otherwise = "Its step was not taken." if path in places.calls else unused
            reasons[path] = refused.get(path, otherwise)
    return reasons


def with_eager_modules(original: Any, converted: Any, inputs: Any, providers: Providers) -> tuple[Any, Any, Any]:
    """Both sides of a comparison, each module as a backend, and the inputs to go on with."""
    sides = [original, converted]
    for index, side in enumerate(sides):
        if not is_module(side) and not (index and is_recording(side)):
            sides[index] = load(side)
    graph = next((side for side in sides if isinstance(side, Graph)), None)
    for index, side in enumerate(sides):
        if is_module(side):
            example, inputs = example_from(side, inputs, graph)
            sides[index] = _as_side(side, example, providers, is_twin=bool(index))
    return sides[0], sides[1], inputs


def _as_side(module: Any, example: Any, providers: Providers, is_twin: bool) -> Eager | Network:
    if any(tensor.dtype == torch.float64 for tensor in module.parameters()):
        return load(module, inputs=example)  # ONNX's attributes are float32, so no graph is within its rounding
    # The original's export may be wrong, and the comparison finds that. A twin's blocks have to stand for it.
    network = Network.of(reader.load(module, example, checked=is_twin))
    source = network.source
    assert isinstance(source, ModuleSource)
    return Eager.confirmed(network, source.call, source.results(network), providers)
