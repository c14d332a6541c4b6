"""Recognising files that foldviz cannot load, so that the error says what they are."""

import re
from pathlib import Path

from foldviz.errors import BadFile

_FROM_PYTORCH = "Build the module in Python and pass it to fv.load(module, inputs=example), or export it to ONNX."
# What takes the place of a file that was never really downloaded.
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model. Fetch the real file with `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml[^>]*>\s*<(error|html|!doctype))": (
        "this is a web page, not a model. Download the file again through its raw or download link."
    ),
}


def _recorded(what: str, how: str) -> str:
    return f"this is {what}, which foldviz cannot run. {how}, and compare the original with that recording."


_RKNN = _recorded(
    "an RKNN model", "Record its activations with rknn.accuracy_analysis(inputs, target=...), save them in an .npz file"
)
_CORE_ML = _recorded(
    "a Core ML model",
    "On a Mac, convert it with its layers' results as further outputs, record what predict() gives in an .npz file",
)
_BY_SUFFIX = {".rknn": _RKNN, **dict.fromkeys((".mlmodel", ".mlpackage", ".mlmodelc"), _CORE_ML)}
_SIGNATURES = _FAILED_DOWNLOADS | {
    rb"PK\x03\x04.{26}[^/]{0,255}/(data\.pkl|data/|\.data/|version|byteorder)|\x80[\x02-\x05]": (
        f"this is a PyTorch checkpoint or another pickle, which foldviz never opens. {_FROM_PYTORCH}"
    ),
    rb'.{4}\0{4}\{"': f"this is a safetensors file, which holds weights but no graph. {_FROM_PYTORCH}",
    rb"\x89HDF|PK\x03\x04.{26}(metadata|config)\.json": (
        "this is a Keras or another HDF5 model. Load it in Keras and call model.export('m.onnx', format='onnx')."
    ),
    rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,255}\.npy": "this holds NumPy arrays, not a model. Pass it as the inputs.",
    rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|.{257}ustar": "this is an archive. Unpack it, and load the model inside.",
    rb"ftrt|ptrt": _recorded(
        "a TensorRT engine",
        "Record its activations with `polygraphy run model.onnx --trt --trt-outputs mark all --save-inputs inputs.json "
        "--save-outputs outputs.json`",
    ),
    rb"RKNN": _RKNN,
    rb"[^\0]*\bbase_lr\s*:": ("this is a Caffe solver, which holds training settings. Load the prototxt of its net."),
    rb"\xdd\x85\x76\x00": "this is an ncnn definition in binary. Give the .param file that ncnn2mem made it from.",
}


def failed_download(head: bytes) -> str | None:
    return _message(_FAILED_DOWNLOADS, head)


def refuse_closed_format(path: Path) -> None:
    """Core ML's files start as any protobuf does, and its packages are folders, so these go by their names."""
    if (problem := _BY_SUFFIX.get(path.suffix.lower())) and path.exists():
        raise BadFile(path, problem)


def require_downloaded(path: Path) -> None:
    """For a file of raw values, where any bytes would pass for weights."""
    with path.open("rb") as file:
        if problem := failed_download(file.read(512)):
            raise BadFile(path, problem)


def describe_unknown(path: Path, head: bytes) -> str:
    """The cause and the remedy, for a file that no format claims."""
    if not head.strip():
        return "the file is empty. Download or export it again."
    if message := _message(_SIGNATURES, head):
        return message
    if path.name == "saved_model.pb" or b"\x12\x0bPlaceholder" in head:
        return "this is a TensorFlow model. Convert it to ONNX with tf2onnx."
    return (
        "this is no ONNX, Caffe, Darknet, Paddle, Caffe2, TFLite, ncnn, OpenVINO or MNN model, or its start is "
        "damaged. Check the path, or download or export the file again."
    )


def _message(signatures: dict[bytes, str], head: bytes) -> str | None:
    return next((message for signature, message in signatures.items() if re.match(signature, head, re.DOTALL)), None)
