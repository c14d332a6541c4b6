"""Writing a `Graph` as an ONNX file. Large weights go straight from their arrays to the file, piece by piece."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from foldviz.formats.interface import refuse_options
from foldviz.formats.marks import metadata
from foldviz.formats.onnx.storage import GRAPH, INITIALIZER, RAW_DATA
from foldviz.formats.protobuf.wire import prefix
from foldviz.graph import Graph, Tensor
from foldviz.graph.proto import bulk_weights, tensor_header, to_proto
from foldviz.saving import atomic

INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
PAGE, BATCH_BYTES = 4096, 2**20


def data_file(network: Graph, path: Path, external_data: bool | None = None) -> Path | None:
    """Weights go to `<path>.data` if they were external or are too large for one file, unless told otherwise."""
    if external_data is None:
        external_data = network.source.format == "onnx" and bool(network.source.data_files)
    external = external_data or sum(tensor.nbytes for tensor in network.weights.values()) > INLINE_BYTES
    return path.with_name(f"{path.name}.data") if external else None


def write(network: Graph, path: Path, data: Path | None = None, *, overwrite: bool, **options: object) -> list[Path]:
    refuse_options("ONNX", options.keys() - {"external_data"})  # `data_file` has dealt with that one
    network = _with_metadata(network.piece(), metadata(network))
    network.require_complete("exported")
    bulk = bulk_weights(network)
    if data is None:
        with atomic(path, overwrite=overwrite) as (file,):
            _write_inline(to_proto(network, without=bulk), bulk, file)
        return [path]

    # Runtimes read sizes and scales from inside the model only, so the short vectors stay there.
    bulk |= {name: w for name, w in network.weights.items() if len(w.shape) > 1 and w.size and w.dtype.kind == "f"}
    with atomic(data, path, overwrite=overwrite) as (weights_file, file):
        model = to_proto(network, without=bulk)
        for name, tensor in bulk.items():
            model.graph.initializer.append(_write_external(name, tensor, weights_file, data.name))
        file.write(model.SerializeToString())
    return [path, data]


def _with_metadata(network: Graph, entries: dict[str, str]) -> Graph:
    header = onnx.ModelProto()
    header.CopyFrom(network.header)
    others = [(entry.key, entry.value) for entry in header.metadata_props if entry.key not in entries]
    del header.metadata_props[:]
    for key, value in (*others, *(entry for entry in entries.items() if entry[1])):
        header.metadata_props.add(key=key, value=value)
    return network.derive(header=header)


def _write_inline(model: onnx.ModelProto, bulk: dict[str, Tensor], file: BinaryIO) -> None:
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    headers = []
    for name, tensor in bulk.items():
        header = tensor_header(name, tensor).SerializeToString() + prefix(RAW_DATA, tensor.nbytes)
        headers.append(prefix(INITIALIZER, len(header) + tensor.nbytes) + header)
    size = len(graph) + sum(map(len, headers)) + sum(tensor.nbytes for tensor in bulk.values())
    file.write(model.SerializeToString() + prefix(GRAPH, size) + graph)
    pairs = zip(headers, bulk.values(), strict=True)
    _write_all(chain.from_iterable(chain([memoryview(header)], _values(tensor)) for header, tensor in pairs), file)


def _write_external(name: str, tensor: Tensor, file: BinaryIO, location: str) -> onnx.TensorProto:
    if tensor.nbytes >= PAGE:  # a runtime can map aligned data instead of copying it
        file.write(bytes(-file.tell() % PAGE))
    header = tensor_header(name, tensor)
    header.data_location = header.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": tensor.nbytes}.items():
        header.external_data.add(key=key, value=str(value))
    _write_all(_values(tensor), file)
    return header


def _values(tensor: Tensor) -> Iterator[memoryview]:
    return (piece.reshape(-1).view(np.uint8).data for piece in tensor.pieces())


def _write_all(chunks: Iterable[memoryview], file: BinaryIO) -> None:
    """Folding a piece takes about as long as writing one, so a second thread writes while the next is folded.

    The chunks are gathered in a few buffers that take turns, since new memory costs more than that copy.
    """

    def write_out(batch: BytesIO) -> BytesIO:
        file.write(batch.getbuffer()[: batch.tell()])
        batch.seek(0)
        return batch

    with ThreadPoolExecutor(1) as writer:
        underway: deque[Future[BytesIO]] = deque()
        batch = BytesIO()
        for chunk in chunks:
            batch.write(chunk)
            if batch.tell() >= BATCH_BYTES:
                underway.append(writer.submit(write_out, batch))
                batch = underway.popleft().result() if len(underway) > 2 else BytesIO()
        for write in underway:
            write.result()
    write_out(batch)
