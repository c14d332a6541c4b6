"""Networks and data to try foldviz on."""

from foldviz.examples.embedded import CLASSES, files, samples, tiny

__all__ = ["CLASSES", "files", "samples", "tiny"]
