"""`Graph`: one immutable graph of ONNX operators that every format is lowered to.

`Builder` makes a graph. To change one, write into a `Draft(Editor(graph))` and take its `graph()`, or its `edit()` for
the editor to apply and undo. `shapes` infers shapes, and `affine` and `channel_maps` hold the per-channel algebra.
"""

from foldviz.graph.builder import Builder
from foldviz.graph.draft import Draft
from foldviz.graph.edit import Edit
from foldviz.graph.editor import Editor
from foldviz.graph.graph import Graph, Source
from foldviz.graph.node import OPAQUE, Attributes, Body, Layer, Node
from foldviz.graph.port import Port, Shape
from foldviz.graph.tensor import Array, Placeholder, Tensor

__all__ = [
    "OPAQUE",
    "Array",
    "Attributes",
    "Body",
    "Builder",
    "Draft",
    "Edit",
    "Editor",
    "Graph",
    "Layer",
    "Node",
    "Placeholder",
    "Port",
    "Shape",
    "Source",
    "Tensor",
]
