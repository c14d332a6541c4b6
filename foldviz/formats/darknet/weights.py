"""A weights file: a version and a count of the images seen, then float32 values with no names, shapes or lengths."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from foldviz.errors import BadFile
from foldviz.graph import Array, Tensor

_VERSION = struct.Struct("<3I")
HEADER = _VERSION.pack(0, 2, 5) + bytes(8)  # the fork's own, with no images seen


def header_size(head: bytes) -> int | None:
    """None unless a weights file starts so."""
    if len(head) < _VERSION.size:
        return None
    major, minor, revision = _VERSION.unpack_from(head)
    is_paddle = not any(head[:16] + head[18:20])  # its parameters start with 16 zeros, and then a small integer
    if major > 1 or minor > 9 or revision > 99 or is_paddle:
        return None
    return _VERSION.size + (8 if major * 10 + minor >= 2 else 4)


def read_values(path: Path) -> tuple[bytes, Array]:
    """The header and all that follows it."""
    content = np.fromfile(path, np.uint8)
    size = header_size(content[:20].tobytes())
    if size is None or content.size < size or content.size % 4:
        raise BadFile(path, "these Darknet weights are cut short or damaged. Download or copy the file again.")
    return content[:size].tobytes(), content[size:].view("<f4")


def write_values(file: BinaryIO, header: bytes, tensors: Iterable[Tensor]) -> None:
    file.write(header)
    for tensor in tensors:
        for piece in tensor.pieces():
            file.write(piece.astype("<f4", copy=False).data)
