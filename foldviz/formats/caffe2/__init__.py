"""Caffe2 models: a predict net and an init net, binary or text."""

from foldviz.formats.caffe2.reader import read, role

__all__ = ["read", "role"]
