"""The name, number type and shape of a tensor that flows through a graph."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from foldviz.text import shape_text

Shape = tuple[int | str | None, ...]  # each size is a number, a symbol, or unknown
MADE_UP = "unk__"  # how inference starts the symbols of sizes that have no name
KNOWN_TYPES = frozenset(onnx.helper.get_all_tensor_dtypes())


class Port:
    """A view of ONNX's own description, which so survives whole, sequences and maps included."""

    def __init__(self, proto: onnx.ValueInfoProto) -> None:
        self.proto = proto

    @classmethod
    def of(cls, name: str, dtype: DTypeLike | None = None, shape: Sequence[int | str | None] | None = None) -> "Port":
        if dtype is None:
            return cls(onnx.ValueInfoProto(name=name))
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return cls(onnx.helper.make_tensor_value_info(name, code, shape))

    def renamed(self, name: str) -> "Port":
        return Port(onnx.ValueInfoProto(name=name, type=self.proto.type if self.proto.HasField("type") else None))

    @property
    def name(self) -> str:
        return self.proto.name

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None if it is unknown, or if the value is no tensor."""
        code = self.proto.type.tensor_type.elem_type
        return onnx.helper.tensor_dtype_to_np_dtype(code) if code in KNOWN_TYPES else None

    @cached_property
    def shape(self) -> Shape | None:
        """None if even the rank is unknown."""
        return _sizes(self.proto.type.SerializeToString(), made_up=False)

    @cached_property
    def symbolic(self) -> Shape | None:
        """The shape with inference's own symbols for the sizes that have no name. Equal symbols are equal sizes."""
        return _sizes(self.proto.type.SerializeToString(), made_up=True)

    @staticmethod
    def size_of(dim: onnx.TensorShapeProto.Dimension, made_up: bool = False) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        symbol = dim.dim_param  # some exporters write a question mark for any size
        named = isinstance(symbol, str) and symbol not in ("", "?") and (made_up or not symbol.startswith(MADE_UP))
        return symbol if named else None

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype} {shape_text(self.shape)}"


UNKNOWN = Port.of("")


@lru_cache(4096)
def nameless(dtype: np.dtype[Any] | None, shape: Shape | None) -> Port:
    """The one port that all tensors of this type share."""
    return UNKNOWN if dtype is None else of_type(Port.of("", dtype, shape).proto.type.SerializeToString())


@lru_cache(4096)
def of_type(encoded_type: bytes) -> Port:
    return Port(onnx.ValueInfoProto(type=onnx.TypeProto.FromString(encoded_type)))


@lru_cache(4096)  # networks repeat their shapes, and reading one from protobuf is slow
def _sizes(encoded_type: bytes, made_up: bool) -> Shape | None:
    tensor = onnx.TypeProto.FromString(encoded_type).tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple([size if (size := dim.dim_value) > 0 else Port.size_of(dim, made_up) for dim in tensor.shape.dim])
