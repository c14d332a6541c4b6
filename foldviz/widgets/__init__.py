"""The explorer: `actions` change a `state`, the `frame` and the `panels` read it, and `explorer` is its widget."""

from foldviz.widgets.explorer import Explorer, explore

__all__ = ["Explorer", "explore"]
