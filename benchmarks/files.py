"""The benchmark's models and data, made on first use. Usage: python -m benchmarks.files FOLDER NAME...

A name is a network, perhaps with its size (chain-1800) or with a change (resnet50-onnxslim), or images-COUNT[-SIZE].
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import foldviz as fv
from benchmarks import networks
from foldviz.telemetry import disable_openvino_telemetry


def images(count, size=224):
    return np.random.default_rng(0).standard_normal((count, 3, size, size), np.float32)


def slimmed(original, path):
    import onnxslim

    onnxslim.slim(str(original), str(path))


def quantised(original, path):
    """By ONNX Runtime's quantiser, which calibrates on the images that the comparison uses."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    batches = ({"image": image[None]} for image in images(8))

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    quantize_static(make(original.with_stem(f"{original.stem}-onnxslim")), path, Reader(), per_channel=True)


def faulty(original, path):
    net = fv.load(original)
    norms = [node.label for node in net.nodes if node.op == "BatchNormalization"]
    fv.fold(fv.mistakes.plant(net, "mean-not-subtracted", norms[len(norms) // 2])).save(path, allow_inexact=True)


def for_openvino(original, path):
    disable_openvino_telemetry()
    import openvino as ov

    ov.save_model(ov.convert_model(original), path)


def for_mnn(original, path):
    import _tools  # the mnnconvert program would upload a log

    _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(original), "--MNNModel", str(path)])


def folded(original, path):
    fv.fold(fv.load(original)).save(path)


CHANGES = {"folded": folded, "onnxslim": slimmed, "int8": quantised, "faulty": faulty}
CONVERTERS = {".xml": for_openvino, ".mnn": for_mnn}


def make(path):
    kind, *details = path.stem.split("-")
    if path.exists():
        return path
    if kind == "images":
        np.save(path, images(*map(int, details)))
    elif path.suffix in CONVERTERS:
        CONVERTERS[path.suffix](make(path.with_suffix(".onnx")), path)
    elif details and details[0] in CHANGES:
        CHANGES[details[0]](make(path.with_stem(kind)), path)
    elif kind == "minilm":
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    else:
        getattr(networks if hasattr(networks, kind) else fv.examples, kind)(*map(int, details)).save(path)
    return path


if __name__ == "__main__":
    for name in sys.argv[2:]:
        make(Path(sys.argv[1], name))
