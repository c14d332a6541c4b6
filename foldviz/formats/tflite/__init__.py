"""TensorFlow Lite (LiteRT) models: a `reader` on the runtime's own schema, `dilations`, and the lowerings in `ops`."""

from foldviz.formats.tflite.reader import read, role

__all__ = ["read", "role"]
