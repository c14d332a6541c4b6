"""The rows of a comparison: one for each matched layer, and one for each that has no partner."""

from collections.abc import Sequence
from typing import NamedTuple

from foldviz.drift.blocks.block import Block
from foldviz.drift.matching.boundaries import Boundary
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.drift.measuring.statistics import ErrorStatistics
from foldviz.graph import Node
from foldviz.text import counted

LAYER_COLUMNS = ("name", "kind", "converted_name", "error", "expected", "own_error", "suspect", "cosine", "sqnr")


class LayerDrift:
    """A matched layer, with the BatchNorm and activation behind it, measured at its result over all the data."""

    def __init__(self, models: ModelPair, own: Block, name: str, block: Block) -> None:
        self._bench, self._own = models, own
        self.block = block  # the layer alone; or with its neighbours, where a fold moved a map between them
        self.name, self.kind = name, own.kind
        self.boundary: Boundary = own.output
        self.tensor = own.output.original
        self.channels: ErrorStatistics = models.drift[
            own.output
        ]  # .error, .largest, .cosine and .sqnr, an entry per channel
        self.nodes, self.converted_nodes = _names(own.nodes), _names(own.converted_nodes)
        self.labels, self.converted_labels = _labels(own.nodes), _labels(own.converted_nodes)

    @property
    def converted_name(self) -> str:
        return self._own.converted_name

    @property
    def shape(self) -> tuple[int, ...]:
        """For the smallest batch."""
        return self.boundary.shape

    @property
    def error(self) -> float:
        """The relative L2 error, with all that it inherits. Infinite where there is NaN, infinity or another shape."""
        return self.channels.overall

    @property
    def expected(self) -> float:
        """The top of the band within which rounding explains `error`."""
        return self._bench.band[self.boundary]

    @property
    def largest(self) -> float:
        return float(self.channels.largest.max())

    @property
    def cosine(self) -> float:
        return float(self.channels.total().cosine[0])

    @property
    def sqnr(self) -> float:
        return float(self.channels.total().sqnr[0])

    @property
    def own_error(self) -> float:
        return self.block.own_error

    @property
    def suspect(self) -> bool:
        return self.block.suspect

    def __repr__(self) -> str:
        return f"<LayerDrift {self.name!r}: {counted(len(self.channels), 'channel')}, error {self.error:.1e}>"


class Unmatched(NamedTuple):
    side: str  # "original" or "converted"
    name: str
    kind: str


def _names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)


def _labels(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in nodes))
