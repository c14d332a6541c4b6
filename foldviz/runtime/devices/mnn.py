"""MNN. Tensors are known by their names. The package's `tools`, which upload a log, are never imported."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from MNN import expr, nn

from foldviz.runtime.devices.worker import Array, Run

WINOGRAD_MEMORY_LEVEL = 3  # at 0, this hint holds back Winograd convolution, which costs float32 two digits


def prepare(paths: Sequence[str], inputs: Sequence[tuple[str, str]], keys: Sequence[str]) -> Run:
    """Each input comes with its layout. A module, unlike a session, also runs loops and recurrent layers."""
    manager = nn.create_runtime_manager(({"precision": "high"},))
    manager.set_hint(WINOGRAD_MEMORY_LEVEL, 0)
    module = nn.load_module_from_file(paths[0], [name for name, _ in inputs], list(keys), runtime_manager=manager)

    def run(values: Sequence[Array]) -> list[Array]:
        results = module.forward([_variable(x, layout) for x, (_, layout) in zip(values, inputs, strict=True)])
        if len(results or ()) != len(keys):  # it raises nothing for an operator that it lacks
            raise RuntimeError("it gives no results")
        return [_array(result) for result in results]

    return run


def _variable(x: Array, layout: str) -> Any:
    dtype, kind = (np.float32, expr.float) if x.dtype.kind == "f" else (np.int32, expr.int)
    plain = expr.const(
        np.asarray(x, dtype, order="C"), list(x.shape), expr.NHWC if layout == "NHWC" else expr.NCHW, kind
    )
    return expr.convert(plain, expr.NC4HW4) if layout == "NC4HW4" else plain


def _array(variable: Any) -> Array:
    if variable.data_format == expr.NC4HW4:  # channels packed in fours
        variable = expr.convert(variable, expr.NCHW)
    return np.array(variable.read() if variable.size else (), None if variable.size else np.float32).reshape(
        variable.shape
    )
