"""Reading activations that were recorded on a device: an .npz file, a folder of .npy files, or Polygraphy's JSON."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.errors import BadFile
from foldviz.graph import Array
from foldviz.runtime.feeds import as_array, read_arrays
from foldviz.runtime.images import files_in
from foldviz.saving import expanded
from foldviz.text import counted

TAIL_BYTES = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Tensors by name, each with all the samples along its first axis."""

    name: str
    arrays: Mapping[str, Array]

    def __repr__(self) -> str:
        return f"<Recording {self.name!r}: {counted(len(self.arrays), 'tensor')}>"


def is_recording(source: Any) -> bool:
    if not isinstance(source, str | PathLike):
        return isinstance(source, Mapping | Recording)
    path = expanded(source)
    if path.is_dir():
        return bool(files_in(path, frozenset((".npy",))))
    return path.suffix.lower() in (".npz", ".npy") or is_polygraphy(path)


def is_polygraphy(path: Path) -> bool:
    """Polygraphy ends each object that it saves with the name of its type."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(TAIL_BYTES)
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return b'"polygraphy_class"' in file.read() or b'"lst"' in start[:32]


def read_recording(source: Mapping[str, Any] | str | PathLike[str]) -> Recording:
    if isinstance(source, Mapping):
        return Recording("the recording", {str(name): as_array(value) for name, value in source.items()})
    path = expanded(source)
    if path.is_dir():
        arrays = {file.stem: np.asarray(read_arrays(file)) for file in files_in(path, frozenset((".npy",)))}
    elif is_polygraphy(path):
        arrays = read_polygraphy(path)
    else:
        content = read_arrays(path)
        arrays = content if isinstance(content, dict) else {path.stem: content}
    return Recording(path.name, arrays)


def read_polygraphy(path: Path) -> dict[str, Array]:
    """What `polygraphy run` wrote with --save-outputs or --save-inputs. Of several runners, TensorRT's is taken."""
    try:
        iterations = json.loads(path.read_bytes(), object_hook=_decoded)
        if isinstance(iterations, dict):
            runners = dict(iterations["lst"])
            chosen = next((name for name in runners if name.startswith("trt")), next(iter(runners)))
            iterations = [iteration["outputs"] for iteration in runners[chosen]]
        return {name: np.concatenate([np.atleast_1d(each[name]) for each in iterations]) for name in iterations[0]}
    except (ValueError, LookupError, TypeError, StopIteration, EOFError, RecursionError) as error:
        raise BadFile(
            path, f"these are not whole Polygraphy results of one shape ({error}). Save them again with --save-outputs."
        ) from error


def _decoded(entry: dict[str, Any]) -> Any:
    kind = entry.get("polygraphy_class")
    if kind == "ndarray":
        return np.load(io.BytesIO(base64.b64decode(entry["array"], validate=True)), allow_pickle=False)
    if kind == "Tensor":
        raise ValueError("they hold PyTorch tensors, which only unpickling could read")
    return entry["values"] if kind in ("LazyArray", "LazyNumpyArray") else entry
