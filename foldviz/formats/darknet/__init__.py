"""Darknet's cfg and weights files, as the AlexeyAB fork reads them."""

from foldviz.formats.darknet.reader import read, role
from foldviz.formats.darknet.writer import write

__all__ = ["read", "role", "write"]
