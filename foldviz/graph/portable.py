"""A graph in the form in which it is sent to other processes."""

from foldviz.graph.graph import Graph, Source
from foldviz.graph.node import Attributes


def portable(graph: Graph) -> Graph:
    """Without the views into a parsed file, which cannot be pickled, and without what only a writer needs."""
    nodes = (node.replaced(attrs=Attributes(list(node.attrs.protos)), origin=None, layer=None) for node in graph.nodes)
    return graph.derive(nodes=tuple(nodes), source=Source(graph.source.format, graph.source.paths))
