"""ncnn's .param and .bin files: their parsers, the lowerings in `ops`, a reader and a writer."""

from foldviz.formats.ncnn.reader import read, role
from foldviz.formats.ncnn.writer import write

__all__ = ["read", "role", "write"]
