"""Reading an .mnn file into a `Graph`. Tensors are known by their names."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.deployed import Declared, Operator, ProgramReader
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, Role
from foldviz.formats.lowering import Value
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.mnn import schema
from foldviz.formats.mnn.ops import LOWERINGS, NHWC, TYPES
from foldviz.graph import Array, Graph, Tensor
from foldviz.runtime.devices.source import DeployedSource

HALF = 19  # the code of float16, whose bytes a blob keeps as uint8s
LAYOUTS = ("NCHW", "NHWC", "NC4HW4")
_INDICES = ("dims", "pads", "outPads", "axis", "dim", "slicePoints", "squeezeDims", "coeff", "external")


def role(path: Path, head: bytes) -> Role | None:
    """The file has no signature. Its root is a table that lists operators and tensors, and the list comes first."""
    root = int.from_bytes(head[:4], "little")
    if not 24 <= root <= 64 or root % 4 or len(head) < 128:
        return None
    start = root - int.from_bytes(head[root : root + 4], "little")
    size, _, *fields = struct.unpack_from("<10H", head, start) if 4 <= start <= root - 20 else (0, 0)
    return "model" if size == root - start and fields[3] and fields[7] else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    try:
        net = schema.net(definition.read_bytes())
        operators = [_operator(op, net["tensorName"]) for op in net["oplists"]]
        if any(op.options.get("external") for op in operators):
            raise BadFile(definition, "its weights lie in a file of their own. Convert it without --saveExternalData.")
        declared = {name: Declared(name) for name in net["tensorName"]}
        reader, fed = ProgramReader(definition.stem, LOWERINGS, declared), []
        for op in operators:
            if op.kind == "Input":
                shape = tuple(size if size > 0 else None for size in op.options.get("dims", ()))
                fed.append((name := str(op.outputs[0]), LAYOUTS[op.options["dformat"]]))
                declared[name] = Declared(name, shape, np.dtype(TYPES[op.options["dtype"]]))
            elif op.kind in ("Const", "TrainableParam"):
                reader.values[op.outputs[0]] = Value(op.name, Tensor(_blob(op)))
    except (*MALFORMED, struct.error, MemoryError) as error:
        raise BadFile(definition, f"this MNN model is damaged or cut short. {EXPORT_AGAIN}") from error
    read = {name for op in operators for name in op.inputs}
    ends = net.get("outputName") or [name for op in operators if op.inputs for name in op.outputs if name not in read]
    reader.feed([name for name, _ in fed], inputs, fed)
    reader.lower([op for op in _with_layouts(operators) if op.kind not in ("Input", "Const", "TrainableParam")], ends)
    channels_last = any(op.options.get("dformat") == NHWC for op in operators)
    return reader.finish(ends, DeployedSource("mnn", channels_last=channels_last), definition)


def _with_layouts(operators: Sequence[Operator]) -> Iterator[Operator]:
    """A tensor has its first operand's layout, unless its operator sets one. Each change of layout is told which."""
    channels_last: set[Any] = set()
    for op in operators:
        inherited = bool(op.inputs) and op.inputs[0] in channels_last
        stated = next((op.options[key] for key in ("dest", "dformat", "dataFormat") if key in op.options), None)
        channels_last.update(op.outputs if (inherited if stated is None else stated == NHWC) else ())
        yield replace(op, options={**op.options, "fromNHWC": inherited}) if "dest" in op.options else op


def _operator(op: dict[str, Any], names: list[str]) -> Operator:
    kind = schema.KINDS.get(op["type"], f"operator {op['type']}")
    fields = schema.parameters(kind, op.get("main"))
    stored = {key: x for key, x in fields.items() if isinstance(x, np.ndarray) and key not in _INDICES and x.size}
    options = {key: np.asarray(x).tolist() for key, x in fields.items() if key not in stored}
    inputs, outputs = (
        [names[i] if i >= 0 else None for i in op.get(key, ())] for key in ("inputIndexes", "outputIndexes")
    )
    return Operator(op.get("name") or (outputs and outputs[0]) or kind, kind, inputs, outputs, options, stored)


def _blob(op: Operator) -> Array:
    values: Array = next(iter(op.stored.values()), np.zeros(0, TYPES.get(op.options["dataType"], "f4")))
    values = values.view(np.float16) if op.options["dataType"] == HALF else values
    return values.reshape(op.options.get("dims", ()) if values.size else op.options.get("dims") or 0)
