"""Reading an ncnn pair into a `Graph`. Every blob gets a batch axis of 1, which ncnn's lack."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.deployed import Declared, Operator, ProgramReader
from foldviz.formats.files.signatures import require_downloaded
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, Role, given_for
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.ncnn import param, weights
from foldviz.formats.ncnn.ops import LOWERINGS
from foldviz.formats.ncnn.param import Line
from foldviz.formats.ncnn.source import NcnnSource
from foldviz.graph import Graph, Shape

HINTS = ("30", "31")  # a layer's shapes, and the optimisations that it must not get
_KEEPING_CHANNELS = ("Split", "Padding", "Pooling", "Pooling1D", "Interp", "BinaryOp", "BatchNorm", "Scale", "Bias")


def role(path: Path, head: bytes) -> Role | None:
    if re.match(rb"(\xef\xbb\xbf)?\s*7767517\s", head):
        return "definition"
    is_bin = path.suffix.lower() == ".bin" and not path.with_suffix(".xml").exists()
    return "weights" if is_bin and any(path.parent.glob("*.param")) else None


def read(definition: Path, weights_file: Path | None, inputs: Inputs) -> Graph:
    lines = param.parse(definition, definition.read_text("utf-8-sig", errors="replace"))
    try:
        if not weights_file:
            return lowered(lines, weights.placeholders(lines), inputs, definition)
        require_downloaded(weights_file)
        stored = weights.parse(weights_file, weights_file.read_bytes(), lines)
        return lowered(lines, stored, inputs, definition, weights_file)
    except MALFORMED as error:
        raise BadFile(definition, f"a layer's options are no valid sizes ({error}). {EXPORT_AGAIN}") from error


def lowered(lines: Sequence[Line], stored: Sequence[weights.Stored], inputs: Inputs, *paths: Path) -> Graph:
    declared = {blob: Declared(blob) for line in lines for blob in line.outputs}
    starts = [line for line in lines if line.kind == "Input"]
    for line in starts:
        blob = line.outputs[0]
        given = given_for(blob, inputs, len(starts) == 1)
        declared[blob] = _input(line, lines, given.shape if given else None)
    for line, arrays in zip(lines, stored, strict=True):
        if "output_scale" in arrays and len(paths) > 1:
            declared[line.outputs[0]] = Declared(line.outputs[0], scale=1 / arrays["output_scale"].array().item())
    reader = ProgramReader(paths[0].stem, LOWERINGS, declared)
    reader.feed([line.outputs[0] for line in starts], {})
    operators = [
        Operator(x.name, x.kind, x.inputs, x.outputs, {k: v for k, v in x.options.items() if k not in HINTS}, arrays)
        for x, arrays in zip(lines, stored, strict=True)
        if x.kind != "Input"
    ]
    read = {blob for line in lines for blob in line.inputs}
    ends = [blob for op in operators if op.inputs for blob in op.outputs if blob not in read]
    reader.lower(operators, ends)
    source = NcnnSource(lines=lines, stored=stored, has_weights=len(paths) > 1 or not any(stored), has_open_sizes=True)
    return reader.finish(ends, source, *paths)


def _input(line: Line, lines: Sequence[Line], given: Shape | None) -> Declared:
    """ncnn takes any shape. The caller's goes first, if the first layer takes it, and then the file's hint."""
    blob, hint = line.outputs[0], [size for key in ("2", "11", "1", "0") if (size := line.options.get(key, 0)) > 0]
    layer, blobs = None, {blob}
    for reader in lines:
        if not blobs.isdisjoint(reader.inputs):
            if reader.kind not in _KEEPING_CHANNELS:
                layer = reader
                break
            blobs.update(reader.outputs)
    kind, options = (layer.kind, layer.options) if layer else ("", {})
    shape: Shape = (1, None) if kind in ("InnerProduct", "Embed") else (1, None, None, None)
    if convolution := kind.startswith("Convolution") and "6" in options:
        kernel = [options["1"], *(options.get(key, options["1"]) for key in ("11", "21"))]
        kernel = kernel[: 1 if "1D" in kind else 3 if "3D" in kind else 2]
        shape = (1, int(options["6"] * options.get("7", 1) // options["0"] // np.prod(kernel)), *[None] * len(kernel))
    elif kind in ("Gemm", "LSTM", "GRU", "RNN", "MultiHeadAttention", "LayerNorm"):
        shape = (1, None, None)
    for sizes in (given and given[1:], hint):
        if sizes and (not convolution or (len(sizes) == len(shape) - 1 and sizes[0] in (shape[1], None))):
            shape = (1, shape[1] if convolution else sizes[0], *sizes[1:])
            break
    return Declared(blob, shape, np.dtype(np.int32 if kind == "Embed" else np.float32))
