"""Matching: which layers and tensors of two models belong together, by structure or, for a recording, by value."""

from foldviz.drift.matching.boundaries import Boundary
from foldviz.drift.matching.by_structure import StructureMatching
from foldviz.drift.matching.canonical_graph import CanonicalGraph
from foldviz.drift.matching.matching import LinearPair, Matching, Pins

__all__ = ["Boundary", "CanonicalGraph", "LinearPair", "Matching", "Pins", "StructureMatching"]
