"""Reading a ProgramDesc: the protobuf message in a .pdmodel or __model__ file."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from foldviz.errors import BadFile
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.paddle.program import BOOKKEEPING, PaddleOp, Program, Variable
from foldviz.formats.protobuf.messages import message_classes, text_of
from foldviz.limits import MAX_NODES, require_within

START = re.compile(rb"\x0a[\x80-\xff]{0,4}[\0-\x7f]\x08\0\x10\xff{9}\x01")  # a block with index 0 and parent -1
MESSAGES = message_classes(
    "paddle",
    {
        "Program": {"blocks": (1, "repeated Block")},
        "Block": {"vars": (3, "repeated Var"), "ops": (4, "repeated Op")},
        "Var": {"name": (1, "bytes"), "type": (2, "VarType"), "persistable": (3, "bool")},
        "VarType": {"kind": (1, "int32"), "dense": (3, "Dense")},
        "Dense": {"tensor": (1, "TensorDesc")},
        "TensorDesc": {"dtype": (1, "int32"), "dims": (2, "repeated int64")},
        "Op": {
            "inputs": (1, "repeated Slot"),
            "outputs": (2, "repeated Slot"),
            "kind": (3, "bytes"),
            "attrs": (4, "repeated Attr"),
        },
        "Slot": {"name": (1, "bytes"), "variables": (2, "repeated bytes")},
        "Attr": {
            "name": (1, "bytes"),
            "kind": (2, "int32"),
            "int": (3, "int32"),
            "float": (4, "float"),
            "string": (5, "bytes"),
            "ints": (6, "repeated int32"),
            "floats": (7, "repeated float"),
            "bool": (10, "bool"),
            "bools": (11, "repeated bool"),
            "long": (13, "int64"),
            "longs": (15, "repeated int64"),
            "doubles": (16, "repeated double"),
            "variable": (17, "repeated bytes"),
            "variables": (18, "repeated bytes"),
            "double": (19, "double"),
            "scalar": (20, "Scalar"),
            "scalars": (21, "repeated Scalar"),
        },
        "Scalar": {"bool": (2, "bool"), "long": (3, "int64"), "double": (4, "double")},
    },
)
DTYPES = {0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"}
DTYPES |= {20: "uint8", 21: "int8"}
_DENSE = 7
_SINGLE = {0: "int", 1: "float", 6: "bool", 9: "long", 15: "double"}
_LISTS = {3: "ints", 4: "floats", 7: "bools", 11: "longs", 12: "doubles"}
_STRING, _VARIABLE, _VARIABLES, _SCALAR, _SCALARS = 2, 13, 14, 16, 17
_RESULT_ORDER = {b"Out": 0, b"Output": 0, b"Y": 0, b"State": 1, b"Indices": 1}


def parse(path: Path) -> Program:
    blocks = _blocks(path)
    program = Program(is_pir=False)
    for block in reversed(blocks):
        program.variables.update((text_of(v.name), declared(v.type.dense.tensor)) for v in block.vars if _is_dense(v))
    program.parameters.extend(_parameters(blocks))
    require_within("The number of operators", len(blocks[0].ops), MAX_NODES)
    ends: dict[str, list[tuple[int, str]]] = {"feed": [], "fetch": []}
    for op in map(_op, blocks[0].ops):
        if op.kind in ends:
            column, names = op.attrs.get("col"), op.outputs if op.kind == "feed" else op.reads()
            ends[op.kind] += [(column if isinstance(column, int) else 0, name) for name in names]
        else:
            program.ops.append(op)
    program.inputs.extend(name for _, name in sorted(ends["feed"]))
    program.outputs.update((name, name) for _, name in sorted(ends["fetch"]))
    return program


def parameter_names(path: Path) -> list[str]:
    return _parameters(_blocks(path))


def declared(tensor: Any) -> Variable:
    return Variable.of(DTYPES.get(tensor.dtype), tensor.dims)


def _blocks(path: Path) -> Any:
    try:
        blocks = MESSAGES["Program"].FromString(path.read_bytes()).blocks
    except DecodeError as error:
        raise BadFile(path, f"this Paddle program is cut short or damaged. {EXPORT_AGAIN}") from error
    if not blocks:
        raise BadFile(path, f"this Paddle program is empty. {EXPORT_AGAIN}")
    return blocks


def _parameters(blocks: Any) -> list[str]:
    return sorted({text_of(v.name) for block in blocks for v in block.vars if v.persistable and _is_dense(v)})


def _is_dense(variable: Any) -> bool:
    return bool(variable.type.kind == _DENSE)


@lru_cache(maxsize=1024)
def _option(raw: bytes) -> str:
    """An attribute's name, or nothing if it is bookkeeping."""
    return "" if BOOKKEEPING.match(name := text_of(raw)) else name


def _op(op: Any) -> PaddleOp:
    inputs: dict[str | int, list[str]] = {
        text_of(slot.name): list(map(text_of, slot.variables)) for slot in op.inputs if slot.variables
    }
    attrs = {}
    for attr in op.attrs:
        if not (name := _option(attr.name)):
            continue
        if attr.kind in (_VARIABLE, _VARIABLES):  # since 2.4, an attribute can stand for a tensor
            inputs[name] = list(map(text_of, (*attr.variable, *attr.variables)))
        elif (value := _value(attr)) is not None:
            attrs[name] = value
    slots = sorted(op.outputs, key=lambda slot: _RESULT_ORDER.get(slot.name, 2))
    outputs = [text_of(name) for slot in slots for name in slot.variables]
    kind = text_of(op.kind) or "?"
    return PaddleOp(kind, outputs[0] if outputs else kind, inputs, outputs, attrs)


def _value(attr: Any) -> Any:
    if attr.kind in _SINGLE:
        return getattr(attr, _SINGLE[attr.kind])
    if attr.kind in _LISTS:
        return list(getattr(attr, _LISTS[attr.kind]))
    if attr.kind in (_SCALAR, _SCALARS):
        scalars = [s.double or s.long or s.bool for s in (attr.scalars if attr.kind == _SCALARS else [attr.scalar])]
        return scalars if attr.kind == _SCALARS else scalars[0]
    return text_of(attr.string) if attr.kind == _STRING else None
