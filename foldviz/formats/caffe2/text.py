"""Reading a NetDef in protobuf's text format."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from foldviz.errors import BadFile
from foldviz.formats.caffe2.netdef import MESSAGES, Net, to_net, to_op, walk
from foldviz.graph import Array
from foldviz.limits import MAX_NESTING, MAX_NODES, MAX_TEXT_BYTES, require_within

_COMMENT_OR_STRING = r"""#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_MARKS = re.compile(rf"{_COMMENT_OR_STRING}|(?P<field>\b(?:op|input|type)\b)|(?P<open>[{{<])|(?P<close>[}}>])")
_TYPE = re.compile(r"""type\s*:\s*["'](\w*)""")
_VALUES = re.compile(r'name: "values"((?:\s++floats: [-+.\de]++){64,}+)(?=\s*})')
_FIELDS = "name|type|num_workers|external_input|external_output|device_option|arg|op"
_START = re.compile(rf"(?:\s|#.*)*+(?:{_FIELDS})\s*[:{{<]")


def recognises(head: bytes) -> bool:
    """A Caffe prototxt starts alike, but has no `op`."""
    text = head.decode("utf-8-sig", errors="replace")
    return bool(_START.match(text)) and any(depth == 0 and mark[0] == "op" for depth, mark in _fields(text))


def kinds(path: Path) -> Iterator[tuple[str, bool]]:
    """Each operator's type and whether it has inputs, as far as the file can be followed."""
    with path.open("rb") as file:
        text = file.read(MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
    text, kind, has_inputs = _VALUES.sub("", text), "", False
    for depth, mark in _fields(text):
        if depth == 0 and kind:
            yield kind, has_inputs
            kind, has_inputs = "", False
        elif depth == 1 and mark[0] == "input":
            has_inputs = True
        elif depth == 1 and (found := _TYPE.match(text, mark.start())):
            kind = found[1]
    if kind:
        yield kind, has_inputs


def parse(path: Path) -> Net:
    require_within("The size of a net in text, in bytes,", path.stat().st_size, MAX_TEXT_BYTES)
    message, arrays = MESSAGES["NetDef"](), dict[str, Array]()

    def lifted(match: re.Match[str]) -> str:
        """Long lists of weights go to numpy, which parses them many times faster. The lines keep their numbers."""
        try:
            arrays[key := f"values {len(arrays)}"] = np.array(match[1].split()[1::2], np.float32)
        except ValueError:
            return match[0]
        return f'name: "{key}"' + "\n" * match[1].count("\n")

    try:
        text_format.Merge(_VALUES.sub(lifted, _read(path)), message, max_recursion_depth=6 * MAX_NESTING)
    except text_format.ParseError as error:
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))[:200].rstrip(".")
        problem = f"this Caffe2 net cannot be parsed: {cause}. Correct it, or export the net again."
        raise BadFile(path, problem, error.GetLine()) from error
    require_within("The number of operators", len(message.op), MAX_NODES)
    net = to_net(message, list(map(to_op, message.op)))
    for op in walk(net.ops):
        for key in arrays.keys() & op.args:
            del op.args[key]
            op.args["values"] = arrays[key]
    return net


def line_of(path: Path, index: int) -> int | None:
    """The line where the operator of this index starts."""
    text = _read(path)
    starts = (mark.start() for depth, mark in _fields(text) if depth == 0 and mark[0] == "op")
    return next((text.count("\n", 0, start) + 1 for start in islice(starts, index, None)), None)


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")


def _fields(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Each `op`, `input` and `type` field, with the number of messages around it."""
    depth = 0
    for mark in _MARKS.finditer(text):
        depth += (mark.lastgroup == "open") - (mark.lastgroup == "close")
        if mark.lastgroup == "field":
            yield depth, mark
