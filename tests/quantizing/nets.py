"""Networks whose channels have very different ranges, and ONNX Runtime's quantiser as it comes."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from tests.networks import Model, run_ort

F = np.float32
C = 8
SPREAD = np.geomspace(0.02, 3, C).astype(F)
ACTIVATIONS = {
    "relu": lambda m, x: m.op("Relu", x),
    "relu6": lambda m, x: m.op("Clip", x, F(0), F(6)),
    "hardswish": lambda m, x: m.op("HardSwish", x),
    "silu": lambda m, x: m.op("Mul", x, m.op("Sigmoid", x)),
    "mish": lambda m, x: m.op("Mul", x, m.op("Tanh", m.op("Softplus", x))),
    "spelt hardswish": lambda m, x: m.op("Div", m.op("Mul", x, m.op("Clip", m.op("Add", x, F(3)), F(0), F(6))), F(6)),
}


def spreading(m, x, inputs):
    """A convolution and a BatchNorm that gives its channels the ranges of SPREAD."""
    y = m.op("Conv", x, m.random(C, inputs, 3, 3) / F(3 * inputs**0.5), pads=[1] * 4)
    return m.op("BatchNormalization", y, SPREAD, SPREAD / 4, np.zeros(C, F), np.ones(C, F))


def gathering(m, x, outputs=6, copies=1):
    """A convolution to which the narrow channels matter as much as the wide ones."""
    weight = m.random(outputs, C * copies, 1, 1) / np.tile(SPREAD, copies)[:, None, None] / F(3)
    return m.op("Conv", x, weight, m.random(outputs) / 8)


def activated(name):
    return lambda m, x: gathering(m, ACTIVATIONS[name](m, spreading(m, x, 3)))


def _pooled(m, x):
    return gathering(m, m.op("MaxPool", m.op("Relu", spreading(m, x, 3)), kernel_shape=[2, 2]))


def _joined(m, x):
    return gathering(m, m.op("Concat", *(m.op("Relu", spreading(m, x, 3)) for _ in range(2)), axis=1), copies=2)


def _residual(m, x):
    y = m.op("Relu", spreading(m, x, 3))
    return gathering(m, m.op("Add", y, spreading(m, gathering(m, y), 6)))


def _excited(m, x):
    y = m.op("Relu", spreading(m, x, 3))
    squeezed = m.op("Relu", gathering(m, m.op("ReduceMean", y, axes=[2, 3]), 4))
    return gathering(m, m.op("Mul", y, m.op("HardSigmoid", m.conv(squeezed, 4, C))))


def _normed(m, x):
    tokens = m.op("MatMul", m.op("Reshape", x, np.array([0, -1, 8])), m.random(8, C))
    y = m.op("LayerNormalization", tokens, SPREAD, SPREAD / 4)
    return m.op("Add", *(m.op("MatMul", y, m.random(C, 6) / SPREAD[:, None]) for _ in range(2)))


STRUCTURES = {name: activated(name) for name in ACTIVATIONS} | {
    "pool": _pooled,
    "concat": _joined,
    "residual": _residual,
    "squeeze-and-excite": _excited,
    "norm": _normed,
}


def built(structure, samples=96, **options):
    """The model, inputs to calibrate on, and others to measure on."""
    m = Model(**options)
    y = (STRUCTURES.get(structure) or structure)(m, m.input(samples, 3, 8, 8, dynamic=True))
    return m.proto(y), m.feeds["x1"], m.random(32, 3, 8, 8)


def error(model, reference, x):
    name = reference.graph.input[0].name
    actual, expected = (run_ort(each, {name: x})[0] for each in (model, reference))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class _Reader:
    def __init__(self, name, x):
        self.rest = ({name: x[start : start + 16]} for start in range(0, len(x), 16))

    def get_next(self):
        return next(self.rest, None)


def quantize_static(model, x, **options):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        options.setdefault("activation_type", quantization.QuantType.QUInt8)
        quantization.quantize_static(source, target, _Reader(model.graph.input[0].name, x), **options)
        return onnx.load(target)
