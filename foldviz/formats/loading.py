"""`fv.load`: telling a file's format from its content, and finding its companion."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from foldviz.errors import BadFile, BadGraph, FoldvizError
from foldviz.formats.foreign import what_it_is
from foldviz.formats.onnx import from_proto
from foldviz.formats.registry import HEAD_BYTES, NAMES, Role, module, roles
from foldviz.garbage import collection_paused
from foldviz.graph import Network, Port
from foldviz.saving import expanded
from foldviz.text import listed, suggestion


def load(model: Any, weights: str | PathLike[str] | None = None, *, inputs: Any = None) -> Network:
    """Load a network from a file, a definition and its weights, a folder, an ONNX model or a PyTorch module.

    `inputs` gives a shape or an example array for each input, by name, or for the only one. Caffe2 and PyTorch
    need it; elsewhere it sets the sizes that the file leaves open.
    """
    if isinstance(model, Network):
        return model
    if any(kind.__module__.startswith("torch.nn") for kind in type(model).__mro__):
        from foldviz.formats import pytorch

        return pytorch.load(model, inputs)
    ports = _ports(inputs)
    if isinstance(model, onnx.ModelProto):
        return _with_examples(from_proto(model), ports)
    if not isinstance(model, str | PathLike):
        raise FoldvizError(f"Cannot load a {type(model).__name__}. Pass a path, an onnx.ModelProto or a torch module.")
    if not isinstance(weights, str | PathLike | None):
        raise FoldvizError("The second argument is the path of the weights. Give shapes or examples as inputs=.")
    paths = [expanded(path) for path in (model, weights) if path is not None]
    try:
        network = _load_pair(*paths, inputs=ports) if weights is not None else _load_one(paths[0], ports)
    except OSError as error:
        raise BadFile(error.filename or model, f"cannot be read: {error.strerror or error}.") from error
    return _with_examples(network, ports)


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


def _with_examples(network: Network, ports: Mapping[str, Port]) -> Network:
    names = [port.name for port in network.inputs]
    shapes = dict(network.source.example_shapes)
    for name, port in ports.items():
        if not name and len(names) != 1:
            raise FoldvizError(f"{network.name} has the inputs {listed(names)}. Give inputs= as a dict by name.")
        if name and name not in names and name not in network.weights and network.source.format == "onnx":
            raise FoldvizError(f"{network.name} has no input named {name!r}. Its inputs are {listed(names)}.")
        shapes[name or names[0]] = tuple(size if isinstance(size, int) and size > 0 else 1 for size in port.shape or ())
    return network.derive(network.shapes, source=replace(network.source, example_shapes=shapes)) if ports else network


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _identify(path: Path) -> tuple[str, Role]:
    if not path.exists():
        nearby = (other.name for other in path.parent.glob("*"))
        raise BadFile(path, f"there is no such file.{suggestion(path.name, nearby) or ' Check the path.'}")
    if not path.is_file():
        raise BadFile(path, "this is not a file. Give a folder alone, or a definition and its weights.")
    head = _head(path)
    if found := next(roles(path, head), None):
        return found
    raise BadFile(path, what_it_is(path, head))


def _survey(folder: Path) -> Iterator[tuple[Path, bytes]]:
    """The files in a folder that can be read, each with its start."""
    for path in sorted(folder.glob("[!.]*")):
        with suppress(OSError):
            if path.is_file():
                yield path, _head(path)


@collection_paused()
def _read(name: str, definition: Path, weights: Path | None, inputs: Mapping[str, Port]) -> Network:
    try:
        return module(name).read(definition, weights, inputs)
    except BadGraph as error:
        raise BadFile(definition, str(error)) from error


def _load_pair(*paths: Path, inputs: Mapping[str, Port]) -> Network:
    kinds = [_identify(path) for path in paths]
    if kinds[0][1] == "weights":
        paths, kinds = paths[::-1], kinds[::-1]
    (name, role), (other_name, other_role) = kinds
    if name != other_name or (role, other_role) != ("definition", "weights"):
        raise BadFile(
            paths[1],
            f"this {NAMES[other_name]} {other_role} file does not go with the {NAMES[name]} {role} file "
            f"{paths[0].name}. Give one model, or a definition and its weights.",
        )
    return _read(name, paths[0], paths[1], inputs)


def _load_one(path: Path, inputs: Mapping[str, Port]) -> Network:
    if path.is_dir():
        models = [file for file, head in _survey(path) if any(role != "weights" for _, role in roles(file, head))]
        if len(models) != 1:
            held = f"several models: {_names(models)}. Name one" if models else "no model. Check the path"
            raise BadFile(path, f"this folder holds {held}.")
        path = models[0]
    name, role = _identify(path)
    return _read(name, path, None, inputs) if role == "model" else _load_with_companion(path, name, role, inputs)


def _load_with_companion(path: Path, name: str, role: Role, inputs: Mapping[str, Port]) -> Network:
    wanted = "weights" if role == "definition" else "definition"

    def read(other: Path) -> Network:
        return _read(name, *((path, other) if role == "definition" else (other, path)), inputs)

    candidates = [other for other, head in _survey(path.parent) if module(name).role(other, head) == wanted]
    namesakes = [other for other in candidates if _stem(other) == _stem(path)]
    if len(namesakes) == 1:
        return read(namesakes[0])
    fitting, misfits = [], []
    for other in namesakes or candidates:
        try:
            network = read(other)
            fitting.append(other)
        except BadFile as error:
            misfits.append(error)
    if len(fitting) == 1:
        return network
    if fitting:
        raise BadFile(path, f"several {wanted} files beside it fit: {_names(fitting)}. Name the one that you mean.")
    if role == "weights":
        raise misfits[0] if misfits else BadFile(path, f"these {NAMES[name]} weights need their definition. Give both.")
    network = _read(name, path, None, inputs)
    if misfits and not network.source.has_weights:
        note = f"No weights beside it fit. {misfits[0]}"
        return network.derive(source=replace(network.source, notes=(*network.source.notes, note)))
    return network


def _stem(path: Path) -> str:
    """What the two files of a pair have in common: Caffe2's and old Paddle's differ in one word."""
    return re.sub("predict|init|__model__|__params__", "", path.stem.casefold())


def _names(paths: Iterable[Path]) -> str:
    return listed((path.name for path in paths), most=8)
