"""`Graph`: one immutable graph of ONNX operators that every format is lowered to."""

from foldviz.graph.builder import Builder
from foldviz.graph.editor import Edit, Editor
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
