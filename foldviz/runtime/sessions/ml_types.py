"""The number types that ONNX Runtime computes with, but neither takes from numpy nor hands to it.

These are the ones of ml_dtypes: bfloat16, and the 8, 4 and 2-bit types.
"""

import ctypes
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from foldviz.graph import Array, Port
from foldviz.graph.proto import is_plain

_USER_DEFINED = 2  # numpy's `isbuiltin` for a type that another library added
ML_TYPES = {
    f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype
    for code in onnx.helper.get_all_tensor_dtypes()
    if (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)).isbuiltin == _USER_DEFINED
}


def ml_types(ports: Sequence[ort.NodeArg]) -> dict[str, np.dtype[Any]]:
    """Those of a session's inputs or outputs that have such a type."""
    for port in ports:
        if "(tensor" in port.type and any(name in port.type for name in ML_TYPES):
            raise NotImplementedError(f"ONNX Runtime cannot exchange a {port.type} with Python.")
    return {port.name: ML_TYPES[port.type] for port in ports if port.type in ML_TYPES}


def ort_value(array: Array) -> ort.OrtValue:
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_plain(array.dtype):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.asarray(array, order="C"), code)
    packed = onnx.numpy_helper.from_array(array).raw_data
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, code)
    ctypes.memmove(value.data_ptr(), packed, value.tensor_size_in_bytes())
    return value


def cast_outputs(model: onnx.ModelProto, names: Container[str]) -> None:
    """Make these outputs float32, which holds every value of those types."""
    for output in model.graph.output:
        if output.name in names:
            wide = f"{output.name} (as float32)"
            model.graph.node.append(onnx.helper.make_node("Cast", [output.name], [wide], to=onnx.TensorProto.FLOAT))
            output.CopyFrom(Port.of(wide, np.float32).proto)
