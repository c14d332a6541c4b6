"""OpenVINO's IR, an .xml and a .bin file: a `reader`, and the lowerings in `ops`."""

from foldviz.formats.openvino.reader import read, role

__all__ = ["read", "role"]
