"""The operators that make constants, which an init net consists of."""

import math

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.caffe2.netdef import Caffe2Op
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.graph import Placeholder, Tensor
from foldviz.limits import MAX_ELEMENTS, require_within
from foldviz.text import shape_text

DTYPES = {1: "float32", 2: "int32", 5: "bool", 6: "uint8", 7: "int8", 9: "int16", 10: "int64", 12: "float16"}
DTYPES[13] = "float64"
_FLOAT, _INT64 = 1, 10
_GIVEN = {"": "float32", "Double": "float64", "Bool": "bool", "Int": "int32", "Int16": "int16", "Int64": "int64"}
GIVEN = {f"GivenTensor{word}Fill": dtype for word, dtype in _GIVEN.items()}
RANDOM = frozenset(("XavierFill", "MSRAFill", "GaussianFill", "UniformFill"))
_MOST_REPEATED = 2**24  # one number repeated more often is no trained weight, and would fill memory when folded


def is_fill(op: Caffe2Op) -> bool:
    return not op.inputs and bool(op.outputs) and (op.kind in GIVEN or op.kind in RANDOM or op.kind == "ConstantFill")


def filled(op: Caffe2Op) -> Tensor:
    """A fill's tensor. A random one gives a placeholder."""
    try:
        shape = tuple(op.args.get("shape", ()))
        if not all(type(size) is int and size >= 0 for size in shape) or len(shape) > 9:
            raise ValueError(f"its shape is {shape}")
        require_within(f"The size of {op.outputs[0]!r}", math.prod(size or 1 for size in shape), MAX_ELEMENTS)
        if op.kind in RANDOM or (op.kind == "ConstantFill" and math.prod(shape) > _MOST_REPEATED):
            return Placeholder(shape)
        if op.kind == "ConstantFill":
            value = op.args.get("value", 0.0)
            dtype = DTYPES[op.args.get("dtype", _INT64 if isinstance(value, int) else _FLOAT)]
            return Tensor(np.broadcast_to(np.array(value, dtype).reshape(()), shape))
        dtype = DTYPES[op.args.get("dtype", _FLOAT)] if op.kind == "GivenTensorFill" else GIVEN[op.kind]
        values = np.asarray(op.args.get("values", []), dtype)
        if values.size != math.prod(shape):
            raise ValueError(f"it has {values.size:,} values for the shape {shape_text(shape)}")
        return Tensor(values.reshape(shape))
    except MALFORMED as error:
        raise BadGraph(f"the {op.kind} of {op.outputs[0]!r} is damaged: {error}. {EXPORT_AGAIN}") from error
