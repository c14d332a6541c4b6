"""Reading activations that were recorded on a device: an .npz file, a folder of .npy files, or Polygraphy's JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from foldviz.errors import BadFile, FoldvizError
from foldviz.formats.files.companions import models_in
from foldviz.graph import Array
from foldviz.runtime.backends.recording import Recording
from foldviz.runtime.data.feeds import as_array, read_arrays
from foldviz.runtime.data.folders import files_in
from foldviz.runtime.data.polygraphy import polygraphy_files, read_polygraphy
from foldviz.saving import SourceFile, expanded
from foldviz.text import listed, suggestion

Scales = Mapping[str, Any] | str | PathLike[str]
_NPY = frozenset((".npy",))


def is_recording(source: Any) -> bool:
    if not isinstance(source, str | PathLike):
        return isinstance(source, Mapping | Recording)
    path = expanded(source)
    if not path.is_dir():
        return path.suffix.lower() in (".npz", ".npy") or bool(polygraphy_files(path))
    files = polygraphy_files(path) or files_in(path, _NPY)
    if files and (models := models_in(path)):  # either could agree with the original while the one meant does not
        raise BadFile(
            path,
            f"this folder holds both a model, {models[0].name}, and arrays that may be a recording, such as "
            f"{files[0].name}. Name the model's file, or give the recording a folder of its own.",
        )
    return bool(files)


def read_recording(source: Recording | Mapping[str, Any] | str | PathLike[str]) -> Recording:
    if isinstance(source, Recording):
        return source
    if isinstance(source, Mapping):
        return Recording("the recording", {str(name): as_array(value) for name, value in source.items()})
    path = expanded(source)
    if files := polygraphy_files(path):
        arrays = read_polygraphy(path)
    elif path.is_dir():
        files = files_in(path, _NPY)
        arrays = _named({file.relative_to(path).with_suffix(""): np.asarray(read_arrays(file)) for file in files})
    else:
        files, content = [path], read_arrays(path)
        arrays = content if isinstance(content, dict) else {path.stem: content}
    return Recording(path.name, arrays, frozenset(SourceFile(file.absolute()) for file in files))


def with_number_type(recording: Recording, number_type: str | None, scales: Scales | None) -> Recording:
    """With its quantised arrays as real numbers. `scales` has each one's step, or its step and its zero point."""
    arrays = dict(recording.arrays)
    for name, grid in _read_scales(scales).items():
        if name not in arrays:
            raise FoldvizError(f"{recording.name} has no tensor named {name!r} to scale.{suggestion(name, arrays)}")
        scale, zero = grid if isinstance(grid, tuple) else (grid, 0)
        if not 0 < scale < np.inf:
            raise FoldvizError(f"The scale of {name!r} is {scale}. It has to be a positive number.")
        arrays[name] = (arrays[name].astype(np.float32) - np.float32(zero)) * np.float32(scale)
    raw = [repr(name) for name, x in arrays.items() if x.dtype in (np.int8, np.uint8) and x.ndim > 1]
    if raw and (number_type == "int8" or 2 * len(raw) > len(arrays) > 1):
        raise FoldvizError(f"{recording.name} holds 8-bit integers in {listed(raw)}. Give their scales= (--scales).")
    return replace(recording, arrays=arrays, number_type=number_type or ("int8" if scales else None))


def _read_scales(scales: Scales | None) -> dict[str, float | tuple[float, float]]:
    kind = dict[str, float | tuple[float, float]]
    try:
        if isinstance(scales, str | PathLike):
            return msgspec.json.decode(expanded(scales).read_text("utf-8-sig"), type=kind)
        return msgspec.convert(
            {name: np.squeeze(np.array(x, float)).tolist() for name, x in (scales or {}).items()}, kind
        )
    except (OSError, ValueError, TypeError, AttributeError, msgspec.DecodeError) as error:
        raise FoldvizError(
            f'scales takes {{"tensor": scale or [scale, zero point]}}, or such a JSON file: {error}'
        ) from error


def _named(arrays: dict[Path, Array]) -> dict[str, Array]:
    """A tensor has its file's name, with the subfolders if another file has that name too."""
    arrays = _samples_joined(arrays)
    uses = Counter(path.name for path in arrays)
    return {path.name if uses[path.name] == 1 else path.as_posix(): array for path, array in arrays.items()}


def _samples_joined(arrays: dict[Path, Array]) -> dict[Path, Array]:
    """Numbered subfolders that all hold the same tensors, such as sample_0 and sample_1, are samples."""
    samples = defaultdict[str, dict[Path, Array]](dict)
    for path, array in arrays.items():
        folder, *rest = path.parts
        if not rest:
            return arrays
        samples[folder][Path(*rest)] = np.atleast_1d(array)
    layouts = {
        (re.sub("[0-9]+", "0", folder), *((path, array.shape[1:]) for path, array in tensors.items()))
        for folder, tensors in samples.items()
    }
    if len(layouts) != 1:
        return arrays
    return {path: np.concatenate([each[path] for each in samples.values()]) for path in next(iter(samples.values()))}
