"""Lowering: expressing a source format's layers in ONNX operators. All readers but ONNX's and PyTorch's use this kit.

A reader opens each layer on a `LayoutBuilder`, and has a `Context` run the function for its type from a
`LoweringTable`. The layers that formats have in common are in `pointwise`, `channelwise`, `windows` and `shaping`.
"""

from foldviz.formats.lowering.builder import LayoutBuilder
from foldviz.formats.lowering.context import Context, Lowering, LoweringTable
from foldviz.formats.lowering.errors import Unsupported
from foldviz.formats.lowering.values import Value, floats, integers

__all__ = ["Context", "LayoutBuilder", "Lowering", "LoweringTable", "Unsupported", "Value", "floats", "integers"]
