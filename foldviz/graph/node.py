"""One operator of a network, and the layer of the source format that it came from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import onnx

from foldviz.graph.port import Port
from foldviz.text import printable

OPAQUE = "foldviz.opaque"  # the domain of layers that are drawn and written back, but never run or folded across
_SCALARS = {onnx.AttributeProto.INT: "i", onnx.AttributeProto.FLOAT: "f"}  # these are read far more often than others


class Attributes(Mapping[str, Any]):
    """An operator's attributes as Python values. They stay encoded until read, and so are written back unchanged."""

    __slots__ = ("protos",)

    def __init__(self, protos: Sequence[onnx.AttributeProto] = ()) -> None:
        self.protos = protos

    def updated(self, **values: Any) -> "Attributes":
        """A copy with these values set. None removes one."""
        kept = [proto for proto in self.protos if proto.name not in values]
        return Attributes(kept + [_encode(name, value) for name, value in values.items() if value is not None])

    def get(self, name: str, default: Any = None) -> Any:
        for proto in self.protos:
            if proto.name == name:
                scalar = _SCALARS.get(proto.type)
                return getattr(proto, scalar) if scalar else _decode(onnx.helper.get_attribute_value(proto))
        return default

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name: object) -> bool:
        return any(proto.name == name for proto in self.protos)

    def __iter__(self) -> Iterator[str]:
        return (proto.name for proto in self.protos)

    def __len__(self) -> int:
        return len(self.protos)

    def __repr__(self) -> str:
        return repr(dict(self))


def _encode(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = onnx.numpy_helper.from_array(value)
    elif isinstance(value, list | tuple) and all(type(item) is int for item in value):
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    return onnx.helper.make_attribute(name, value)


def _decode(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, onnx.TensorProto) and value.data_location != onnx.TensorProto.EXTERNAL:
        return onnx.numpy_helper.to_array(value)
    return [_decode(item) for item in value] if isinstance(value, list) else value


@dataclass(frozen=True, slots=True)
class Layer:
    """A layer as its own format names it. All the nodes that it was lowered to are drawn as one box."""

    name: str  # unique within a network
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, slots=True)
class Body:
    """A subgraph of an If, Loop or Scan. Its nodes are those of the network whose `scope` is this one's."""

    attribute: str
    scope: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    name: str = ""
    doc_string: str = ""


class Node(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Node names are unique in a network, and so are tensor names, across all scopes. An absent operand is ""."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Attributes = Attributes()
    domain: str = ""
    scope: str = ""
    bodies: tuple[Body, ...] = ()
    layer: Layer | None = None
    group: tuple[str, ...] = ()  # the function calls, name scopes or section around it, outermost first
    fused_into: str = ""  # for an activation: the node whose box it has joined
    absorbed: tuple[str, ...] = ()  # the labels of the layers that were folded into it
    origin: onnx.NodeProto | None = None  # carries its doc string and metadata

    @property
    def label(self) -> str:
        """The name that users know it by."""
        return self.layer.name if self.layer else self.name

    @property
    def kind(self) -> str:
        """Its type, in the source format's words."""
        return self.layer.kind if self.layer else "BatchNorm" if self.is_op("BatchNormalization") else self.op

    @property
    def title(self) -> str:
        return printable(f"{self.kind} '{self.label}'")

    def replaced(self, **fields: Any) -> "Node":
        return msgspec.structs.replace(self, **fields)

    def is_op(self, *ops: str) -> bool:
        """Whether it is one of these standard operators, and no namesake from another domain."""
        return self.op in ops and not self.domain

    def operand(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""

    def reads(self) -> tuple[str, ...]:
        """Its inputs, and the results of its bodies."""
        if not self.bodies:
            return self.inputs
        return self.inputs + tuple(port.name for body in self.bodies for port in body.outputs)

    def __repr__(self) -> str:
        return f"<Node {self.title}: {self.inputs} → {self.outputs}>"
