"""Caffe's prototxt and caffemodel files."""

from foldviz.formats.caffe.reader import read, role
from foldviz.formats.caffe.writer import write

__all__ = ["read", "role", "write"]
