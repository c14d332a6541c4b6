"""ONNX files."""

from foldviz.formats.onnx.reader import from_proto, read, role
from foldviz.formats.onnx.writer import write

__all__ = ["from_proto", "read", "role", "write"]
