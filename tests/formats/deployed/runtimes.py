"""The files that the real converters made, and skipping where a runtime is not installed."""

import os
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from foldviz.runtime.devices.extras import PACKAGES

FILES = {"tflite": "model_float32.tflite", "ncnn": "model.ncnn.param", "openvino": "model.xml", "mnn": "model.mnn"}


def require(runtime):
    if not find_spec(PACKAGES[runtime]) and not os.environ.get("CI"):
        pytest.skip(f"needs the {runtime} extra")


def converted(folder, network, runtime, name=None):
    """The paths of the original and of its twin."""
    require(runtime)
    with zipfile.ZipFile(Path(__file__).with_name("converted.zip")) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(f"{network}/")])
    return folder / network / "model.onnx", folder / network / (name or FILES[runtime])
