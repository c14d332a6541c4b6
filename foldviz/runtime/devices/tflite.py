"""TFLite models on LiteRT. Tensors are known by their index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from foldviz.runtime.devices.worker import Array, Run


def prepare(paths: Sequence[str], inputs: Sequence[int], keys: Sequence[int]) -> Run:
    interpreter = Interpreter(
        paths[0],
        experimental_preserve_all_tensors=True,
        # A delegate leaves garbage in the tensors that it takes over.
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    details = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    shapes: list[tuple[int, ...]] = []

    def run(values: Sequence[Array]) -> list[Array]:
        if shapes != (given := [x.shape for x in values]):
            for index, shape in zip(inputs, given, strict=True):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            shapes[:] = given
        interpreter.reset_all_variables()  # a recurrent layer would keep the last sample's state
        for index, x in zip(inputs, values, strict=True):
            interpreter.set_tensor(index, _quantised(x, details[index]))
        interpreter.invoke()
        return [_real(interpreter.get_tensor(key), details[key]) for key in keys]

    return run


def _quantised(x: Array, tensor: dict[str, Any]) -> Array:
    (scale, zero), dtype = tensor["quantization"], np.dtype(tensor["dtype"])
    if scale and dtype.kind in "iu":
        x = np.clip(np.rint(x / np.float32(scale)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(x, dtype, order="C")


def _real(q: Array, tensor: dict[str, Any]) -> Array:
    scale, zero = tensor["quantization"]
    return np.subtract(q, zero, dtype=np.float32) * np.float32(scale) if scale and q.dtype.kind in "iu" else q
