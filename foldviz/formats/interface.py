"""The formats that foldviz knows, and what the package of each has to provide."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from foldviz.errors import FoldvizError
from foldviz.graph import Graph, Port

Role = Literal["model", "definition", "weights"]
Inputs = Mapping[str, Port]  # what the caller said of the inputs; one given without a name has the name ""
EXPORT_AGAIN = "Download or export the model again."

NAMES = {"onnx": "ONNX", "caffe": "Caffe", "darknet": "Darknet", "paddle": "Paddle", "caffe2": "Caffe2"}
NAMES |= {"tflite": "TFLite", "ncnn": "ncnn", "openvino": "OpenVINO", "mnn": "MNN"}
RAW_WEIGHTS = ("ncnn", "openvino")  # nothing in their .bin files says what they are
# The extensions of the files that each writer makes, in the order that it takes them.
WRITTEN = {"onnx": (".onnx",), "caffe": (".prototxt", ".caffemodel"), "darknet": (".cfg", ".weights")}
WRITTEN |= {"ncnn": (".param", ".bin")}
# A file's content decides its role. These names only tell a model's damaged file from an unrelated one beside it.
USUAL_NAMES: dict[str, dict[Role, tuple[str, ...]]] = {
    "onnx": {"model": ("*.onnx",)},
    "caffe": {"definition": ("*.prototxt",), "weights": ("*.caffemodel",)},
    "darknet": {"definition": ("*.cfg",), "weights": ("*.weights",)},
    "paddle": {"definition": ("*.pdmodel", "__model__", "*.json"), "weights": ("*.pdiparams", "__params__")},
    "caffe2": {"definition": ("*predict*.pb*",), "weights": ("*init_net*.pb*", "*init.pb*")},
    "tflite": {"model": ("*.tflite",)},
    "ncnn": {"definition": ("*.param",), "weights": ("*.bin",)},
    "openvino": {"definition": ("*.xml",), "weights": ("*.bin",)},
    "mnn": {"model": ("*.mnn",)},
}


class Format(Protocol):
    """What the package `foldviz.formats.<name>` exports. Only those in `WRITTEN` have `write`."""

    def role(self, path: Path, head: bytes) -> Role | None:
        """What a file is to this format, judged by its content; `head` is its start. None for any other file."""

    def read(self, definition: Path, weights: Path | None, inputs: Inputs) -> Graph: ...

    def write(self, network: Graph, *paths: Path, overwrite: bool, **options: Any) -> list[Path]:
        """Write atomically, and return the files written."""


def module(name: str) -> Format:
    return cast(Format, import_module(f"foldviz.formats.{name}"))


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**16)


def given_for(name: str, inputs: Inputs, only: bool) -> Port | None:
    """What the caller said of this input. A shape without a name applies if this is the `only` input."""
    return inputs.get(name) or (inputs.get("") if only else None)


def with_notes(network: Graph, *notes: str) -> Graph:
    return network.derive(source=replace(network.source, notes=(*notes, *network.source.notes)))


def refuse_options(format_name: str, unknown: Collection[str]) -> None:
    if unknown:
        raise FoldvizError(f"Saving as {format_name} takes no option {min(unknown)}=. Leave it out.")
