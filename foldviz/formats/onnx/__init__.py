"""ONNX files."""

from foldviz.formats.onnx.reader import from_proto, read, role
from foldviz.formats.onnx.writer import data_file, write

__all__ = ["data_file", "from_proto", "read", "role", "write"]
