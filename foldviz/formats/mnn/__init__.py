"""MNN models: the part of their `schema` that foldviz needs, a `reader`, and the lowerings in `ops`."""

from foldviz.formats.mnn.reader import read, role

__all__ = ["read", "role"]
