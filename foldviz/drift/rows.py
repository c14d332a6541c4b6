"""The rows of a comparison: one for each matched layer, and one for each that has no partner."""

from typing import NamedTuple

from foldviz.drift.blocks.block import Block
from foldviz.drift.measuring import ModelPair
from foldviz.text import counted

LAYER_COLUMNS = ("name", "kind", "converted_name", "error", "expected", "own_error", "suspect", "cosine", "sqnr")


class LayerDrift:
    """A matched layer, with the BatchNorm and activation behind it, measured at its result over all the data."""

    def __init__(self, models: ModelPair, own: Block, name: str, block: Block) -> None:
        self._models = models
        self.block = block  # the layer alone; or with its neighbours, where a fold moved a map between them
        self.name, self.converted_name, self.kind = name, own.converted_name, own.kind
        self.boundary, self.tensor = own.output, own.output.original
        self.shape = own.output.shape  # for the smallest batch
        self.channels = models.drift[own.output]  # .error, .largest, .cosine and .sqnr have an entry per channel
        sides = own.nodes, own.shown_nodes
        self.nodes, self.converted_nodes = (tuple(node.name for node in side) for side in sides)
        self.labels, self.converted_labels = (tuple(dict.fromkeys(node.label for node in side)) for side in sides)

    @property
    def label(self) -> str:
        """The box in the original's graph that stands for this row."""
        return self.name if self.name in self.labels else next(iter(self.labels), "")

    @property
    def converted_label(self) -> str:
        labels = self.converted_labels
        return self.converted_name if self.converted_name in labels else next(iter(labels), "")

    @property
    def worst_channel(self) -> int:
        """The one with the largest relative error."""
        return int(self.channels.error.argmax())

    @property
    def error(self) -> float:
        """The relative L2 error, with all that it inherits. Infinite where there is NaN, infinity or another shape."""
        return self.channels.overall

    @property
    def expected(self) -> float:
        """The top of the band within which rounding explains `error`."""
        return self._models.band[self.boundary]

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
