"""The optional package that each device runtime comes in."""

from importlib.util import find_spec

from foldviz.errors import FoldvizError

TITLES = {"tflite": "LiteRT", "ncnn": "ncnn", "openvino": "OpenVINO", "mnn": "MNN"}
PACKAGES = {"tflite": "ai_edge_litert", "ncnn": "ncnn", "openvino": "openvino", "mnn": "MNN"}


def require_extra(runtime: str) -> None:
    # A folder of models that is named after the runtime is found too, but has no origin.
    if not (spec := find_spec(PACKAGES[runtime])) or not spec.origin:
        raise FoldvizError(f'This model needs {TITLES[runtime]}. Install it with: pip install "foldviz[{runtime}]"')
