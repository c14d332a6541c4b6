"""Caffe2's NetDef message, and the plain form that both of its encodings are read into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.protobuf.messages import message_classes, text_of

MESSAGES = message_classes(
    "caffe2",
    {
        "NetDef": {
            "name": (1, "bytes"),
            "op": (2, "repeated OperatorDef"),
            "type": (3, "bytes"),
            "num_workers": (4, "int32"),
            "device_option": (5, "DeviceOption"),
            "arg": (6, "repeated Argument"),
            "external_input": (7, "repeated bytes"),
            "external_output": (8, "repeated bytes"),
        },
        "OperatorDef": {
            "input": (1, "repeated bytes"),
            "output": (2, "repeated bytes"),
            "name": (3, "bytes"),
            "type": (4, "bytes"),
            "arg": (5, "repeated Argument"),
            "device_option": (6, "DeviceOption"),
            "engine": (7, "bytes"),
            "control_input": (8, "repeated bytes"),
            "is_gradient_op": (9, "bool"),
            "debug_info": (10, "bytes"),
            "domain": (11, "bytes"),
            "op_version": (12, "int64"),
        },
        "Argument": {
            "name": (1, "bytes"),
            "f": (2, "float"),
            "i": (3, "int64"),
            "s": (4, "bytes"),
            "floats": (5, "repeated float"),
            "ints": (6, "repeated int64"),
            "strings": (7, "repeated bytes"),
            "n": (8, "NetDef"),
            "nets": (9, "repeated NetDef"),
        },
        # Nothing in it changes a result, but text files spell its fields, under the names of several versions.
        "DeviceOption": {
            "device_type": (1, "int32"),
            "device_id": (2, "int32"),
            "random_seed": (3, "uint32"),
            "node_name": (4, "bytes"),
            "numa_node_id": (5, "int32"),
            "extra_info": (6, "repeated bytes"),
            "cuda_gpu_id": (102, "int32"),
            "hip_gpu_id": (103, "int32"),
        },
    },
)


@dataclass(frozen=True, slots=True)
class Caffe2Op:
    kind: str
    name: str  # its own if it has one, or else that of its first result
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    args: dict[str, Any]  # a list of floats is an array, and a subnet is a tuple of Ops
    engine: str = ""

    def subnets(self) -> dict[str, tuple["Caffe2Op", ...]]:
        return {name: value for name, value in self.args.items() if isinstance(value, tuple)}


@dataclass(frozen=True, slots=True)
class Net:
    name: str
    ops: tuple[Caffe2Op, ...]
    inputs: tuple[str, ...]  # data and weights alike
    outputs: tuple[str, ...]


def walk(ops: Sequence[Caffe2Op]) -> Iterator[Caffe2Op]:
    """Every operator, each ahead of those in its subnets."""
    for op in ops:
        yield op
        for subnet in op.subnets().values():
            yield from walk(subnet)


def written_within(op: Caffe2Op) -> list[str]:
    """The blobs that an operator's subnets write."""
    return list(dict.fromkeys(name for net in op.subnets().values() for inner in walk(net) for name in inner.outputs))


def to_net(message: Any, ops: Sequence[Caffe2Op]) -> Net:
    inputs, outputs = (tuple(map(text_of, names)) for names in (message.external_input, message.external_output))
    return Net(text_of(message.name), tuple(ops), inputs, outputs)


def to_op(message: Any) -> Caffe2Op:
    kind, outputs = text_of(message.type) or "?", tuple(map(text_of, message.output))
    name = text_of(message.name) or next(filter(None, outputs), kind)
    args = {text_of(argument.name): _value(argument) for argument in message.arg}
    return Caffe2Op(kind, name, tuple(map(text_of, message.input)), outputs, args, text_of(message.engine))


def _value(argument: Any) -> Any:
    """No tag says which field is set. An argument with none is an empty list."""
    for field, value in argument.ListFields():
        match field.name:
            case "f" | "i":
                return value
            case "s":
                return text_of(value)
            case "floats":
                return np.array(value, np.float32)
            case "ints":
                return list(value)
            case "strings":
                return list(map(text_of, value))
            case "n":
                return tuple(map(to_op, value.op))
    return []


def inline_scopes(ops: Sequence[Caffe2Op]) -> list[list[Caffe2Op]]:
    """Each operator without the Do and CreateScope that brew wraps subnets in, so that every blob has one name."""
    workspaces = {name for op in walk(ops) if op.kind == "CreateScope" for name in op.outputs}
    numbers = count()

    def inline(op: Caffe2Op, outer: Callable[[str], str]) -> Iterator[Caffe2Op]:
        if op.kind == "Do":
            bound, suffix = _bindings(op, outer), f"#{next(numbers)}"  # an unbound blob is local
            for inner in op.subnets().get("net", ()):
                yield from inline(inner, lambda name: bound.get(name, name + suffix))
        elif op.kind != "CreateScope":
            inputs, outputs = (tuple(outer(x) for x in ends if x not in workspaces) for ends in (op.inputs, op.outputs))
            subnets = {k: tuple(x for each in net for x in inline(each, outer)) for k, net in op.subnets().items()}
            name = op.name if op.name not in workspaces else op.kind
            yield replace(op, name=name, inputs=inputs, outputs=outputs, args=op.args | subnets)

    return [list(inline(op, str)) for op in ops]


def _bindings(op: Caffe2Op, outer: Callable[[str], str]) -> dict[str, str]:
    """The last input and the last output are the workspace itself."""
    blobs = (*op.inputs[:-1], *op.outputs[:-1])
    try:
        pairs = zip(op.args.get("inner_blobs", ()), op.args.get("outer_blobs_idx", ()), strict=True)
        return {inner: outer(blobs[index]) for inner, index in pairs}
    except MALFORMED as error:
        raise BadGraph(f"Do '{op.name}' binds blobs that it does not have. {EXPORT_AGAIN}") from error
