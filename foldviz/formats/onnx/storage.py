"""Getting an ONNX file's weights into memory with one copy, from the file itself or from external data."""

import math
import mmap
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import numpy as np
import onnx

from foldviz.errors import BadGraph
from foldviz.formats.files.external_data import locate
from foldviz.formats.files.signatures import require_downloaded
from foldviz.formats.protobuf import wire
from foldviz.graph import Array, Tensor
from foldviz.graph.port import KNOWN_TYPES
from foldviz.graph.proto import BULK_BYTES, is_plain
from foldviz.graph.tensor import buffers
from foldviz.limits import MAX_ELEMENTS, require_within

GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in KNOWN_TYPES}
_PLAIN = {code for code, dtype in _DTYPES.items() if is_plain(dtype)}


def parse(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model without its large initializers' raw data, and that data by name."""
    spans: dict[int, tuple[int, int]] = {}
    with path.open("rb", buffering=0) as file, path.open("rb", buffering=0) as second:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            model = onnx.ModelProto.FromString(_skeleton(view, spans))
        targets = buffers([length for _, length in spans.values()])
        payloads = {model.graph.initializer[index].name: target for index, target in zip(spans, targets, strict=True)}
        halves: tuple[list[tuple[Array, int]], ...] = [], []  # two threads fill half each
        position, size = 0, sum(map(len, targets))
        for target, (offset, length) in zip(targets, spans.values(), strict=True):
            halves[2 * position + length > size].append((target, offset))
            position += length
        with ThreadPoolExecutor(1) as reader:
            other_half = reader.submit(_fill, second, halves[1])
            _fill(file, halves[0])
            other_half.result()
    return model, payloads


def _skeleton(view: mmap.mmap, spans: dict[int, tuple[int, int]]) -> bytes:
    """The file's bytes less the large payloads, whose places go into `spans` by the initializer's index."""
    parts, index = [], -1
    for number, kind, start, value, stop in wire.fields(view, 0, len(view)):
        if (number, kind) != (GRAPH, wire.BYTES):
            parts.append(view[start:stop])
            continue
        graph, copied = [], value
        for number, kind, start, value, end in wire.fields(view, copied, stop):
            if number != INITIALIZER or kind != wire.BYTES:
                continue
            index += 1
            if end - value < BULK_BYTES:
                continue
            for number, kind, before, data, after in wire.fields(view, value, end):
                if (number, kind) == (RAW_DATA, wire.BYTES):
                    spans[index] = data, after - data
                    rest = view[value:before] + view[after:end]
                    graph += [view[copied:start], wire.prefix(INITIALIZER, len(rest)), rest]
                    copied = end
                    break
        graph.append(view[copied:stop])
        parts += [wire.prefix(GRAPH, sum(map(len, graph))), *graph]
    return b"".join(parts)


def _fill(file: FileIO, targets: Iterable[tuple[Array, int]]) -> None:
    """Read each array from its offset."""
    for target, offset in targets:
        file.seek(offset)
        rest = target.data
        while rest:
            if not (count := file.readinto(rest)):
                raise BadGraph("the file changed while it was being read. Load it again.")
            rest = rest[count:]


class Decoder:
    """Turns tensor messages into tensors. External data is looked for only beside the file `model`."""

    def __init__(self, model: Path | None, payloads: dict[str, Array]) -> None:
        self.model, self.payloads = model, payloads
        self.data_files: dict[str, Path] = {}

    def tensor(self, proto: onnx.TensorProto) -> Tensor:
        name, code, shape = proto.name, proto.data_type, proto.dims[:]
        if code not in _DTYPES or min(shape, default=0) < 0:
            raise BadGraph(f"the tensor {name!r} has an invalid type or shape. Export the model again.")
        require_within("The size of a declared tensor", math.prod(shape), MAX_ELEMENTS)
        raw = self._external(proto) if proto.data_location == proto.EXTERNAL else self.payloads.pop(name, None)
        try:
            if code in _PLAIN and (raw is not None or proto.HasField("raw_data")):
                return Tensor(np.frombuffer(proto.raw_data if raw is None else raw, _DTYPES[code]).reshape(shape))
            if raw is not None:
                proto = onnx.TensorProto(data_type=code, dims=shape, raw_data=raw.tobytes())
            return Tensor(onnx.numpy_helper.to_array(proto))
        except (ValueError, TypeError) as error:
            problem = f"the data of the tensor {name!r} does not fit its shape {tuple(shape)}. Export the model again."
            raise BadGraph(problem) from error

    def _external(self, proto: onnx.TensorProto) -> Array:
        entries = {entry.key: str(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self.data_files:
            self.data_files[location] = self._locate(location)
        path = self.data_files[location]
        size = path.stat().st_size
        try:
            offset = int(entries.get("offset", 0))
            own = math.prod(proto.dims) * _DTYPES[proto.data_type].itemsize
            length = int(entries.get("length", own if proto.data_type in _PLAIN else size - offset))
        except ValueError as error:
            raise BadGraph(f"the place of {proto.name!r} in {location} is no number. Export it again.") from error
        if min(offset, length) < 0 or offset + length > size:
            raise BadGraph(f"its external data {location} is too short to hold {proto.name!r}. Copy that file again.")
        with path.open("rb", buffering=0) as file:
            _fill(file, [(raw := np.empty(length, np.uint8), offset)])
        return raw

    def _locate(self, location: str) -> Path:
        if self.model is None:
            raise BadGraph(f"The model's weights lie in the file {location!r}. Load the model by its path instead.")
        if (path := locate(self.model, location)) is None:
            raise BadGraph(f"its external data {location!r} lies outside its folder. Copy the data beside the model.")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            raise BadGraph(f"its external data {location!r} is missing. Put that file beside the model.")
        require_downloaded(path)
        return path
