"""Networks as pictures: SVG, PNG, Graphviz, and the viewer that notebooks and reports share."""

from foldviz.drawing.drawing import Drawing, draw

__all__ = ["Drawing", "draw"]
