"""Loading a PyTorch module: exporting it, and checking the export against the module."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from foldviz.errors import CannotRun, FoldvizError
from foldviz.formats.interface import with_notes
from foldviz.formats.onnx import from_proto
from foldviz.formats.pytorch.check import Check
from foldviz.formats.pytorch.source import ModuleSource
from foldviz.formats.pytorch.tracing import export
from foldviz.graph import Graph
from foldviz.runtime.sessions.torch_call import Call


def load(module: Any, example: Any, checked: bool = True, unshare: bool = False) -> Graph:
    """A copy of `module` in evaluation mode.

    `example` is a tensor, an array or a shape; a tuple of arguments; or a dict of keyword arguments.
    The first axis stays dynamic if the export is right at other batch sizes. A caller that runs the module itself
    needs no `checked` export. `unshare` makes two layers of one that has two paths.
    """
    if not isinstance(module, torch.nn.Module):
        raise FoldvizError(f"Expected a torch.nn.Module, such as `model` itself, but got a {type(module).__name__}.")
    if isinstance(module, torch.jit.ScriptModule):
        raise FoldvizError("This is a TorchScript module. Pass the torch.nn.Module that it was made from.")
    with tracing_conditions():
        call = Call(module, example)
        if unshare:
            call.unshare()
        network, expected = _exported(call, any_batch=True)
        try:
            check = Check(call, network, expected)
        except CannotRun as error:  # it can still be drawn and folded, and no comparison can rest on it
            return with_notes(network, f"The export was not checked against the module. {error}")
        if checked:
            check.require_same()
        if (checked or check.holds_on_example()) and not check.holds_at_other_batches():
            network, _ = _exported(call, any_batch=False)
            if checked:
                Check(call, network, expected).require_same()
    return with_notes(network, *(f"The output {x!r} is random, so only its shape was checked." for x in check.random))


def _exported(call: Call, any_batch: bool) -> tuple[Graph, dict[str, Any]]:
    model, scopes, expected = export(call, any_batch)
    network = from_proto(model)
    return network.derive(source=ModuleSource(notes=network.source.notes, call=call, scopes=scopes)), expected


@contextlib.contextmanager
def tracing_conditions() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        # Attention's fused kernels have no ONNX form.
        mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        # On any failure the exporter prints its whole graph from C++, and no option stops it.
        mock.patch.object(torch._C, "_jit_onnx_log", lambda *_: None, create=True),
    ):
        yield
