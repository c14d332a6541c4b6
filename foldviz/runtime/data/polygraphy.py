"""Polygraphy's --save-outputs and --save-inputs: one JSON file, or a folder with one for each iteration."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.errors import BadFile
from foldviz.graph import Array
from foldviz.runtime.data.folders import natural_order

TAIL_BYTES = 4096
_AGAIN = "Save them again with --save-outputs or --save-inputs."
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration, EOFError, RecursionError)


def polygraphy_files(path: Path) -> list[Path]:
    """In the order of their iterations; none if Polygraphy did not write this file or folder."""
    files = sorted(path.glob("[!.]*.json"), key=natural_order) if path.is_dir() else [path]
    own = {file for file in files if file.is_file() and _is_polygraphy(file)}
    # A numbered file among them is an iteration too, even if it is damaged past recognition.
    return [file for file in files if own and (file in own or file.stem.isdigit())]


def _is_polygraphy(path: Path) -> bool:
    """Polygraphy ends each object that it saves with the name of its type."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            return b'"polygraphy_class"' in file.read(TAIL_BYTES) or b'"lst"' in start
    except OSError:
        return False


def read_polygraphy(path: Path) -> dict[str, Array]:
    """Each tensor, with its iterations joined along the first axis."""
    iterations = [iteration for file in polygraphy_files(path) for iteration in _iterations(file)]
    if not iterations or any(each.keys() != iterations[0].keys() for each in iterations):
        raise BadFile(path, f"these are not whole Polygraphy results with the same tensors throughout. {_AGAIN}")
    try:
        return {name: np.concatenate([np.atleast_1d(each[name]) for each in iterations]) for name in iterations[0]}
    except (ValueError, TypeError) as error:
        raise BadFile(path, f"these Polygraphy results are not of one shape ({error}). {_AGAIN}") from error


def _iterations(path: Path) -> list[dict[str, Any]]:
    """Of several runners, TensorRT's is taken."""
    try:
        content = json.loads(path.read_bytes(), object_hook=_decoded)
        if isinstance(content, list):  # inputs
            return [dict(feeds) for feeds in content]
        if not isinstance(content.get("lst"), list):  # the inputs of one iteration
            return [content]
        runners = dict(content["lst"])
        chosen = next((name for name in runners if name.startswith("trt")), next(iter(runners)))
        return [dict(iteration["outputs"]) for iteration in runners[chosen]]
    except _READ_ERRORS as error:
        raise BadFile(path, f"these are not whole Polygraphy results ({error}). {_AGAIN}") from error


def _decoded(entry: dict[str, Any]) -> Any:
    kind = entry.get("polygraphy_class")
    if kind == "ndarray":
        return np.load(io.BytesIO(base64.b64decode(entry["array"], validate=True)), allow_pickle=False)
    if kind == "Tensor":
        raise ValueError("they hold PyTorch tensors, which only unpickling could read")
    return entry["values"] if kind in ("LazyArray", "LazyNumpyArray") else entry
