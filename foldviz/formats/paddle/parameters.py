"""Reading parameter files. Each record is a header and raw values; none carries a name."""

import math
import os
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from foldviz.errors import BadFile, BadGraph
from foldviz.formats.files.external_data import locate
from foldviz.formats.files.signatures import require_downloaded
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.paddle.desc import MESSAGES, declared
from foldviz.formats.paddle.program import Program, Variable
from foldviz.graph import Placeholder, Tensor
from foldviz.limits import MAX_ELEMENTS, require_within
from foldviz.text import counted, listed, shape_text

# Three zeros (two versions around a count of sequence levels), then a short description that starts with the type.
START = re.compile(rb"\0{16}[\x02-\x7f]\0\0\0\x08")
_HEADER = struct.Struct("<16xi")
_OTHER = "Give the parameters that were exported with this program."


def combined(path: Path, program: Program) -> dict[str, Tensor]:
    """One file with every record, in the order of their names."""
    with path.open("rb") as file:
        return _records(path, file, program, program.parameters)


def separate(model: Path, program: Program) -> dict[str, Tensor]:
    """One file for each parameter, named after it."""
    files = {name: file_of(model, name) for name in program.parameters}
    if missing := [repr(name) for name, path in files.items() if path is None]:
        problem = f"this folder has no file for {counted(len(missing), 'parameter')}: {listed(missing)}."
        raise BadFile(model.parent, f"{problem} Each must lie inside it, under that very name. {EXPORT_AGAIN}")
    tensors: dict[str, Tensor] = {}
    for name, path in files.items():
        assert path is not None
        require_downloaded(path)
        with path.open("rb") as file:
            tensors |= _records(path, file, program, [name])
    return tensors


def lie_beside(model: Path, names: list[str]) -> bool:
    """Whether the model's folder keeps these parameters in a file each, judged by its having any of them."""
    entries = {path.name for path in model.parent.iterdir()}
    return any(name.partition("/")[0] in entries and file_of(model, name) for name in names)


def file_of(model: Path, name: str) -> Path | None:
    """The parameter's own file. Neither a name nor a link leads out of the model's folder."""
    path = locate(model, name)
    return path if path and os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises on too long a name)


def placeholders(program: Program) -> dict[str, Tensor]:
    return {name: Placeholder(*_declared(program, name)) for name in program.parameters}


def _declared(program: Program, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    variable = program.variables.get(name)
    if variable is None or variable.dtype is None or None in variable.shape or len(variable.shape) > 9:
        raise BadGraph(f"the parameter {name!r} has no shape or number type that foldviz reads. Export it as float32.")
    require_within(f"The size of {name!r}", math.prod(size or 1 for size in variable.shape), MAX_ELEMENTS)
    return tuple(size or 0 for size in variable.shape), variable.dtype


def _records(path: Path, file: BinaryIO, program: Program, names: list[str]) -> dict[str, Tensor]:
    size, tensors = os.fstat(file.fileno()).st_size, dict[str, Tensor]()
    for name in names:
        shape, dtype = _declared(program, name)
        if file.tell() == size:
            raise BadFile(path, f"it ends after {len(tensors):,} of {counted(len(names), 'parameter')}. {_OTHER}")
        found = _description(path, file, name)
        # Before 2.5, a scalar was stored with the shape [1].
        if str(found.dtype) != dtype.name or (found.shape or (1,)) != (shape or (1,)):
            held, needed = f"{found.dtype} {shape_text(found.shape)}", f"{dtype} {shape_text(shape)}"
            raise BadFile(path, f"it holds {held} where the program has {name!r}, which is {needed}. {_OTHER}")
        lacking = math.prod(shape) * dtype.itemsize - (size - file.tell())
        if lacking > 0:
            raise BadFile(path, f"it is cut short: {name!r} lacks {counted(lacking, 'byte')}. {EXPORT_AGAIN}")
        values = np.empty(shape, dtype)
        file.readinto(values.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        tensors[name] = Tensor(values)
    if left := size - file.tell():
        raise BadFile(path, f"{counted(left, 'byte')} follow the {counted(len(names), 'parameter')} wanted. {_OTHER}")
    return tensors


def _description(path: Path, file: BinaryIO, name: str) -> Variable:
    start, header = file.tell(), file.read(_HEADER.size + 1)
    with suppress(DecodeError):
        if START.match(header):
            (length,) = _HEADER.unpack_from(header)
            if len(rest := file.read(length - 1)) == length - 1:
                return declared(MESSAGES["TensorDesc"].FromString(header[-1:] + rest))
    raise BadFile(path, f"it is cut short or damaged at byte {start:,}, where {name!r} should start. {EXPORT_AGAIN}")
