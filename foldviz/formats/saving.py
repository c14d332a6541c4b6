"""Saving a network in the format that the file names stand for."""

from pathlib import Path
from typing import Any

from foldviz.errors import BadFile, FoldvizError
from foldviz.formats.interface import NAMES, WRITTEN, module
from foldviz.formats.onnx import data_file
from foldviz.graph import Graph
from foldviz.saving import PathLike, expanded, require_writable
from foldviz.text import listed


def destination(*paths: PathLike) -> tuple[str, list[Path]]:
    """The format that these names stand for, and all of its files. A missing half of a pair gets the other's stem."""
    given = {Path(path).suffix.lower(): expanded(path) for path in paths}
    for name, suffixes in WRITTEN.items():
        if paths and len(given) == len(paths) and given.keys() <= set(suffixes):
            first = next(iter(given.values()))
            return name, [given.get(suffix) or first.with_suffix(suffix) for suffix in suffixes]
    choices = "; ".join(" and ".join(suffixes) for suffixes in WRITTEN.values())
    problem = f"no format is written under such a name. Use one of: {choices}."
    raise BadFile(listed(map(str, paths)) or "save()", problem)


def files_written(network: Graph, *paths: PathLike, external_data: bool | None = None) -> list[Path]:
    """Every file that saving the network under these names writes."""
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
