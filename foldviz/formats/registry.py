"""The formats that foldviz knows: their names, their extensions and their packages."""

from importlib import import_module
from typing import cast

from foldviz.formats.interface import Format, Role

NAMES = {"onnx": "ONNX", "caffe": "Caffe", "darknet": "Darknet", "paddle": "Paddle", "caffe2": "Caffe2"}
# The extensions of the files that each writer makes, in the order that it takes them.
WRITTEN = {"onnx": (".onnx",), "caffe": (".prototxt", ".caffemodel"), "darknet": (".cfg", ".weights")}
# A file's content decides its role. These names only tell a model's damaged file from an unrelated one beside it.
USUAL_NAMES: dict[str, dict[Role, tuple[str, ...]]] = {
    "onnx": {"model": ("*.onnx",)},
    "caffe": {"definition": ("*.prototxt",), "weights": ("*.caffemodel",)},
    "darknet": {"definition": ("*.cfg",), "weights": ("*.weights",)},
    "paddle": {"definition": ("*.pdmodel", "__model__", "*.json"), "weights": ("*.pdiparams", "__params__")},
    "caffe2": {"definition": ("*predict*.pb*",), "weights": ("*init_net*.pb*", "*init.pb*")},
}


def module(name: str) -> Format:
    return cast(Format, import_module(f"foldviz.formats.{name}"))
