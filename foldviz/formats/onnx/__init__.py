"""ONNX files: a reader and a writer that both keep large weights out of protobuf."""

from foldviz.formats.onnx.reader import from_proto, read, role
from foldviz.formats.onnx.writer import data_file, write

__all__ = ["data_file", "from_proto", "read", "role", "write"]
