"""The rows of a comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from foldviz.drift.blocks import Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.sums import Sums
from foldviz.graph import Node
from foldviz.text import counted

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench
    from foldviz.drift.recorded import RecordedBench

LAYER_COLUMNS = ("name", "kind", "converted_name", "error", "expected", "own_error", "suspect", "cosine", "sqnr")


class LayerDrift:
    """A matched layer, with the BatchNorm and activation behind it, measured at its result over all the data."""

    def __init__(self, bench: "Bench | RecordedBench", span: Span, name: str, block: Span) -> None:
        self._bench, self._span = bench, span
        self.block = block  # the layer alone; or with its neighbours, where a fold moved a map between them
        self.name, self.kind = name, span.kind
        self.boundary: Boundary = span.output
        self.tensor = span.output.original
        self.channels: Sums = bench.drift[span.output]  # .error, .largest, .cosine and .sqnr, an entry per channel
        self.nodes, self.converted_nodes = _names(span.nodes), _names(span.converted_nodes)
        self.labels, self.converted_labels = _labels(span.nodes), _labels(span.converted_nodes)

    @property
    def converted_name(self) -> str:
        return self._span.converted_name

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
