"""Drawing graphs: `layout/` places the boxes, `svg/` draws them, and `viewer/` shows them in a notebook or a page."""

from foldviz.drawing.drawing import Drawing, draw

__all__ = ["Drawing", "draw"]
