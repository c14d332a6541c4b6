"""Reading a binary NetDef. Weights are taken straight from the bytes, which is many times faster than protobuf."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from foldviz.errors import BadFile
from foldviz.formats.caffe2.netdef import MESSAGES, Caffe2Op, Net, to_net, to_op
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.protobuf.wire import BYTES, FIXED32, VARINT, Buffer, WireError, fields, varint
from foldviz.graph import Array
from foldviz.limits import MAX_NODES, require_within

_NAME, _OP = 1, 2  # of a NetDef
_INPUT, _OUTPUT, _TYPE, _ARG = 1, 2, 4, 5  # of an OperatorDef
_VALUES = b"\x0a\x06values"
_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_FLOAT_TAG = 5 << 3 | FIXED32


def recognises(head: bytes) -> bool:
    """Whether the first operator has a type. A V1 caffemodel starts alike, but has a number where `arg` would be."""
    seen: dict[int, int] = {}
    with suppress(WireError, IndexError):  # the head can end anywhere
        position = 0
        if head[0] == _NAME << 3 | BYTES:
            position = sum(varint(head, 1))
        if head[position] != _OP << 3 | BYTES:
            return False
        length, start = varint(head, position + 1)
        for number, kind, _, value, stop in fields(head, start, start + length):
            seen[number] = kind
            if number == _TYPE and not head[value:stop].replace(b"_", b"").isalnum():
                return False
    return seen.get(_TYPE) == BYTES and seen.get(_ARG) != VARINT and BYTES in (seen.get(_INPUT), seen.get(_OUTPUT))


def kinds(path: Path) -> Iterator[tuple[str, bool]]:
    """Each operator's type and whether it has inputs, as far as the file goes. No weights are read."""
    buffer = _mapped(path)
    with suppress(WireError, IndexError):
        position = 0
        while position < len(buffer):
            # The last operator of a file that is cut short still tells its type.
            number, _, _, start, position = next(fields(buffer, position, 2**63))
            has_inputs = False
            for inner, _, _, value, stop in fields(buffer, start, position) if number == _OP else ():
                has_inputs |= inner == _INPUT
                if inner == _TYPE:
                    yield buffer[value:stop].decode(errors="replace"), has_inputs
                    break


def parse(path: Path) -> Net:
    buffer, rest, ops = _mapped(path), [], []
    try:
        for number, kind, start, value, stop in fields(buffer, 0, len(buffer)):
            if (number, kind) == (_OP, BYTES):
                ops.append(_op(buffer, value, stop))
                require_within("The number of operators", len(ops), MAX_NODES)
            else:
                rest.append(buffer[start:stop])
        return to_net(MESSAGES["NetDef"].FromString(b"".join(rest)), ops)
    except WireError as error:
        raise BadFile(path, f"this Caffe2 net is cut short or damaged: {error}. {EXPORT_AGAIN}") from error
    except DecodeError as error:
        problem = f"this Caffe2 net is damaged, or nested too deeply, at operator {len(ops) + 1:,}."
        raise BadFile(path, f"{problem} {EXPORT_AGAIN}") from error


def _mapped(path: Path) -> Buffer:
    """The mapping lasts only while the file is read: all values are copied out of it."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _op(buffer: Buffer, start: int, end: int) -> Caffe2Op:
    for number, _, begin, value, stop in fields(buffer, start, end) if end - start > 2048 else ():
        if number == _ARG and (values := _floats(buffer, value, stop)) is not None:
            op = to_op(MESSAGES["OperatorDef"].FromString(buffer[start:begin] + buffer[stop:end]))
            op.args["values"] = values
            return op
    return to_op(MESSAGES["OperatorDef"].FromString(buffer[start:end]))


def _floats(buffer: Buffer, start: int, end: int) -> Array | None:
    """The argument's numbers, if it is `values` and holds nothing but floats, each behind its own tag."""
    count, spare = divmod(end - start - len(_VALUES), _FLOAT.itemsize)
    if spare or count < 1 or buffer[start : start + len(_VALUES)] != _VALUES:
        return None
    records = np.frombuffer(buffer, _FLOAT, count, start + len(_VALUES))
    return records["value"].copy() if (records["tag"] == _FLOAT_TAG).all() else None
