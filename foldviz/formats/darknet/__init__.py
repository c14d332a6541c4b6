"""Darknet's cfg and weights files, as the AlexeyAB fork reads them: parsers, `ops`, a reader and a writer."""

from foldviz.formats.darknet.reader import read, role
from foldviz.formats.darknet.writer import write

__all__ = ["read", "role", "write"]
