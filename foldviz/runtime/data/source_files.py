"""The files that a comparison's data comes from, which saving must not replace."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from foldviz.runtime.data.folders import ARRAY_SUFFIXES, files_in
from foldviz.runtime.data.images import SUFFIXES, Images
from foldviz.runtime.data.polygraphy import polygraphy_files
from foldviz.saving import SourceFile, expanded


def data_files(*data: Any) -> frozenset[SourceFile]:
    """The files behind inputs, labels or a recording, in any form that `fv.compare` takes."""
    return frozenset(SourceFile(path.absolute()) for path in _paths(data))


def tracking_files(inputs: Any, labels: Any) -> tuple[Any, set[SourceFile]]:
    """The inputs to use, and the data's files. An iterator can be read only once, so it adds its own as it is read."""
    files = set(data_files(inputs, labels))

    def tracked() -> Iterator[Any]:
        for item in inputs:
            files.update(data_files(item))
            yield item

    return tracked() if isinstance(inputs, Iterator) else inputs, files


def _paths(data: Any) -> Iterator[Path]:
    if isinstance(data, Images):
        yield from files_in(expanded(data.folder), SUFFIXES)
    elif isinstance(data, str | PathLike):
        path = expanded(data)
        yield from [*files_in(path, ARRAY_SUFFIXES), *polygraphy_files(path)] if path.is_dir() else [path]
    elif isinstance(data, list | tuple | set):
        for item in data:
            yield from _paths(item)
