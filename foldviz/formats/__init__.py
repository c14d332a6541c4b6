"""One reader, and where there is one a writer, per format. All of them meet in `Graph`."""

from foldviz.formats.loading import load
from foldviz.formats.registry import save

__all__ = ["load", "save"]
