"""MNN. Tensors are known by their names. Only the engine is imported: the package's tools upload a log."""

from collections.abc import Sequence
from typing import Any

import _mnncengine as mnn
import numpy as np

from foldviz.runtime.devices.worker import Array, Run

WINOGRAD_MEMORY_LEVEL = 3  # at 0, this hint holds back Winograd convolution, which costs float32 three digits


def prepare(paths: Sequence[str], inputs: Sequence[str], keys: Sequence[str]) -> Run:
    interpreter = mnn.Interpreter(paths[0])
    interpreter.setSessionHint(WINOGRAD_MEMORY_LEVEL, 0)
    session = interpreter.createSession({"precision": "high", "saveTensors": tuple(keys)})
    fed = interpreter.getSessionInputAll(session)

    def run(values: Sequence[Array]) -> list[Array]:
        given = [(fed[name], x) for name, x in zip(inputs, values, strict=True) if name in fed]
        if any(tensor.getShape() != x.shape for tensor, x in given):
            for tensor, x in given:
                interpreter.resizeTensor(tensor, x.shape)
            interpreter.resizeSession(session)
        for tensor, x in given:
            tensor.copyFrom(_host(tensor, np.asarray(x, np.float32 if x.dtype.kind == "f" else np.int32, order="C")))
        if code := interpreter.runSession(session):  # as for an operator that it lacks; the outputs are then zeros
            raise RuntimeError(f"its run ends with error {code}")
        results = interpreter.getSessionOutputAll(session)
        return [_read(results[key]) for key in keys]

    return run


def _host(tensor: Any, *values: Array) -> Any:
    """A tensor of the same shape, whose channels are not packed in fours."""
    channels_last = tensor.getDimensionType() == mnn.Tensor_DimensionType_Tensorflow
    layout = mnn.Tensor_DimensionType_Tensorflow if channels_last else mnn.Tensor_DimensionType_Caffe
    return mnn.Tensor(tensor.getShape(), tensor.getDataType(), *values, layout)


def _read(tensor: Any) -> Array:
    host = _host(tensor)
    tensor.copyToHostTensor(host)
    return np.array(host.getNumpyData()).reshape(tensor.getShape())
