"""The benchmark's models and data, made on first use. Usage: python -m benchmarks.files FOLDER NAME..."""

import sys
from pathlib import Path

import numpy as np

import foldviz as fv
from foldviz.graph import Builder
from foldviz.telemetry import disable_openvino_telemetry


def residual_chain(nodes):
    """Blocks of Conv, BatchNorm, Add and Relu."""
    rng, builder = np.random.default_rng(0), Builder("chain")
    x = builder.input("x", (1, 8, 8, 8))
    for _ in range(nodes // 4):
        y = builder.add("Conv", x, rng.normal(0, 0.002, (8, 8, 3, 3)).astype("f"), kernel_shape=[3, 3], pads=[1] * 4)
        gamma, variance = rng.uniform(0.5, 1.5, (2, 8)).astype("f")
        beta, mean = rng.normal(0, 0.01, (2, 8)).astype("f")
        x = builder.add(
            "Relu", builder.add("Add", x, builder.add("BatchNormalization", y, gamma, beta, mean, variance))
        )
    return fv.load(builder.build([x]))


def make(path):
    kind, _, size = path.stem.partition("-")
    if path.exists():
        return
    if kind == "chain":
        residual_chain(int(size)).save(path)
    elif kind == "images":
        np.save(path, np.random.default_rng(0).standard_normal((int(size), 3, 224, 224), np.float32))
    elif path.suffix == ".xml":
        disable_openvino_telemetry()
        import openvino as ov

        make(original := path.with_suffix(".onnx"))
        ov.save_model(ov.convert_model(original), path)
    elif path.suffix == ".mnn":
        import _tools  # the mnnconvert program would upload a log

        make(original := path.with_suffix(".onnx"))
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(original), "--MNNModel", str(path)])
    elif size == "onnxslim":
        import onnxslim

        make(original := path.with_stem(kind))
        onnxslim.slim(str(original), str(path))
    else:
        getattr(fv.examples, kind)().save(path)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        make(Path(sys.argv[1], name))
