"""Caffe's prototxt and caffemodel files: their parsers, the lowerings in `ops`, a reader and a writer."""

from foldviz.formats.caffe.reader import read, role
from foldviz.formats.caffe.writer import write

__all__ = ["read", "role", "write"]
