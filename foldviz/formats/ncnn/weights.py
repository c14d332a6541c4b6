"""The .bin file: each layer's arrays, one after the other. Only the .param tells their sizes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.lowering.values import placeholder
from foldviz.formats.ncnn.param import Line
from foldviz.graph import Array, Tensor

Stored = dict[str, Tensor]
_TAGS = {0: "<f4", 0x0002C056: "<f4", 0x01306B47: "<f2", 0x000D4B38: "i1"}  # any other starts a table of 256 floats

# Each vector's name, the option that has its size, and that option's default.
_VECTORS: dict[str, list[tuple[Any, ...]]] = {
    "BatchNorm": [("scale", 0), ("mean", 0), ("variance", 0), ("bias", 0)],
    "Bias": [("bias", 0)],
    "PReLU": [("slope", 0)],
    "Normalize": [("scale", 3)],
    "Padding": [("values", 6)],
    "Quantize": [("scale", 0, 1)],
    "Dequantize": [("scale", 0, 1), ("bias", 1)],
    "Requantize": [("scale_in", 0, 1), ("scale_out", 1, 1), ("bias", 2)],
}


class Slot(NamedTuple):
    name: str
    size: int
    tagged: bool = False  # whether four bytes ahead of it give its number type; otherwise it is float32


def slots(line: Line) -> Iterator[Slot]:
    """The arrays of a layer, in the file's order."""
    return (slot for slot in (Slot(*each) for each in _arrays(line.kind, line.options)) if slot.size > 0)


def _arrays(kind: str, options: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    def get(key: int, default: int = 0) -> int:
        value = options.get(str(key), default)
        return value if isinstance(value, int) else 0  # in other layers, the same number may stand for anything

    first = get(0)
    if kind.startswith(("Convolution", "Deconvolution", "DeformableConv")):
        if not get(19 if kind.startswith("Conv") else 28):  # otherwise its weights are inputs
            yield from (("weight", get(6), True), ("bias", first * bool(get(5))))
            if get(8):
                scales = first if kind == "Convolution" else get(7, 1) if get(8) % 100 == 1 else 1
                yield from (("weight_scales", scales), ("input_scale", 1), ("output_scale", int(get(8) > 100)))
    elif kind == "InnerProduct":
        yield from (("weight", get(2), True), ("bias", first * bool(get(1))))
        yield from (("weight_scales", first), ("input_scale", 1)) if get(8) else ()
    elif kind == "Gemm":
        rows, columns, inner = get(7), get(8), get(9)
        yield from (("A", rows * inner * get(4), True), ("B", columns * inner * get(5), True))
        yield "C", (1, rows, rows, rows * columns, columns, 0)[get(10)] * get(6), True
        yield from (("A_scales", rows * get(4)), ("B_scale", get(5))) if get(18) else ()
    elif kind == "MultiHeadAttention":
        sizes = {"q": get(2), "k": first * get(3, first), "v": first * get(4, first), "out": get(2)}
        for name, size in sizes.items():
            yield from ((name, size, True), (f"{name}_bias", size // first if name == "out" else first))
        yield from ((f"{name}_scales", 1 if name == "out" else first) for name in sizes if get(18))
    elif kind in ("RNN", "GRU", "LSTM"):
        gates, biases = {"RNN": (1, 1), "GRU": (3, 4), "LSTM": (4, 4)}[kind]
        hidden = get(3, first) * (2 if get(2) == 2 else 1)
        yield from (("weight", get(1), True), ("bias", hidden * biases, True), ("R", first * hidden * gates, True))
        yield "projection", first * hidden * (get(3, first) != first), True
        yield from (("weight_scales", hidden * gates), ("R_scales", hidden * gates)) if get(8) else ()
    elif kind == "Embed":
        yield from (("weight", get(3), True), ("bias", first * bool(get(2))), ("weight_scales", int(bool(get(18)))))
    elif kind == "MemoryData":
        yield "data", math.prod(get(key) or 1 for key in (0, 1, 11, 2)) * bool(first), not get(21, 1)
    elif kind in ("LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm"):
        size = get(1) * get(3, 1) if kind == "GroupNorm" else first * get(2, 1)
        yield from (("scale", size), ("bias", size * (kind != "RMSNorm")))
    elif kind == "Scale":
        yield from (("scale", first), ("bias", first * bool(get(1))))
    else:
        yield from ((name, get(*size)) for name, *size in _VECTORS.get(kind, ()))


def placeholders(lines: Sequence[Line]) -> list[Stored]:
    def stand_in(line: Line, slot: Slot) -> Tensor:
        return placeholder((slot.size,), np.int8 if slot.tagged and line.options.get("8") else np.float32)

    return [{slot.name: stand_in(line, slot) for slot in slots(line)} for line in lines]


def parse(path: Path, content: bytes, lines: Sequence[Line]) -> list[Stored]:
    offset = 0

    def take(line: Line, dtype: str, size: int) -> Array:
        nonlocal offset
        start, length = offset, size * np.dtype(dtype).itemsize
        offset += length + -length % 4
        if offset > len(content):
            problem = f"it ends within the weights of {line.kind} '{line.name}', so it is cut short or another model's."
            raise BadFile(path, f"{problem} {EXPORT_AGAIN}")
        return np.frombuffer(content, dtype, size, start)

    def array(line: Line, slot: Slot) -> Array:
        if dtype := _TAGS.get(take(line, "<u4", 1).item() if slot.tagged else 0):
            return take(line, dtype, slot.size)
        return np.asarray(take(line, "<f4", 256)[take(line, "u1", slot.size)])

    stored = [{slot.name: Tensor(array(line, slot)) for slot in slots(line)} for line in lines]
    if left := len(content) - offset:
        raise BadFile(path, f"{left:,} bytes are left after the last layer's weights. Check that it is this model's.")
    return stored


def encoded(lines: Sequence[Line], stored: Sequence[Stored]) -> Iterator[bytes]:
    tags = {np.dtype(dtype): tag for tag, dtype in reversed(_TAGS.items())}
    for line, arrays in zip(lines, stored, strict=True):
        for slot in slots(line):
            tensor = arrays[slot.name]
            yield tags[tensor.dtype].to_bytes(4, "little") * slot.tagged
            yield from (piece.tobytes() for piece in tensor.pieces())
            yield bytes(-tensor.nbytes % 4)
