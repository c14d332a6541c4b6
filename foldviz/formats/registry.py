"""The formats that foldviz knows, and what each has to provide."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Graph, Port
from foldviz.saving import PathLike, expanded, require_writable
from foldviz.text import listed

Role = Literal["model", "definition", "weights"]
HEAD_BYTES = 2**16

NAMES = {"onnx": "ONNX", "caffe": "Caffe", "darknet": "Darknet", "paddle": "Paddle", "caffe2": "Caffe2"}
# The extensions of the files that each writer makes, in the order that it takes them.
WRITTEN = {"onnx": (".onnx",), "caffe": (".prototxt", ".caffemodel"), "darknet": (".cfg", ".weights")}
# A file's content decides its role. These names only tell a model's damaged file from an unrelated one beside it.
USUAL_NAMES: dict[str, dict[Role, tuple[str, ...]]] = {
    "onnx": {"model": ("*.onnx",)},
    "caffe": {"definition": ("*.prototxt",), "weights": ("*.caffemodel",)},
    "darknet": {"definition": ("*.cfg",), "weights": ("*.weights",)},
    "paddle": {"definition": ("*.pdmodel", "__model__", "*.json"), "weights": ("*.pdiparams", "__params__")},
    "caffe2": {"definition": ("*predict*.pb*",), "weights": ("*init_net*.pb*", "*init.pb*")},
}


class Format(Protocol):
    """What the package `foldviz.formats.<name>` exports. Only those in `WRITTEN` have `write`."""

    def role(self, path: Path, head: bytes) -> Role | None:
        """What a file is to this format, judged by its content; `head` is its start. None for any other file."""

    def read(self, definition: Path, weights: Path | None, inputs: Mapping[str, Port]) -> Graph:
        """`inputs` is what the caller said of the inputs. One given without a name has the name ""."""

    def write(self, network: Graph, *paths: Path, overwrite: bool, **options: Any) -> list[Path]:
        """Write atomically, and return the files written."""


def module(name: str) -> Format:
    return cast(Format, import_module(f"foldviz.formats.{name}"))


def roles(path: Path, head: bytes) -> Iterator[tuple[str, Role]]:
    """Each format that claims the file. A format is imported only once those before it have declined."""
    for name in NAMES:
        if role := module(name).role(path, head):
            yield name, role


def destination(*paths: PathLike) -> tuple[str, list[Path]]:
    """The format that these names stand for, and all of its files. A missing half of a pair gets the other's stem."""
    given = {Path(path).suffix.lower(): expanded(path) for path in paths}
    for name, suffixes in WRITTEN.items():
        if paths and len(given) == len(paths) and given.keys() <= set(suffixes):
            first = next(iter(given.values()))
            return name, [given.get(suffix) or first.with_suffix(suffix) for suffix in suffixes]
    choices = "; ".join(" and ".join(suffixes) for suffixes in WRITTEN.values())
    raise BadFile(
        listed(map(str, paths)) or "save()", f"no format is written under such a name. Use one of: {choices}."
    )


def files_written(network: Graph, *paths: PathLike, external_data: bool | None = None) -> list[Path]:
    """Every file that saving the network under these names writes."""
    from foldviz.formats.onnx import data_file

    name, files = destination(*paths)
    data = data_file(network, files[0], external_data) if name == "onnx" else None
    return [*files, data] if data else files


def require_storable(network: Graph, name: str, path: Path) -> None:
    if name not in ("onnx", network.source.format):
        problem = f"only a network that came from {NAMES[name]}, and was not folded for ONNX, can be saved as such."
        raise BadFile(path, f"{problem} Save it as .onnx.")


def save(
    network: Graph, *paths: PathLike, overwrite: bool = True, allow_inexact: bool = False, **options: Any
) -> list[Path]:
    name, files = destination(*paths)[0], files_written(network, *paths, external_data=options.get("external_data"))
    if network.inexact and not allow_inexact:
        raise FoldvizError(
            f"This network is inexact on purpose ({listed(network.inexact)}), so it does not give the original's "
            "outputs. Undo that, or save it with allow_inexact=True."
        )
    require_storable(network, name, files[0])
    require_writable(*files, overwrite=overwrite, sources=network.read_from, models=paths)
    return module(name).write(network, *files, overwrite=overwrite, **options)
