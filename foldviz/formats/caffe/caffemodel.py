"""The weights in a caffemodel. They stay views into the file's bytes, which protobuf would copy number by number."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from foldviz.errors import BadFile
from foldviz.formats.protobuf.messages import message_classes
from foldviz.formats.protobuf.wire import BYTES, FIXED32, FIXED64, VARINT, WireError, fields, prefix, varint
from foldviz.graph import Tensor

LAYER, V1_LAYER, V1_TYPE = 100, 2, 5
NAME, BLOBS = {LAYER: 1, V1_LAYER: 4}, {LAYER: 7, V1_LAYER: 6}
DATA, DOUBLE_DATA, SHAPE = 5, 8, 7
OLD_SIZES = ("num", "channels", "height", "width")  # fields 1 to 4
_MESSAGES = message_classes(
    "caffe",
    {
        "Layer": {"name": (1, "string"), "type": (2, "string")},
        "Shape": {"dim": (1, "packed int64")},
        "Blob": {"shape": (SHAPE, "Shape")} | {name: (i, "int32") for i, name in enumerate(OLD_SIZES, 1)},
    },
)


class Blob(NamedTuple):
    values: Tensor
    padded: bool = False  # its shape is in the old form, which has four sizes with ones in front


def starts_caffemodel(head: bytes) -> bool:
    """Caffe2 keeps its operators where V1 keeps its layers, but only a V1 layer has a number for its type."""
    with suppress(WireError):
        for number, kind, _, start, end in fields(head, 0, 2**62):
            if kind == BYTES and number == LAYER:
                return True
            if kind == BYTES and number == V1_LAYER:
                return any(item[:2] == (V1_TYPE, VARINT) for item in fields(head, start, end))
            if number not in (1, 3, 4, 5, 6, 7, 8):
                break
    return False


def read_blobs(path: Path) -> dict[str, list[Blob]]:
    """The blobs of each layer that has some, by the layer's name."""
    content, layers = path.read_bytes(), {}
    try:
        for layout, kind, _, start, end in fields(content, 0, len(content)):
            if layout in NAME and kind == BYTES:
                parts = [(number, a, b) for number, kind, _, a, b in fields(content, start, end) if kind == BYTES]
                name = b"".join(content[a:b] for number, a, b in parts if number == NAME[layout])
                if blobs := [_blob(content, a, b) for number, a, b in parts if number == BLOBS[layout]]:
                    layers[name.decode(errors="replace")] = blobs
    except (WireError, DecodeError) as error:
        raise BadFile(path, f"this caffemodel is not whole: {error}. Download or copy it again.") from error
    return layers


def _blob(content: bytes, start: int, end: int) -> Blob:
    old, shape, runs, dtype = dict[int, int](), list[int](), [], np.dtype("<f4")
    for number, kind, _, left, right in fields(content, start, end):
        if number in (DATA, DOUBLE_DATA) and kind in (BYTES, FIXED32, FIXED64):
            runs.append(memoryview(content)[left:right])
            dtype = np.dtype("<f4" if number == DATA else "<f8")
        elif number == SHAPE and kind == BYTES:
            shape = list(_MESSAGES["Shape"].FromString(content[left:right]).dim)
        elif 1 <= number <= len(OLD_SIZES) and kind == VARINT:
            old[number] = varint(content, left)[0]
    shape = [old.get(number, 0) for number in (1, 2, 3, 4)] if old else shape
    data = runs[0] if len(runs) == 1 else b"".join(runs)
    if len(shape) > 32 or len(data) != math.prod(shape) * dtype.itemsize or not all(0 <= n < 2**31 for n in shape):
        raise WireError(f"the blob at byte {start:,} does not hold the float or double values that its shape implies")
    values = np.frombuffer(data, dtype).reshape(shape if len(data) else 0)
    with np.errstate(all="ignore"):
        return Blob(Tensor(values.astype(np.float32, copy=False)), padded=bool(old))


def write_blobs(file: BinaryIO, layers: Iterable[tuple[str, str, Sequence[Blob]]]) -> None:
    """Write each layer's name, type and blobs. Caffe takes all else from the prototxt, be that V1 or not."""
    for name, kind, blobs in layers:
        heads = [_blob_head(blob) for blob in blobs]
        head = _MESSAGES["Layer"](name=name, type=kind).SerializeToString()
        size = len(head) + sum(map(len, heads)) + sum(blob.values.nbytes for blob in blobs)
        file.write(prefix(LAYER, size) + head)
        for head, blob in zip(heads, blobs, strict=True):
            file.write(head)
            for piece in blob.values.pieces():
                file.write(piece.astype("<f4", copy=False).data)


def _blob_head(blob: Blob) -> bytes:
    shape, size = blob.values.shape, blob.values.nbytes
    sizes = dict(zip(OLD_SIZES, shape, strict=False)) if blob.padded else {"shape": {"dim": shape}}
    head: bytes = _MESSAGES["Blob"](**sizes).SerializeToString() + prefix(DATA, size)
    return prefix(BLOBS[LAYER], len(head) + size) + head
