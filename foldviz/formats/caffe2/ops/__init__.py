"""Caffe2's operators in ONNX's. Importing a module here enters its lowerings in the table."""

from foldviz.formats.caffe2.ops import arithmetic, movement, windows  # noqa: F401
from foldviz.formats.caffe2.ops.call import LOWERINGS, TUNING, Call, require_understood

__all__ = ["LOWERINGS", "TUNING", "Call", "require_understood"]
