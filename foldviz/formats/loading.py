"""Loading files, folders and models in memory, and the shapes that the caller gives their inputs."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import onnx

from foldviz.errors import FoldvizError
from foldviz.formats.files.companions import read_file, read_folder
from foldviz.formats.files.reading import os_errors_as_bad_file, read_pair
from foldviz.formats.files.signatures import refuse_closed_format
from foldviz.formats.onnx import from_proto
from foldviz.graph import Graph, Port
from foldviz.saving import SourceFile, expanded
from foldviz.text import listed


def is_module(model: Any) -> bool:
    """Whether it is PyTorch's, told without importing torch."""
    return any(kind.__module__.startswith("torch.nn") for kind in type(model).__mro__)


def load(model: Any, weights: str | PathLike[str] | None = None, *, inputs: Any = None) -> Graph:
    """The graph of anything that `fv.load` takes."""
    if isinstance(model, Graph):
        return model
    if is_module(model):
        from foldviz.formats.pytorch import reader

        return reader.load(model, inputs)
    ports = _ports(inputs)
    if isinstance(model, onnx.ModelProto):
        return _with_examples(from_proto(model), ports)
    if not isinstance(model, str | PathLike):
        raise FoldvizError(f"Cannot load a {type(model).__name__}. Pass a path, an onnx.ModelProto or a torch module.")
    if not isinstance(weights, str | PathLike | None):
        raise FoldvizError("The second argument is the path of the weights. Give shapes or examples as inputs=.")
    with os_errors_as_bad_file(path := expanded(model)):
        refuse_closed_format(path)
        if weights is not None:
            network = read_pair(path, expanded(weights), ports)
        else:
            network = read_folder(path, ports) if path.is_dir() else read_file(path, ports)
    return _with_examples(_with_files(network), ports)


def _with_files(network: Graph) -> Graph:
    """Record the files that saving must protect. A model's data files may be replaced along with the model."""
    paths = [path.absolute() for path in network.source.paths]
    files = {SourceFile(path, path) for path in paths} | {SourceFile(p, paths[0]) for p in network.source.data_files}
    return network.derive(read_from=frozenset(files))


def _ports(inputs: Any) -> dict[str, Port]:
    def port(name: str, given: Any) -> Port:
        if isinstance(given, tuple | list) and all(isinstance(size, int | np.integer | str | None) for size in given):
            return Port.of(name, np.float32, [int(size) if isinstance(size, np.integer) else size for size in given])
        array = np.asarray(given)
        return Port.of(name, np.float32 if array.dtype == np.float64 else array.dtype, array.shape)

    named = inputs if isinstance(inputs, Mapping) else {} if inputs is None else {"": inputs}
    try:
        return {name: port(name, given) for name, given in named.items()}
    except (ValueError, TypeError) as error:
        raise FoldvizError(f"inputs= takes a shape or an array for each input: {error}") from error


def _with_examples(network: Graph, ports: Mapping[str, Port]) -> Graph:
    names = [port.name for port in network.inputs]
    shapes = dict(network.source.example_shapes)
    for name, port in ports.items():
        if not name and len(names) != 1:
            raise FoldvizError(f"{network.name} has the inputs {listed(names)}. Give inputs= as a dict by name.")
        if name and name not in names and name not in network.weights and network.source.format == "onnx":
            raise FoldvizError(f"{network.name} has no input named {name!r}. Its inputs are {listed(names)}.")
        shapes[name or names[0]] = tuple(size if isinstance(size, int) and size > 0 else 1 for size in port.shape or ())
    return network.derive(source=replace(network.source, example_shapes=shapes)) if ports else network
