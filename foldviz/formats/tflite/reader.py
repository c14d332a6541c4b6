"""Reading a .tflite file into a `Graph`."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.deployed import Declared, Grid, Operator, ProgramReader
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, Role
from foldviz.formats.lowering import Value
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.tflite.dilations import with_dilations
from foldviz.formats.tflite.ops import LOWERINGS
from foldviz.graph import Graph, Tensor
from foldviz.graph.names import Names
from foldviz.runtime.devices.extras import require_extra
from foldviz.runtime.devices.source import DeployedSource

_TYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1", 10: "f8", 12: "u8", 15: "u4", 16: "u2"}


def role(path: Path, head: bytes) -> Role | None:
    return "model" if head[4:8] == b"TFL3" else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    require_extra("tflite")
    from ai_edge_litert import schema_py_generated as schema

    content = definition.read_bytes()
    kinds = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    try:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        main = model.subgraphs[0]
        reader = ProgramReader(definition.stem, LOWERINGS, declared := _declared(model), channels_last=True)
        for index, tensor in enumerate(main.tensors):
            if value := _constant(reader, tensor, declared[index], model.buffers[tensor.buffer], content):
                reader.values[index] = value
        operators = [_operator(op, model.operatorCodes[op.opcodeIndex], kinds, declared) for op in main.operators or ()]
        fed, outputs = _indices(main.inputs, declared), _indices(main.outputs, declared)
    except (*MALFORMED, struct.error, MemoryError) as error:
        raise BadFile(definition, f"this TFLite model is damaged or cut short. {EXPORT_AGAIN}") from error
    reader.feed(fed, inputs)
    reader.lower(with_dilations(operators, outputs, reader.values), outputs)
    return reader.finish(outputs, DeployedSource("tflite", channels_last=True), definition)


def _declared(model: Any) -> dict[int, Declared]:
    """Inputs and outputs have their signature's names. A fused tensor's name lists all its parts; the first is kept."""
    signatures = [each for each in model.signatureDefs or () if each.subgraphIndex == 0][:1]
    public = {end.tensorIndex: end.name for each in signatures for end in (*(each.inputs or ()), *(each.outputs or ()))}
    declared, names = {}, Names()
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        name = (public.get(index) or tensor.name or b"tensor").decode(errors="replace").partition(";")[0]
        sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        shape = None if sizes is None or not len(sizes) else tuple(int(size) if size >= 0 else None for size in sizes)
        dtype, grid, steps = np.dtype(_TYPES.get(tensor.type, "u1")), None, tensor.quantization
        if steps and steps.scale is not None and len(steps.scale) and dtype.kind in "iu":
            zero = np.zeros(1) if steps.zeroPoint is None else np.asarray(steps.zeroPoint)
            axis = steps.quantizedDimension if len(shape or ()) > 1 else 0
            grid = Grid(np.asarray(steps.scale), zero.astype(dtype), axis)
        real = np.dtype(np.float32) if grid or dtype == np.float16 else dtype
        declared[index] = Declared(names.claim(name), shape, real, grid)
    return declared


def _constant(reader: ProgramReader, tensor: Any, declared: Declared, buffer: Any, content: bytes) -> Value | None:
    shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
    data = buffer.data
    if buffer.offset > 1:  # large weights lie behind the flatbuffer
        data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    if data is None or not len(data):
        empty = tensor.isVariable or not math.prod(shape)
        return Value(declared.name, Tensor(np.broadcast_to(np.zeros((), declared.dtype), shape))) if empty else None
    if tensor.type not in _TYPES or tensor.sparsity:  # no lowering takes these bytes, so their reader is opaque
        return Value(declared.name, Tensor(data))
    value = Value(declared.name, Tensor(data.view(_TYPES[tensor.type]).reshape(shape)))
    return reader.builder.on_grid(value, declared.grid) if declared.grid else value


def _operator(op: Any, code: Any, kinds: dict[int, str], declared: dict[int, Declared]) -> Operator:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    kind = code.customCode.decode(errors="replace") if code.customCode else kinds.get(number, f"operator {number}")
    options = {
        k: v.tolist() if hasattr(v, "tolist") else v for k, v in getattr(op.builtinOptions, "__dict__", {}).items()
    }
    inputs = [None if index < 0 else int(index) for index in (() if op.inputs is None else op.inputs)]
    outputs = _indices(op.outputs, declared)
    return Operator(declared[outputs[0]].name if outputs else kind, kind, inputs, outputs, options)


def _indices(vector: Any, declared: dict[int, Declared]) -> list[int]:
    indices = [] if vector is None else list(map(int, vector))
    if not declared.keys() >= set(indices):
        raise LookupError("no such tensor")
    return indices
