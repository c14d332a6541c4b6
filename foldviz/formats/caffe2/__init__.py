"""Caffe2's predict and init nets, binary or text: their parsers, the lowerings in `ops`, and a reader."""

from foldviz.formats.caffe2.reader import read, role

__all__ = ["read", "role"]
